//! The join of two partitioned sides as a phase. A morsel is a run of co-partitions, or part of
//! one that is too large.

use std::ops::{Range, RangeInclusive};

use crosslane_runtime::Result;
use crosslane_runtime::gpu::Gpu;
use crosslane_runtime::memory::{Location, View};
use crosslane_runtime::schedule::{CpuTask, Destination, Finished, GpuTask, Morsel, Needs, Phase, Size, Worker};

use super::cpu::{self, CoPartition};
use super::gpu::{Chunks, Joiner, MOST_CHUNKS};
use super::totals::{RawTotals, Totals};
use super::{Shapes, Sides};
use crate::Tuning;
use crate::cpu::Core;
use crate::kernel::Hardware;
use crate::partition::phase::Piece;
use crate::partition::radix::{Digits, Radix};

pub(crate) const NAME: &str = "join";

/// A partitioned chunk of packed rows.
#[derive(Clone, Copy)]
pub(crate) struct PackedChunk<'a> {
    bounds: &'a [u32],
    /// The same, for a GPU to copy.
    bounds_view: View<'a, u32>,
    rows: View<'a, u8>,
}

impl<'a> PackedChunk<'a> {
    pub(crate) fn new(piece: &'a Piece) -> Result<Self> {
        Ok(Self { bounds: piece.bounds.as_slice()?, bounds_view: piece.bounds.view(), rows: piece.columns[0].view() })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CoPartitions {
    partitions: Range<usize>,
    /// Among each side's rows in these partitions, taken chunk after chunk. Only a morsel of one
    /// partition has fewer than all of them.
    rows: Sides<Range<u64>>,
    is_whole: bool,
    location: Location,
}

impl CoPartitions {
    fn lengths(&self) -> Sides<u64> {
        self.rows.as_ref().map(|rows| rows.end - rows.start)
    }

    /// Matches add up over the parts of either side, but each part reads all of the other side.
    fn split_longer_side(&self, size: Size) -> (Self, Vec<Self>) {
        let Sides { build, probe } = self.lengths();
        let (shorter, longer) = (build.min(probe), build.max(probe));
        let rows = size.target.max(4 * shorter).min(size.limit);
        if build + probe <= rows || longer <= 1 {
            return (self.clone(), Vec::new());
        }
        let taken = if shorter <= rows / 2 { rows - shorter } else { longer / 2 }.max(1);
        let (mut first, mut second) =
            (Self { is_whole: false, ..self.clone() }, Self { is_whole: false, ..self.clone() });
        let (head, tail) = match build > probe {
            true => (&mut first.rows.build, &mut second.rows.build),
            false => (&mut first.rows.probe, &mut second.rows.probe),
        };
        (head.end, tail.start) = (head.start + taken, head.start + taken);
        let (morsel, mut rest) = first.split_longer_side(size);
        rest.push(second);
        (morsel, rest)
    }
}

impl Morsel for CoPartitions {
    fn rows(&self) -> u64 {
        self.lengths().into_iter().sum()
    }

    fn location(&self) -> Location {
        self.location
    }

    fn position(&self) -> impl Ord + use<> {
        (self.partitions.start, self.rows.build.start, self.rows.probe.start)
    }
}

pub(crate) struct JoinPhase<'a> {
    pub(crate) chunks: Sides<Vec<PackedChunk<'a>>>,
    pub(crate) shapes: Shapes,
    pub(crate) radix: Radix,
    pub(crate) sign: u64,
    pub(crate) core: Core,
    pub(crate) tuning: &'a Tuning,
}

impl<'a> JoinPhase<'a> {
    fn whole(&self, partitions: Range<usize>, location: Location) -> CoPartitions {
        let rows_in = |chunk: &PackedChunk| u64::from(chunk.bounds[partitions.end] - chunk.bounds[partitions.start]);
        let rows = self.chunks.as_ref().map(|chunks| 0..chunks.iter().map(rows_in).sum());
        CoPartitions { partitions, rows, is_whole: true, location }
    }

    fn mean_build_rows(&self) -> u64 {
        let bytes: usize = self.chunks.build.iter().map(|chunk| chunk.rows.len()).sum();
        (bytes / self.shapes.build.bytes() / self.radix.fanout()) as u64
    }

    /// A morsel's rows in each chunk.
    fn segments(&self, morsel: &CoPartitions) -> Sides<Vec<View<'a, u8>>> {
        self.chunks.as_ref().zip(self.shapes).zip(morsel.rows.as_ref()).map(|((chunks, shape), wanted)| {
            let mut passed = 0;
            let segment = |chunk: &PackedChunk<'a>| {
                let [begin, end] =
                    [morsel.partitions.start, morsel.partitions.end].map(|at| u64::from(chunk.bounds[at]));
                let byte = |row: u64| (begin + row.saturating_sub(passed)).min(end) as usize * shape.bytes();
                let segment = chunk.rows.slice(byte(wanted.start)..byte(wanted.end));
                passed += end - begin;
                segment
            };
            chunks.iter().map(segment).collect()
        })
    }

    /// The GPU's algorithm, and whether it can take the morsel's partitions as they are.
    fn on_gpu(&self, gpu: &Gpu, morsel: &CoPartitions) -> (Joiner<'a>, bool) {
        let joiner = Joiner::new(self.shapes, self.sign, Hardware::of(gpu), self.tuning);
        let has_few_chunks = self.chunks.as_ref().into_iter().all(|chunks| chunks.len() <= MOST_CHUNKS);
        let is_ready = morsel.is_whole && has_few_chunks && joiner.slots_for(self.mean_build_rows()).is_some();
        (joiner, is_ready)
    }
}

impl Phase for JoinPhase<'_> {
    type Morsel = CoPartitions;
    type Output = Totals;

    fn name(&self) -> &'static str {
        NAME
    }

    fn work(&self) -> Vec<CoPartitions> {
        let mut locations = self.chunks.as_ref().into_iter().flatten().map(|chunk| chunk.rows.location());
        let shared = locations.next().filter(|&first| locations.all(|location| location == first));
        vec![self.whole(0..self.radix.fanout(), shared.unwrap_or(Location::Host))]
    }

    fn morsel_rows(&self, work: &CoPartitions, worker: Worker) -> RangeInclusive<u64> {
        match worker {
            Worker::Cpu { .. } => 1 << 16..=1 << 21,
            Worker::Gpu(gpu) if work.location == Location::Gpu(gpu.ordinal()) => u64::MAX..=u64::MAX,
            Worker::Gpu(_) => 1 << 22..=1 << 25,
        }
    }

    fn cut(&self, work: &CoPartitions, size: Size) -> Result<(CoPartitions, Vec<CoPartitions>)> {
        let Range { start, end } = work.partitions;
        if !work.is_whole {
            return Ok(work.split_longer_side(size));
        }
        // The most partitions that stay within the size, and at least one.
        let mut taken = start + 1;
        for step in (0..=self.radix.bits).rev().map(|bit| 1 << bit) {
            if taken + step <= end
                && self.whole(start..taken + step, work.location).rows() <= size.target.min(size.limit)
            {
                taken += step;
            }
        }
        let (morsel, mut rest) = self.whole(start..taken, work.location).split_longer_side(size);
        rest.extend((taken < end).then(|| self.whole(taken..end, work.location)));
        Ok((morsel, rest))
    }

    fn needs(&self, morsel: &CoPartitions, worker: Worker) -> Result<Needs<'_>> {
        let (needs, segments) =
            (Needs::default().output(size_of::<RawTotals>(), Destination::Host), self.segments(morsel));
        let Worker::Gpu(gpu) = worker else {
            // Only copies of a key make a partition much larger than the mean, and they share a slot.
            let keys = morsel.lengths().build.min(self.mean_build_rows() * 3 / 2 + (1 << 12)).min(1 << 28);
            return Ok(needs
                .input(segments.build)
                .input(segments.probe)
                .scratch(cpu::scratch_bytes(self.shapes.build.key, keys)));
        };
        let (joiner, is_ready) = self.on_gpu(gpu, morsel);
        if !is_ready {
            let scratch = joiner.refining_scratch_bytes(morsel.lengths().map(|rows| rows as usize));
            return Ok(needs.input(segments.build).input(segments.probe).scratch(scratch));
        }
        let bounds = morsel.partitions.start..morsel.partitions.end + 1;
        let needs = self.chunks.as_ref().into_iter().fold(needs, |needs, chunks| {
            needs.input(chunks.iter().map(|chunk| chunk.bounds_view.slice(bounds.clone()).as_bytes()))
        });
        Ok(segments.into_iter().flatten().fold(needs, |needs, segment| needs.input([segment])))
    }

    fn run(&self, morsel: &CoPartitions, mut task: CpuTask) -> Result<()> {
        let (mut totals, mut rest) = (Totals::default(), task.inputs);
        let mut segments = Sides { build: Vec::new(), probe: Vec::new() };
        for partition in morsel.partitions.clone() {
            let sides = Sides { build: &mut segments.build, probe: &mut segments.probe }
                .zip(self.chunks.as_ref().zip(self.shapes));
            for ((segments, (chunks, shape)), rest) in sides.into_iter().zip(&mut rest) {
                segments.clear();
                segments.extend(rest.iter_mut().zip(chunks).map(|(rest, chunk)| {
                    let bytes = (chunk.bounds[partition + 1] - chunk.bounds[partition]) as usize * shape.bytes();
                    let (segment, later) = rest.split_at(bytes.min(rest.len()));
                    *rest = later;
                    segment
                }));
            }
            let segments = segments.as_ref().map(Vec::as_slice);
            let join = CoPartition {
                segments,
                shapes: self.shapes,
                radix: self.radix,
                sign: self.sign,
                scratch: task.scratch,
            };
            totals = totals.add(self.core.instructions.run(join))?;
        }
        task.outputs[0].copy_from_slice(bytemuck::bytes_of(&RawTotals::from(totals)));
        Ok(())
    }

    fn queue(&self, morsel: &CoPartitions, task: GpuTask) -> Result<()> {
        let (joiner, is_ready) = self.on_gpu(task.queue.gpu(), morsel);
        let (first_two, totals) = (Sides { build: task.inputs[0], probe: task.inputs[1] }, task.outputs[0].cast()?);
        if !is_ready {
            return joiner.queue_refining(task.queue, first_two, task.scratch, totals);
        }
        let (build, probe) = task.inputs[2..].split_at(self.chunks.build.len());
        let sides = Sides { build, probe }
            .zip(first_two)
            .try_map(|(rows, bounds)| Ok(Chunks { rows, bounds: bounds.cast()? }))?;
        // SAFETY: `needs` cut the rows at these very bounds, which the partition phase made.
        unsafe { joiner.queue(task.queue, sides, (self.radix, morsel.partitions.clone()), totals) }
    }

    fn combine(&self, finished: Vec<Finished<CoPartitions>>) -> Result<Totals> {
        Totals::of_morsels(&finished)
    }
}
