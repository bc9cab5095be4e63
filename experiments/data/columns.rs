//! Converts Arrow arrays to the types in which they move through a relation.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{Array, ArrayRef, UInt64Array};
use arrow_schema::{ArrowError, DataType};
pub(crate) use crosslane_sql::types::cast;

use super::{Attribute, types};

/// A column in its [`types::number_type`], unless it has none, or is a decimal whose digits pass 64 bits.
pub(super) fn numbers(column: &dyn Array) -> Option<ArrayRef> {
    types::number_type(column.data_type())?;
    let column = cast(column, &types::plain(column.data_type())).ok()?;
    match types::summable_scale(column.data_type()) {
        Some(scale) if column.data_type().is_decimal() => {
            let wide = cast(&column, &DataType::Decimal128(38, scale)).ok()?;
            Some(Arc::new(wide.as_primitive::<Decimal128Type>().try_unary::<_, Int64Type, _>(i64::try_from).ok()?))
        }
        _ => cast(&column, &types::number_type(column.data_type())?).ok(),
    }
}

pub(super) fn row_numbers(rows: std::ops::Range<usize>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(rows.map(|row| row as u64)))
}

/// A value column in the type in which it moves.
pub(super) fn moved(column: &dyn Array, attribute: &Attribute, first_row: usize) -> Result<ArrayRef, ArrowError> {
    if let (DataType::Decimal128(digits, _), Some(scale)) =
        (attribute.moved_type(), types::summable_scale(column.data_type()))
    {
        return cast(&cast(column, &types::plain(column.data_type()))?, &DataType::Decimal128(digits, scale))
            .map_err(|_| ArrowError::CastError(format!("{attribute}, of which one has more than {digits} digits")));
    }
    match numbers(column) {
        Some(numbers) => Ok(numbers),
        None if attribute.aggregated.is_some() => {
            Err(ArrowError::CastError(format!("{attribute}, whose digits do not fit 64 bits")))
        }
        None => cast(&row_numbers(first_row..first_row + column.len()), &types::value_type(column.data_type())),
    }
}
