//! The ways to make an expression.

use super::{Arithmetic, Comparison, DatePart, Expression, Function, Interval, Kind, Math, Rounding, TextFunction};
use crate::table::{Element, Type};

/// The column of this name. An exact name wins over one in another letter case.
pub fn column(name: &str) -> Expression {
    Expression::new(Kind::Column { name: name.into(), position: None }, [])
}

/// The same number, truth value, text or bytes in every row.
pub fn literal(value: impl Element + Into<Expression>) -> Expression {
    value.into()
}

macro_rules! literals {
    ($($($literal:ty),+ => |$value:ident| $kind:expr;)+) => {$($(
        impl From<$literal> for Expression {
            fn from($value: $literal) -> Self {
                Self::new($kind(<$literal>::TYPE), [])
            }
        }
    )+)+};
}

literals! {
    bool, i8, i16, i32, i64, u8, u16, u32, u64, i128 => |value| |of| Kind::Number(of, crate::table::widen(value));
    f32, f64 => |value| |of| Kind::Number(of, value.to_bits().into());
    &str, String => |value| |of| Kind::Bytes(of, value.as_bytes().into());
    &[u8], Vec<u8> => |value| |of| Kind::Bytes(of, value[..].into());
}

macro_rules! operators {
    ($($trait:ident, $method:ident => $kind:expr;)+) => {$(
        impl<Right: Into<Expression>> std::ops::$trait<Right> for Expression {
            type Output = Self;

            fn $method(self, right: Right) -> Self {
                Self::new($kind, [self, right.into()])
            }
        }
    )+};
}

operators! {
    Add, add => Kind::Arithmetic(Arithmetic::Add);
    Sub, sub => Kind::Arithmetic(Arithmetic::Subtract);
    Mul, mul => Kind::Arithmetic(Arithmetic::Multiply);
    Div, div => Kind::Arithmetic(Arithmetic::Divide);
    Rem, rem => Kind::Arithmetic(Arithmetic::Remainder);
    BitAnd, bitand => Kind::And;
    BitOr, bitor => Kind::Or;
}

impl std::ops::Not for Expression {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(Kind::Not, [self])
    }
}

impl std::ops::Neg for Expression {
    type Output = Self;

    fn neg(self) -> Self {
        Self::new(Kind::Negate, [self])
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])+ $method:ident($($argument:ident),*) => $kind:expr;)+) => {$(
        $(#[$doc])+
        pub fn $method(self, $($argument: impl Into<Self>),*) -> Self {
            Self::new($kind, [self, $($argument.into()),*])
        }
    )+};
}

impl Expression {
    methods! {
        /// SQL's `=`.
        equal(other) => Kind::Comparison(Comparison::Equal);
        /// SQL's `<>`.
        not_equal(other) => Kind::Comparison(Comparison::NotEqual);
        /// SQL's `<`.
        less(other) => Kind::Comparison(Comparison::Less);
        /// SQL's `<=`.
        less_or_equal(other) => Kind::Comparison(Comparison::LessOrEqual);
        /// SQL's `>`.
        greater(other) => Kind::Comparison(Comparison::Greater);
        /// SQL's `>=`.
        greater_or_equal(other) => Kind::Comparison(Comparison::GreaterOrEqual);
        /// Whether the two differ, where null equals null and nothing else.
        is_distinct_from(other) => Kind::Comparison(Comparison::Distinct);
        /// Whether it is null.
        is_null() => Kind::IsNull;
        /// Null where it equals the other, and elsewhere itself.
        null_if(other) => Kind::NullIf;
        /// The number without its sign.
        abs() => Kind::Abs;
        /// The greatest whole number that is not above it.
        floor() => Kind::Round(Rounding::Floor, 0);
        /// The least whole number that is not below it.
        ceil() => Kind::Round(Rounding::Ceil, 0);
        /// Whether text matches a pattern, in which `%` is any characters, `_` is one, and `\` escapes the next.
        like(pattern) => Kind::Text(TextFunction::Like);
        /// Whether text begins so.
        starts_with(prefix) => Kind::Text(TextFunction::StartsWith);
        /// Whether text ends so.
        ends_with(suffix) => Kind::Text(TextFunction::EndsWith);
        /// Whether text has this in it.
        contains(part) => Kind::Text(TextFunction::Contains);
        /// The characters in text.
        length() => Kind::Text(TextFunction::Length);
        /// The bytes in text.
        octet_length() => Kind::Text(TextFunction::OctetLength);
        /// So many characters of text, from a position that counts from 1.
        substring(start, count) => Kind::Text(TextFunction::Substring);
        /// All the characters of text from a position that counts from 1.
        substring_from(start) => Kind::Text(TextFunction::Substring);
    }

    /// The column at a position, whatever its name is. Messages call it by this one.
    pub fn column_at(position: usize, name: &str) -> Self {
        Self::new(Kind::Column { name: name.into(), position: Some(position) }, [])
    }

    /// A null of this type.
    pub fn null(data_type: Type) -> Self {
        Self::new(Kind::Null(data_type), [])
    }

    /// A literal that a whole number stands for: the digits of a decimal, the days of a date, or a count of time units.
    pub fn typed_literal(number: i128, data_type: Type) -> Self {
        Self::new(Kind::Number(data_type, number), [])
    }

    /// The `AND` of any number of conditions.
    pub fn all(conditions: impl IntoIterator<Item = Self>) -> Self {
        Self::new(Kind::And, conditions)
    }

    /// The `OR` of any number of conditions.
    pub fn any(conditions: impl IntoIterator<Item = Self>) -> Self {
        Self::new(Kind::Or, conditions)
    }

    /// The value of the first condition that holds, or else `otherwise`.
    pub fn case<T: Into<Self>>(branches: impl IntoIterator<Item = (Self, T)>, otherwise: impl Into<Self>) -> Self {
        let branches = branches.into_iter().flat_map(|(condition, value)| [condition, value.into()]);
        Self::new(Kind::Case, branches.chain([otherwise.into()]))
    }

    /// The first of some values that is not null.
    pub fn coalesce(values: impl IntoIterator<Item = Self>) -> Self {
        Self::new(Kind::Coalesce, values)
    }

    /// Whether it lies from `low` to `high`, both included.
    pub fn between(self, low: impl Into<Self>, high: impl Into<Self>) -> Self {
        self.clone().greater_or_equal(low) & self.less_or_equal(high)
    }

    /// SQL's `IN`.
    pub fn is_in<T: Into<Self>>(self, list: impl IntoIterator<Item = T>) -> Self {
        Self::new(Kind::In, std::iter::once(self).chain(list.into_iter().map(Into::into)))
    }

    /// The same value in another type. It is an error if that type cannot hold it.
    pub fn cast(self, to: Type) -> Self {
        Self::new(Kind::Cast(to), [self])
    }

    /// The same value in another type, or null if that type cannot hold it.
    pub fn try_cast(self, to: Type) -> Self {
        Self::new(Kind::TryCast(to), [self])
    }

    /// Rounds to so many places after the point, with halves away from zero.
    pub fn round(self, places: i32) -> Self {
        Self::new(Kind::Round(Rounding::Round, places), [self])
    }

    /// Rounds toward zero, to so many places after the point.
    pub fn trunc(self, places: i32) -> Self {
        Self::new(Kind::Round(Rounding::Trunc, places), [self])
    }

    /// A function of floats. Other numbers are taken as `Float64`.
    pub fn math(function: Math, arguments: impl IntoIterator<Item = Self>) -> Self {
        Self::new(Kind::Math(function), arguments)
    }

    /// A part of a date, a time, or a timestamp that is in UTC or in no zone.
    pub fn date_part(self, part: DatePart) -> Self {
        Self::new(Kind::DatePart(part), [self])
    }

    /// The start of the year, the month or another period that holds such a value.
    pub fn date_trunc(self, period: DatePart) -> Self {
        Self::new(Kind::DateTrunc(period), [self])
    }

    /// Moves a date or a timestamp. A day that the new month lacks becomes its last.
    pub fn add_interval(self, interval: Interval) -> Self {
        Self::new(Kind::AddInterval(interval), [self])
    }

    /// A call of a function of your own.
    pub fn call(function: &Function, arguments: impl IntoIterator<Item = Self>) -> Self {
        Self::new(Kind::Call(function.clone()), arguments)
    }
}
