//! How the types of Arrow's columns compare.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType::{self, *};
use arrow_schema::{ArrowError, FieldRef, TimeUnit};

/// A value that the type cannot hold is an error, and never becomes null.
pub fn cast(column: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    arrow_cast::cast_with_options(column, to, &arrow_cast::CastOptions { safe: false, ..Default::default() })
}

/// The same values, without a dictionary, runs or views.
pub fn plain(stored: &DataType) -> DataType {
    match stored {
        Dictionary(_, values) => plain(values),
        RunEndEncoded(_, values) => plain(values.data_type()),
        Utf8View => Utf8,
        BinaryView => Binary,
        other => other.clone(),
    }
}

/// The type in which a column is held in memory. Text and bytes are views, so that an array may pass 2 GiB.
pub fn held(stored: &DataType) -> DataType {
    match plain(stored) {
        Utf8 | LargeUtf8 => Utf8View,
        Binary | LargeBinary => BinaryView,
        other => other,
    }
}

/// The digits before and after the point of an integer or a decimal.
fn digits(stored: &DataType) -> Option<(i16, i8)> {
    match plain(stored) {
        Decimal32(all, scale) | Decimal64(all, scale) | Decimal128(all, scale) | Decimal256(all, scale) => {
            Some((i16::from(all) - i16::from(scale), scale))
        }
        other => (other.is_integer() || other == Null).then_some((20, 0)),
    }
}

/// The decimal places of a column that can be summed exactly.
pub fn summable_scale(stored: &DataType) -> Option<i8> {
    digits(stored).map(|(_, scale)| scale)
}

/// The narrower of the two usual decimals that has so many digits.
pub fn decimal(digits: i16, scale: i8) -> DataType {
    if digits <= 38 { Decimal128(digits as u8, scale) } else { Decimal256(76, scale) }
}

/// The same nesting of lists, structs and maps, around what `convert` makes of each innermost type, in order.
pub fn map_leaves<E>(
    stored: &DataType,
    convert: &mut impl FnMut(&DataType) -> Result<DataType, E>,
) -> Result<DataType, E> {
    let mut inner = |field: &FieldRef| {
        map_leaves(field.data_type(), convert).map(|mapped| Arc::new(field.as_ref().clone().with_data_type(mapped)))
    };
    Ok(match stored {
        List(item) => List(inner(item)?),
        LargeList(item) => LargeList(inner(item)?),
        ListView(item) => ListView(inner(item)?),
        LargeListView(item) => LargeListView(inner(item)?),
        FixedSizeList(item, length) => FixedSizeList(inner(item)?, *length),
        Map(entries, is_sorted) => Map(inner(entries)?, *is_sorted),
        Struct(fields) => Struct(fields.iter().map(inner).collect::<Result<_, _>>()?),
        leaf => convert(leaf)?,
    })
}

/// The type that holds the values of both exactly, if they are of one kind.
pub fn common(left: &DataType, right: &DataType) -> Option<DataType> {
    let is_bytes = |stored: &DataType| matches!(stored, Binary | LargeBinary | FixedSizeBinary(_));
    Some(match (plain(left), plain(right)) {
        (Null, other) | (other, Null) => other,
        (left, right) if left == right => left,
        (Utf8 | LargeUtf8, Utf8 | LargeUtf8) => LargeUtf8,
        (left, right) if is_bytes(&left) && is_bytes(&right) => LargeBinary,
        (left, right) if left.is_floating() && right.is_floating() => Float64,
        (left, right) if left.is_integer() && right.is_integer() => common_integer(&left, &right),
        (Time32(left) | Time64(left), Time32(right) | Time64(right)) => {
            Time64(left.max(right).max(TimeUnit::Microsecond))
        }
        (Duration(left), Duration(right)) => Duration(left.max(right)),
        (left, right) => common_moment(&left, &right).or_else(|| common_decimal(&left, &right))?,
    })
}

fn common_integer(left: &DataType, right: &DataType) -> DataType {
    let widened = |integer: &DataType| match integer {
        Int8 | Int16 => Int32,
        UInt8 | UInt16 => UInt32,
        wide => wide.clone(),
    };
    match [left, right].map(widened) {
        [left, right] if left == right => left,
        [UInt32, UInt64] | [UInt64, UInt32] => UInt64,
        [UInt64, _] | [_, UInt64] => Decimal128(20, 0),
        _ => Int64,
    }
}

fn common_decimal(left: &DataType, right: &DataType) -> Option<DataType> {
    let (left, right) = digits(left).zip(digits(right))?;
    let scale = left.1.max(right.1);
    Some(decimal(left.0.max(right.0) + i16::from(scale), scale))
}

/// A date is its midnight. A time in a zone compares with none that lacks one.
fn common_moment(left: &DataType, right: &DataType) -> Option<DataType> {
    let [left, right] = [left, right].map(|stored| match stored {
        Date32 => Some((TimeUnit::Second, None)),
        Date64 => Some((TimeUnit::Millisecond, None)),
        Timestamp(unit, zone) => Some((*unit, zone.clone())),
        _ => None,
    });
    let (left, right) = left.zip(right)?;
    (left.1.is_some() == right.1.is_some()).then(|| Timestamp(left.0.max(right.0), left.1))
}

/// What a column holds, for messages.
pub fn describe(stored: &DataType) -> String {
    match plain(stored) {
        Utf8 | LargeUtf8 => "text".to_owned(),
        Date32 | Date64 => "dates".to_owned(),
        Timestamp(_, zone) => format!("timestamps {} a time zone", if zone.is_some() { "with" } else { "without" }),
        other if other.is_floating() => format!("floats ({other})"),
        other if other.is_numeric() => format!("numbers ({other})"),
        other => other.to_string(),
    }
}
