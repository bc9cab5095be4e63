//! What a pipeline's sink tells its scan.

use std::ops::RangeInclusive;

use crosslane_kernels::File;
use crosslane_runtime::Result;
use crosslane_runtime::gpu::{Argument, Grid};
use crosslane_runtime::schedule::{GpuTask, Needs, Progress, Worker};

use super::{Rows, Slice};
use crate::kernel::Hardware;

/// What becomes of the rows that pass through a pipeline.
///
/// A morsel's only output is a summary, whose words after the first are the sink's counts. They start as zero.
pub(crate) trait Sink: Sync {
    fn counts(&self) -> usize;

    /// What it costs for each row that CPUs sink and a GPU goes on with, as the bytes that the link carries in that time.
    fn handover_bytes(&self) -> f64 {
        0.0
    }

    /// The sizes at which the sink is efficient, from those at which the scan is.
    fn morsel_rows(&self, scan: RangeInclusive<u64>, _: Worker) -> RangeInclusive<u64> {
        scan
    }

    /// Adds its pages, state and scratch. The morsel's own text has so many bytes.
    fn needs<'a>(&self, needs: Needs<'a>, morsel: &Slice, worker: Worker, text_bytes: usize) -> Needs<'a>;

    fn run(&self, rows: Rows, memory: SinkMemory) -> Result<()>;

    /// Its kernel, or the reason why it has none.
    fn kernel(&self, hardware: Hardware) -> Result<SinkKernel, String>;

    fn queue<'s>(&self, morsel: &Slice, task: &GpuTask<'s>, launch: Launch<'_, 's>) -> Result<()>;

    fn progress(&self, morsel: &Slice, counts: &[u64], pages: &[usize]) -> Progress<Slice>;
}

/// A kernel whose first template argument is the pipeline, and whose first parameters are its arguments, the number of
/// rows and the summary.
pub(crate) struct SinkKernel {
    pub(crate) file: File,
    pub(crate) template_arguments: String,
    /// The rows that each thread takes at once.
    pub(crate) items: usize,
    /// The addresses that it wants among the pipeline's arguments.
    pub(crate) addresses: usize,
}

pub(crate) struct SinkMemory<'a> {
    pub(crate) counts: &'a mut [u64],
    pub(crate) pages: Vec<&'a mut [u8]>,
    pub(crate) state: &'a mut [u8],
}

/// Launches a sink's kernel, with its addresses and its own parameters.
///
/// The kernel must stay within what the sink has asked for.
pub(crate) type Launch<'a, 's> = &'a dyn Fn(Grid, &[u64], &[&dyn Argument<'s>]) -> Result<()>;
