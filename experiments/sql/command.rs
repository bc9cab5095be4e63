//! `crosslane sql`.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use crosslane_runtime::Runtime;
use crosslane_sql::Statement;

use super::{Database, Settings, check_output, display, prompt};
use crate::config::{COMMON_KEYS, Common, ExperimentFile, Point};
use crate::data::tpch::parse_scale;
use crate::data::{Listing, NamedTable, Output, Store, input_placement};
use crate::failure::{Failure, Result};
use crate::measure::{Bench, Kept, Purpose};
use crate::results::{Record, Status};
use crate::run::Targets;
use crate::text::{print, printable_lines, say};
use crate::whole_file::Draft;
use crate::workloads::sql::PHASES;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Statements, which semicolons separate. Without them or --file, they come from standard input
    #[arg(conflicts_with = "file")]
    query: Option<String>,
    /// Read the statements from this file
    #[arg(long, value_name = "FILE.sql")]
    file: Option<PathBuf>,
    /// Give a name to a file or a folder. FROM 'file.parquet' needs none
    #[arg(long = "table", value_name = "NAME=PATH", value_parser = table_setting)]
    tables: Vec<String>,
    /// Generate the tables of TPC-H at this scale
    #[arg(long, value_name = "SCALE")]
    tpch: Option<f64>,
    /// Set a key of an experiment, such as devices=cpu or tables.NAME.delimiter=";"
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Write the last statement's rows to a .parquet, .arrow, .csv or .tsv file
    #[arg(long, value_name = "FILE", conflicts_with = "explain")]
    output: Option<PathBuf>,
    /// Replace the output if it exists
    #[arg(long)]
    overwrite: bool,
    /// Show each query's pipelines and what is not native, and do not run it
    #[arg(long)]
    explain: bool,
    /// Print each query's result line in place of its rows
    #[arg(long, conflicts_with = "explain")]
    json: bool,
}

/// `--table NAME=PATH` as the setting that it stands for.
fn table_setting(text: &str) -> Result<String, &'static str> {
    let (name, path) = text
        .split_once('=')
        .filter(|(name, path)| !name.trim().is_empty() && !path.is_empty())
        .ok_or("expected NAME=PATH")?;
    if name.contains('.') {
        Err("a table's name may have no dot")
    } else {
        Ok(format!("tables.{name}.file={}", toml::Value::from(path)))
    }
}

/// What lasts from one statement to the next.
struct Shell<'a> {
    options: &'a Options,
    point: Point,
    runtime: Runtime,
    common: Common,
    output: Option<Output>,
    database: Database,
    /// All that has been read, and that the output therefore must not replace.
    inputs: Vec<std::sync::Arc<Listing>>,
}

pub(crate) fn sql(options: &Options) -> Result<()> {
    let unreadable = |name: &Path, error| Failure::BadInput(format!("cannot read {}: {error}", name.display()));
    let text = match (&options.query, &options.file) {
        (Some(query), _) => query.clone(),
        (_, Some(path)) => std::fs::read_to_string(path).map_err(|error| unreadable(path, error))?,
        _ if std::io::stdin().is_terminal() => {
            let mut shell = Shell::new(options)?;
            return match shell.output {
                Some(_) => Err(Failure::BadInput("--output needs a query, as an argument or in a file".to_owned())),
                None => prompt::repeat(|text| shell.run_all(text)),
            };
        }
        _ => {
            let mut text = String::new();
            std::io::stdin().read_to_string(&mut text).map_err(|error| unreadable("standard input".as_ref(), error))?;
            text
        }
    };
    match Statement::split(&text)?[..] {
        [] => Err(Failure::BadInput("there is no statement to run".to_owned())),
        _ => Shell::new(options)?.run_all(&text),
    }
}

impl<'a> Shell<'a> {
    fn new(options: &'a Options) -> Result<Self> {
        const EXPERIMENT: &str = "[[experiment]]\nname = 'sql'\nverify = false\nflush_l2 = false";
        const OWN_KEYS: &[&str] =
            &["tables", "engine", "load", "encode", "result_memory", "gpu_cache", "scale", "input"];
        const OF_SWEEPS: &[&str] = &["operator", "sweep", "repetitions", "warmup", "noise", "time_limit", "timeout"];
        let settings = options.tables.iter().cloned().chain(options.tpch.map(|scale| format!("scale={scale:?}")));
        let settings = Vec::from_iter(settings.chain(options.settings.clone()));
        let point =
            ExperimentFile::parse("crosslane sql".as_ref(), EXPERIMENT.to_owned(), &settings)?.points(None)?.remove(0);
        let keys = &point.keys();
        keys.allow(
            &[&Vec::from_iter(COMMON_KEYS.iter().copied().filter(|key| !OF_SWEEPS.contains(key))), OWN_KEYS],
            &[OF_SWEEPS],
        )?;

        let (runtime, mut common) = (Runtime::new()?, Common::parse(&point, PHASES, &[])?);
        let is_text_exact = keys.get("exact_text")?.unwrap_or(false);
        let output = options
            .output
            .clone()
            .map(|path| Output::new(path, is_text_exact))
            .transpose()
            .map_err(Failure::BadInput)?;
        let output = output.or(common.output.take());
        let mut tables = match options.tpch {
            Some(_) => {
                NamedTable::tpch(parse_scale(keys)?, &input_placement(keys, &common)?.unwrap_or_default(), keys)?
            }
            None => Vec::new(),
        };
        for ((name, _), seed) in
            keys.table("tables")?.map(|tables| tables.node.entries()).unwrap_or_default().iter().zip(1..)
        {
            tables.push(NamedTable::parse(name, seed, keys, &common, false)?);
        }
        let mut settings = Settings::parse(keys, &common)?;
        settings.gpu_cache.get_or_insert(u64::MAX);
        let mut database = Database::new(&settings, &runtime, &common);
        tables.iter().try_for_each(|table| database.add(&Store::new(table, &runtime, common.verify)))?;
        let script = options.file.iter().map(|path| Listing::leniently("".as_ref(), &path.to_string_lossy()).into());
        let inputs = tables.iter().filter_map(NamedTable::listing).cloned().chain(script).collect();
        Ok(Self { options, point, runtime, common, output, database, inputs })
    }

    fn run_all(&mut self, text: &str) -> Result<()> {
        let statements = Statement::split(text)?;
        let paths = statements.iter().filter(|_| self.output.is_some()).flat_map(Statement::paths);
        self.inputs.extend(Vec::from_iter(paths.map(|path| Listing::leniently("".as_ref(), &path).into())));
        let mut draft = self.output.as_ref().map(|output| self.claim(&output.path)).transpose()?;
        for (statement, later) in statements.iter().zip((0..statements.len()).rev()) {
            self.common.output = self.output.clone().filter(|_| later == 0);
            self.run(statement, draft.take_if(|_| later == 0))?;
        }
        Ok(())
    }

    fn claim(&self, path: &PathBuf) -> Result<Draft> {
        Targets::sparing(&self.inputs).add("--output", path)?;
        Targets::prepare([(path, self.options.overwrite)].into_iter())?;
        Draft::claim(path)
    }

    fn run(&self, statement: &Statement, draft: Option<Draft>) -> Result<()> {
        let (mut kept, Options { explain, json, overwrite, .. }) = (Kept::default(), self.options);
        let purpose = if *json { Purpose::ResultLine } else { Purpose::Rows };
        let mut bench = Bench::new(&self.runtime, &self.common, &mut kept, purpose)?;
        let prepared = self.database.prepare(statement, &mut bench)?;
        if *explain {
            return if prepared.is_command() {
                Ok(prepared.declare()?)
            } else {
                print(printable_lines(&prepared.explain()?))
            };
        }
        if draft.is_some() && prepared.is_command() {
            return Err(Failure::BadInput("--output needs a query as the last statement".to_owned()));
        }
        check_output(&prepared, &self.common).map_err(Failure::BadInput)?;
        let rows = self.database.measure(statement, &prepared, &mut bench)?;
        let ran = bench.finish()?;
        ran.measurement.warnings.iter().for_each(|warning| say(format_args!("warning: {}", printable_lines(warning))));
        let record = Record::new(&self.point, Ok((ran.measurement, ran.verdict)))?;
        if *json && !prepared.is_command() {
            print(record.to_json())?;
        }
        match draft {
            _ if record.status != Status::Ok => Err(Failure::Failed(record.reason.unwrap_or_default())),
            Some(draft) => draft.publish(*overwrite),
            None if *json || prepared.is_command() => Ok(()),
            None => display::print_rows(&rows),
        }
    }
}
