//! The Crosslane runtime: where memory lives, and who works on it.
//!
//! - [`topology`] describes the machine.
//! - [`memory`] places buffers on NUMA nodes and GPUs.
//! - [`gpu`] compiles kernels and queues work on streams, safely.
//! - [`schedule`] runs the morsels of a phase on all CPUs and GPUs at once.
//! - [`trace`] shows `tracing` spans in Nsight.
//!
//! Everything starts from a [`Runtime`]. CUDA is loaded on first use, so a program starts and
//! does its CPU work on a machine with no GPU.

mod error;
pub mod gpu;
pub mod memory;
mod runtime;
pub mod schedule;
pub mod topology;
pub mod trace;

pub use bytemuck::{self, Pod};
pub use error::{Error, Result};
pub use runtime::Runtime;

/// Locks a mutex whose data stays consistent across a panic, so that `Drop` can use it too.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
