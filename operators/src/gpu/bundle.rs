//! Moves several value columns by row index at once. Mirrors kernels/src/common/bundle.cuh.
//!
//! A random read costs a whole sector of 32 bytes, however narrow its value is. So the columns are first interleaved,
//! which streams, and each row then takes one read for all the values in its bundle.

use crosslane_kernels::{GATHER_BUNDLES, INTERLEAVE_VALUES};
use crosslane_runtime::Result;

use super::{Launcher, Length};
use crate::kernel::{Instance, list};

const SECTOR_BYTES: usize = 32;

/// With fewer rows a column stays in the L2 cache, where random reads are cheap.
const LEAST_ROWS: usize = 1 << 22;

/// Columns that move together, each as its position and its width, with the widest first.
pub(crate) struct Bundle(Vec<(usize, usize)>);

impl Bundle {
    /// Bundles the value columns that gain from it. The first of the `widths` is the key's.
    pub(crate) fn all(widths: &[usize], rows: usize) -> Vec<Self> {
        let columns = widths.iter().copied().enumerate().skip(1);
        let mut columns =
            Vec::from_iter(columns.filter(|(_, width)| matches!(width, 1 | 2 | 4 | 8) && rows >= LEAST_ROWS));
        columns.sort_by_key(|&(_, width)| std::cmp::Reverse(width));
        let mut bundles = Vec::<Self>::new();
        for column in columns {
            match bundles.last_mut().filter(|last| last.filled() + column.1 <= SECTOR_BYTES) {
                Some(last) => last.0.push(column),
                None => bundles.push(Self(vec![column])),
            }
        }
        bundles.retain(|bundle| bundle.0.len() > 1);
        bundles
    }

    fn filled(&self) -> usize {
        self.0.iter().map(|(_, width)| width).sum()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.filled().next_power_of_two().max(8)
    }

    pub(crate) fn has(&self, column: usize) -> bool {
        self.0.iter().any(|&(own, _)| own == column)
    }

    /// Whether each of its columns starts on a multiple of its width, which plain bytes need not.
    pub(crate) fn is_aligned(&self, columns: &[u64]) -> bool {
        self.0.iter().all(|&(column, width)| columns[column].is_multiple_of(width as u64))
    }

    /// `room` is scratch for a bundle of each row. The rows of `from` and of `to` are equally many.
    ///
    /// # Safety
    /// All of that memory must have so many rows, and each index must be one of them.
    pub(crate) unsafe fn gather(
        &self,
        launcher: &mut Launcher,
        [from, to]: [&[u64]; 2],
        indices: u64,
        length: Length,
        room: u64,
    ) -> Result<()> {
        let [from, to] = [from, to].map(|columns| {
            let mut addresses = [0; SECTOR_BYTES];
            addresses.iter_mut().zip(&self.0).for_each(|(address, &(column, _))| *address = columns[column]);
            addresses
        });
        let widths = list(self.0.iter().map(|(_, width)| width));
        let (grid, instance) = (launcher.strided(length.capacity()), |file| {
            Instance::new(file, format_args!("{widths}, {}", self.bytes()))
        });
        // SAFETY: passed on to the caller.
        unsafe {
            launcher.launch(instance(INTERLEAVE_VALUES), grid, &[&from, &length, &room])?;
            launcher.launch(instance(GATHER_BUNDLES), grid, &[&room, &indices, &length, &to])
        }
    }
}
