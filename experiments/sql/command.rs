//! `crosslane sql`.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crosslane_sql::{Prepared, Statement};

use super::{Cluster, Connection, check_output, display, prompt};
use crate::data::{Listing, Output};
use crate::failure::{Failure, Result};
use crate::measure::Purpose;
use crate::results::Status;
use crate::run::Targets;
use crate::text::{print, printable_lines, say};
use crate::whole_file::Draft;

/// The arguments of `crosslane sql`.
#[derive(clap::Args)]
#[group(id = "sql")]
pub struct Options {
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
    connection: Connection,
    output: Option<Output>,
    /// All that has been read, and that the output therefore must not replace.
    inputs: Vec<Arc<Listing>>,
}

pub(crate) fn sql(options: &Options, cluster: Option<Arc<dyn Cluster>>) -> Result<()> {
    let unreadable = |name: &Path, error| Failure::BadInput(format!("cannot read {}: {error}", name.display()));
    let text = match (&options.query, &options.file) {
        (Some(query), _) => query.clone(),
        (_, Some(path)) => std::fs::read_to_string(path).map_err(|error| unreadable(path, error))?,
        _ if std::io::stdin().is_terminal() => {
            let mut shell = Shell::new(options, cluster)?;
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
        _ => Shell::new(options, cluster)?.run_all(&text),
    }
}

impl<'a> Shell<'a> {
    fn new(options: &'a Options, cluster: Option<Arc<dyn Cluster>>) -> Result<Self> {
        let settings = options.tables.iter().cloned().chain(options.tpch.map(|scale| format!("scale={scale:?}")));
        let mut connection =
            Connection::of_settings(&Vec::from_iter(settings.chain(options.settings.clone())), cluster)?;
        let is_text_exact = connection.keys().get("exact_text")?.unwrap_or(false);
        let output = options.output.clone().map(|path| Output::new(path, is_text_exact));
        let output = output.transpose().map_err(Failure::BadInput)?.or(connection.common.output.take());
        let script = options.file.iter().map(|path| Listing::leniently("".as_ref(), &path.to_string_lossy()).into());
        let inputs = connection.files.iter().cloned().chain(script).collect();
        Ok(Self { options, connection, output, inputs })
    }

    fn run_all(&mut self, text: &str) -> Result<()> {
        let statements = Statement::split(text)?;
        let paths = statements.iter().filter(|_| self.output.is_some()).flat_map(Statement::paths);
        self.inputs.extend(Vec::from_iter(paths.map(|path| Listing::leniently("".as_ref(), &path).into())));
        let mut draft = self.output.as_ref().map(|output| self.claim(&output.path)).transpose()?;
        for (statement, later) in statements.iter().zip((0..statements.len()).rev()) {
            self.connection.common.output = self.output.clone().filter(|_| later == 0);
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
        let (Options { explain, json, overwrite, .. }, connection) = (self.options, &self.connection);
        if *explain {
            let prepared = connection.database.plan(statement)?;
            return if prepared.is_command() {
                Ok(prepared.declare()?)
            } else {
                print(printable_lines(&prepared.explain()?))
            };
        }
        let (purpose, mut is_command) = (if *json { Purpose::ResultLine } else { Purpose::Rows }, false);
        let check = |prepared: &Prepared| {
            is_command = prepared.is_command();
            if draft.is_some() && is_command {
                return Err(Failure::BadInput("--output needs a query as the last statement".to_owned()));
            }
            check_output(prepared, &connection.common).map_err(Failure::BadInput)
        };
        let (rows, record) = connection.measure(&connection.database, statement, purpose, check)?;
        for warning in record.measurement.iter().flat_map(|measurement| &measurement.warnings) {
            say(format_args!("warning: {}", printable_lines(warning)));
        }
        if *json && !is_command {
            print(record.to_json())?;
        }
        match draft {
            _ if record.status != Status::Ok => Err(Failure::Failed(record.reason.unwrap_or_default())),
            Some(draft) => draft.publish(*overwrite),
            None if *json || is_command => Ok(()),
            None => display::print_rows(&rows),
        }
    }
}
