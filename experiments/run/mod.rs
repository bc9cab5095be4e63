//! `crosslane run`.

mod child;
mod progress;
mod table;
mod targets;
mod worker;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use self::child::Child;
pub(crate) use self::child::Invocation;
use self::progress::Progress;
pub(crate) use self::targets::Targets;
pub(crate) use self::worker::serve;
use crate::failure::{Failure, Result};
use crate::measure::Ran;
use crate::plan::{Choice, Plan, Step};
use crate::results::{self, Earlier, Folder, Record, SCHEMA, Status, Timelines};
use crate::signals;
use crate::text::print;
use crate::whole_file::{self, Draft};
use crate::workloads::Operators;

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
    invocation: &'a Invocation,
    child: Child,
    folder: Option<Folder>,
    records: Vec<Record>,
    /// Kept only for a trace.
    timelines: Timelines,
}

pub(crate) fn run(options: &Options, operators: &Operators, invocation: &Invocation) -> Result<()> {
    let plan = Plan::new(&options.choice, operators)?;
    let mut sweep = Sweep::open(options, &plan, invocation)?;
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
    fn open(options: &'a Options, plan: &'a Plan, invocation: &'a Invocation) -> Result<Self> {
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
        let child = Child::new(invocation, options.profile);
        let sweep = Self { options, plan, invocation, child, folder, records, timelines };
        let outputs = plan.steps[sweep.records.len()..].iter().flat_map(|step| &step.output);
        Targets::prepare(outputs.chain(&options.trace).map(|path| (path, sweep.may_replace(path))))?;
        Ok(sweep)
    }

    fn run_the_rest(&mut self) -> Result<()> {
        if self.options.json {
            self.records.iter().try_for_each(|record| print(record.to_json()))?;
        }
        let mut progress = Progress::new(self.records.len(), self.plan.steps.len());
        for step in &self.plan.steps[self.records.len()..] {
            progress.begin(&step.point.label());
            let wants_timeline = self.folder.is_some() || self.options.trace.is_some();
            let draft = step.output.as_deref().map(|path| self.claim(path)).transpose()?;
            let ran = self.check_writers(step).and_then(|()| self.child.run(step, wants_timeline, &|| progress.tick()));
            if ran.is_err() && signals::exit_status().is_some() {
                break;
            }
            self.save(step, ran, draft)?;
            let record = &self.records[self.records.len() - 1];
            progress.end(record, || if self.options.json { print(record.to_json()) } else { Ok(()) })?;
        }
        Ok(())
    }

    /// An earlier run's file must not stand in for one that this run should have written.
    fn check_writers(&self, step: &Step) -> Result<()> {
        step.writers.iter().try_for_each(|&writer| {
            let (record, path) =
                (&self.records[writer], self.plan.steps[writer].output.as_ref().expect("it writes one"));
            let (name, label) = (path.display(), record.label());
            match &self.folder {
                _ if record.status != Status::Ok => Err(Failure::Skipped(format!("`{label}` has not written {name}"))),
                Some(folder) if !folder.has_written(path) => {
                    Err(Failure::BadInput(format!("{name} has changed since `{label}` wrote it")))
                }
                _ => Ok(()),
            }
        })
    }

    fn may_replace(&self, path: &Path) -> bool {
        self.options.overwrite || self.folder.as_ref().is_some_and(|folder| folder.has_written(path))
    }

    /// Another run may have written the file since this one began, which is better known before the point than after.
    fn claim(&self, path: &Path) -> Result<Draft> {
        let draft = Draft::claim(path)?;
        if path.symlink_metadata().is_ok() && !self.may_replace(path) {
            Err(whole_file::exists_already(path))
        } else {
            Ok(draft)
        }
    }

    fn publish(&mut self, draft: Draft) -> Result<()> {
        let may_replace = self.may_replace(draft.path());
        self.folder.iter_mut().try_for_each(|folder| folder.note_written(&draft))?;
        draft.publish(may_replace)
    }

    fn save(&mut self, step: &Step, ran: Result<Ran>, output: Option<Draft>) -> Result<()> {
        let mut spans = Vec::new();
        let record = Record::new(&step.point, ran.map(|ran| ((ran.measurement, ran.verdict), spans = ran.timeline).0))?;
        if let Some(draft) = output.filter(|_| record.status == Status::Ok) {
            self.publish(draft)?;
        }
        self.records.push(record);
        if let Some(folder) = &mut self.folder {
            let describe = || provenance(self.options, self.plan, self.invocation, self.child.describe());
            folder.save(&self.records, &spans, describe).inspect_err(|_| self.folder = None)?;
        }
        if self.options.trace.is_some() {
            self.timelines.insert(self.records.len() - 1, spans);
        }
        Ok(())
    }

    fn close(mut self) -> (Vec<Record>, Result<()>) {
        let has_any = !self.records.is_empty();
        let traced = self.options.trace.iter().filter(|_| has_any).try_for_each(|path| {
            self.publish(Draft::holding(path, results::render_trace(&self.records, &self.timelines))?)
        });
        let Self { options, folder, records, .. } = self;
        let closed = folder.map_or(Ok(()), |folder| folder.close(&records));
        let printed = if has_any && !options.json { print(table::render(&records)) } else { Ok(()) };
        (records, closed.and(traced).and(printed))
    }
}

fn provenance(options: &Options, plan: &Plan, invocation: &Invocation, machine: Value) -> Value {
    let arguments = invocation.arguments.iter().map(|argument| argument.to_string_lossy().into_owned());
    let mut provenance = json!({
        "schema": SCHEMA,
        "version": env!("CARGO_PKG_VERSION"),
        "revision": env!("CROSSLANE_REVISION"),
        "compiler": env!("CROSSLANE_COMPILER"),
        "date": chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
        "arguments": Value::from_iter(arguments),
        "set": options.choice.settings,
        "config": plan.file.text,
    });
    machine.as_object().into_iter().flatten().for_each(|(name, value)| provenance[name] = value.clone());
    provenance
}
