//! A stable sort on one GPU: by digits, or by sorting tiles and merging them in rounds.

use crosslane_kernels::SORT_TILES;
use crosslane_runtime::Result;

use super::gpu_radix;
use crate::Tuning;
use crate::gpu::{Algorithm, Bundle, Carrier, Family, Keyed, Launcher, Length, Rows};
use crate::order::GpuFunction;
use crate::row::Format;
use crate::sorted::merge::gpu::{Merges, Tiling};

pub(crate) struct GpuSort<'a> {
    /// Of the input, whose values an argsort leaves unread.
    pub(super) widths: Vec<usize>,
    pub(super) carrier: Carrier,
    /// Of a key's rank, for a radix sort.
    pub(super) radix_bits: Option<u32>,
    /// Whether a radix sort may leave its low digits to `finish_buckets`, which one frequent key defeats.
    pub(crate) tries_buckets: bool,
    /// For an argsort.
    pub(super) first_position: u64,
    pub(super) tuning: &'a Tuning,
}

/// Rows go from the input to the output, and between that and the spare.
pub(super) struct Tables {
    pub(super) input: Keyed,
    pub(super) output: Keyed,
    pub(super) spare: Keyed,
}

// SAFETY: every kernel writes a permutation of its input's rows, or some of them twice if the
// comparator is no order, and has a cut or a status for each tile.
unsafe impl Algorithm for GpuSort<'_> {
    fn input_widths(&self, _: usize) -> &[usize] {
        &self.widths
    }

    fn output_widths(&self) -> Vec<usize> {
        self.carrier.format.output_widths()
    }

    unsafe fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        let (carrier, length) = (&self.carrier, inputs[0].length);
        let mut bundles = Bundle::all(&carrier.format.widths, length.capacity());
        let bundle_bytes = bundles.iter().map(Bundle::bytes).max().unwrap_or(0);
        let room = launcher.scratch(bundle_bytes * length.capacity())?;
        // An argsort writes its positions last, so their column has room until then. So has the scratch for bundles.
        let unused = Some(if carrier.format.is_numbered { (output.columns[1], 8) } else { (room, bundle_bytes) });
        // SAFETY: the caller gives the columns that this algorithm asks for, and the rest is argued above.
        unsafe {
            let tables = Tables {
                input: carrier.input(launcher, &inputs[0], 0)?,
                output: Keyed { length, ..carrier.output(launcher, output)? },
                spare: carrier.spare(launcher, length, unused)?,
            };
            match self.radix_bits {
                Some(bits) => gpu_radix::sort(launcher, carrier, (bits, self.tries_buckets), &tables, self.tuning),
                None => self.merge_sort(launcher, &tables),
            }?;
            let columns = [&inputs[0].columns[..], &output.columns];
            bundles.retain(|bundle| bundle.is_aligned(columns[0]));
            bundles
                .iter()
                .try_for_each(|bundle| bundle.gather(launcher, columns, tables.output.payloads, length, room))?;
            carrier.finish_except(launcher, inputs, tables.output, output, &bundles)?;
            if carrier.format.is_numbered {
                launcher.number(Some(tables.output.payloads), length, (self.first_position, 1), output.columns[1])?;
            }
            launcher.keep_count(&inputs[0], output)
        }
    }
}

impl<'a> GpuSort<'a> {
    /// A radix sort by an order whose ranks have so many bits.
    pub(crate) fn radix(format: Format, (order, bits): (GpuFunction, u32), tuning: &'a Tuning) -> Self {
        let (widths, carrier) = (format.widths.clone(), Carrier::new(format, order));
        Self { widths, carrier, radix_bits: Some(bits), tries_buckets: true, first_position: 0, tuning }
    }

    /// # Safety
    /// The three tables must have the carrier's shape, and room for the same rows.
    unsafe fn merge_sort(&self, launcher: &mut Launcher, tables: &Tables) -> Result<()> {
        let rows = tables.input.length.capacity();
        let tiling = Tiling::new(launcher, &self.carrier, Family::Merge, rows, self.tuning)?;
        let rounds = tiling.tiles.next_power_of_two().ilog2();
        let after = |round| if (rounds - round) % 2 == 0 { tables.output } else { tables.spare };
        let instance = self.carrier.instance(SORT_TILES, format_args!("{}", tiling.tile));
        // SAFETY: passed on to the caller.
        unsafe {
            launcher.launch(instance, tiling.tile.grid(tiling.tiles), &[&tables.input, &after(0)])?;
            (0..rounds).try_for_each(|round| {
                let merges =
                    Merges { left: after(round), right: after(round), run_rows: (tiling.tile.rows() as u64) << round };
                // The count is the input's, which nothing may write.
                tiling.merge(launcher, merges, Keyed { length: Length::exactly(rows), ..after(round + 1) })
            })
        }
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware) -> Vec<crate::kernel::Instance> {
    use crate::ValueType::*;
    use crate::order::Natural;
    let radix = |order: Natural| (order.on_gpu(), Some(order.bits()));
    let cases = [
        (vec![4], radix(Natural::of(F32).reversed(true)), false),
        (vec![4], radix(Natural::of(U32).on_bits(3..3)), true),
        (vec![8, 8], radix(Natural::of(I64).on_bits(5..50)), false),
        (vec![8, 8, 1, 4, 2], radix(Natural::of(U64)), false),
        (vec![8], (Natural::of(F64).on_gpu(), None), false),
        (vec![40, 4], (GpuFunction::sample::<40>(2).reversed(), None), false),
    ];
    let instances = |(widths, (function, radix_bits), is_numbered): (Vec<_>, _, _)| {
        let carrier = Carrier::new(Format::new(widths.clone(), is_numbered), function);
        crate::gpu::instances(
            &GpuSort {
                widths,
                carrier,
                radix_bits,
                tries_buckets: true,
                first_position: 0,
                tuning: &Tuning::default(),
            },
            hardware,
        )
    };
    cases.into_iter().flat_map(instances).collect()
}
