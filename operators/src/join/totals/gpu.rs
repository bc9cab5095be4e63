//! Joins pairs of partitions on a GPU, through tables in shared memory.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::JOIN_TOTALS;
use crosslane_runtime::gpu::{Grid, Launchable, Queue, Write};
use crosslane_runtime::{Result, require};

use super::refine::Refinement;
use super::sums::RawTotals;
use super::{Shapes, Sides};
use crate::kernel::{Hardware, Instance};
use crate::partition::gpu::MOST_PASS_BITS;
use crate::partition::radix::Radix;
use crate::tuning::{Knob, MOST_BITS, Tuning};

/// The kernel gives each chunk of a side to one lane of a warp.
pub(crate) const MOST_CHUNKS: usize = 32;

/// Several such tables share a multiprocessor, so one block can run while another waits.
const USUAL_SLOTS: usize = 8192;
const LARGE_SLOTS: usize = 16384;

/// Mirrors `Side` in kernels/src/join_totals.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawSide {
    chunks: [u64; MOST_CHUNKS],
    bounds: u64,
    chunk_count: u32,
    partitions: u32,
}
const _: () = assert!(size_of::<RawSide>() == 272);

/// Some consecutive partitions of one side: their packed rows in each chunk, and the bounds of
/// each chunk one after another.
#[derive(Clone, Copy)]
pub(crate) struct Chunks<'a, 's> {
    pub(crate) rows: &'a [Launchable<'s, u8>],
    pub(crate) bounds: Launchable<'s, u32>,
}

pub(crate) struct Joiner<'a> {
    shapes: Shapes,
    sign: u64,
    hardware: Hardware,
    most_slots: usize,
    tuning: &'a Tuning,
}

impl<'a> Joiner<'a> {
    pub(crate) fn new(shapes: Shapes, sign: u64, hardware: Hardware, tuning: &'a Tuning) -> Self {
        let most_slots = tuning
            .get(Knob::JoinSlots)
            .unwrap_or(LARGE_SLOTS.min(1 << (hardware.shared_bytes / (shapes.build.key + 4)).ilog2()));
        Self { shapes, sign, hardware, most_slots, tuning }
    }

    /// The slots of a table when nothing calls for more.
    fn usual_slots(&self) -> usize {
        self.tuning.get(Knob::JoinSlots).unwrap_or(self.most_slots.min(USUAL_SLOTS))
    }

    /// The bits that leave a table at most a little over half full. Large tables are slower, but
    /// worth it if they save a pass.
    pub(crate) fn bits_for(&self, build_rows: u64) -> u32 {
        let bits =
            |slots: usize| build_rows.div_ceil(slots as u64 * 9 / 16).next_power_of_two().ilog2().clamp(1, MOST_BITS);
        if bits(self.most_slots) == MOST_PASS_BITS { MOST_PASS_BITS } else { bits(self.usual_slots()) }
    }

    /// The slots for partitions of this mean size, with room for chance, unless no table is so large.
    pub(crate) fn slots_for(&self, mean_build_rows: u64) -> Option<usize> {
        [self.usual_slots(), self.most_slots].into_iter().find(|&slots| mean_build_rows <= slots as u64 * 3 / 4)
    }

    /// Queues the join of partitions that are fine enough as they are.
    ///
    /// # Safety
    /// When the kernel runs, each chunk's bounds must rise, and span exactly its rows. The rows
    /// must be in the `partitions` of `radix`, and be fewer than 2^31.
    pub(crate) unsafe fn queue<'s>(
        &self,
        queue: Queue<'s>,
        sides: Sides<Chunks<'_, 's>>,
        (radix, partitions): (Radix, Range<usize>),
        totals: Launchable<'s, RawTotals, Write>,
    ) -> Result<()> {
        let raw = |side: Chunks| {
            let is_whole =
                side.rows.len() <= MOST_CHUNKS && side.bounds.len() == side.rows.len() * (partitions.len() + 1);
            require!(
                is_whole && radix.bits > 0 && !partitions.is_empty() && totals.len() == 1,
                "a join's lengths disagree"
            );
            Ok(RawSide {
                chunks: std::array::from_fn(|chunk| side.rows.get(chunk).map_or(0, Launchable::address)),
                bounds: side.bounds.address(),
                chunk_count: side.rows.len() as u32,
                partitions: partitions.len() as u32,
            })
        };
        let (build, probe) = (raw(sides.build)?, raw(sides.probe)?);
        let build_rows = sides.build.rows.iter().map(|rows| rows.len()).sum::<usize>() / self.shapes.build.bytes();
        let slots = self.slots_for((build_rows / partitions.len()) as u64).unwrap_or(self.most_slots);
        let (instance, threads, resident_blocks) = self.instance(slots)?;
        let blocks = self.hardware.multiprocessors * resident_blocks * self.tuning.get(Knob::JoinWaves).unwrap_or(2);
        // More blocks than that would have nothing to do.
        let bytes: usize = sides.build.rows.iter().chain(sides.probe.rows).map(|rows| rows.len()).sum();
        let useful = partitions.len().max(bytes / self.table_bytes(slots));
        let grid = Grid::new(blocks.min(useful), threads).shared_bytes(self.table_bytes(slots));
        queue.fill(&totals.cast()?, 0)?;
        let (kernel, first) = (instance.load(queue.gpu())?, partitions.start as u32);
        // SAFETY: the lengths are checked above, and the contents by the caller.
        unsafe { queue.launch(&kernel, grid, &[&build, &probe, &radix, &first, &self.sign, &totals]) }
    }

    /// For packed rows in any order. They agree in some bits of the partitions' hash, so this one needs another multiplier.
    pub(crate) fn refinement(&self, rows: Sides<usize>, multiplier: u64) -> Refinement {
        let radix = Radix::seeded(multiplier, self.shapes.build.key_bits(), self.bits_for(rows.build as u64));
        Refinement::new(self.shapes, rows, radix, self.hardware, self.tuning)
    }

    fn table_bytes(&self, slots: usize) -> usize {
        slots * (self.shapes.build.key + 4)
    }

    /// The kernel, its threads, and how many of its blocks share a multiprocessor.
    fn instance(&self, slots: usize) -> Result<(Instance, usize, usize)> {
        // These fill a multiprocessor whether it holds three tables, two or one, and take a partition
        // that is a little over the usual size in whole rounds.
        let (threads, items) = match self.table_bytes(slots) >> 10 {
            ..=64 => (320, 7),
            65..=96 => (512, 5),
            _ => (1024, if self.shapes.probe.bytes() <= 8 { 9 } else { 5 }),
        };
        let threads = self.tuning.get(Knob::JoinThreads).unwrap_or(threads);
        let items = self.tuning.get(Knob::JoinItems).unwrap_or(items);
        let (blocks, slot_bits) = (
            self.hardware.resident_blocks(threads, Hardware::USUAL_REGISTERS, self.table_bytes(slots))?,
            slots.ilog2(),
        );
        let Sides { build, probe } = self.shapes.map(|shape| shape.cuda_type());
        let instance =
            Instance::new(JOIN_TOTALS, format_args!("{build}, {probe}, {threads}, {items}, {slot_bits}, {blocks}"));
        Ok((instance, threads, blocks))
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: Hardware, tuning: &Tuning) -> Vec<Instance> {
    let joiner = |shape| Joiner::new(Sides { build: shape, probe: shape }, 0, hardware, tuning);
    let both_sizes =
        |joiner: Joiner| [joiner.usual_slots(), joiner.most_slots].map(|slots| joiner.instance(slots).unwrap().0);
    crate::row::Shape::all().map(joiner).flat_map(both_sizes).collect()
}
