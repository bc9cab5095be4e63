//! Checks a reduce or a scan by walking each run row by row. Integers add up in 256 bits, so that no sum wraps here.

use std::slice::from_ref;

use arrow_buffer::i256;
use bytemuck::pod_read_unaligned;
use crosslane_operators::{Aggregate, Relation, Value, ValueType};
use rayon::prelude::*;

use super::moved_rows::HostColumn;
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
        heads: &[usize],
        output: &Relation<Out>,
    ) -> Result<Verdict> {
        let rows = if self.shape == Shape::Reduce { heads.len() as u64 } else { input.len() };
        if output.len() != rows {
            return Ok(Err(format!("the result has {} rows, and the reference {rows}", output.len())));
        }
        for (column, (&given, &found)) in (1..).zip(input.value_types().iter().zip(output.value_types())) {
            let given = Numbers(HostColumn::of(from_ref(input), column)?, given);
            let found = Numbers(HostColumn::of(from_ref(output), column)?, found);
            if let Some(row) = self.first_wrong([&given, &found], heads, input.len() as usize) {
                return Ok(Err(format!("column {column} is wrong in the result's row {row}")));
            }
        }
        Ok(Ok(()))
    }

    fn first_wrong(self, [given, found]: [&Numbers; 2], heads: &[usize], rows: usize) -> Option<usize> {
        (0..heads.len()).into_par_iter().find_map_first(|run| {
            let (start, end) = (heads[run], heads.get(run + 1).copied().unwrap_or(rows));
            let mut total =
                Total { aggregate: self.aggregate, result: found.1, value: None, terms: 0.0, magnitude: 0.0 };
            let Shape::Scan { is_inclusive, is_reversed } = self.shape else {
                (start..end).for_each(|row| total.add(given.get(row)));
                return (!total.allows(found.get(run))).then_some(run);
            };
            (start..end).map(|row| if is_reversed { start + end - 1 - row } else { row }).find(|&row| {
                let before = Total { value: Some(total.value.unwrap_or_else(|| total.of_nothing())), ..total };
                total.add(given.get(row));
                !(if is_inclusive { total } else { before }).allows(found.get(row))
            })
        })
    }
}

struct Numbers(HostColumn, ValueType);

impl Numbers {
    fn get(&self, row: usize) -> Option<Number> {
        self.0.get(row).map(|bytes| Number::read(bytes, self.1))
    }
}

#[derive(Clone, Copy)]
struct Number {
    /// An integer itself, or a float's place in the total order.
    rank: i256,
    float: Option<f64>,
}

impl Number {
    fn read(bytes: &[u8], kind: ValueType) -> Self {
        let integer = match kind {
            ValueType::I32 | ValueType::F32 => pod_read_unaligned::<i32>(bytes).into(),
            ValueType::I64 | ValueType::F64 => pod_read_unaligned::<i64>(bytes).into(),
            ValueType::U32 => pod_read_unaligned::<u32>(bytes).into(),
            ValueType::U64 => pod_read_unaligned::<u64>(bytes).into(),
            _ => pod_read_unaligned::<i128>(bytes),
        };
        let float = match kind {
            ValueType::F32 => Some(pod_read_unaligned::<f32>(bytes).into()),
            ValueType::F64 => Some(pod_read_unaligned(bytes)),
            _ => None,
        };
        // The bits of negative floats go in the opposite order.
        let flip = if float.is_some() && integer < 0 { (1 << (8 * bytes.len() - 1)) - 1 } else { 0 };
        Self { rank: i256::from_i128(integer ^ flip), float }
    }
}

#[derive(Clone, Copy)]
struct Total {
    aggregate: Aggregate,
    result: ValueType,
    value: Option<Number>,
    terms: f64,
    /// The sum of the terms' absolute values, if they are floats.
    magnitude: f64,
}

impl Total {
    /// What an exclusive scan gives where no value comes before: zero, or the last or the first of the type's order.
    fn of_nothing(&self) -> Number {
        let (width, is_unsigned) = (self.result.width(), matches!(self.result, ValueType::U32 | ValueType::U64));
        let least = if is_unsigned { 0 } else { i128::MIN >> (128 - 8 * width) };
        let greatest = if is_unsigned { (1 << (8 * width)) - 1 } else { !least };
        let zero = Number::read(&[0; 16][..width], self.result);
        match self.aggregate {
            Aggregate::Min => Number { rank: i256::from_i128(greatest), ..zero },
            Aggregate::Max => Number { rank: i256::from_i128(least), ..zero },
            _ => zero,
        }
    }

    fn add(&mut self, term: Option<Number>) {
        let Some(term) = term else { return };
        self.value = Some(self.value.map_or(term, |total| match self.aggregate {
            Aggregate::Min => std::cmp::min_by_key(total, term, |number| number.rank),
            Aggregate::Max => std::cmp::max_by_key(total, term, |number| number.rank),
            _ => Number { rank: total.rank + term.rank, float: total.float.zip(term.float).map(|(a, b)| a + b) },
        }));
        (self.terms, self.magnitude) = (self.terms + 1.0, self.magnitude + term.float.unwrap_or(0.0).abs());
    }

    fn allows(&self, found: Option<Number>) -> bool {
        let (Some(found), Some(expected)) = (found, self.value) else { return found.is_none() && self.value.is_none() };
        match (self.aggregate, found.float.zip(expected.float)) {
            (Aggregate::Min | Aggregate::Max, _) => found.rank == expected.rank,
            (_, Some((found, expected))) => self.allows_float_sum(found, expected),
            (Aggregate::WrappingSum, _) => {
                (found.rank - expected.rank).trailing_zeros() as usize >= 8 * self.result.width()
            }
            _ => found.rank == expected.rank,
        }
    }

    /// The terms may add up in any order, in 64 bits, and the sum is then rounded once to its type.
    fn allows_float_sum(&self, found: f64, expected: f64) -> bool {
        // Finite terms can overflow in one order and not in another, which makes any sum possible.
        if self.magnitude.is_infinite() && (!found.is_finite() || expected.is_nan()) {
            return true;
        }
        let error = self.terms * f64::EPSILON * self.magnitude.min(f64::MAX);
        let rounded = |sum: f64| if self.result == ValueType::F32 { (sum as f32).into() } else { sum };
        (found.is_nan() && expected.is_nan())
            || (rounded(expected - error)..=rounded(expected + error)).contains(&found)
    }
}

#[cfg(test)]
mod tests {
    use crosslane_operators::Aggregate::*;
    use crosslane_operators::{Chunk, Column};

    use super::*;

    /// The input has runs that begin at rows 0 and 2.
    fn is_right<V: Value, Out: Value>(aggregate: Aggregate, shape: Shape, given: &[V], found: &[Out]) -> bool {
        fn relation<V: Value>(values: &[V]) -> Relation<u32> {
            Chunk::new(vec![0u32; values.len()], [Column::new(values.to_vec())]).unwrap().into()
        }
        Aggregation { aggregate, shape }.check(&relation(given), &[0, 2], &relation(found)).unwrap().is_ok()
    }

    #[test]
    fn a_wrapped_sum_is_wrong_unless_it_was_asked_for() {
        let (given, wrapped) = ([2_000_000_000, 2_000_000_000, -1], [-294_967_296, -1]);
        assert!(is_right(WideSum, Shape::Reduce, &given, &[4_000_000_000i64, -1]));
        assert!(is_right(WrappingSum, Shape::Reduce, &given, &wrapped));
        assert!(!is_right(Sum, Shape::Reduce, &given, &wrapped));
        assert!(!is_right(WideSum, Shape::Reduce, &given, &wrapped.map(i64::from)));
    }

    #[test]
    fn only_the_rounding_of_64_bits_may_differ() {
        let given = [1f32, 2.0, -4.0];
        assert!(is_right(WideSum, Shape::Reduce, &given, &[3f64.next_up(), -4.0]));
        assert!(!is_right(Sum, Shape::Reduce, &given, &[3f32.next_up(), -4.0]));
        assert!(!is_right(Sum, Shape::Reduce, &given, &[f32::NAN, -4.0]));
        assert!(!is_right(Max, Shape::Reduce, &given, &[2f32.next_up(), -4.0]));
        assert!(is_right(Min, Shape::Reduce, &[-1f32, -2.0, 4.0], &[-2f32, 4.0]));
        let backwards = Shape::Scan { is_inclusive: false, is_reversed: true };
        assert!(is_right(Sum, backwards, &given, &[2f32, 0.0, 0.0]));
        assert!(!is_right(Sum, backwards, &given, &[0f32, 1.0, 0.0]));
    }
}
