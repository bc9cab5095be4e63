//! The types in which columns move through the operators on relations.

use arrow_schema::DataType::{self, *};
pub(crate) use crosslane_sql::types::*;

/// The type of number that holds a column's values in their order. A decimal's is that of its digits.
pub(crate) fn number_type(stored: &DataType) -> Option<DataType> {
    Some(match plain(stored) {
        Int8 | Int16 | Int32 | Date32 | Time32(_) => Int32,
        Boolean | UInt8 | UInt16 | UInt32 => UInt32,
        Null | Int64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) => Int64,
        Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Int64,
        Float16 | Float32 => Float32,
        same @ (UInt64 | Float64) => same,
        _ => return None,
    })
}

/// The type in which a value column moves. One that is no number moves as the index of each row.
pub(crate) fn value_type(stored: &DataType) -> DataType {
    number_type(stored).unwrap_or(UInt32)
}

/// Whether it is a decimal with more digits than 64 bits always hold.
pub(crate) fn may_pass_64_bits(stored: &DataType) -> bool {
    matches!(plain(stored), Decimal128(19.., _) | Decimal256(19.., _))
}

pub(crate) fn is_float(stored: &DataType) -> bool {
    plain(stored).is_floating()
}
