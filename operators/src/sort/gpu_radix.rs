//! The launches of a radix sort. The kernels plan the passes among themselves; see
//! kernels/src/device/sort_plan.cuh.

use crosslane_kernels::{FINISH_BUCKETS, PLAN_SORT, SORT_PASSES};
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;

use super::gpu::Tables;
use crate::Tuning;
use crate::gpu::{Carrier, Family, Keyed, Launcher, Tile};

const PLAN_BYTES: usize = 8448;

/// A `u32` for each of the 256 digits.
const COUNTS_BYTES: usize = 1024;

/// `BucketTile::bins` in kernels/src/finish_buckets.cu.
const BINS_BYTES: usize = 16400;

/// # Safety
/// The three tables must have the carrier's shape, and room for the same rows.
pub(super) unsafe fn sort(
    launcher: &mut Launcher,
    carrier: &Carrier,
    (rank_bits, tries_buckets): (u32, bool),
    tables: &Tables,
    tuning: &Tuning,
) -> Result<()> {
    let (Tables { input, output, spare }, hardware) = (tables, launcher.hardware);
    let (rows, row_bytes) = (input.length.capacity(), carrier.shape().bytes());
    let pass_bytes = |threads: usize, rows| rows * row_bytes + (threads / 32 + 1) * COUNTS_BYTES;
    let is_short = rows <= 1024 * hardware.multiprocessors;
    let (family, most_copies) = if is_short { (Family::ShortPass, 2) } else { (Family::RadixPass, 32) };
    let pass = Tile::choose(family, row_bytes, hardware, tuning, pass_bytes)?;
    let buckets = Tile::choose(Family::Buckets, row_bytes, hardware, tuning, |_, rows| BINS_BYTES + rows * row_bytes)?;
    let plan = launcher.zeroed(PLAN_BYTES + pass.count(rows) * COUNTS_BYTES)?;
    let passes = |launcher: &mut Launcher, from: &Keyed, attempt: u32| {
        let (instance, statuses) = (carrier.instance(SORT_PASSES, format_args!("{pass}")), plan + PLAN_BYTES as u64);
        let grid = pass.resident_grid(pass.count(rows), hardware);
        // SAFETY: the caller answers for the tables, and there are counts for each tile.
        unsafe { launcher.launch(instance, grid, &[from, output, spare, &plan, &attempt, &statuses]) }
    };

    const THREADS: usize = 1024;
    const KEY_BYTES_PER_THREAD: usize = 64;
    let histogram_bytes = rank_bits.div_ceil(8).max(1) as usize * COUNTS_BYTES;
    let copies = 1 << (hardware.shared_bytes.min(128 << 10) / histogram_bytes).min(most_copies).ilog2();
    let blocks = (rows * carrier.shape().key).div_ceil(THREADS * KEY_BYTES_PER_THREAD).min(hardware.multiprocessors);
    let instance = carrier.key_instance(PLAN_SORT, format_args!("{THREADS}, {copies}"));
    let grid = Grid::new(blocks, THREADS).shared_bytes(copies * histogram_bytes);
    // SAFETY: it reads the input, and writes the plan.
    unsafe {
        launcher.launch(instance, grid, &[input, &(if tries_buckets { buckets.rows() as u32 } else { 0 }), &plan])
    }?;

    passes(launcher, input, 0)?;
    if !tries_buckets {
        return Ok(());
    }
    let instance = carrier.instance(FINISH_BUCKETS, format_args!("{buckets}"));
    // SAFETY: the plan describes the rows that the passes have left in the output.
    unsafe { launcher.launch(instance, buckets.resident_grid(buckets.count(rows), hardware), &[output, &plan]) }?;
    passes(launcher, output, 1)
}
