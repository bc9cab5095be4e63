//! `crosslane-cluster`: Ballista distributes a query, and Crosslane runs each of its stages.
//!
//! ```text
//! client ── logical plan ──▶ scheduler ── a stage's tasks ──▶ executors ── shuffles ──▶ executors ── rows ──▶ client
//! binds and optimises        cuts it into stages              rewrite each stage, and run it
//! ```

mod address;
mod causes;
mod client;
mod codec;
mod early_joins;
mod executor;
mod free_threads;
mod keyless_joins;
mod scheduler;
mod shared_files;
mod shared_scan;
mod sorts;
mod stage;
mod subqueries;
mod task_note;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use crosslane::{Failure, Result, embed};

type Plan = Arc<dyn datafusion::physical_plan::ExecutionPlan>;

/// A batch of long texts easily passes gRPC's usual limit.
const MOST_MESSAGE_BYTES: u32 = 1 << 30;

/// Runs SQL on several machines, with all the CPUs and GPUs of each.
#[derive(Parser)]
#[command(name = "crosslane-cluster", version)]
enum Command {
    /// Cut queries into stages, and hand their tasks to the executors
    Scheduler(scheduler::Options),
    /// Run tasks on this machine's CPUs and GPUs
    Executor(executor::Options),
    /// Run SQL on Parquet and Arrow files that every machine sees
    Sql(client::Options),
}

fn main() -> ExitCode {
    // Plans are decoded, rewritten and run by recursion, and Ballista has no setting for the stacks of its threads.
    // SAFETY: there is no other thread yet.
    unsafe { std::env::set_var("RUST_MIN_STACK", (128 << 20).to_string()) };
    let command = Command::parse();
    ExitCode::from(embed::as_command(|| match command {
        Command::Scheduler(options) => on_threads(scheduler::serve(options)),
        Command::Executor(options) => on_threads(executor::serve(options)),
        Command::Sql(options) => client::sql(options),
    }))
}

fn on_threads<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let threads = tokio::runtime::Runtime::new().map_err(failed)?;
    threads.block_on(threads.spawn(work)).map_err(failed)?
}

fn failed(cause: impl std::fmt::Display) -> Failure {
    Failure::Failed(cause.to_string())
}
