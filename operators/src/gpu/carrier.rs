//! Fits rows of any columns to kernels that move one key and one payload.
//!
//! One value of 4 or 8 bytes rides with its key. Otherwise a row index does, and the values are
//! gathered afterwards. A key too wide for a tile is gathered too, and its address takes its place.

use crosslane_kernels::File;
use crosslane_runtime::Result;

use super::{Bundle, Keyed, Launcher, Length, Rows};
use crate::gather::Gather;
use crate::kernel::Instance;
use crate::order::GpuFunction;
use crate::row::{Format, Shape, cuda_word};

const WIDEST_TILE_KEY: usize = 32;

#[derive(Clone)]
pub(crate) struct Carrier {
    pub(crate) format: Format,
    function: GpuFunction,
    is_indirect: bool,
}

impl Carrier {
    pub(crate) fn new(format: Format, function: GpuFunction) -> Self {
        let is_indirect = format.widths[0] > WIDEST_TILE_KEY;
        Self { format: Format { gathers: format.gathers || is_indirect, ..format }, function, is_indirect }
    }

    /// Of the rows in a tile.
    pub(crate) fn shape(&self) -> Shape {
        let shape = self.format.shape();
        if self.is_indirect { Shape { key: 8, ..shape } } else { shape }
    }

    /// A kernel whose first template argument is the function of the keys.
    pub(crate) fn key_instance(&self, file: File, rest: std::fmt::Arguments) -> Instance {
        let GpuFunction { name, user } = &self.function;
        let name = if self.is_indirect { &format!("Indirect<{name}>") } else { name };
        Instance::new(file, format_args!("{name}, {rest}")).with_user(user.clone())
    }

    /// The same, where the second is the payload.
    pub(crate) fn instance(&self, file: File, rest: std::fmt::Arguments) -> Instance {
        self.key_instance(file, format_args!("{}, {rest}", cuda_word(self.shape().payload)))
    }

    /// Indices count on from `first_index`.
    ///
    /// # Safety
    /// The rows must have its format.
    pub(crate) unsafe fn input(&self, launcher: &mut Launcher, input: &Rows, first_index: usize) -> Result<Keyed> {
        let mut keys = input.columns[0];
        if self.is_indirect {
            keys = launcher.scratch(8 * input.length.capacity())?;
            // SAFETY: the scratch has an address for each row.
            unsafe { launcher.number(None, input.length, (input.columns[0], self.format.widths[0] as u64), keys) }?;
        }
        let payloads = input.columns.get(1).copied().filter(|_| !self.format.gathers).unwrap_or(0);
        Ok(Keyed { keys, payloads, length: input.length, first_index: first_index as u64 })
    }

    /// Where kernels should write. Follow them with [`Carrier::finish`].
    pub(crate) fn output(&self, launcher: &mut Launcher, output: &Rows) -> Result<Keyed> {
        let (rows, column) = (output.length.capacity(), |index: usize| output.columns.get(index).copied().unwrap_or(0));
        let keys = if self.is_indirect { launcher.scratch(8 * rows)? } else { column(0) };
        let payloads = if self.format.gathers { launcher.scratch(4 * rows)? } else { column(1) };
        Ok(Keyed::new(keys, payloads, output.length))
    }

    /// Room for the rows between two kernels: what fits of an `unused` column of some width, and then scratch.
    pub(crate) fn spare(&self, launcher: &mut Launcher, length: Length, unused: Option<(u64, usize)>) -> Result<Keyed> {
        let (Shape { key, payload }, rows) = (self.shape(), length.capacity());
        let (mut next, mut free) = unused.unwrap_or_default();
        let mut column = |width: usize| {
            if width > free || !width.is_power_of_two() || width < 4 {
                return launcher.scratch(width * rows);
            }
            (next, free) = (next + (width * rows) as u64, free - width);
            Ok(next - (width * rows) as u64)
        };
        Ok(Keyed::new(column(key)?, column(payload)?, length))
    }

    /// Gathers the columns that did not move with the `written` rows.
    ///
    /// # Safety
    /// The rows must have its format, and the written ones must have come from those inputs.
    pub(crate) unsafe fn finish(
        &self,
        launcher: &mut Launcher,
        inputs: &[Rows],
        written: Keyed,
        output: &Rows,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.finish_except(launcher, inputs, written, output, &[]) }
    }

    /// The same, but for the columns that have moved in these bundles.
    ///
    /// # Safety
    /// As for [`Carrier::finish`].
    pub(crate) unsafe fn finish_except(
        &self,
        launcher: &mut Launcher,
        inputs: &[Rows],
        written: Keyed,
        output: &Rows,
        bundles: &[Bundle],
    ) -> Result<()> {
        let is_left = |column: usize| self.format.gathers && !bundles.iter().any(|bundle| bundle.has(column));
        let columns = self.format.widths.iter().zip(&output.columns).enumerate().skip(usize::from(!self.is_indirect));
        for (column, (&width, &output)) in columns.filter(|(column, _)| is_left(*column)) {
            let (first, indices, length) = (inputs[0].columns[column], Some(written.payloads), written.length);
            let second =
                inputs.get(1).and_then(|right| Some((inputs[0].length.capacity() as u64, *right.columns.get(column)?)));
            // SAFETY: passed on to the caller.
            unsafe { Gather { first, second, indices, length, width, output }.launch(launcher) }?;
        }
        Ok(())
    }
}
