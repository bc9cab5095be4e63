//! Select and unique on one GPU, in a single pass.

use crosslane_kernels::SELECT_ROWS;
use crosslane_runtime::Result;

use crate::Tuning;
use crate::gpu::{Algorithm, Carrier, Family, Launcher, Rows, Tile};

#[derive(Clone)]
pub(super) struct GpuSelect<'a> {
    pub(super) carrier: Carrier,
    pub(super) is_unique: bool,
    /// Whether the first row is within a run that began earlier.
    pub(super) continues: bool,
    pub(super) tuning: &'a Tuning,
}

// SAFETY: the kernel has a status for each tile, and keeps no more rows than it reads.
unsafe impl Algorithm for GpuSelect<'_> {
    fn input_widths(&self, _: usize) -> &[usize] {
        &self.carrier.format.widths
    }

    unsafe fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        let (carrier, row_bytes) = (&self.carrier, self.carrier.shape().bytes());
        let tile = Tile::choose(Family::Scan, row_bytes, launcher.hardware, self.tuning, |_, rows| rows * row_bytes)?;
        // SAFETY: the caller gives the columns that this algorithm asks for, and the rest is argued above.
        unsafe {
            let (from, to) = (carrier.input(launcher, &inputs[0], 0)?, carrier.output(launcher, output)?);
            let tiles = tile.count(from.length.capacity());
            let statuses = launcher.statuses(tiles)?;
            let instance = carrier.instance(SELECT_ROWS, format_args!("{}, {tile}", self.is_unique));
            launcher.launch(instance, tile.grid(tiles), &[&from, &u32::from(self.continues), &statuses, &to])?;
            carrier.finish(launcher, inputs, to, output)
        }
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware) -> Vec<crate::kernel::Instance> {
    use crate::order::GpuFunction;
    let cases = [
        (vec![4], GpuFunction::same_bits(4), true),
        (vec![8, 8], GpuFunction::same_bits(8), true),
        (vec![3, 256], GpuFunction::sample::<3>(1), false),
        (vec![40], GpuFunction::sample::<40>(2), true),
    ];
    let instances = |(widths, function, is_unique)| {
        let (carrier, tuning) = (Carrier::new(crate::row::Format::new(widths, false), function), &Tuning::default());
        crate::gpu::instances(&GpuSelect { carrier, is_unique, continues: false, tuning }, hardware)
    };
    cases.into_iter().flat_map(instances).collect()
}
