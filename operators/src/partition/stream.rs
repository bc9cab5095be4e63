//! Partitioning on a stream. A radix sort by the partitions' numbers does it, since its kernels take
//! a length that only the GPU knows.

use crosslane_kernels::FIND_BOUNDS;
use crosslane_runtime::Result;

use super::Partition;
use super::radix::{Digits, Radix};
use crate::gpu::{Algorithm, Launcher, Rows};
use crate::kernel::Instance;
use crate::relation::Schema;
use crate::row::Format;
use crate::sort::gpu::GpuSort;
use crate::stream::Queued;
use crate::{GpuRelation, Key, OnStream, Tuning};

/// A relation on a GPU that is ordered by partition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GpuPartitioned<K> {
    /// All rows.
    pub relation: GpuRelation<K>,
    /// Where each partition starts, and the last one ends.
    pub bounds: GpuRelation<u32>,
}

impl<K: Key> Partition<'_, GpuRelation<K>> {
    /// Queues it, and returns at once.
    pub fn queue(&self, on: &mut OnStream) -> Result<GpuPartitioned<K>> {
        let (radix, widths) = (self.radix()?, self.input.widths());
        let sort = by_partition(widths.clone(), radix, &self.options.tuning);
        let relation = on.queue(Queued::alike(&sort, self.input))?;
        Ok(GpuPartitioned {
            bounds: on.queue(Queued::new(&FindBounds { widths, radix }, &[&relation], Schema::default()))?,
            relation,
        })
    }

    /// The scratch that [`queue`](Self::queue) needs.
    pub fn scratch_bytes(&self) -> Result<usize> {
        Queued::alike(&by_partition(self.input.widths(), self.radix()?, &self.options.tuning), self.input)
            .scratch_bytes()
    }
}

fn by_partition(widths: Vec<usize>, radix: Radix, tuning: &Tuning) -> GpuSort<'_> {
    let order = (radix.order(widths[0]), radix.bits);
    GpuSort::radix(Format::new(widths, false), order, tuning)
}

struct FindBounds {
    widths: Vec<usize>,
    radix: Radix,
}

// SAFETY: the kernel searches within the keys, and writes as many bounds as the capacity.
unsafe impl Algorithm for FindBounds {
    fn input_widths(&self, _: usize) -> &[usize] {
        &self.widths
    }

    fn output_widths(&self) -> Vec<usize> {
        vec![4]
    }

    fn capacity(&self, _: &[usize]) -> usize {
        self.radix.fanout() + 1
    }

    unsafe fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        let instance = Instance::new(FIND_BOUNDS, format_args!("{}", self.radix.order(self.widths[0]).name));
        let grid = launcher.strided(output.length.capacity());
        // SAFETY: the caller gives the columns that this algorithm asks for, and the rest is argued above.
        unsafe {
            launcher.launch(
                instance,
                grid,
                &[&inputs[0].columns[0], &inputs[0].length, &output.columns[0], &output.length],
            )
        }
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware) -> Vec<Instance> {
    let (widths, radix, tuning) = (vec![8], Radix::hashed(64, 11), Tuning::default());
    let sort = crate::gpu::instances(&by_partition(widths.clone(), radix, &tuning), hardware);
    sort.into_iter().chain(crate::gpu::instances(&FindBounds { widths, radix }, hardware)).collect()
}
