//! What reduce and scan apply to values, and the arithmetic that this takes for each type.

use bytemuck::{Zeroable, bytes_of};
use crosslane_runtime::{Error, Result, require};

use self::Aggregate::*;
use super::monoid::{Flipped, FloatSum, IntegerSum, Least, Monoid, State, Total, WithMonoid};
use crate::ValueType::{self, *};
use crate::order::Natural;

/// What [`Reduce`](crate::Reduce) and [`Scan`](crate::Scan) apply to every value column. It skips
/// nulls, and is null where it has met nothing else.
///
/// All sums add floats in 64 bits. Their rounding depends on the device and the morsels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Aggregate {
    /// The sum in the column's own type. A result that does not fit is an [`Error::Overflow`], but the
    /// total may pass the type's range on the way to one that does.
    Sum,
    /// The same in a wider type: `i64` for integers of 32 bits, `i128` for the others, and `f64` for floats.
    WideSum,
    /// The sum in the column's own type, where integers wrap and floats become infinite.
    WrappingSum,
    /// The first in the order that [`Sort`](crate::Sort) gives.
    Min,
    /// The last in that order.
    Max,
}

impl Aggregate {
    /// The type of its results over a column of this type.
    pub fn result_type(self, column: ValueType) -> ValueType {
        match (self, column) {
            (WideSum, I32 | U32) => I64,
            (WideSum, I64 | U64) => I128,
            (WideSum, F32) => F64,
            _ => column,
        }
    }
}

/// An aggregate over one type of number.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fold {
    aggregate: Aggregate,
    number: ValueType,
}

/// Evaluates an expression with `$monoid` standing for a fold's monoid. `$name`s are what it captures.
macro_rules! with_monoid {
    ($fold:expr, |$monoid:ident $(, $name:ident: $type:ty)*| -> $output:ty $body:block) => {{
        struct Work($($type),*);

        impl WithMonoid for Work {
            type Output = $output;

            fn run(self, $monoid: impl Monoid) -> $output {
                let Self($($name),*) = self;
                $body
            }
        }
        $fold.run(Work($($name),*))
    }};
}

impl Fold {
    /// Over a column of 1 for each value and 0 for each null, it says whether there was any value.
    pub(super) const ANY: Self = Self { aggregate: Max, number: U32 };

    /// One for each column.
    pub(super) fn all(aggregate: Aggregate, columns: &[ValueType]) -> Result<Vec<Self>> {
        require!(!columns.is_empty(), "there is no value column to aggregate");
        let fold = |(index, &number)| {
            require!(
                !matches!(number, Bytes(_)),
                "value column {index} holds {number:?}, not integers of 32, 64 or 128 bits or floats"
            );
            Ok(Self { aggregate, number })
        };
        columns.iter().enumerate().map(fold).collect()
    }

    pub(super) fn input_width(self) -> usize {
        self.number.width()
    }

    pub(super) fn output_width(self) -> usize {
        self.output().width()
    }

    pub(super) fn output(self) -> ValueType {
        self.aggregate.result_type(self.number)
    }

    pub(super) fn may_overflow(self) -> bool {
        matches!(self.aggregate, Sum | WideSum)
    }

    /// The error for a result of this value column that does not fit.
    pub(super) fn overflow(self, column: usize) -> Error {
        Error::Overflow(format!("a sum of value column {column} does not fit {:?}", self.output()))
    }

    fn order(self) -> Natural {
        Natural::of(self.number).reversed(self.aggregate == Max)
    }

    pub(super) fn run<Work: WithMonoid>(self, work: Work) -> Work::Output {
        match (self.aggregate, self.number) {
            (Min, I128) => work.run(Least::by(Flipped(i128::MIN as u128))),
            (Max, I128) => work.run(Least::by(Flipped(i128::MAX as u128))),
            (Min | Max, I32 | U32 | F32) => work.run(Least::<u32, _>::by(self.order())),
            (Min | Max, _) => work.run(Least::<u64, _>::by(self.order())),
            (Sum, F32) => work.run(FloatSum::<f32, f32, true>::NEW),
            (WideSum, F32) => work.run(FloatSum::<f32, f64, false>::NEW),
            (WrappingSum, F32) => work.run(FloatSum::<f32, f32, false>::NEW),
            (_, F64) => work.run(FloatSum::<f64, f64, false>::NEW),
            (WrappingSum, I32 | U32) => work.run(IntegerSum::<u32, u32, u32>::NEW),
            (WrappingSum, I64 | U64) => work.run(IntegerSum::<u64, u64, u64>::NEW),
            (WrappingSum, _) => work.run(IntegerSum::<u128, u128, u128>::NEW),
            (Sum, I32) => work.run(IntegerSum::<i32, i64, i32>::NEW),
            (Sum, U32) => work.run(IntegerSum::<u32, i64, u32>::NEW),
            (Sum, I64) => work.run(IntegerSum::<i64, i128, i64>::NEW),
            (Sum, U64) => work.run(IntegerSum::<u64, i128, u64>::NEW),
            (WideSum, I32) => work.run(IntegerSum::<i32, i128, i64>::NEW),
            (WideSum, U32) => work.run(IntegerSum::<u32, i128, i64>::NEW),
            (WideSum, I64) => work.run(IntegerSum::<i64, i128, i128>::NEW),
            (WideSum, U64) => work.run(IntegerSum::<u64, i128, i128>::NEW),
            (Sum | WideSum, _) => work.run(IntegerSum::<i128, Total, i128>::NEW),
        }
    }

    /// Its type in kernels/src/common/aggregate.cuh.
    pub(super) fn on_gpu(self) -> String {
        let ([input, output], bits) = ([self.number, self.output()].map(cuda_type), 8 * self.output_width());
        match (self.aggregate, self.number) {
            (Min | Max, I128) => format!("Least<WideOrder<{}>>", self.aggregate == Max),
            (Min | Max, _) => format!("Least<{}>", self.order().on_gpu().name),
            (aggregate, F32 | F64) => format!("FloatSum<{input}, {output}, {}>", aggregate == Sum && bits == 32),
            (WrappingSum, _) => format!("WrappingSum<u{bits}>"),
            (Sum | WideSum, _) => format!("ExactSum<{input}, {output}, u{bits}>"),
        }
    }

    /// The bits of the input that changes no total, and so stands in for a null.
    pub(super) fn neutral(self) -> u128 {
        with_monoid!(self, |monoid| -> u128 {
            let (neutral, mut bytes) = (monoid.neutral(), <[u8; 16]>::zeroed());
            bytes[..size_of_val(&neutral)].copy_from_slice(bytes_of(&neutral));
            u128::from_le_bytes(bytes)
        })
    }

    pub(super) fn identity(self) -> Total {
        with_monoid!(self, |monoid| -> Total { monoid.identity().store() })
    }

    /// Joins the totals of two morsels. An exact sum takes all of a [`Total`] here, since a run has any number of rows.
    pub(super) fn combine(self, first: Total, second: Total) -> Total {
        if self.may_overflow() && !matches!(self.number, F32 | F64) {
            return first.plus(second);
        }
        with_monoid!(self, |monoid, first: Total, second: Total| -> Total {
            monoid.combine(State::load(first), State::load(second)).store()
        })
    }

    /// The bytes of a total's result, if it fits.
    pub(super) fn narrow(self, total: Total) -> Option<Vec<u8>> {
        with_monoid!(self, |monoid, total: Total| -> Option<Vec<u8>> {
            let state = State::load(total);
            (monoid.fits(state) && state.store() == total).then(|| bytes_of(&monoid.narrow(state)).to_vec())
        })
    }
}

fn cuda_type(number: ValueType) -> String {
    match number {
        F32 => "float".to_owned(),
        F64 => "double".to_owned(),
        integer => format!("{integer:?}").to_lowercase(),
    }
}
