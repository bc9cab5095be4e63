//! Plans some operations on one GPU: a radix sort of the record bits in use, and then one scan that
//! also scatters. A large plan is scattered in two steps, since random stores past the L2 cache are slow.

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::{FIND_NEXT_WRITES, MARK_OPERATIONS, PLACE_VERSIONS, RESOLVE_VERSIONS};
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;

use super::phase::Summary;
use super::{Operations, Versions};
use crate::Tuning;
use crate::gpu::{Algorithm, Family, Launcher, Length, Rows, Tile};
use crate::kernel::Instance;
use crate::order::Natural;
use crate::row::{Format, cuda_word};
use crate::sort::gpu::GpuSort;

/// Mirrors `Windows` in kernels/src/common/versions.cuh.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Windows {
    positions: u64,
    versions: u64,
    filled: u64,
    bits: u64,
}

impl Windows {
    const MOST: usize = 256;
    /// For 8 MiB of a plan.
    const FEWEST_BITS: u32 = 20;
    const COUNTS_BYTES: usize = 4 * Self::MOST;

    fn for_rows(launcher: &mut Launcher, rows: usize, filled: u64) -> Result<Option<Self>> {
        if rows <= 2 << Self::FEWEST_BITS {
            return Ok(None);
        }
        let bits = rows.div_ceil(Self::MOST).next_power_of_two().ilog2().max(Self::FEWEST_BITS).into();
        Ok(Some(Self { positions: launcher.scratch(4 * rows)?, versions: launcher.scratch(8 * rows)?, filled, bits }))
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

    /// A bound on the memory that each operation takes: itself, its plan, the sort and the windows.
    pub(super) fn row_bytes(table: &Operations) -> u64 {
        (table.source.row_bytes() + 2 * table.source.widths[0] + 34) as u64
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

    fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        const THREADS: usize = 256;
        let (key, rows, plan) = (self.widths[0], output.length.capacity(), output.columns[0]);
        let (record, count, length) = (cuda_word(key), rows as u32, Length::exactly(rows));
        let tile =
            Tile::choose(Family::Versions, key + 4, launcher.hardware, self.tuning, |_, _| Windows::COUNTS_BYTES)?;
        let stretch_rows = tile.rows() / tile.threads * 32;
        let (tiles, stretches) = (tile.count(rows), rows.div_ceil(stretch_rows));
        let filled = launcher.zeroed(Windows::COUNTS_BYTES + 8 + 16 * tiles + 8 * stretches.div_ceil(THREADS))?;
        let has_faults = filled + Windows::COUNTS_BYTES as u64;
        let (tile_statuses, stretch_statuses) = (has_faults + 8, has_faults + 8 + 16 * tiles as u64);

        let (&[records, writes], marked) =
            (inputs[0].columns.as_array().expect("two columns"), launcher.scratch(4 * rows)?);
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
        let windows = Windows::for_rows(launcher, rows, filled)?;
        let (through, summary) = (windows.unwrap_or_default(), output.length.count);
        launcher.launch(
            Instance::new(RESOLVE_VERSIONS, format_args!("{record}, {}, {tile}", windows.is_some())),
            tile.grid(tiles),
            &[&sorted[0], &sorted[1], &count, &next_writes, &tile_statuses, &has_faults, &through, &plan, &summary],
        )?;
        windows.into_iter().try_for_each(|windows| {
            const ITEMS: usize = 4;
            let instance = Instance::new(PLACE_VERSIONS, format_args!("{THREADS}, {ITEMS}"));
            launcher.launch(instance, Grid::new(rows.div_ceil(THREADS * ITEMS), THREADS), &[&windows, &count, &plan])
        })
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware, tuning: &Tuning) -> Vec<Instance> {
    let plan = GpuPlan { widths: &[4, 1], order: Natural::of(crate::ValueType::U32), records: 1000, tuning };
    crate::gpu::instances(&plan, hardware)
}
