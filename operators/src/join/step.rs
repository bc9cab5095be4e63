//! Work that one GPU does in one morsel, and whose results it keeps.

use crosslane_kernels::PREFIX_SUMS;
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;
use crosslane_runtime::memory::View;
use crosslane_runtime::schedule::{Destination, GpuTask, Needs};

use super::choose::suits_gpu;
use crate::gpu::{Launcher, STATUS_BYTES};
use crate::kernel::Instance;
use crate::pipeline::{Context, Stored};
use crate::row::cuda_word;
use crate::table::Bytes;
use crate::whole::{GpuStep, Whole};

#[derive(Default)]
pub(super) struct Step<'a> {
    pub(super) rows: usize,
    /// The pieces of each input, which the GPU gets end to end.
    pub(super) inputs: Vec<Vec<View<'a, u8>>>,
    /// The sizes of the outputs that stay, and of a last one that goes to the host.
    pub(super) outputs: Vec<usize>,
    pub(super) summary: Option<usize>,
    pub(super) scratch: usize,
}

impl<'a> Step<'a> {
    /// One that reads these, and has no outputs yet.
    pub(super) fn reading(rows: usize, inputs: impl IntoIterator<Item = &'a Bytes>) -> Self {
        Self { rows, inputs: inputs.into_iter().map(|input| vec![input.view()]).collect(), ..Self::default() }
    }

    /// One that has an input and an output for each column of some rows.
    pub(super) fn moving(rows: &'a Stored) -> Self {
        let (source, outputs) = (rows.source(0), Vec::from_iter(rows.widths().iter().map(|width| width * rows.rows())));
        Self {
            rows: rows.rows(),
            inputs: (0..outputs.len()).map(|column| source.column(column)).collect(),
            outputs,
            ..Self::default()
        }
    }

    pub(super) fn suits_gpu(&self, context: &Context) -> bool {
        let (views, outputs) = (self.inputs.iter().flatten(), self.outputs.iter().sum::<usize>());
        let is_on_host = views.clone().all(|view| view.placement().memory.is_host_accessible());
        suits_gpu(context, self.rows, is_on_host, views.map(View::len).sum::<usize>() + outputs + self.scratch)
    }

    /// Runs it as the context's phase, and gives its outputs.
    pub(super) fn run(&self, context: &Context, queue: impl Fn(GpuTask) -> Result<()> + Sync) -> Result<Vec<Bytes>> {
        let whole = Whole { rows: self.rows as u64, location: self.inputs[0][0].location() };
        let needs = || {
            let needs = self.inputs.iter().cloned().fold(Needs::default(), Needs::input).scratch(self.scratch);
            let needs = self
                .outputs
                .iter()
                .fold(needs, |needs, &bytes| needs.output(bytes, Destination::Worker { headroom: 0 }));
            self.summary.into_iter().fold(needs, |needs, bytes| needs.output(bytes, Destination::Host))
        };
        let outputs = context.job.run_on_gpus(&GpuStep { name: context.phase, whole, needs: &needs, queue: &queue })?;
        Ok(outputs.into_iter().map(Bytes::from).collect())
    }
}

/// The same rows in at most one chunk.
pub(super) fn contiguous(context: &Context, rows: &Stored) -> Result<Stored> {
    let copy =
        |task: GpuTask| task.inputs.iter().zip(&task.outputs).try_for_each(|(from, to)| task.queue.copy(from, to));
    match (rows.table.chunks.len() > 1).then(|| Step::moving(rows)).filter(|step| step.suits_gpu(context)) {
        Some(step) => Ok(rows.moved([step.run(context, copy)?])),
        None => Ok(rows.with_table(rows.table.contiguous(context.job.runtime())?)),
    }
}

/// From so many counts of 32 bits to the sum of those before each, and then of all.
#[derive(Clone, Copy)]
pub(super) struct PrefixSums {
    pub(super) counts: usize,
    pub(super) sum_width: usize,
}

impl PrefixSums {
    const THREADS: usize = 256;
    const ITEMS: usize = 8;

    fn tiles(self) -> usize {
        (self.counts + 1).div_ceil(Self::THREADS * Self::ITEMS)
    }

    pub(super) fn scratch_bytes(self) -> usize {
        crate::scratch::Layout::total([self.tiles() * STATUS_BYTES])
    }

    /// # Safety
    /// There must be so many counts, and room for one sum more.
    pub(super) unsafe fn launch(self, launcher: &mut Launcher, counts: u64, sums: u64) -> Result<()> {
        let instance = Instance::new(
            PREFIX_SUMS,
            format_args!("{}, {}, {}", cuda_word(self.sum_width), Self::THREADS, Self::ITEMS),
        );
        let (statuses, grid) = (launcher.statuses(self.tiles())?, Grid::new(self.tiles(), Self::THREADS));
        // SAFETY: passed on to the caller.
        unsafe { launcher.launch(instance, grid, &[&counts, &(self.counts as u64), &statuses, &sums]) }
    }
}
