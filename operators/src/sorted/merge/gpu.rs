//! Merge and the set operations on one GPU: one kernel cuts the tiles, and one pass does the rest.

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::{COMBINE_SETS, CUT_MERGES, MERGE_TILES};
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;

use super::{Kept, capacity};
use crate::Tuning;
use crate::gpu::{Algorithm, Carrier, Family, Keyed, Launcher, Length, Rows, STATUS_BYTES, Tile, check_rows};
use crate::row::Shape;

/// Mirrors `Merges` in kernels/src/device/merges.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Merges {
    pub(crate) left: Keyed,
    pub(crate) right: Keyed,
    /// With both sides the same, the length of the runs to merge in pairs. Otherwise 0.
    pub(crate) run_rows: u64,
}
const _: () = assert!(size_of::<Merges>() == 88);

/// The tiles of merges that make so many rows, with room for their cuts.
pub(crate) struct Tiling<'a> {
    carrier: &'a Carrier,
    pub(crate) tile: Tile,
    is_balanced: bool,
    pub(crate) tiles: usize,
    cuts: u64,
    /// The cuts' kernel clears them.
    statuses: u64,
}

impl<'a> Tiling<'a> {
    pub(crate) fn new(
        launcher: &mut Launcher,
        carrier: &'a Carrier,
        family: Family,
        rows: usize,
        tuning: &Tuning,
    ) -> Result<Self> {
        let (Shape { key, payload }, is_balanced) = (carrier.shape(), family == Family::Sets);
        // A key that is not made of words takes a register for each byte.
        let row_bytes = payload + if key.is_multiple_of(4) { key } else { 4 * key };
        // See `MergeTile` in kernels/src/block/merge.cuh.
        let shared_bytes =
            |threads, rows| (rows + 2 * (rows / threads + 4)) * key + if payload > 0 { 2 * rows } else { 0 };
        let tile = Tile::choose(family, row_bytes, launcher.hardware, tuning, shared_bytes)?;
        let tiles = rows.div_ceil(tile.rows() - usize::from(is_balanced)).max(1);
        let statuses = if is_balanced { launcher.scratch(STATUS_BYTES * tiles)? } else { 0 };
        Ok(Self { carrier, tile, is_balanced, tiles, cuts: launcher.scratch(8 * tiles)?, statuses })
    }

    /// # Safety
    /// The rows must have the carrier's shape, and be no more than it has tiles for.
    unsafe fn cut(&self, launcher: &mut Launcher, merges: Merges) -> Result<()> {
        // Small blocks spread the searches, which wait for memory, over all multiprocessors.
        const THREADS: usize = 64;
        let instance = self.carrier.key_instance(CUT_MERGES, format_args!("{}", self.is_balanced));
        let tile_rows = self.tile.rows() as u32 - u32::from(self.is_balanced);
        // SAFETY: passed on to the caller.
        unsafe {
            launcher.launch(
                instance,
                Grid::new(self.tiles.div_ceil(THREADS), THREADS),
                &[&merges, &tile_rows, &self.cuts, &self.statuses],
            )
        }
    }

    /// # Safety
    /// The rows must have the carrier's shape, and be no more than it has tiles for.
    pub(crate) unsafe fn merge(&self, launcher: &mut Launcher, merges: Merges, output: Keyed) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            self.cut(launcher, merges)?;
            let instance = self.carrier.instance(MERGE_TILES, format_args!("{}", self.tile));
            launcher.launch(instance, self.tile.grid(self.tiles), &[&merges, &self.cuts, &output])
        }
    }

    /// # Safety
    /// The rows must have the carrier's shape, and be no more than it has tiles for.
    unsafe fn combine(&self, launcher: &mut Launcher, merges: Merges, kept: Kept, output: Keyed) -> Result<()> {
        let Kept { left, right, pairs } = kept;
        // SAFETY: passed on to the caller.
        unsafe {
            self.cut(launcher, merges)?;
            let instance = self.carrier.instance(COMBINE_SETS, format_args!("{left}, {right}, {pairs}, {}", self.tile));
            launcher.launch(instance, self.tile.grid(self.tiles), &[&merges, &self.cuts, &self.statuses, &output])
        }
    }
}

pub(super) struct GpuMerge<'a> {
    /// The right's may be any, if none of its rows is kept.
    pub(super) widths: [Vec<usize>; 2],
    /// Of the keys alone, if it only counts.
    pub(super) carrier: Carrier,
    pub(super) kept: Option<Kept>,
    pub(super) only_counts: bool,
    pub(super) tuning: &'a Tuning,
}

// SAFETY: there is a cut and a status for each tile. The kernels clamp what they read to the inputs,
// and what they write to the capacity, whatever the order of the keys.
unsafe impl Algorithm for GpuMerge<'_> {
    fn input_widths(&self, input: usize) -> &[usize] {
        &self.widths[input]
    }

    fn output_widths(&self) -> Vec<usize> {
        if self.only_counts { vec![0] } else { self.widths[0].clone() }
    }

    fn capacity(&self, inputs: &[usize]) -> usize {
        capacity(self.kept, [inputs[0], inputs[1]])
    }

    unsafe fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        let (carrier, first_right) = (&self.carrier, inputs[0].length.capacity());
        let rows = first_right + inputs[1].length.capacity();
        check_rows(rows)?;
        // SAFETY: the caller gives the columns that this algorithm asks for, and the rest is argued above.
        unsafe {
            let (left, right) =
                (carrier.input(launcher, &inputs[0], 0)?, carrier.input(launcher, &inputs[1], first_right)?);
            let merges = Merges { left, right, run_rows: 0 };
            let no_room = Rows { columns: Vec::new(), length: Length::new(Some(output.length.count), 0) };
            let output = if self.only_counts { &no_room } else { output };
            let written = carrier.output(launcher, output)?;
            match self.kept {
                None => {
                    Tiling::new(launcher, carrier, Family::Merge, rows, self.tuning)?.merge(launcher, merges, written)
                }
                Some(kept) => Tiling::new(launcher, carrier, Family::Sets, rows, self.tuning)?
                    .combine(launcher, merges, kept, written),
            }?;
            carrier.finish(launcher, inputs, written, output)
        }
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware) -> Vec<crate::kernel::Instance> {
    use super::SetOperation::*;
    use crate::order::{GpuFunction, Natural};
    let cases = [
        (vec![4], Natural::of(crate::ValueType::F32).on_gpu(), Some(Union)),
        (vec![8, 8], Natural::of(crate::ValueType::I64).on_gpu(), None),
        (vec![3, 256], GpuFunction::sample::<3>(2), Some(Intersection)),
        (vec![40], GpuFunction::sample::<40>(2), Some(SymmetricDifference)),
    ];
    let instances = |(widths, function, operation): (Vec<_>, _, Option<_>)| {
        let (carrier, tuning) =
            (Carrier::new(crate::row::Format::new(widths.clone(), false), function), &Tuning::default());
        crate::gpu::instances(
            &GpuMerge {
                widths: [widths.clone(), widths],
                carrier,
                kept: operation.map(Kept::of),
                only_counts: false,
                tuning,
            },
            hardware,
        )
    };
    cases.into_iter().flat_map(instances).collect()
}
