//! From the totals of a reduce or a scan to the columns of its `output`.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal128Type, Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type,
};
use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::{ArrowError, DataType};
use crosslane_operators::{Aggregate, Relation, Value};

use super::aggregate_reference::{Aggregation, Shape};
use crate::data::{Attribute, columns, types, value_arrays};
use crate::failure::{Failure, Result};

/// The most that a decimal of 128 bits has in Arrow and in Parquet.
const MOST_DIGITS: u8 = 38;

pub(super) struct Totals<'a> {
    pub(super) aggregation: Aggregation,
    /// The input's value columns.
    pub(super) columns: &'a [Attribute],
}

impl Totals<'_> {
    /// Refuses what fits the type in which the operator added, and not the column's own.
    pub(super) fn check_range<K: Value>(&self, totals: &Relation<K>) -> Result<()> {
        for (index, column) in self.columns.iter().enumerate() {
            let is_checked = self.aggregation.aggregate == Aggregate::Sum;
            let fits = match (types::plain(column.data_type()), column.moved_type()) {
                (_, DataType::Decimal128(..)) => all(totals, index, |sum: i128| sum.unsigned_abs() < 10u128.pow(38))?,
                (DataType::Int8, _) if is_checked => all(totals, index, |sum: i32| i8::try_from(sum).is_ok())?,
                (DataType::Int16, _) if is_checked => all(totals, index, |sum: i32| i16::try_from(sum).is_ok())?,
                (DataType::UInt8, _) if is_checked => all(totals, index, |sum: u32| u8::try_from(sum).is_ok())?,
                (DataType::UInt16, _) if is_checked => all(totals, index, |sum: u32| u16::try_from(sum).is_ok())?,
                _ => true,
            };
            if !fits {
                return Err(self.overflow(index));
            }
        }
        Ok(())
    }

    /// The operator knows its columns only by their numbers.
    pub(super) fn named(&self, failure: Failure) -> Failure {
        let is_about = |index: &usize| failure.to_string().starts_with(&format!("a sum of value column {index} "));
        (0..self.columns.len()).find(is_about).map_or(failure.clone(), |index| self.overflow(index))
    }

    fn overflow(&self, index: usize) -> Failure {
        let column = &self.columns[index];
        Failure::Failed(match column.moved_type() {
            DataType::Decimal128(..) => format!("a sum of `{}` has more than {MOST_DIGITS} digits", column.name()),
            _ => format!("a sum of `{}` does not fit its type, {}", column.name(), column.data_type()),
        })
    }

    /// One array for each column. `heads` has the first row of each of the input's runs.
    pub(super) fn arrays<K: Value, Out: Value>(
        &self,
        input: &Relation<K>,
        heads: &[usize],
        totals: Relation<Out>,
    ) -> Result<Vec<ArrayRef>> {
        let finish = |(index, mut totals): (usize, ArrayRef)| {
            if let Aggregation { aggregate: Aggregate::Min | Aggregate::Max, shape } = self.aggregation
                && let Shape::Scan { is_inclusive: false, is_reversed } = shape
            {
                totals = arrow_select::nullif::nullif(&totals, &follow_no_value(input, index, heads, is_reversed))?;
            }
            self.restored(totals, &types::plain(self.columns[index].data_type()))
        };
        let arrays = value_arrays(vec![totals], self.columns.len())?.into_iter().enumerate().map(finish);
        arrays.collect::<Result<_, _>>().map_err(|error| Failure::Failed(error.to_string()))
    }

    /// Gives numbers their meaning back. Decimals get all the digits that a sum may need.
    fn restored(&self, numbers: ArrayRef, stored: &DataType) -> Result<ArrayRef, ArrowError> {
        let keeps_type = matches!(self.aggregation.aggregate, Aggregate::Sum | Aggregate::WrappingSum);
        Ok(match (stored, types::summable_scale(stored)) {
            (decimal, Some(scale)) if decimal.is_decimal() => {
                let digits = match numbers.as_primitive_opt::<Int64Type>() {
                    Some(narrow) => narrow.unary(i128::from),
                    None => numbers.as_primitive::<Decimal128Type>().clone(),
                };
                Arc::new(digits.with_precision_and_scale(MOST_DIGITS, scale)?)
            }
            (DataType::Int8, _) if keeps_type => {
                Arc::new(numbers.as_primitive::<Int32Type>().unary::<_, Int8Type>(|sum| sum as _))
            }
            (DataType::Int16, _) if keeps_type => {
                Arc::new(numbers.as_primitive::<Int32Type>().unary::<_, Int16Type>(|sum| sum as _))
            }
            (DataType::UInt8, _) if keeps_type => {
                Arc::new(numbers.as_primitive::<UInt32Type>().unary::<_, UInt8Type>(|sum| sum as _))
            }
            (DataType::UInt16, _) if keeps_type => {
                Arc::new(numbers.as_primitive::<UInt32Type>().unary::<_, UInt16Type>(|sum| sum as _))
            }
            (other, _) if other.is_temporal() || *other == DataType::Boolean => columns::cast(&numbers, other)?,
            _ => numbers,
        })
    }
}

fn all<K: Value, T: Value>(totals: &Relation<K>, column: usize, test: impl Fn(T) -> bool) -> Result<bool> {
    Ok(totals.nullable_values_to_vec(column)?.into_iter().flatten().all(test))
}

/// Marks the rows that have no value before them in their run. An exclusive minimum or maximum is null there.
fn follow_no_value<K: Value>(input: &Relation<K>, column: usize, heads: &[usize], is_reversed: bool) -> BooleanArray {
    let columns = input.chunks().iter().map(|chunk| &chunk.values()[column]);
    let is_valid = Vec::from_iter(columns.flat_map(|values| (0..values.len()).map(|row| values.is_valid(row))));
    let mut marks = vec![false; is_valid.len()];
    for (&start, &end) in heads.iter().zip(heads.iter().skip(1).chain([&is_valid.len()])) {
        let mut values = (start..end).filter(|&row| is_valid[row]);
        match is_reversed {
            false => marks[start..values.next().map_or(end, |first| first + 1)].fill(true),
            true => marks[values.next_back().unwrap_or(start)..end].fill(true),
        }
    }
    marks.into()
}
