//! Joins pairs of partitions through tables of counts, as a phase.

use std::ops::{Range, RangeInclusive};

use crosslane_runtime::Result;
use crosslane_runtime::gpu::Gpu;
use crosslane_runtime::schedule::{CpuTask, Destination, Finished, GpuTask, Needs, Phase, Size, Worker};

use super::Sides;
use super::bitmaps::cpu::Bitmap;
use super::co_partitions::{CoPartitions, Partitions};
use super::cpu::{self, CoPartition};
use super::gpu::{Chunks, Joiner, MOST_CHUNKS};
use super::sums::{RawTotals, Totals};
use crate::Tuning;
use crate::cpu::Core;
use crate::kernel::Hardware;
use crate::partition::radix::Digits;
use crate::scratch::{Layout, split};

pub(super) struct CountPhase<'a> {
    pub(super) partitions: Partitions<'a>,
    pub(super) sign: u64,
    pub(super) seed: u64,
    /// Whether CPUs put each key's first copy in a bitmap.
    pub(super) has_bitmaps: bool,
    pub(super) core: Core,
    pub(super) tuning: &'a Tuning,
}

impl<'a> CountPhase<'a> {
    /// The places in a CPU's scratch of a bitmap, the keys that repeat in it, and a table.
    fn on_cpu(&self, morsel: &CoPartitions) -> [Range<usize>; 3] {
        let (partitions, mut layout) = (&self.partitions, Layout::default());
        // A partition far above the mean mostly has copies of a key, which share a slot. But its keys may be
        // distinct, and then each time they fill the table costs another pass over the probe rows.
        let largest = partitions.most_build_rows(morsel.partitions.clone()).min(1 << 21);
        let keys = morsel.lengths().build.min(largest.max(partitions.usual_build_rows())).min(1 << 28);
        let [bitmap, repeats] =
            if self.has_bitmaps { [Bitmap::bytes(partitions.radix), 4 * keys as usize] } else { [0; 2] };
        [bitmap, repeats, cpu::table_bytes(partitions.shapes.build.key, keys)].map(|bytes| layout.take(bytes))
    }

    /// The GPU's algorithm, and whether it can take the morsel's partitions as they are.
    fn on_gpu(&self, gpu: &Gpu, morsel: &CoPartitions) -> (Joiner<'a>, bool) {
        let partitions = &self.partitions;
        let joiner = Joiner::new(partitions.shapes, self.sign, Hardware::of(gpu), self.tuning);
        let has_few_chunks = partitions.chunks.as_ref().into_iter().all(|chunks| chunks.len() <= MOST_CHUNKS);
        let is_ready = morsel.is_whole && has_few_chunks && joiner.slots_for(partitions.mean_build_rows).is_some();
        (joiner, is_ready)
    }
}

impl Phase for CountPhase<'_> {
    type Morsel = CoPartitions;
    type Output = Totals;

    fn name(&self) -> &'static str {
        crate::join::phase::JOIN
    }

    fn work(&self) -> Vec<CoPartitions> {
        self.partitions.work()
    }

    fn morsel_rows(&self, work: &CoPartitions, worker: Worker) -> RangeInclusive<u64> {
        Partitions::morsel_rows(work, worker)
    }

    fn cut(&self, work: &CoPartitions, size: Size) -> Result<(CoPartitions, Vec<CoPartitions>)> {
        self.partitions.cut(work, size)
    }

    fn needs(&self, morsel: &CoPartitions, worker: Worker) -> Result<Needs<'_>> {
        let (partitions, needs) =
            (&self.partitions, Needs::default().output(size_of::<RawTotals>(), Destination::Host));
        let segments = partitions.segments(morsel);
        let scratch = match worker {
            Worker::Cpu { .. } => self.on_cpu(morsel)[2].end,
            Worker::Gpu(gpu) => match self.on_gpu(gpu, morsel) {
                (joiner, false) => {
                    joiner.refinement(morsel.lengths().map(|rows| rows as usize), self.seed).scratch_bytes
                }
                (_, true) => {
                    let needs = partitions.bounds(morsel).into_iter().fold(needs, Needs::input);
                    return Ok(segments.into_iter().flatten().fold(needs, |needs, segment| needs.input([segment])));
                }
            },
        };
        Ok(needs.input(segments.build).input(segments.probe).scratch(scratch))
    }

    fn run(&self, morsel: &CoPartitions, mut task: CpuTask) -> Result<()> {
        let (mut totals, &Partitions { shapes, radix, .. }) = (Totals::default(), &self.partitions);
        let [bitmap, repeats, table] = split(task.scratch, self.on_cpu(morsel));
        self.partitions.for_each(morsel, task.inputs, |segments| {
            let join = CoPartition { segments, shapes, radix, sign: self.sign, bitmap, repeats, table };
            totals.add(self.core.instructions.run(join)).map(|sum| totals = sum)
        })?;
        task.outputs[0].copy_from_slice(bytemuck::bytes_of(&RawTotals::from(totals)));
        Ok(())
    }

    fn queue(&self, morsel: &CoPartitions, task: GpuTask) -> Result<()> {
        let (joiner, is_ready) = self.on_gpu(task.queue.gpu(), morsel);
        let (first_two, totals) = (Sides { build: task.inputs[0], probe: task.inputs[1] }, task.outputs[0].cast()?);
        if !is_ready {
            let refinement = joiner.refinement(morsel.lengths().map(|rows| rows as usize), self.seed);
            let refined = refinement.queue(task.queue, first_two, task.scratch)?;
            let sides =
                refined.as_ref().map(|(rows, bounds)| Chunks { rows: std::slice::from_ref(rows), bounds: *bounds });
            // SAFETY: the refinement makes just such bounds and partitions.
            return unsafe {
                joiner.queue(task.queue, sides, (refinement.radix, 0..refinement.radix.fanout()), totals)
            };
        }
        let (build, probe) = task.inputs[2..].split_at(self.partitions.chunks.build.len());
        let sides = Sides { build, probe }
            .zip(first_two)
            .try_map(|(rows, bounds)| Ok(Chunks { rows, bounds: bounds.cast()? }))?;
        // SAFETY: `needs` cut the rows at these very bounds, which the partition phase made.
        unsafe { joiner.queue(task.queue, sides, (self.partitions.radix, morsel.partitions.clone()), totals) }
    }

    fn combine(&self, finished: Vec<Finished<CoPartitions>>) -> Result<Totals> {
        finished.iter().try_fold(Totals::default(), |totals, morsel| {
            totals.add(bytemuck::pod_read_unaligned::<RawTotals>(morsel.outputs[0].as_slice()?).into())
        })
    }
}
