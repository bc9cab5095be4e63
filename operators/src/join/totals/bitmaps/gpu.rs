//! The totals of a large join of 32-bit keys that are all on one GPU.
//!
//! Each tile is partitioned by itself, which reads and writes every row once, in sequence. A block
//! then gathers a partition from its runs in all tiles, and joins it through a bitmap.

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::{JOIN_BITMAPS, ORDER_TILES, TRANSPOSE_ENDS};
use crosslane_runtime::Result;
use crosslane_runtime::gpu::{Grid, Launchable, Queue, Write};
use crosslane_runtime::memory::Location;
use crosslane_runtime::schedule::GpuTask;

use crate::Tuning;
use crate::join::choose;
use crate::join::phase::{JOIN, OF_RADIX, PARTITION};
use crate::join::totals::sums::{RawTotals, Totals};
use crate::join::totals::{Shapes, Sides};
use crate::kernel::{Hardware, Instance};
use crate::partition::gpu::Table;
use crate::partition::radix::Radix;
use crate::pipeline::{Context, Step};
use crate::row::Shape;
use crate::scratch::Layout;
use crate::source::Source;
use crate::tuning::Knob;

/// With fewer, a bitmap would not fit shared memory. With more, runs would be shorter than a memory sector.
const BITS: u32 = 12;
const PARTITIONS: usize = 1 << BITS;
const THREADS: usize = 1024;

/// `KeyCounts::Memory` in kernels/src/join_bitmaps.cu.
const TABLE_BYTES: usize = (1 << (32 - BITS - 3)) + (32 << 10) + 4;

/// Of the squares that `transpose_ends` takes.
const SIDE: usize = 64;

/// Mirrors `TiledRows` in kernels/src/block/tiled_rows.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawSide {
    rows_ends_and_bounds: [u64; 3],
    tiles: u32,
    tile_rows: u32,
}
const _: () = assert!(size_of::<RawSide>() == 32);

pub(crate) struct TiledJoin {
    shapes: Shapes,
    rows: Sides<usize>,
    /// The rows of each thread that orders a tile.
    items: usize,
    radix: Radix,
}

impl TiledJoin {
    /// `None` unless it is possible, and either fastest or asked for by its one pass of bits.
    pub(crate) fn plan(context: &Context, sources: Sides<&Source>, has_repeats: bool) -> Option<Self> {
        let Context { job, tuning, seed, .. } = *context;
        let mut gpus = job.gpus(JOIN);
        let is_alone = gpus.len() == 1 && OF_RADIX.iter().all(|phase| job.cpus(phase).is_empty());
        let (gpu, _) = gpus.next().filter(|_| is_alone)?;
        let (shapes, rows) = (sources.map(Source::packed_shape), sources.map(|source| source.rows() as usize));
        let (location, all_rows) = (Location::Gpu(gpu.ordinal()), rows.build + rows.probe);
        let join = Self::new(shapes, rows, Hardware::of(gpu), seed, tuning)?;

        let is_here =
            |source: &Source| source.work.len() == 1 && source.views().all(|view| view.location() == location);
        let bytes = Layout::total(join.output_bytes().into_iter().flatten().chain([join.scratch_bytes(), 1]));
        let is_possible = sources.into_iter().all(is_here) && bytes as u64 <= job.unused_gpu_bytes(&OF_RADIX)?;
        let is_fastest = choose::suits_tiles(rows.build as u64, rows.probe as u64, has_repeats);
        let is_wanted = tuning.radix_bits.as_ref().map_or(is_fastest, |passes| passes == &[BITS]);
        (is_possible && is_wanted && all_rows <= 1 << 31).then_some(join)
    }

    fn new(shapes: Shapes, rows: Sides<usize>, hardware: Hardware, seed: u64, tuning: &Tuning) -> Option<Self> {
        let is_narrow = shapes.into_iter().all(|shape| shape.key == 4 && shape.bytes() <= 8);
        let most_items = hardware.shared_bytes.saturating_sub(4 * PARTITIONS) / (8 * THREADS);
        let items = tuning.get(Knob::ScatterItems).unwrap_or(16).min(most_items);
        (is_narrow && TABLE_BYTES <= hardware.shared_bytes).then(|| Self {
            shapes,
            rows,
            items,
            radix: Radix::spreading(seed, 32, BITS),
        })
    }

    /// It gives up if a key floods both sides.
    pub(crate) fn run(&self, context: &Context, sources: Sides<&Source>, sign: u64) -> Result<Option<Totals>> {
        context.job.note("radix_bits", BITS);
        let inputs =
            sources.into_iter().flat_map(|side| (0..side.widths.len()).map(|index| side.column(index))).collect();
        let (rows, outputs) = (self.rows.build + self.rows.probe, self.output_bytes().into_iter().flatten().collect());
        let ordering = Step { rows, inputs, outputs, summary: None, scratch: self.scratch_bytes() };
        let ordered = ordering.run(&context.in_phase(PARTITION), |task| {
            let ((build, probe), outputs) =
                (task.inputs.split_at(sources.build.widths.len()), task.outputs.split_at(3));
            self.order(task.queue, (self.shapes.build, self.rows.build), build, outputs.0, task.scratch)?;
            self.order(task.queue, (self.shapes.probe, self.rows.probe), probe, outputs.1, task.scratch)
        })?;
        let joining = Step { summary: Some(size_of::<RawTotals>()), ..Step::reading(rows, &ordered) };
        let totals: RawTotals = bytemuck::pod_read_unaligned(
            joining.run(&context.in_phase(JOIN), |task| self.join(&task, sign))?[0].host(),
        );
        Ok((totals.is_abandoned == 0).then(|| totals.into()))
    }

    fn tiles(&self, rows: usize) -> usize {
        rows.div_ceil(THREADS * self.items)
    }

    /// Of each side's rows, ends and bounds.
    fn output_bytes(&self) -> Sides<[usize; 3]> {
        let of_side =
            |(shape, rows): (Shape, usize)| [rows * shape.bytes(), self.ends_bytes(rows), 4 * (PARTITIONS + 1)];
        self.shapes.zip(self.rows).map(of_side)
    }

    fn ends_bytes(&self, rows: usize) -> usize {
        2 * PARTITIONS * self.tiles(rows)
    }

    fn scratch_bytes(&self) -> usize {
        self.ends_bytes(self.rows.build.max(self.rows.probe))
    }

    fn order<'s>(
        &self,
        queue: Queue<'s>,
        (shape, rows): (Shape, usize),
        columns: &[Launchable<'s, u8>],
        outputs: &[Launchable<'s, u8, Write>],
        ends_by_tile: Launchable<'s, u8, Write>,
    ) -> Result<()> {
        let (input, tiles, gpu) = (Table::of_columns(columns, shape, 0), self.tiles(rows), queue.gpu());
        let (raw_input, &[ordered, ends, bounds]) =
            (input.raw(shape, rows)?, outputs.as_array().expect("three outputs"));
        queue.fill(&bounds.cast()?, 0)?;
        // SAFETY: `raw` has checked the input, and the other memory has the sizes that these tiles need.
        unsafe {
            queue.launch(
                &self.order_tiles(shape, input.layout()).load(gpu)?,
                Grid::new(tiles, THREADS).shared_bytes(THREADS * self.items * shape.bytes() + 4 * PARTITIONS),
                &[&raw_input, &(rows as u32), &self.radix, &ordered, &ends_by_tile],
            )?;
            queue.launch(
                &transpose_ends().load(gpu)?,
                Grid::new(tiles.div_ceil(SIDE) * PARTITIONS / SIDE, 2 * SIDE),
                &[&ends_by_tile, &(tiles as u32), &(PARTITIONS as u32), &ends, &bounds],
            )
        }
    }

    fn join(&self, task: &GpuTask, sign: u64) -> Result<()> {
        let Sides { build, probe } = Sides { build: 0, probe: 3 }.zip(self.rows).map(|(first, rows)| RawSide {
            rows_ends_and_bounds: std::array::from_fn(|index| task.inputs[first + index].address()),
            tiles: self.tiles(rows) as u32,
            tile_rows: (THREADS * self.items) as u32,
        });
        let (rows, totals) = (self.rows.build + self.rows.probe, task.outputs[0]);
        let (block_rows, flood_rows) =
            ((4 * rows / PARTITIONS).max(1 << 16), choose::flood_rows(rows as u64, BITS) as u32);
        task.queue.fill(&totals.cast()?, 0)?;
        // SAFETY: the inputs are what `order` made of these rows.
        unsafe {
            task.queue.launch(
                &self.join_bitmaps().load(task.queue.gpu())?,
                Grid::new(PARTITIONS + rows / block_rows, THREADS).shared_bytes(TABLE_BYTES),
                &[&build, &probe, &self.radix, &(block_rows as u32), &flood_rows, &sign, &totals],
            )
        }
    }

    fn order_tiles(&self, shape: Shape, layout: &str) -> Instance {
        let (row, items, digits) = (shape.cuda_type(), self.items, PARTITIONS / THREADS);
        Instance::new(ORDER_TILES, format_args!("{row}, {layout}, {THREADS}, {items}, {digits}"))
    }

    fn join_bitmaps(&self) -> Instance {
        // A warp's runs in 32 tiles then nearly always take one round of loads.
        let items = (THREADS * self.items).div_ceil(PARTITIONS) + 1;
        let Sides { build, probe } = self.shapes.map(Shape::cuda_type);
        Instance::new(JOIN_BITMAPS, format_args!("{build}, {probe}, {BITS}, {THREADS}, {items}"))
    }
}

fn transpose_ends() -> Instance {
    Instance::new(TRANSPOSE_ENDS, format_args!("{}, {SIDE}", 2 * SIDE))
}

#[cfg(test)]
pub(crate) fn instances(hardware: Hardware, tuning: &Tuning) -> Vec<Instance> {
    let shapes = Sides { build: Shape { key: 4, payload: 0 }, probe: Shape { key: 4, payload: 4 } };
    let join = TiledJoin::new(shapes, Sides::default(), hardware, 0x1234_5678_9abc_def1, tuning);
    let kernels = |join: TiledJoin| [join.order_tiles(shapes.probe, "Columns"), transpose_ends(), join.join_bitmaps()];
    join.into_iter().flat_map(kernels).collect()
}
