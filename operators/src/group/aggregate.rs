//! The functions that sum up a group.

use std::fmt;

use crosslane_runtime::{Error, Result};

use crate::expression::Expression;
use crate::table::{Field, Type};

/// One value for each group, from its rows. Every aggregate but [`Aggregate::count_rows`] skips nulls, and all but the
/// counts are null for a group with no other value.
///
/// ```
/// use crosslane_operators::query::{Aggregate, column};
///
/// let late_planes = Aggregate::count(column("tail")).distinct().filter(column("delay").greater(15));
/// assert_eq!(late_planes.to_string(), "count(distinct tail) filter (where delay > 15)");
/// ```
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub(crate) function: Function,
    pub(crate) arguments: Vec<Expression>,
    pub(crate) is_distinct: bool,
    pub(crate) filter: Option<Expression>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Function {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    /// It has one argument, or the three of [`Aggregate::pooled`].
    Variance {
        is_of_sample: bool,
        is_root: bool,
    },
}

impl Function {
    pub(super) fn is_extreme(self) -> bool {
        matches!(self, Self::Min | Self::Max)
    }
}

macro_rules! functions {
    ($($(#[$doc:meta])+ $name:ident => $function:expr;)+) => {$(
        $(#[$doc])+
        pub fn $name(value: Expression) -> Self {
            Self { function: $function, arguments: vec![value], is_distinct: false, filter: None }
        }
    )+};
}

impl Aggregate {
    functions! {
        /// The number of values that are not null, as an `Int64`.
        count => Function::Count;
        /// The exact sum, in 64 bits for integers and with ten more digits for decimals. It is an error if that does not
        /// hold the result, however large the sum is on its way. Floats add up in 64 bits.
        sum => Function::Sum;
        /// The mean: with four more places for decimals, and else as a `Float64`.
        avg => Function::Avg;
        /// The least value. Floats are in the total order of IEEE 754, and text in that of its bytes.
        min => Function::Min;
        /// The greatest value.
        max => Function::Max;
        /// The variance of a sample.
        variance => Function::Variance { is_of_sample: true, is_root: false };
        /// The variance of a whole population.
        population_variance => Function::Variance { is_of_sample: false, is_root: false };
        /// The standard deviation of a sample.
        deviation => Function::Variance { is_of_sample: true, is_root: true };
        /// The standard deviation of a whole population.
        population_deviation => Function::Variance { is_of_sample: false, is_root: true };
    }

    /// The number of rows.
    pub fn count_rows() -> Self {
        Self::count(true.into())
    }

    /// Takes each value only once in a group.
    pub fn distinct(self) -> Self {
        Self { is_distinct: true, ..self }
    }

    /// Takes only the rows in which a condition holds.
    pub fn filter(self, condition: Expression) -> Self {
        let filter = Expression::all(self.filter.into_iter().chain([condition]));
        Self { filter: Some(filter), ..self }
    }

    /// For a variance or a deviation: takes each row as a summary of `count` values. The row's own value is their mean,
    /// and `squares` is the sum of their squared distances from it.
    pub fn pooled(mut self, count: Expression, squares: Expression) -> Self {
        self.arguments.extend([count, squares]);
        self
    }

    /// Its arguments, which are null in the rows that its filter excludes.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = Expression> {
        self.arguments.iter().cloned().map(|argument| match (&self.filter, self.function) {
            (None, _) => argument,
            // A count needs no more than this, and may be of a type that no choice is defined for.
            (Some(filter), Function::Count) if !self.is_distinct => {
                (filter.clone() & !argument.is_null()).null_if(false)
            }
            (Some(filter), _) => Expression::case([(filter.clone(), argument)], Expression::null(Type::Null)),
        })
    }

    /// The type of its result, for inputs of these types.
    pub(super) fn data_type(&self, inputs: &[Field]) -> Result<Type> {
        use Function::*;
        let is_number = |input: &Field| {
            input.data_type.is_float() || input.data_type.digits().is_some() || input.data_type == Type::Null
        };
        let (own, are_numbers) = (&inputs[0].data_type, inputs.iter().all(is_number));
        let result = match (self.function, own) {
            (Variance { .. }, _) if are_numbers && inputs.len() <= 3 => Some(Type::Float64),
            _ if inputs.len() > 1 => None,
            (Count, _) => Some(Type::Int64),
            (_, Type::Carried(_)) => None,
            (Min | Max, _) | (Sum, Type::Duration(_)) => Some(own.clone()),
            (Sum, &Type::Decimal { precision, scale }) => Some(Type::decimal(i32::from(precision) + 10, scale.into())),
            (Avg, &Type::Decimal { precision, scale }) => {
                Some(Type::decimal(i32::from(precision) + 4, i32::from(scale) + 4))
            }
            (Sum, integer) if integer.is_integer() => {
                Some(if integer.is_unsigned() { Type::UInt64 } else { Type::Int64 })
            }
            _ => are_numbers.then_some(Type::Float64),
        };
        result.ok_or_else(|| Error::Invalid(format!("`{self}` is not defined for {own}")))
    }
}

impl fmt::Display for Aggregate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.function {
            Function::Variance { is_of_sample, is_root } => {
                format!("{}_{}", if is_root { "stddev" } else { "var" }, if is_of_sample { "samp" } else { "pop" })
            }
            other => format!("{other:?}").to_lowercase(),
        };
        let arguments = Vec::from_iter(self.arguments.iter().map(ToString::to_string)).join(", ");
        let arguments = if self.function == Function::Count && arguments == "true" { "*" } else { &arguments };
        write!(formatter, "{name}({}{arguments})", if self.is_distinct { "distinct " } else { "" })?;
        self.filter.iter().try_for_each(|filter| write!(formatter, " filter (where {filter})"))
    }
}
