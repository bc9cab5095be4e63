//! `crosslane run`.

mod child;
mod progress;
mod table;
mod targets;
mod worker;

use std::path::PathBuf;

use serde_json::{Value, json};

use self::child::Child;
use self::progress::Progress;
pub(crate) use self::targets::Targets;
pub(crate) use self::worker::serve;
use crate::failure::{Failure, Result};
use crate::measure::Ran;
use crate::plan::{Choice, Plan, Step};
use crate::results::{self, Earlier, Folder, Record, SCHEMA, Status, Timelines};
use crate::text::print;
use crate::workloads::Operators;
use crate::{signals, whole_file};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    choice: Choice,
    /// Print a line of JSON for each point, in place of the table
    #[arg(long)]
    json: bool,
    /// Keep the results in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on from the last point that is saved in that folder
    #[arg(long, requires = "out")]
    resume: bool,
    /// Replace earlier results, outputs and traces. With --resume, the results stay
    #[arg(long)]
    overwrite: bool,
    /// Run each point once, with NVTX ranges, between profiler start and stop
    #[arg(long, conflicts_with = "trace")]
    profile: bool,
    /// Write what each worker did to a file that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

struct Sweep<'a> {
    options: &'a Options,
    plan: &'a Plan,
    child: Child,
    folder: Option<Folder>,
    records: Vec<Record>,
    /// Kept only for a trace.
    timelines: Timelines,
}

pub(crate) fn run(options: &Options, operators: &Operators) -> Result<()> {
    let plan = Plan::new(&options.choice, operators)?;
    let mut sweep = Sweep::open(options, &plan)?;
    signals::defer();
    let finished = sweep.run_the_rest();
    let (records, closed) = sweep.close();
    finished.and(closed)?;

    let count = |status| records.iter().filter(|record| record.status == status).count();
    match (count(Status::Ok), count(Status::Failed)) {
        _ if records.len() < plan.steps.len() => {
            let remedy = if options.out.is_some() { "; add --resume to go on" } else { "" };
            Err(Failure::Failed(format!("stopped after {} of {} points{remedy}", records.len(), plan.steps.len())))
        }
        (0, 0) if !records.is_empty() => Err(Failure::Failed("every point was skipped".to_owned())),
        (_, 0) => Ok(()),
        (_, failed) => Err(Failure::Failed(format!("{failed} of {} points failed", records.len()))),
    }
}

impl<'a> Sweep<'a> {
    fn open(options: &'a Options, plan: &'a Plan) -> Result<Self> {
        let mut targets = Targets::of(plan)?;
        let in_folder = options.out.iter().flat_map(|folder| results::FILES.map(|name| ("--out", folder.join(name))));
        in_folder
            .chain(options.trace.clone().map(|path| ("--trace", path)))
            .try_for_each(|(writer, path)| targets.add(writer, &path))?;

        let earlier = match (options.resume, options.overwrite) {
            (true, _) => Earlier::Resume,
            (_, true) => Earlier::Replace,
            _ => Earlier::Refuse,
        };
        let (folder, records, timelines) = match &options.out {
            Some(path) => Folder::open(path, earlier, plan)
                .map(|(folder, records, timelines)| (Some(folder), records, timelines))?,
            None => Default::default(),
        };
        let outputs =
            plan.steps[records.len()..].iter().filter_map(|step| Some((step.output.as_ref()?, options.overwrite)));
        // The run that is resumed wrote its trace when it stopped.
        Targets::prepare(
            outputs.chain(options.trace.iter().map(|path| (path, options.overwrite || !records.is_empty()))),
        )?;
        Ok(Self { options, plan, child: Child::new(options.profile), folder, records, timelines })
    }

    fn run_the_rest(&mut self) -> Result<()> {
        if self.options.json {
            self.records.iter().try_for_each(|record| print(record.to_json()))?;
        }
        let mut progress = Progress::new(self.records.len(), self.plan.steps.len());
        for step in &self.plan.steps[self.records.len()..] {
            progress.begin(&step.point.label());
            let wants_timeline = self.folder.is_some() || self.options.trace.is_some();
            let ran = self.child.run(step, wants_timeline, &|| progress.tick());
            let saved = if ran.is_err() && signals::exit_status().is_some() {
                Ok(false)
            } else {
                self.save(step, ran).map(|()| true)
            };
            step.output.iter().for_each(|path| whole_file::discard(path));
            if !saved? {
                break;
            }
            let record = &self.records[self.records.len() - 1];
            progress.end(record, || if self.options.json { print(record.to_json()) } else { Ok(()) })?;
        }
        Ok(())
    }

    fn save(&mut self, step: &Step, ran: Result<Ran>) -> Result<()> {
        let mut spans = Vec::new();
        let record = Record::new(&step.point, ran.map(|ran| ((ran.measurement, ran.verdict), spans = ran.timeline).0))?;
        if let Some(path) = step.output.as_ref().filter(|_| record.status == Status::Ok) {
            whole_file::publish(path)?;
        }
        self.records.push(record);
        if let Some(folder) = &mut self.folder {
            let saved =
                folder.save(&self.records, &spans, || provenance(self.options, self.plan, self.child.describe()));
            saved.inspect_err(|_| self.folder = None)?;
        }
        if self.options.trace.is_some() {
            self.timelines.insert(self.records.len() - 1, spans);
        }
        Ok(())
    }

    fn close(self) -> (Vec<Record>, Result<()>) {
        let Self { options, folder, records, timelines, .. } = self;
        let has_any = !records.is_empty();
        let closed = folder.map_or(Ok(()), |folder| folder.close(&records));
        let traced = options
            .trace
            .iter()
            .filter(|_| has_any)
            .try_for_each(|path| results::write_trace(path, &records, &timelines));
        let printed = if has_any && !options.json { print(table::render(&records)) } else { Ok(()) };
        (records, closed.and(traced).and(printed))
    }
}

fn provenance(options: &Options, plan: &Plan, machine: Value) -> Value {
    let inputs = plan.inputs.iter().filter_map(|path| {
        let file = path.metadata().ok()?;
        let modified = chrono::DateTime::<chrono::Utc>::from(file.modified().ok()?).to_rfc3339();
        let bytes = file.is_file().then_some(file.len());
        Some(json!({ "path": path.display().to_string(), "bytes": bytes, "modified": modified }))
    });
    let arguments = std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let mut provenance = json!({
        "schema": SCHEMA,
        "version": env!("CARGO_PKG_VERSION"),
        "revision": env!("CROSSLANE_REVISION"),
        "compiler": env!("CROSSLANE_COMPILER"),
        "date": chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
        "arguments": Value::from_iter(arguments),
        "set": options.choice.settings,
        "config": plan.file.text,
        "inputs": Value::from_iter(inputs),
    });
    machine.as_object().into_iter().flatten().for_each(|(name, value)| provenance[name] = value.clone());
    provenance
}
