//! Looks the rows of each partition up in a directory of its build rows, which fits a cache.

use std::ops::RangeInclusive;

use bytemuck::cast_slice_mut;
use crosslane_kernels::PROBE_PARTITIONS;
use crosslane_runtime::schedule::{CpuTask, Finished, GpuTask, Needs, Phase, Size, Worker};
use crosslane_runtime::{Result, require};

use super::co_partitions::{CoPartitions, NAME, Partitions};
use super::directory::{Directory, Find, Scheme};
use super::hits::{Found, Recorder};
use super::refine::Refinement;
use super::sink::Block;
use super::{Shapes, Sides};
use crate::cpu::prefetch_far;
use crate::gpu::{Family, Tile};
use crate::kernel::{Hardware, Instance};
use crate::morsel::{concatenate, typed};
use crate::partition::gpu::Segments;
use crate::partition::radix::{Digits, Hash, MOST_BITS, Radix};
use crate::row::{Payload, Row, Word, with_type};
use crate::tuning::{Knob, Tuning};

/// A partition that fills its table no more often than this is not worth partitioning again.
pub(super) const FEW_PARTS: u32 = 8;

/// The directories that blocks keep in shared memory. See kernels/src/probe_partitions.cu.
#[derive(Clone, Copy)]
pub(super) struct BlockTables {
    scheme: Scheme,
    shapes: Shapes,
    slots: usize,
}

impl BlockTables {
    pub(super) fn new(scheme: Scheme, shapes: Shapes, hardware: Hardware, tuning: &Tuning) -> Self {
        let sizes = [8192, 4096].map(|slots| Self { scheme, shapes, slots });
        let usual = sizes.into_iter().find(|tables| tables.bytes() <= hardware.shared_bytes).unwrap_or(sizes[1]);
        Self { slots: tuning.get(Knob::JoinSlots).unwrap_or(usual.slots), ..usual }
    }

    fn capacity(self) -> usize {
        self.slots / 16 * 9
    }

    fn bytes(self) -> usize {
        4 * self.slots
            + self.capacity() * (self.shapes.build.bytes() + if self.scheme == Scheme::Chaining { 2 } else { 0 })
    }

    /// The bits that leave tables about half full, with room for chance.
    pub(super) fn bits_for(self, build_rows: u64) -> u32 {
        let partitions = self.scheme.room_for(build_rows).div_ceil(self.slots as u64 * 33 / 64);
        partitions.next_power_of_two().ilog2().clamp(1, MOST_BITS)
    }

    pub(super) fn kernel(self, hardware: Hardware, tuning: &Tuning) -> Result<(Instance, Tile)> {
        let row_bytes = self.shapes.into_iter().map(|shape| shape.bytes()).sum();
        let tile = Tile::choose(Family::PartitionLookup, row_bytes, hardware, tuning, |_, _| self.bytes())?;
        let (scheme, Sides { build, probe }) = (self.scheme.on_gpu(), self.shapes.map(|shape| shape.cuda_type()));
        Ok((Instance::new(PROBE_PARTITIONS, format_args!("{scheme}, {build}, {probe}, {}, {tile}", self.slots)), tile))
    }
}

pub(super) struct PartitionLookup<'a> {
    pub(super) partitions: Partitions<'a>,
    pub(super) scheme: Scheme,
    /// A GPU gives up on a partition whose build rows fill its table more often.
    pub(super) most_parts: u32,
    /// The build rows of the largest partition.
    pub(super) most_build_rows: u64,
    pub(super) recorder: &'a Recorder,
    pub(super) tuning: &'a Tuning,
}

impl PartitionLookup<'_> {
    fn directory(&self, rows: usize) -> Directory {
        let partitions = &self.partitions;
        Directory::part(self.scheme, partitions.shapes.build, rows, partitions.radix, partitions.usual_build_rows())
    }

    /// The GPU's tables, and how to partition the morsel again unless it is one chunk that suits them.
    fn on_gpu(&self, hardware: Hardware, morsel: &CoPartitions) -> (BlockTables, Option<Refinement>) {
        let (Partitions { chunks, shapes, radix, .. }, lengths) = (&self.partitions, morsel.lengths());
        let tables = BlockTables::new(self.scheme, *shapes, hardware, self.tuning);
        let is_all = morsel.is_whole && morsel.partitions.len() == radix.fanout();
        let bits = tables.bits_for(lengths.build);
        let is_ready = is_all
            && radix.bits >= bits
            && self.most_build_rows <= u64::from(FEW_PARTS) * tables.capacity() as u64
            && chunks.as_ref().into_iter().all(|chunks| chunks.len() == 1);
        let again = self.scheme.partitions(Radix::hashed(Hash::Refinement, shapes.build.key_bits(), bits));
        (
            tables,
            (!is_ready)
                .then(|| Refinement::new(*shapes, lengths.map(|rows| rows as usize), again, hardware, self.tuning)),
        )
    }
}

/// Takes as many packed rows as the block holds from the front of some segments.
fn unpack<K: Word, P: Payload>(segments: &mut Vec<&[u8]>, keys: &mut [u8], payloads: &mut [u8]) {
    let (keys, mut done) = (cast_slice_mut::<u8, K>(keys), 0);
    while done < keys.len() {
        let segment = segments.pop().expect("the segments have the rows");
        let (taken, rest) = segment.split_at(segment.len().min((keys.len() - done) * size_of::<Row<K, P>>()));
        segments.extend((!rest.is_empty()).then_some(rest));
        segments.last().into_iter().for_each(|next| prefetch_far(next.as_ptr(), next.len().min(2048)));
        let rows = typed::<Row<K, P>>(taken);
        keys[done..].iter_mut().zip(rows).for_each(|(key, row)| *key = row.key);
        if size_of::<P>() > 0 {
            cast_slice_mut::<u8, P>(payloads)[done..]
                .iter_mut()
                .zip(rows)
                .for_each(|(payload, row)| *payload = row.payload);
        }
        done += rows.len();
    }
}

impl Phase for PartitionLookup<'_> {
    type Morsel = CoPartitions;
    type Output = Found;

    fn name(&self) -> &'static str {
        NAME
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
        let (partitions, rows) = (&self.partitions, morsel.lengths().probe as usize);
        let needs = partitions.segments(morsel).into_iter().fold(Needs::default(), Needs::input);
        let (needs, own_bytes) = match worker {
            Worker::Cpu { .. } => {
                (needs, self.directory(partitions.most_build_rows(morsel.partitions.clone()) as usize).bytes())
            }
            Worker::Gpu(gpu) => match self.on_gpu(Hardware::of(gpu), morsel).1 {
                Some(refinement) => (needs, refinement.scratch_bytes),
                None => (partitions.bounds(morsel).into_iter().fold(needs, Needs::input), 0),
            },
        };
        Ok(self.recorder.with_outputs(needs, rows).scratch(own_bytes + self.recorder.scratch_bytes(rows)))
    }

    fn run(&self, morsel: &CoPartitions, task: CpuTask) -> Result<()> {
        let (shapes, mut has_repeats) = (self.partitions.shapes, false);
        let (for_hits, memory) =
            task.scratch.split_at_mut(self.recorder.scratch_bytes(morsel.lengths().probe as usize));
        self.recorder.on_cpu(task.outputs, for_hits, |sink| {
            self.partitions.for_each(morsel, task.inputs, |segments| {
                let rows = segments
                    .zip(shapes)
                    .map(|(pieces, shape)| pieces.iter().map(|piece| piece.len() / shape.bytes()).sum());
                let (directory, mut rest) =
                    (&self.directory(rows.build), Vec::from_iter(segments.probe.iter().rev().copied()));
                concatenate(segments.build, &mut memory[directory.places()[2].clone()]);
                has_repeats |= directory.build(memory);
                sink.add(rows.probe, |block: Block| {
                    with_type!(key K = shapes.probe.key, with_type!(payload P = shapes.probe.payload,
                        unpack::<K, P>(&mut rest, block.keys, block.payloads)));
                    self.recorder.core.instructions.run(Find { directory, memory, block });
                });
                Ok(())
            })?;
            Ok(has_repeats)
        })
    }

    fn queue(&self, morsel: &CoPartitions, task: GpuTask) -> Result<()> {
        /// A block with so many probe rows spends little of its time on its table.
        const TILE_ROWS: usize = 1 << 15;
        let (hardware, rows) = (Hardware::of(task.queue.gpu()), morsel.lengths().probe as usize);
        let (tables, refinement) = self.on_gpu(hardware, morsel);
        let pair = |first: usize| Sides { build: task.inputs[first], probe: task.inputs[first + 1] };
        let (radix, Sides { build, probe }, scratch_start) = match refinement {
            Some(again) => (again.radix, again.queue(task.queue, pair(0), task.scratch)?, again.scratch_bytes),
            None => (self.partitions.radix, pair(0).zip(pair(2).try_map(|bounds| bounds.cast())?), 0),
        };
        let segments = Segments { bounds: probe.1.address(), count: radix.fanout() as u32, rows: rows as u32 };
        let ((instance, tile), homes) = (tables.kernel(hardware, self.tuning)?, self.scheme.homes(radix, tables.slots));
        require!(homes.fit(tables.slots), "the keys span too many values for a perfect table");
        // With no probe rows at all, the last partition still has a block.
        let grid = tile.grid(segments.blocks(TILE_ROWS) + 1);
        // SAFETY: the bounds are those of these rows, and every home is within a block's table.
        unsafe {
            self.recorder.on_gpu(&task, (rows, scratch_start), |launcher, hits| {
                let arguments = (TILE_ROWS as u32, self.most_parts);
                launcher.launch(
                    instance,
                    grid,
                    &[&build.0, &build.1, &probe.0, &segments, &arguments.0, &homes, &arguments.1, &hits],
                )
            })
        }
    }

    fn combine(&self, finished: Vec<Finished<CoPartitions>>) -> Result<Found> {
        self.recorder.combine(finished)
    }
}
