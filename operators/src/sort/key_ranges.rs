//! Ranges of keys with about as many rows each, from a sample.
//!
//! The sampled span of the keys is cut into many even cells, and a table gives each cell its range.
//! That costs one load for each key, where a search among splitters would cost a dozen. Keys that
//! spread well enough need no table.

use crosslane_runtime::Result;

use super::phase::ONE_THREAD_ROWS;
use crate::Tuning;
use crate::cpu::Core;
use crate::order::Natural;
use crate::partition::cpu::one_pass_bits;
use crate::partition::radix::{Digits, Radix};
use crate::row::Word;
use crate::source::Source;

const CELL_BITS: u32 = 15;
const CELLS: usize = 1 << CELL_BITS;
const SAMPLES_PER_RANGE: usize = 8;

/// A GPU gets a group as one copy from each partitioned chunk, so it needs far larger ones than a CPU.
pub(crate) const GPU_GROUP_ROWS: u64 = 1 << 21;

pub(crate) struct KeyRanges {
    cells: Cells,
    table: Option<Box<[u16; CELLS]>>,
    bits: u32,
}

#[derive(Clone, Copy)]
struct Cells {
    order: Natural,
    lowest: u64,
    shift: u32,
    last: u32,
    /// With 16 bits after the point.
    ranges_per_cell: u32,
}

/// Some bits of the number of a key's range.
#[derive(Clone, Copy)]
pub(crate) struct RangeDigits<'a> {
    cells: Cells,
    table: Option<&'a [u16; CELLS]>,
    shift: u32,
    bits: u32,
}

impl Cells {
    #[inline(always)]
    fn of<K: Word>(self, rank: K) -> u32 {
        let lowest = K::narrow(self.lowest);
        ((rank.max(lowest) - lowest) >> self.shift).min(K::narrow(self.last.into())).widen() as u32
    }

    /// Its range, if all ranges have as many cells.
    #[inline(always)]
    fn even_range(self, cell: u32) -> u32 {
        (cell * self.ranges_per_cell) >> 16
    }
}

impl KeyRanges {
    /// `None` if the input is small enough to be one group.
    pub(crate) fn sample(
        input: &Source,
        order: Natural,
        core: Core,
        group_rows: u64,
        tuning: &Tuning,
    ) -> Result<Option<Self>> {
        const MOST_BITS: u32 = 12;
        let (rows, shape) = (input.rows(), input.shape());
        let needed =
            rows.div_ceil(group_rows).next_power_of_two().ilog2().clamp(1, one_pass_bits(shape, core).min(MOST_BITS));
        let Some(bits) = tuning.total_bits()?.or((rows > ONE_THREAD_ROWS).then_some(needed)).filter(|_| rows > 0)
        else {
            return Ok(None);
        };
        let bits = bits.min(CELL_BITS);

        // Multiples of the golden ratio spread evenly, and fall in step with no period of the data.
        let position =
            |index: u64| ((u128::from(index.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * u128::from(rows)) >> 64) as u64;
        let keys = (0..(SAMPLES_PER_RANGE as u64) << bits)
            .map(|index| input.key(position(index)))
            .collect::<Result<Vec<_>>>()?;
        let mut ranks: Vec<_> = keys.iter().map(|key| order.rank_of_bytes(key)).collect();
        ranks.sort_unstable();
        // A few outliers would leave most cells empty.
        let [lowest, highest] =
            [SAMPLES_PER_RANGE / 2, ranks.len() - 1 - SAMPLES_PER_RANGE / 2].map(|index| ranks[index]);
        let shift = (u64::BITS - (highest - lowest).leading_zeros()).saturating_sub(CELL_BITS);
        let last = ((highest - lowest) >> shift) as u32;
        let cells = Cells { order, lowest, shift, last, ranges_per_cell: (1 << (bits + 16)) / (last + 1) };
        let sample = Vec::from_iter(ranks.into_iter().map(|rank| cells.of(rank)));
        let mut even_ranges = sample.chunk_by(|&a, &b| cells.even_range(a) == cells.even_range(b));
        let table = even_ranges.any(|range| range.len() > 4 * SAMPLES_PER_RANGE).then(|| table(&sample));
        Ok(Some(Self { cells, table, bits }))
    }

    pub(crate) fn digits(&self) -> RangeDigits<'_> {
        RangeDigits { cells: self.cells, table: self.table.as_deref(), shift: 0, bits: self.bits }
    }
}

/// The range of each cell, from the sorted cells of a sample.
fn table(sample: &[u32]) -> Box<[u16; CELLS]> {
    let (mut table, mut before) = (Box::new([0; CELLS]), 0);
    for (cell, range) in (0..).zip(table.iter_mut()) {
        before += sample[before..sample.len() - 1].iter().take_while(|&&sampled| sampled < cell).count();
        *range = (before / SAMPLES_PER_RANGE) as u16;
    }
    table
}

// SAFETY: the digit is masked.
unsafe impl Digits for RangeDigits<'_> {
    fn bits(self) -> u32 {
        self.bits
    }

    fn part(self, done: u32, bits: u32) -> Self {
        Self { shift: self.shift + self.bits - done - bits, bits, ..self }
    }

    #[inline(always)]
    fn fill<K: Word>(self, digits: &mut [u32], keys: impl ExactSizeIterator<Item = K>) {
        let (digits, bits_of) = (&mut digits[..keys.len()], |range: u32| range >> self.shift & ((1 << self.bits) - 1));
        for (cell, key) in digits.iter_mut().zip(keys) {
            *cell = self.cells.of(self.cells.order.rank(key));
        }
        match self.table {
            Some(table) => digits.iter_mut().for_each(|cell| *cell = bits_of(table[*cell as usize % CELLS].into())),
            None => digits.iter_mut().for_each(|cell| *cell = bits_of(self.cells.even_range(*cell))),
        }
    }

    fn on_gpu(self) -> Option<Radix> {
        None
    }
}
