//! Plans some operations on one GPU: a radix sort of the record bits in use, and then one scan that
//! also scatters.

use crosslane_kernels::{FIND_NEXT_WRITES, MARK_OPERATIONS, RESOLVE_VERSIONS};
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

    fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        const THREADS: usize = 256;
        let (key, rows, plan) = (self.widths[0], output.length.capacity(), output.columns[0]);
        let (record, count, length) = (cuda_word(key), rows as u32, Length::exactly(rows));
        let tile = Tile::choose(Family::Versions, key + 4, launcher.hardware, self.tuning, |_, _| 0)?;
        let stretch_rows = tile.rows() / tile.threads * 32;
        let (tiles, stretches) = (tile.count(rows), rows.div_ceil(stretch_rows));
        let has_faults = launcher.zeroed(8 + 16 * tiles + 8 * stretches.div_ceil(THREADS))?;
        let (tile_statuses, stretch_statuses) = (has_faults + 8, has_faults + 8 + 16 * tiles as u64);

        let (&[records, writes], marked) =
            (inputs[0].columns.as_array().expect("two columns"), launcher.scratch(4 * rows)?);
        launcher.launch(
            Instance::new(MARK_OPERATIONS, format_args!("{record}, u{}", 8 * self.widths[1])),
            launcher.strided(rows),
            &[&records, &writes, &count, &self.records, &marked, &plan, &has_faults],
        )?;

        let bits = (self.records.max(2) - 1).ilog2().min(self.order.bits() - 1) + 1;
        let sorted = [launcher.scratch(key * rows)?, launcher.scratch(4 * rows)?];
        let order = (self.order.on_bits(0..bits).raised(bits), bits);
        GpuSort::radix(Format::new(vec![key, 4], false), order, self.tuning).launch(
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
        launcher.launch(
            Instance::new(RESOLVE_VERSIONS, format_args!("{record}, {tile}")),
            tile.grid(tiles),
            &[&sorted[0], &sorted[1], &count, &next_writes, &tile_statuses, &has_faults, &plan, &output.length.count],
        )
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware, tuning: &Tuning) -> Vec<Instance> {
    let plan = GpuPlan { widths: &[4, 1], order: Natural::of(crate::ValueType::U32), records: 1000, tuning };
    crate::gpu::instances(&plan, hardware)
}
