//! What is known of a column's values without reading them again.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::{Range, RangeInclusive};

use foldhash::quality::FixedState;
use rayon::prelude::*;

use super::encoding::{typed, with_stored};
use super::{Bounds, Column, Encoding, Zones};
use crate::InstructionSet;
use crate::cpu::{Isa, Vectorised};
use crate::row::with_type;

const HASHER: FixedState = FixedState::with_seed(0);

/// The range, the nulls and the distinct values of a column.
///
/// The range and the nulls of a loaded column are exact. Those of a query's result are bounds, which may be loose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statistics {
    pub(crate) rows: u64,
    pub(crate) bounds: Bounds,
    pub(crate) nulls: u64,
    pub(crate) distinct: u64,
    /// Whether a sample of its numbers ascends. Only speed may depend on this.
    pub(crate) looks_sorted: bool,
}

impl Statistics {
    /// The least and the greatest value, as the whole number that stands for it, such as a decimal's digits.
    /// For text this is the range of its lengths, or of its codes if it has a dictionary. For floats it says nothing.
    pub fn range(&self) -> RangeInclusive<i128> {
        self.bounds.min..=self.bounds.max
    }

    /// The number of nulls.
    pub fn nulls(&self) -> u64 {
        self.nulls
    }

    /// An estimate of the number of distinct values, from a sample.
    pub fn distinct(&self) -> u64 {
        self.distinct
    }

    pub(crate) fn within(bounds: Bounds, rows: u64) -> Self {
        Self { rows, bounds, nulls: 0, distinct: rows, looks_sorted: false }
    }

    pub(super) fn of_part(self, rows: u64) -> Self {
        Self { rows, nulls: self.nulls.min(rows), distinct: self.distinct.min(rows), ..self }
    }

    /// Chunks in which most values repeat are taken to share their values, unless one's range begins where the other's ends.
    pub(super) fn merge(self, other: Self) -> Self {
        if self.rows == 0 || other.rows == 0 {
            return if self.rows == 0 { other } else { self };
        }
        let repeats = |part: Self| part.distinct <= part.rows / 2;
        let follows = self.bounds.max <= other.bounds.min && self.bounds.min < other.bounds.max;
        Self {
            rows: self.rows + other.rows,
            bounds: self.bounds.union(other.bounds),
            nulls: self.nulls + other.nulls,
            looks_sorted: self.looks_sorted && other.looks_sorted && self.bounds.max <= other.bounds.min,
            distinct: match repeats(self) && repeats(other) && !follows {
                true => self.distinct.max(other.distinct),
                false => self.distinct + other.distinct,
            },
        }
    }

    pub(super) fn measure(column: &Column) -> (Self, Zones) {
        let nulls = column.validity.as_ref().map_or(0, |bits| bits.count_zeros(column.rows));
        let zones = Vec::from_iter(Zones::of_rows(column.rows));
        let zones: Vec<_> = zones.into_par_iter().map(|rows| measure_bounds(column, rows, nulls > 0)).collect();
        let bounds = zones.iter().flatten().copied().reduce(Bounds::union).unwrap_or(Bounds::exactly(0));
        let bounds = if column.data_type.is_float() { column.data_type.bounds() } else { bounds };
        let zones = Zones::new(zones.into_iter().map(|zone| zone.unwrap_or(bounds)).collect(), bounds);
        let sampled = (0..column.rows).step_by(column.rows / 64 + 1).flat_map(|row| row..column.rows.min(row + 2));
        let mut sample = Vec::from_iter(sampled.filter(|&row| column.is_valid(row)));
        sample.dedup();
        let looks_sorted = column.data_type.is_whole() && sample.into_iter().map(column.numbers()).is_sorted();
        let (rows, distinct) = (column.rows as u64, estimate_distinct(column));
        (Self { rows, bounds, nulls: nulls as u64, distinct, looks_sorted }, zones)
    }
}

/// There are none for nulls alone, or for floats.
fn measure_bounds(column: &Column, rows: Range<usize>, has_nulls: bool) -> Option<Bounds> {
    match &column.encoding {
        _ if column.data_type.is_float() => None,
        Encoding::Numbers(frame, bytes) if !has_nulls => {
            let stored = with_stored!(T = frame, Extremes(typed::<T>(bytes.host())[rows].iter().copied()).find());
            stored.map(|stored| Bounds::new(frame.base + stored.min, frame.base + stored.max))
        }
        Encoding::Text { offset_width, offsets, .. } if !has_nulls => with_type!(key Offset = *offset_width, {
            let offsets = &typed::<Offset>(offsets.host())[rows.start..=rows.end];
            Extremes(offsets[1..].iter().zip(offsets).map(|(end, start)| end - start)).find()
        }),
        _ => Extremes(rows.filter(|&row| column.is_valid(row)).map(column.numbers())).find(),
    }
}

/// The least and the greatest of some values. The plainest instruction set has no vector minimum for most widths.
struct Extremes<I>(I);

impl<T: Copy + Ord + Into<i128>, I: Iterator<Item = T>> Extremes<I> {
    fn find(self) -> Option<Bounds> {
        InstructionSet::detect().run(self)
    }
}

impl<T: Copy + Ord + Into<i128>, I: Iterator<Item = T>> Vectorised for Extremes<I> {
    type Output = Option<Bounds>;

    #[inline(always)]
    fn run(mut self, _: impl Isa) -> Option<Bounds> {
        let [mut min, mut max] = [self.0.next()?; 2];
        for value in self.0 {
            (min, max) = (min.min(value), max.max(value));
        }
        Some(Bounds::new(min.into(), max.into()))
    }
}

fn estimate_distinct(column: &Column) -> u64 {
    const HASHED_BYTES: usize = 256;
    match &column.encoding {
        Encoding::Numbers(frame, bytes) => with_stored!(T = frame, {
            let numbers = typed::<T>(bytes.host());
            estimate_by_sample(column, |row| HASHER.hash_one(numbers[row]))
        }),
        _ => {
            let value = column.byte_strings();
            estimate_by_sample(column, |row| HASHER.hash_one(value(row).chunks(HASHED_BYTES).next()))
        }
    }
}

/// Chao's estimator (1984), which infers the unseen values from those that a sample has once and twice.
fn estimate_by_sample(column: &Column, hash: impl Fn(usize) -> u64) -> u64 {
    const MOST_SAMPLED: usize = 4096;
    let (rows, count) = (column.rows, (column.rows / 64).clamp(64, MOST_SAMPLED).min(column.rows));
    let (step, mut times) = (rows as f64 / count as f64, HashMap::with_capacity_and_hasher(count, HASHER));
    let (mut valid, mut repeats) = (0, 0);
    for index in 0..count {
        // Even steps could fall in with a period of the data, so each row is drawn at random within its step.
        let row = (index as f64 * step) as usize
            + ((u128::from(HASHER.hash_one(index)) * u128::from(step as u64)) >> 64) as usize;
        let own = hash(row);
        repeats += usize::from(!column.data_type.is_text_or_bytes() && row > 0 && hash(row - 1) == own);
        if column.is_valid(row) {
            *times.entry(own).or_insert(0u16) += 1;
            valid += 1;
        }
    }
    let [once, twice] = [1, 2].map(|wanted| times.values().filter(|&&seen| seen == wanted).count());
    let unseen = once * once.saturating_sub(1) / (2 * twice + 2);
    let estimate = if once == valid && once > 0 { rows } else { times.len() + unseen };
    // Equal values that lie side by side are seldom sampled twice. But there are no more values than runs of them.
    estimate.min((rows - rows * repeats / count.max(1)).max(times.len())) as u64
}
