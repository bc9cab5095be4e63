//! The types of a table's columns. How their values are stored is a separate matter.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::Bounds;

pub(crate) const MOST_DIGITS: u8 = 38;

/// The step in which a time, a timestamp or a duration is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum TimeUnit {
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

/// What a column holds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants without a comment are Rust's own types")]
pub enum Type {
    /// Nothing but nulls.
    Null,
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float32,
    Float64,
    /// An exact number of up to 38 digits (`precision`), of which `scale` follow the point.
    Decimal {
        precision: u8,
        scale: i8,
    },
    /// The days since 1970.
    Date,
    /// The time since midnight.
    Time(TimeUnit),
    /// The time since 1970 began in UTC, with the time zone in which it is shown, if any.
    Timestamp(TimeUnit, Option<Arc<str>>),
    /// A length of time.
    Duration(TimeUnit),
    /// UTF-8.
    Text,
    /// Any bytes.
    Bytes,
    /// Any other type of Arrow's. A query can move such values and test them for null, and nothing more.
    Carried(Carried),
}

/// The Arrow arrays that hold a carried column's values. The column itself has only their places.
#[derive(Clone, Debug)]
pub struct Carried {
    pub(super) description: Arc<str>,
    /// A place has an array's number in its upper 32 bits, and a row of that array in the lower.
    pub(super) arrays: Arc<BTreeMap<u32, Arc<dyn Any + Send + Sync>>>,
}

impl PartialEq for Carried {
    fn eq(&self, other: &Self) -> bool {
        self.description == other.description
    }
}

impl TimeUnit {
    pub(crate) fn per_second(self) -> i128 {
        1000i128.pow(self as u32)
    }

    pub(crate) fn per_day(self) -> i128 {
        86_400 * self.per_second()
    }
}

impl Type {
    /// A decimal, whose precision is cut to 38 digits.
    pub fn decimal(precision: i32, scale: i32) -> Self {
        let most = i32::from(MOST_DIGITS);
        Self::Decimal { precision: precision.clamp(1, most) as u8, scale: scale.clamp(-most, most) as i8 }
    }

    /// The bytes that one value takes in a plain column, as in Arrow. Text and truth values have no such width.
    pub(crate) fn width(&self) -> usize {
        use TimeUnit::*;
        match self {
            Self::Null | Self::Boolean | Self::Int8 | Self::UInt8 => 1,
            Self::Int16 | Self::UInt16 => 2,
            Self::Int32 | Self::UInt32 | Self::Float32 | Self::Date | Self::Time(Second | Millisecond) => 4,
            Self::Decimal { .. } => 16,
            _ => 8,
        }
    }

    /// The numbers that stand for its values. Those of a float are its bits, and those of text its lengths.
    pub(crate) fn bounds(&self) -> Bounds {
        match self {
            Self::Null => Bounds::exactly(0),
            Self::Boolean => Bounds::new(0, 1),
            Self::Decimal { precision, .. } => {
                let largest = 10i128.pow((*precision).min(MOST_DIGITS).into()) - 1;
                Bounds::new(-largest, largest)
            }
            Self::Text | Self::Bytes => Bounds::new(0, i64::MAX.into()),
            other => {
                let is_unsigned = other.is_unsigned() || other.is_float() || matches!(other, Self::Carried(_));
                Bounds::of_width(other.width(), !is_unsigned)
            }
        }
    }

    pub(crate) fn is_unsigned(&self) -> bool {
        matches!(self, Self::UInt8 | Self::UInt16 | Self::UInt32 | Self::UInt64)
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.is_unsigned() || matches!(self, Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64)
    }

    pub(crate) fn is_float(&self) -> bool {
        matches!(self, Self::Float32 | Self::Float64)
    }

    /// Whether its values are whole numbers in their order, as a date's days and a decimal's digits are.
    pub(crate) fn is_whole(&self) -> bool {
        !(self.is_float() || self.is_text_or_bytes() || matches!(self, Self::Carried(_)))
    }

    pub(crate) fn is_text_or_bytes(&self) -> bool {
        matches!(self, Self::Text | Self::Bytes)
    }

    /// The precision and the scale of a decimal, or of the decimal that holds an integer type.
    pub(crate) fn digits(&self) -> Option<(i32, i32)> {
        match self {
            Self::Decimal { precision, scale } => Some(((*precision).into(), (*scale).into())),
            Self::Int64 => Some((20, 0)),
            integer => integer.is_integer().then(|| (integer.bounds().max.ilog10() as i32 + 1, 0)),
        }
    }

    /// The type of a column that has the rows of both. It exists if the two are equal.
    pub(super) fn united(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            _ if self != other => None,
            (Self::Carried(first), Self::Carried(second)) => {
                let arrays = first.arrays.iter().chain(&*second.arrays).map(|(&id, array)| (id, array.clone()));
                Some(Self::Carried(Carried { arrays: Arc::new(arrays.collect()), ..first.clone() }))
            }
            _ => Some(self.clone()),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(formatter, "Decimal({precision}, {scale})"),
            Self::Timestamp(unit, None) => write!(formatter, "Timestamp({unit:?})"),
            Self::Timestamp(unit, Some(zone)) => write!(formatter, "Timestamp({unit:?}, {zone})"),
            Self::Carried(carried) => formatter.write_str(&carried.description),
            other => write!(formatter, "{other:?}"),
        }
    }
}
