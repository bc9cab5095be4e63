//! Runs the morsels of a phase on any CPUs and GPUs.
//!
//! An operator calls [`Runtime::execute`](crate::Runtime::execute) for a [`Job`], and has it run
//! one [`Phase`] after another. A phase says what each morsel needs and how to compute it. The
//! scheduler owns the rest: who takes which morsel, staging, overlap, budgets and cancellation.

mod cached;
mod choose;
mod cpu_worker;
mod dispatch;
mod execute;
mod execution;
mod gpu_worker;
mod job;
mod needs;
mod phase;
mod replicas;
mod report;
mod rows;
mod run;
#[cfg(test)]
mod simulation;
mod threads;
mod timeline;
mod transfer;
mod turns;
mod workers;

pub use cached::Cached;
pub use choose::Demand;
pub use execution::{Cancel, Devices, Execution};
pub use job::Job;
pub use needs::{CpuTask, Destination, GpuTask, Needs};
pub use phase::{Finished, Morsel, Phase, Progress, Size, Worker};
pub use replicas::Replicas;
pub use report::{Outcome, PhaseReport, Processor, Report, SectionReport};
pub use rows::RowRange;
pub use timeline::Activity;
pub use transfer::Transfer;

pub(crate) use choose::Timings;
pub(crate) use threads::Threads;
pub(crate) use timeline::Timeline;
pub(crate) use turns::Turns;
