//! Plans some operations on one GPU: a radix sort of the record bits in use, and then one scan that
//! also scatters. It does so in two steps, by way of windows, since random stores of 8 bytes are slow.

use crosslane_kernels::{FIND_NEXT_WRITES, MARK_OPERATIONS, PLACE_VERSIONS, RESOLVE_VERSIONS};
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;

use super::phase::Summary;
use super::{Operations, Versions};
use crate::Tuning;
use crate::gpu::{Algorithm, Family, Launcher, Length, Rows, STATUS_BYTES, Tile};
use crate::kernel::{Hardware, Instance};
use crate::order::Natural;
use crate::row::{Format, cuda_word};
use crate::sort::gpu::GpuSort;

/// Ranges of a plan's positions, each small enough for a block to order in its shared memory.
#[derive(Clone, Copy, Default)]
struct Windows {
    bits: u32,
    count: usize,
}

impl Windows {
    const THREADS: usize = 1024;

    /// None where one more launch would not pay, or where a tile would have too few rows for each.
    fn for_rows(rows: usize, hardware: Hardware) -> Self {
        const FEWEST_ROWS: usize = 1 << 17;
        const MOST: usize = 2048;
        let most_bits = (hardware.shared_bytes / size_of::<Versions>()).ilog2();
        let bits = most_bits.min(if rows <= 1 << 22 { 12 } else { 14 });
        let count = rows.div_ceil(1 << bits);
        if rows >= FEWEST_ROWS && count <= MOST { Self { bits, count } } else { Self::default() }
    }

    /// It is rounded up, since each number is a kernel of its own.
    fn per_thread(self, threads: usize) -> usize {
        if self.count == 0 { 0 } else { self.count.div_ceil(threads).next_power_of_two() }
    }

    /// # Safety
    /// The plan must have so many rows, each of which is already in its window.
    unsafe fn put_in_order(self, launcher: &mut Launcher, rows: u32, plan: u64) -> Result<()> {
        let (threads, items) = (Self::THREADS, (1 << self.bits) / Self::THREADS);
        let grid = Grid::new(self.count, threads).shared_bytes(size_of::<Versions>() << self.bits);
        // SAFETY: passed on to the caller.
        unsafe {
            launcher.launch(Instance::new(PLACE_VERSIONS, format_args!("{threads}, {items}")), grid, &[&rows, &plan])
        }
    }
}

pub(super) struct GpuPlan<'a> {
    widths: &'a [usize],
    order: Natural,
    records: u64,
    tuning: &'a Tuning,
}

impl<'a> GpuPlan<'a> {
    pub(super) fn new(table: &'a Operations, tuning: &'a Tuning) -> Self {
        Self { widths: &table.source.widths, order: table.order(), records: table.records, tuning }
    }

    /// A bound on the memory that each operation takes: itself, its plan and the sort.
    pub(super) fn row_bytes(table: &Operations) -> u64 {
        (table.source.row_bytes() + 2 * table.source.widths[0] + 22) as u64
    }
}

// SAFETY: the sort permutes the positions, whatever the records, and each tile has its statuses.
unsafe impl Algorithm for GpuPlan<'_> {
    fn input_widths(&self, _: usize) -> &[usize] {
        self.widths
    }

    fn output_widths(&self) -> Vec<usize> {
        vec![size_of::<Versions>()]
    }

    fn summary_bytes(&self) -> usize {
        size_of::<Summary>()
    }

    unsafe fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        const THREADS: usize = 256;
        let (key, rows, plan) = (self.widths[0], output.length.capacity(), output.columns[0]);
        let (record, count, length) = (cuda_word(key), rows as u32, Length::exactly(rows));
        let windows = Windows::for_rows(rows, launcher.hardware);
        let shared_bytes = |threads, rows| match windows.per_thread(threads) {
            0 => 0,
            each => rows * size_of::<Versions>() + 8 * each * threads,
        };
        let tile = Tile::choose(Family::Versions, key + 4, launcher.hardware, self.tuning, shared_bytes)?;
        let stretch_rows = tile.rows() / tile.threads * 32;
        let (tiles, stretches) = (tile.count(rows), rows.div_ceil(stretch_rows));
        // One fill clears them all.
        let status_bytes = STATUS_BYTES * (tiles + stretches.div_ceil(THREADS));
        let tile_statuses = launcher.zeroed(status_bytes + 4 + 4 * windows.count)?;
        let (stretch_statuses, has_faults) =
            (tile_statuses + (STATUS_BYTES * tiles) as u64, tile_statuses + status_bytes as u64);
        let filled = has_faults + 4;

        let (&[records, writes], marked) =
            (inputs[0].columns.as_array().expect("two columns"), launcher.scratch(4 * rows)?);
        // SAFETY: the caller gives the columns that this algorithm asks for, and the rest is argued above.
        unsafe {
            launcher.launch(
                Instance::new(MARK_OPERATIONS, format_args!("{record}, u{}", 8 * self.widths[1])),
                launcher.strided(rows),
                &[&records, &writes, &count, &self.records, &marked, &has_faults],
            )?;

            let bits = (self.records.max(2) - 1).ilog2().min(self.order.bits() - 1) + 1;
            let sorted = [launcher.scratch(key * rows)?, launcher.scratch(4 * rows)?];
            let order = (self.order.on_bits(0..bits).raised(bits), bits);
            let mut sort = GpuSort::radix(Format::new(vec![key, 4], false), order, self.tuning);
            // Hot records are the rule among transactions.
            sort.tries_buckets = false;
            sort.launch(
                launcher,
                &[Rows { columns: vec![records, marked], length }],
                &Rows { columns: sorted.to_vec(), length },
            )?;

            let next_writes = launcher.scratch(4 * stretches)?;
            launcher.launch(
                Instance::new(FIND_NEXT_WRITES, format_args!("{THREADS}")),
                Grid::new(stretches.div_ceil(THREADS), THREADS),
                &[&sorted[1], &count, &(stretch_rows as u32), &stretch_statuses, &next_writes],
            )?;
            let (bits, per_thread, summary) = (windows.bits, windows.per_thread(tile.threads), output.length.count);
            launcher.launch(
                Instance::new(RESOLVE_VERSIONS, format_args!("{record}, {bits}, {per_thread}, {tile}")),
                tile.grid(tiles),
                &[&sorted[0], &sorted[1], &count, &next_writes, &tile_statuses, &has_faults, &filled, &plan, &summary],
            )?;
            if windows.count > 0 { windows.put_in_order(launcher, count, plan) } else { Ok(()) }
        }
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: Hardware, tuning: &Tuning) -> Vec<Instance> {
    let plan = GpuPlan { widths: &[4, 1], order: Natural::of(crate::ValueType::U32), records: 1000, tuning };
    crate::gpu::instances(&plan, hardware)
}
