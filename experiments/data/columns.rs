//! From Arrow arrays to the columns of a relation.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, UInt32Array};
use arrow_schema::{ArrowError, DataType};
use crosslane_operators::{Column, Value};
use crosslane_runtime::Runtime;
use crosslane_runtime::memory::{Buffer, Placement};
use rayon::prelude::*;

use super::{Batch, with_number};
use crate::failure::Result;

/// The type that a column of integers or dates has as a key.
pub(crate) fn key_type(stored: &DataType) -> Option<DataType> {
    use DataType::*;
    match stored {
        Int8 | Int16 | Int32 | Date32 => Some(Int32),
        Boolean | UInt8 | UInt16 | UInt32 => Some(UInt32),
        Int64 | UInt64 => Some(stored.clone()),
        Dictionary(_, values) if values.is_integer() => key_type(values),
        _ => None,
    }
}

/// The type in which two integer types, or two float types, compare exactly. No type holds both `i64`
/// and `u64`, but a negative key equals no `u64`, so it may become null and join nothing.
pub(crate) fn common_key_type(left: &DataType, right: &DataType) -> DataType {
    match (left, right) {
        _ if left == right => left.clone(),
        _ if left.is_floating() => DataType::Float64,
        (DataType::UInt64, _) | (_, DataType::UInt64) => DataType::UInt64,
        _ => DataType::Int64,
    }
}

/// The decimal places of a column that can be summed.
pub(crate) fn summable_scale(stored: &DataType) -> Option<i8> {
    use DataType::*;
    match stored {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => Some(*scale),
        Dictionary(_, values) => summable_scale(values),
        other => other.is_integer().then_some(0),
    }
}

/// The type in which a value column moves. A decimal moves as its digits, and any other column
/// that is not a number as the index of each row.
pub(crate) fn value_type(stored: &DataType) -> DataType {
    match key_type(stored) {
        Some(integer) => integer,
        None if summable_scale(stored).is_some() => DataType::Int64,
        None if *stored == DataType::Float64 => DataType::Float64,
        None if stored.is_floating() => DataType::Float32,
        None => DataType::UInt32,
    }
}

/// Gives the columns the types in which they move. A key that does not fit is an error if `is_strict`, and else null.
pub(super) fn convert(
    batch: &Batch,
    first_row: usize,
    key_type: &DataType,
    is_strict: bool,
) -> Result<Batch, ArrowError> {
    let value = |column: &ArrayRef| -> Result<ArrayRef, ArrowError> {
        let stored = column.data_type();
        match (self::key_type(stored), summable_scale(stored)) {
            (Some(integer), _) => arrow_cast::cast(column, &integer),
            (None, Some(scale)) => {
                let strict = arrow_cast::CastOptions { safe: false, ..Default::default() };
                let wide = arrow_cast::cast_with_options(column, &DataType::Decimal128(38, scale), &strict)?;
                let too_long = |_| ArrowError::CastError("a decimal's digits do not fit 64 bits".to_owned());
                let digits = wide
                    .as_primitive::<Decimal128Type>()
                    .try_unary::<_, Int64Type, _>(|digits| digits.try_into().map_err(too_long))?;
                Ok(std::sync::Arc::new(digits))
            }
            _ if stored.is_floating() => arrow_cast::cast(column, &value_type(stored)),
            _ => Ok(std::sync::Arc::new(UInt32Array::from_iter_values(
                (first_row..first_row + column.len()).map(|row| row as u32),
            ))),
        }
    };
    // Arrow has no direct cast from a date to an unsigned integer.
    let options = arrow_cast::CastOptions { safe: !is_strict, ..Default::default() };
    let keys = arrow_cast::cast_with_options(&value(&batch[0])?, key_type, &options);
    std::iter::once(keys).chain(batch[1..].iter().map(value)).collect()
}

/// Copies arrays of `T`, end to end, into one buffer.
pub(crate) fn place<T: Value>(runtime: &Runtime, placement: &Placement, arrays: &[ArrayRef]) -> Result<Buffer<T>> {
    const BYTES_PER_TASK: usize = 4 << 20;
    let data: Vec<_> = arrays.iter().map(|array| array.to_data()).collect();
    let parts =
        data.iter().map(|data| &data.buffers()[0][data.offset() * size_of::<T>()..][..data.len() * size_of::<T>()]);
    let mut buffer = runtime.buffer::<T>(data.iter().map(|data| data.len()).sum(), placement)?.into_bytes();
    let mut start = 0;
    for part in parts {
        match buffer.as_mut_slice() {
            Ok(target) => {
                (target[start..start + part.len()].par_chunks_mut(BYTES_PER_TASK).zip(part.par_chunks(BYTES_PER_TASK)))
                    .for_each(|(to, from)| to.copy_from_slice(from))
            }
            Err(_) => buffer.write(start, part)?,
        }
        start += part.len();
    }
    Ok(buffer.cast()?)
}

pub(super) fn place_column(
    runtime: &Runtime,
    placement: &Placement,
    arrays: &[ArrayRef],
    moved: &DataType,
) -> Result<Column> {
    let column = with_number!(N = moved, Column::new(place::<N>(runtime, placement, arrays)?));
    if arrays.iter().all(|array| array.null_count() == 0) {
        return Ok(column);
    }
    let validity =
        BooleanArray::from_iter(arrays.iter().flat_map(|array| (0..array.len()).map(|row| Some(array.is_valid(row)))));
    Ok(column.with_validity(validity.values().values().to_vec())?)
}
