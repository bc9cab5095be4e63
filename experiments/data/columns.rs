//! From Arrow arrays to the columns of a relation.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{Array, ArrayRef, UInt64Array};
use arrow_buffer::BooleanBufferBuilder;
use arrow_schema::{ArrowError, DataType};
use crosslane_operators::{Column, Value};
use crosslane_runtime::Runtime;
use crosslane_runtime::memory::{Buffer, Placement};
pub(crate) use crosslane_sql::types::cast;
use rayon::prelude::*;

use super::{Attribute, types, with_number};
use crate::failure::Result;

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

/// Copies arrays of `T`, end to end, into one buffer.
pub(crate) fn place<T: Value>(runtime: &Runtime, placement: &Placement, arrays: &[ArrayRef]) -> Result<Buffer<T>> {
    let data = Vec::from_iter(arrays.iter().map(|array| array.to_data()));
    let parts =
        data.iter().map(|data| &data.buffers()[0][data.offset() * size_of::<T>()..][..data.len() * size_of::<T>()]);
    let mut buffer = runtime.buffer::<T>(data.iter().map(|data| data.len()).sum(), placement)?.into_bytes();
    concatenate(&Vec::from_iter(parts), &mut buffer)?;
    Ok(buffer.cast()?)
}

fn concatenate(parts: &[&[u8]], buffer: &mut Buffer<u8>) -> crosslane_runtime::Result<()> {
    let Ok(mut rest) = buffer.as_mut_slice() else {
        let starts = super::starts(parts.iter().map(|part| part.len()));
        return parts.iter().zip(starts).try_for_each(|(&part, start)| buffer.write(start, part));
    };
    let targets = Vec::from_iter(parts.iter().filter_map(|part| rest.split_off_mut(..part.len())));
    targets.into_par_iter().zip(parts).for_each(|(target, part)| target.copy_from_slice(part));
    Ok(())
}

pub(super) fn place_column(
    runtime: &Runtime,
    placement: &Placement,
    arrays: &[ArrayRef],
    moved: &DataType,
) -> Result<Column> {
    let column = match moved {
        DataType::Decimal128(..) => Column::new(place::<i128>(runtime, placement, arrays)?),
        _ => with_number!(N = moved, Column::new(place::<N>(runtime, placement, arrays)?)),
    };
    if arrays.iter().all(|array| array.null_count() == 0) {
        return Ok(column);
    }
    let mut validity = BooleanBufferBuilder::new(column.len());
    for array in arrays {
        match array.nulls() {
            Some(nulls) => validity.append_buffer(nulls.inner()),
            None => validity.append_n(array.len(), true),
        }
    }
    Ok(column.with_validity(validity.as_slice().to_vec())?)
}
