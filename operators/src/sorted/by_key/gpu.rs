//! Reduce and scan on one GPU, in a single pass for each column.

use crosslane_kernels::SCAN_RUNS;
use crosslane_runtime::Result;

use super::ends::Ends;
use super::monoid::Total;
use super::{Method, Mode};
use crate::Tuning;
use crate::gpu::{Algorithm, Family, Keyed, Launcher, Length, Rows, Tile};
use crate::kernel::Instance;
use crate::row::cuda_word;

pub(super) struct GpuByKey<'a> {
    widths: Vec<usize>,
    pub(super) method: Method,
    /// For each column, the total that a scan without keys goes on from.
    pub(super) carries: Vec<Total>,
    tuning: &'a Tuning,
}

impl<'a> GpuByKey<'a> {
    /// The input's keys have this width, even if the method does not read them.
    pub(super) fn new(key_width: usize, method: Method, tuning: &'a Tuning) -> Self {
        let widths = std::iter::once(key_width).chain(method.folds.iter().map(|fold| fold.input_width())).collect();
        Self { widths, carries: method.identities(), method, tuning }
    }

    /// The same scan for the rest of a run whose earlier rows have these totals.
    pub(super) fn continuing(&self, carries: &[Total]) -> Self {
        let method = Method { key_width: 0, ..self.method.clone() };
        Self { carries: carries.to_vec(), ..Self::new(0, method, self.tuning) }
    }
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
        Ends::START + self.method.folds.len() * size_of::<Ends>()
    }

    unsafe fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        let &Method { key_width, ref folds, mode, is_reversed } = &self.method;
        let (input, reduces) = (&inputs[0], mode == Mode::Reduce);
        let (family, kept_key_width) = if reduces { (Family::Reduce, key_width) } else { (Family::Scan, 0) };
        let summary = launcher.zeroed(self.summary_bytes())?;
        for (index, (fold, carry)) in folds.iter().zip(&self.carries).enumerate() {
            let width = fold.output_width();
            let shared_bytes = |_, rows| rows * (width + kept_key_width);
            let tile = Tile::choose(family, key_width + width, launcher.hardware, self.tuning, shared_bytes)?;
            let tiles = tile.count(input.length.capacity());
            let statuses = launcher.statuses(tiles)?;
            let from = Keyed::new(input.columns[0], input.columns[1 + index], input.length);
            let (keys, length) = (output.columns[0], Length::new(Some(summary), output.length.capacity()));
            let to = Keyed::new(if index == 0 { keys } else { 0 }, output.columns[1 + index], length);
            let ends = summary + (Ends::START + index * size_of::<Ends>()) as u64;
            let (key, mode) = (cuda_word(key_width), ["REDUCE", "INCLUSIVE", "EXCLUSIVE"][mode as usize]);
            let instance =
                Instance::new(SCAN_RUNS, format_args!("{key}, {}, {mode}, {is_reversed}, {tile}", fold.on_gpu()));
            // SAFETY: the caller gives the columns that this algorithm asks for, and the rest is argued above.
            unsafe { launcher.launch(instance, tile.grid(tiles), &[&from, carry, &statuses, &to, &ends]) }?;
        }
        // SAFETY: both summaries have that size.
        unsafe {
            launcher.copy(summary, Length::exactly(1), self.summary_bytes(), output.length.count)?;
            if reduces { Ok(()) } else { launcher.keep_count(input, output) }
        }
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware) -> Vec<Instance> {
    use crate::Aggregate::*;
    use crate::ValueType::*;
    let cases = [
        (4, Sum, U32, Mode::Reduce),
        (8, WideSum, I64, Mode::Reduce),
        (4, WideSum, I32, Mode::Exclusive),
        (4, WrappingSum, U64, Mode::Inclusive),
        (8, Min, F64, Mode::Inclusive),
        (8, Max, I128, Mode::Inclusive),
        (0, Sum, F32, Mode::Exclusive),
    ];
    let instances = |(key_width, aggregate, number, mode)| {
        let folds = super::aggregate::Fold::all(aggregate, &[number]).unwrap();
        let method = Method { key_width, folds, mode, is_reversed: key_width == 8 && mode != Mode::Reduce };
        crate::gpu::instances(&GpuByKey::new(key_width, method, &Tuning::default()), hardware)
    };
    cases.into_iter().flat_map(instances).collect()
}
