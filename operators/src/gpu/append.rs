//! Puts columns together from other columns and from constants, for relations with nulls.

use crosslane_kernels::APPEND_VALUES;
use crosslane_runtime::Result;

use super::{Algorithm, Launcher, Length, Rows};
use crate::kernel::Instance;

/// Where a column's values come from. The numbers of columns count the key too.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    Column(usize),
    /// Zero, or a number of 4 or 8 bytes.
    Constant(u64),
    /// A column of numbers of up to 16 bytes, with `blank` in the place of each null.
    Blanked {
        column: usize,
        validity: usize,
        blank: u128,
    },
}

impl Origin {
    /// Writes behind as many rows as the `u32` at `count_before` says, if there is one.
    pub(crate) fn append(
        self,
        launcher: &mut Launcher,
        input: &Rows,
        count_before: Option<u64>,
        (output, width): (u64, usize),
        room: Length,
    ) -> Result<()> {
        let (values, validity, blank) = match self {
            Self::Column(column) => (input.columns[column], 0, 0),
            Self::Constant(number) => (0, 0, number.into()),
            Self::Blanked { column, validity, blank } => (input.columns[column], input.columns[validity], blank),
        };
        let unit = [8, 4].into_iter().find(|&unit| width.is_multiple_of(unit)).unwrap_or(1);
        let (units, count_before) = ((width / unit) as u32, count_before.unwrap_or(0));
        let blank = [blank as u64, (blank >> 64) as u64];
        launcher.launch(
            Instance::new(APPEND_VALUES, format_args!("u{}", 8 * unit)),
            launcher.strided((input.length.capacity() * width / unit).max(1)),
            &[&values, &validity, &blank, &units, &input.length, &count_before, &output, &room],
        )
    }
}

/// The same rows with other columns.
pub(crate) struct Rearrange {
    pub(crate) widths: Vec<usize>,
    /// Each with its width.
    pub(crate) columns: Vec<(Origin, usize)>,
}

// SAFETY: an origin has the width of its output, and the kernel stays within both lengths.
unsafe impl Algorithm for Rearrange {
    fn input_widths(&self, _: usize) -> &[usize] {
        &self.widths
    }

    fn output_widths(&self) -> Vec<usize> {
        self.columns.iter().map(|&(_, width)| width).collect()
    }

    fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        self.columns.iter().zip(&output.columns).try_for_each(|(&(origin, width), &column)| {
            origin.append(launcher, &inputs[0], None, (column, width), output.length)
        })
    }
}
