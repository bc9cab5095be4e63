//! Checks a reduce or a scan by walking each run row by row.

use std::slice::from_ref;

use arrow_schema::DataType;
use crosslane_operators::{Aggregate, Relation, Value};
use rayon::prelude::*;

use super::moved_rows::HostColumn;
use crate::data::{Number, with_number};
use crate::failure::Result;
use crate::measure::Verdict;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Reduce,
    Scan { is_inclusive: bool, is_reversed: bool },
}

#[derive(Clone, Copy)]
pub(super) struct Aggregation {
    pub(super) aggregate: Aggregate,
    pub(super) shape: Shape,
}

impl Aggregation {
    /// `heads` has the first row of each run.
    pub(super) fn check<K: Value, Out: Value>(
        self,
        input: &Relation<K>,
        types: &[DataType],
        heads: &[usize],
        output: &Relation<Out>,
    ) -> Result<Verdict> {
        let rows = if self.shape == Shape::Reduce { heads.len() as u64 } else { input.len() };
        if output.len() != rows {
            return Ok(Err(format!("the result has {} rows, and the reference {rows}", output.len())));
        }
        for (column, moved) in (1..).zip(types) {
            let columns = [&HostColumn::of(from_ref(input), column)?, &HostColumn::of(from_ref(output), column)?];
            let wrong = with_number!(N = moved, self.first_wrong::<N>(columns, heads, input.len() as usize));
            if let Some(row) = wrong {
                return Ok(Err(format!("column {column} is wrong in the result's row {row}")));
            }
        }
        Ok(Ok(()))
    }

    fn first_wrong<N: Number>(self, [given, found]: [&HostColumn; 2], heads: &[usize], rows: usize) -> Option<usize> {
        let read = |column: &HostColumn, row| column.get(row).map(bytemuck::pod_read_unaligned::<N>);
        (0..heads.len()).into_par_iter().find_map_first(|run| {
            let (start, end) = (heads[run], heads.get(run + 1).copied().unwrap_or(rows));
            let mut total = Total { aggregate: self.aggregate, value: None, terms: 0.0, magnitude: 0.0 };
            let Shape::Scan { is_inclusive, is_reversed } = self.shape else {
                (start..end).for_each(|row| total.add(read(given, row)));
                return (!total.allows(read(found, run))).then_some(run);
            };
            (start..end).map(|row| if is_reversed { start + end - 1 - row } else { row }).find(|&row| {
                let before = Total { value: total.value.or(Some(total.identity())), ..total };
                total.add(read(given, row));
                !(if is_inclusive { total } else { before }).allows(read(found, row))
            })
        })
    }
}

#[derive(Clone, Copy)]
struct Total<N> {
    aggregate: Aggregate,
    value: Option<N>,
    terms: f64,
    /// The sum of the terms' absolute values.
    magnitude: f64,
}

impl<N: Number> Total<N> {
    fn identity(&self) -> N {
        match self.aggregate {
            Aggregate::Min => N::MAX_TOTAL_ORDER,
            Aggregate::Max => N::MIN_TOTAL_ORDER,
            _ => N::ZERO,
        }
    }

    fn add(&mut self, term: Option<N>) {
        let (Some(term), total) = (term, self.value.unwrap_or(self.identity())) else { return };
        self.value = Some(match self.aggregate {
            Aggregate::Min => std::cmp::min_by_key(total, term, |number| number.rank()),
            Aggregate::Max => std::cmp::max_by_key(total, term, |number| number.rank()),
            _ => total.add_wrapping(term),
        });
        (self.terms, self.magnitude) = (self.terms + 1.0, self.magnitude + term.to_f64().abs());
    }

    /// A sum of floats may be rounded in any order, and be anything if some order overflows.
    fn allows(&self, found: Option<N>) -> bool {
        let (Some(found), Some(expected)) = (found, self.value) else { return found.is_none() && self.value.is_none() };
        if N::EPSILON == 0.0 || self.aggregate != Aggregate::Sum {
            return found.is_eq(expected);
        }
        let largest = if size_of::<N>() == 4 { f32::MAX.into() } else { f64::MAX };
        let error = self.terms * N::EPSILON * self.magnitude;
        self.magnitude.is_nan()
            || self.magnitude + error > largest
            || (found.to_f64() - expected.to_f64()).abs() <= error
    }
}

#[cfg(test)]
mod tests {
    use crosslane_operators::{Chunk, Column};

    use super::*;

    #[test]
    fn only_rounding_may_differ() {
        let relation = |values: &[f32]| {
            Relation::from(Chunk::new(vec![0u32; values.len()], [Column::new(values.to_vec())]).unwrap())
        };
        let is_right = |aggregate, shape, found: &[f32]| {
            Aggregation { aggregate, shape }
                .check(&relation(&[1.0, 2.0, 4.0]), &[DataType::Float32], &[0, 2], &relation(found))
                .unwrap()
                .is_ok()
        };
        assert!(is_right(Aggregate::Sum, Shape::Reduce, &[3f32.next_up(), 4.0]));
        assert!(!is_right(Aggregate::Sum, Shape::Reduce, &[3.001, 4.0]));
        assert!(!is_right(Aggregate::Sum, Shape::Reduce, &[f32::NAN, 4.0]));
        assert!(!is_right(Aggregate::Max, Shape::Reduce, &[2f32.next_up(), 4.0]));
        let backwards = Shape::Scan { is_inclusive: false, is_reversed: true };
        assert!(is_right(Aggregate::Sum, backwards, &[2.0, 0.0, 0.0]));
        assert!(!is_right(Aggregate::Sum, backwards, &[0.0, 1.0, 0.0]));
    }
}
