//! Reduce and scan on one GPU, in a single pass for each column.

use crosslane_kernels::{APPLY_CARRY, SCAN_RUNS};
use crosslane_runtime::Result;

use super::aggregate::Fold;
use super::phase::{ENDS_START, Ends};
use super::{Method, Mode};
use crate::Tuning;
use crate::gpu::{Algorithm, Family, Keyed, Launcher, Length, Rows, Tile};
use crate::kernel::Instance;
use crate::row::cuda_word;

pub(super) struct GpuByKey<'a> {
    pub(super) widths: Vec<usize>,
    pub(super) method: Method,
    pub(super) tuning: &'a Tuning,
}

// SAFETY: the kernel has a status for each tile, and writes no more rows than it reads.
unsafe impl Algorithm for GpuByKey<'_> {
    fn input_widths(&self, _: usize) -> &[usize] {
        &self.widths
    }

    fn output_widths(&self) -> Vec<usize> {
        self.method.output_widths()
    }

    fn summary_bytes(&self) -> usize {
        if self.method.mode == Mode::Reduce { 4 } else { ENDS_START + self.method.folds.len() * size_of::<Ends>() }
    }

    fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        let &Method { key_width, ref folds, mode, is_reversed } = &self.method;
        let (input, reduces) = (&inputs[0], mode == Mode::Reduce);
        let summary = if reduces { 0 } else { launcher.zeroed(self.summary_bytes())? };
        let (family, kept_key_width) = if reduces { (Family::Reduce, key_width) } else { (Family::Scan, 0) };
        for (index, fold) in folds.iter().enumerate() {
            let width = fold.width();
            let shared_bytes = |_, rows| rows * (width + kept_key_width);
            let tile = Tile::choose(family, key_width + width, launcher.hardware, self.tuning, shared_bytes)?;
            let tiles = tile.count(input.length.capacity());
            let statuses = launcher.statuses(tiles)?;
            let from = Keyed::new(input.columns[0], input.columns[1 + index], input.length);
            let to =
                Keyed::new(if index == 0 { output.columns[0] } else { 0 }, output.columns[1 + index], output.length);
            let (key, mode) = (cuda_word(key_width), ["REDUCE", "INCLUSIVE", "EXCLUSIVE"][mode as usize]);
            let instance =
                Instance::new(SCAN_RUNS, format_args!("{key}, {}, {mode}, {is_reversed}, {tile}", fold.on_gpu()));
            launcher.launch(
                instance,
                tile.grid(tiles),
                &[&from, &statuses, &to, &(summary + (ENDS_START + index * size_of::<Ends>()) as u64)],
            )?;
        }
        if reduces {
            return Ok(());
        }
        launcher.copy(summary, Length::exactly(1), self.summary_bytes(), output.length.count)?;
        launcher.keep_count(input, output)
    }
}

/// See [`ApplyCarry`](super::cpu::ApplyCarry).
pub(super) struct GpuCarry<'a> {
    pub(super) widths: &'a [usize],
    pub(super) folds: &'a [Fold],
    pub(super) carries: &'a [u64],
}

// SAFETY: each column goes to one of the same size.
unsafe impl Algorithm for GpuCarry<'_> {
    fn input_widths(&self, _: usize) -> &[usize] {
        self.widths
    }

    fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        let rows = output.length.capacity();
        for (column, (fold, carry)) in (1..).zip(self.folds.iter().zip(self.carries)) {
            let (instance, grid) =
                (Instance::new(APPLY_CARRY, format_args!("{}", fold.on_gpu())), launcher.strided(rows));
            launcher.launch(
                instance,
                grid,
                &[&inputs[0].columns[column], &(rows as u32), carry, &output.columns[column]],
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware) -> Vec<Instance> {
    use crate::Aggregate::*;
    use crate::ValueType::*;
    let cases = [(4, Sum, U32, Mode::Reduce), (8, Min, F64, Mode::Inclusive), (0, Sum, F32, Mode::Exclusive)];
    let instances = |(key_width, aggregate, number, mode): (usize, _, crate::ValueType, _)| {
        let (widths, folds) = (vec![key_width, number.width()], Fold::all(aggregate, &[number]).unwrap());
        let carry = crate::gpu::instances(&GpuCarry { widths: &widths, folds: &folds, carries: &[0] }, hardware);
        let algorithm = GpuByKey {
            widths,
            method: Method { key_width, folds, mode, is_reversed: key_width == 8 },
            tuning: &Tuning::default(),
        };
        crate::gpu::instances(&algorithm, hardware).into_iter().chain(carry)
    };
    cases.into_iter().flat_map(instances).collect()
}
