//! Literals.

use crosslane_operators::query::{ArrowType, Expression, Interval, Type};
use datafusion::common::ScalarValue::{self, *};

/// None for a value of a type that is only carried.
pub(super) fn literal(value: &ScalarValue) -> Option<Expression> {
    let own = Some(value.data_type().column_type()).filter(|own| !matches!(own, Type::Carried(_)))?;
    let number: i128 = match value {
        _ if value.is_null() => return Some(Expression::null(own)),
        Dictionary(_, value) => return literal(value),
        Utf8(text) | LargeUtf8(text) | Utf8View(text) => return text.clone().map(Into::into),
        Binary(bytes) | LargeBinary(bytes) | BinaryView(bytes) | FixedSizeBinary(_, bytes) => {
            return bytes.clone().map(Into::into);
        }
        Float32(float) => return float.map(Into::into),
        Float64(float) => return float.map(Into::into),
        Boolean(truth) => (*truth)?.into(),
        Int8(number) => (*number)?.into(),
        Int16(number) => (*number)?.into(),
        UInt8(number) => (*number)?.into(),
        UInt16(number) => (*number)?.into(),
        UInt32(number) => (*number)?.into(),
        UInt64(number) => (*number)?.into(),
        Decimal128(digits, ..) => (*digits)?,
        Int32(count) | Decimal32(count, ..) | Date32(count) | Time32Second(count) | Time32Millisecond(count) => {
            (*count)?.into()
        }
        Int64(count) | Decimal64(count, ..) | Time64Microsecond(count) | Time64Nanosecond(count) => (*count)?.into(),
        TimestampSecond(count, _)
        | TimestampMillisecond(count, _)
        | DurationSecond(count)
        | DurationMillisecond(count) => (*count)?.into(),
        TimestampMicrosecond(count, _)
        | TimestampNanosecond(count, _)
        | DurationMicrosecond(count)
        | DurationNanosecond(count) => (*count)?.into(),
        _ => return None,
    };
    Some(Expression::typed_literal(number, own))
}

pub(super) fn interval(value: &ScalarValue) -> Option<Interval> {
    Some(match *value {
        IntervalYearMonth(Some(months)) => Interval { months, ..Interval::default() },
        IntervalDayTime(Some(step)) => {
            Interval { months: 0, days: step.days, nanoseconds: i64::from(step.milliseconds) * 1_000_000 }
        }
        IntervalMonthDayNano(Some(step)) => {
            Interval { months: step.months, days: step.days, nanoseconds: step.nanoseconds }
        }
        _ => return None,
    })
}
