//! The command line, logging and the exit status.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use crosslane_runtime::trace::Nvtx;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use crate::failure::{Failure, Result};
use crate::{export, machine, run};

/// Runs relational operators on all the CPUs and GPUs of a machine.
#[derive(Parser)]
#[command(name = "crosslane", version = concat!(env!("CARGO_PKG_VERSION"), " (", env!("CROSSLANE_REVISION"), ")"))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the experiments in a TOML file
    Run(run::Options),
    /// Show the nodes, CPUs and GPUs, and what is missing for full speed
    Topology {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Show the machine in an hwloc XML file instead
        #[arg(long, value_name = "FILE")]
        xml: Option<PathBuf>,
    },
    /// Write an experiment's inputs as raw columns, for the peer benchmarks
    #[command(hide = true)]
    Export {
        file: PathBuf,
        experiment: String,
        /// Counted from 0
        point: usize,
        folder: PathBuf,
        #[arg(long = "set")]
        settings: Vec<String>,
    },
    /// Run points for a parent `crosslane run`
    #[command(hide = true)]
    Worker {
        #[arg(long)]
        profile: bool,
    },
}

/// Runs the command with the process's arguments.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    exit_on_signals();
    let warnings = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).without_time().with_target(false);
    let ranges = matches!(command, Command::Worker { profile: true }).then(Nvtx::new);
    // A program that embeds the command may have its own subscriber already.
    let _ = tracing_subscriber::registry().with(warnings.with_filter(LevelFilter::WARN)).with(ranges).try_init();

    let outcome = match command {
        Command::Run(options) => run::run(&options),
        Command::Topology { json, xml } => machine::show(json, xml.as_deref()),
        Command::Export { file, experiment, point, folder, settings } => {
            export::export(&file, &experiment, point, &settings, &folder)
        }
        Command::Worker { profile } => run::serve(profile),
    };
    outcome.map_or_else(
        |failure| {
            eprintln!("error: {failure}");
            ExitCode::from(if matches!(failure, Failure::BadInput(_)) { 2 } else { 1 })
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Prints a result. Unlike `println!`, it does not panic when a pipe has closed.
pub(crate) fn print(text: impl std::fmt::Display) -> Result<()> {
    writeln!(std::io::stdout(), "{text}").map_err(|error| Failure::Failed(format!("standard output: {error}")))
}

/// Every finished point is already saved, so there is nothing to tidy up.
fn exit_on_signals() {
    extern "C" fn exit(signal: libc::c_int) {
        // SAFETY: `_exit` may be called in a signal handler.
        unsafe { libc::_exit(128 + signal) }
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler has the right signature, and is safe to run at any moment.
        unsafe { libc::signal(signal, exit as *const () as libc::sighandler_t) };
    }
}
