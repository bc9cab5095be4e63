//! The command line, logging and the exit status.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use crosslane_runtime::trace::Nvtx;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use crate::failure::{Failure, Result};
use crate::run::Invocation;
use crate::text::{printable_lines, say};
use crate::workloads::{Operator, Operators};
use crate::{check, compare, export, init, machine, report, run, signals, sql};

/// Runs queries and relational operators on all the CPUs and GPUs of a machine.
#[derive(Parser)]
#[command(name = "crosslane", version = concat!(env!("CARGO_PKG_VERSION"), " (", env!("CROSSLANE_REVISION"), ")"))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write an experiment file to start from
    Init {
        #[arg(default_value = init::USUAL_NAME)]
        file: PathBuf,
    },
    /// Validate an experiment file, and list its points with the memory that each needs
    Check(check::Options),
    /// Run the experiments in a TOML file
    Run(run::Options),
    /// Run SQL on files and generated tables
    Sql(sql::Options),
    /// Plot a folder of results, as DIR/report.html
    Report(report::Options),
    /// Mark each point of two folders as faster, slower or within noise
    Compare(compare::Options),
    /// Show the nodes, CPUs and GPUs, and what is missing for full speed
    Topology {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Show the machine in an hwloc XML file instead
        #[arg(long, value_name = "FILE")]
        xml: Option<PathBuf>,
    },
    /// Write a point's inputs as raw columns, for the peer benchmarks
    #[command(hide = true)]
    Export(export::Options),
    /// Run points for a parent `crosslane run`
    #[command(hide = true)]
    Worker {
        #[arg(long)]
        profile: bool,
    },
}

/// Runs the command with the process's arguments.
pub fn main() -> ExitCode {
    main_with(&[])
}

/// The same with more operators. One of them replaces a built-in operator of its name.
///
/// Points run in a child process of the same program, so `main` must get here whatever its arguments are.
pub fn main_with(operators: &[Operator]) -> ExitCode {
    let invocation = Invocation { program: None, arguments: std::env::args_os().skip(1).collect() };
    ExitCode::from(execute(&invocation, &Operators::with(operators)))
}

/// Runs the command within an interpreter, whose process it takes over, and gives its exit status.
///
/// `program` has the words that start the command again, such as `python -m crosslane`.
pub fn main_as(program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    execute(&Invocation { program: Some(program), arguments }, &Operators::with(&[]))
}

fn execute(invocation: &Invocation, operators: &Operators) -> u8 {
    let command = Cli::parse_from(["crosslane".into()].iter().chain(&invocation.arguments)).command;
    let profile = if let Command::Worker { profile } = command { Some(profile) } else { None };
    as_process(profile.is_some(), profile == Some(true), || match command {
        Command::Init { file } => init::init(&file),
        Command::Check(options) => check::check(&options, operators),
        Command::Run(options) => run::run(&options, operators, invocation),
        Command::Sql(options) => sql::sql(&options, None),
        Command::Report(options) => report::report(&options),
        Command::Compare(options) => compare::compare(&options),
        Command::Topology { json, xml } => machine::show(json, xml.as_deref()),
        Command::Export(options) => export::export(&options, operators),
        Command::Worker { profile } => run::serve(profile, operators),
    })
}

/// Does the work of another command with this one's warnings, signals and errors, and gives its exit status.
pub fn as_command(work: impl FnOnce() -> Result<()>) -> u8 {
    as_process(false, false, work)
}

fn as_process(is_worker: bool, is_profiled: bool, work: impl FnOnce() -> Result<()>) -> u8 {
    signals::install(is_worker);
    let warnings = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).without_time().with_target(false);
    // It would report a closed standard error on standard error, and panic.
    let warnings = warnings.log_internal_errors(false);
    let ranges = is_profiled.then(Nvtx::new);
    // A program that embeds the command may have its own subscriber already.
    let _ = tracing_subscriber::registry().with(warnings.with_filter(LevelFilter::WARN)).with(ranges).try_init();

    let outcome = work();
    if let Err(failure) = &outcome {
        say(format_args!("error: {}", printable_lines(&failure.to_string())));
    }
    signals::exit_status().unwrap_or(match outcome {
        Ok(()) => 0,
        Err(Failure::BadInput(_)) => 2,
        Err(_) => 1,
    })
}
