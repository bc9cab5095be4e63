//! What reduce and scan apply to values. Mirrors kernels/src/common/aggregate.cuh.

use crosslane_runtime::{Result, require};

use crate::ValueType;
use crate::order::Natural;
use crate::row::{Payload, Word, cuda_word};

/// What [`Reduce`](crate::Reduce) and [`Scan`](crate::Scan) apply to every value column. It skips
/// nulls, and is null where it has met nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Aggregate {
    /// Integers wrap in their own type. The rounding of floats depends on the device and the morsels.
    Sum,
    /// The first in the order that [`Sort`](crate::Sort) gives.
    Min,
    /// The last in that order.
    Max,
}

/// An aggregate over one type of number, which it sees as a word.
#[derive(Clone, Copy)]
pub(super) struct Fold {
    aggregate: Aggregate,
    number: ValueType,
}

pub(super) trait Monoid: Copy {
    type Word: Word;

    fn identity(self) -> Self::Word;
    fn combine(self, first: Self::Word, second: Self::Word) -> Self::Word;
}

/// Work that is compiled for each monoid.
pub(super) trait WithMonoid {
    type Output;

    fn run(self, monoid: impl Monoid) -> Self::Output;
}

#[derive(Clone, Copy)]
struct Sum<Number>(Number);

/// The minimum, or the maximum if the order descends. The word only names the type.
#[derive(Clone, Copy)]
struct Least<W>(Natural, W);

macro_rules! sums {
    ($($number:ty, $word:ty, $add:expr;)+) => {$(
        impl Monoid for Sum<$number> {
            type Word = $word;

            fn identity(self) -> $word {
                0
            }

            #[inline(always)]
            fn combine(self, first: $word, second: $word) -> $word {
                let [first, second] = [first, second].map(bytemuck::cast::<_, $number>);
                bytemuck::cast::<$number, _>($add(first, second))
            }
        }
    )+};
}
sums! {
    u32, u32, u32::wrapping_add;
    u64, u64, u64::wrapping_add;
    f32, u32, std::ops::Add::add;
    f64, u64, std::ops::Add::add;
}

impl<W: Word> Monoid for Least<W> {
    type Word = W;

    fn identity(self) -> W {
        self.0.last()
    }

    #[inline(always)]
    fn combine(self, first: W, second: W) -> W {
        std::hint::select_unpredictable(self.0.encode(second) < self.0.encode(first), second, first)
    }
}

impl Fold {
    /// Over a column of 1 for each value and 0 for each null, it says whether there was any value.
    pub(super) const ANY: Self = Self { aggregate: Aggregate::Max, number: ValueType::U32 };

    /// One for each column.
    pub(super) fn all(aggregate: Aggregate, columns: &[ValueType]) -> Result<Vec<Self>> {
        require!(!columns.is_empty(), "there is no value column to aggregate");
        let fold = |(index, &number)| {
            require!(
                !matches!(number, ValueType::Bytes(_)),
                "value column {index} holds {number:?}, not numbers of 4 or 8 bytes"
            );
            Ok(Self { aggregate, number })
        };
        columns.iter().enumerate().map(fold).collect()
    }

    pub(super) fn width(self) -> usize {
        self.number.width()
    }

    fn order(self) -> Natural {
        Natural::of(self.number).reversed(self.aggregate == Aggregate::Max)
    }

    pub(super) fn run<Work: WithMonoid>(self, work: Work) -> Work::Output {
        match (self.aggregate, self.number, self.width()) {
            (Aggregate::Sum, ValueType::F32, _) => work.run(Sum(0f32)),
            (Aggregate::Sum, ValueType::F64, _) => work.run(Sum(0f64)),
            (Aggregate::Sum, _, 4) => work.run(Sum(0u32)),
            (Aggregate::Sum, _, _) => work.run(Sum(0u64)),
            (_, _, 4) => work.run(Least(self.order(), 0u32)),
            (_, _, _) => work.run(Least(self.order(), 0u64)),
        }
    }

    /// The aggregate of these words, or of none.
    pub(super) fn total(self, words: &[u64]) -> u64 {
        struct Total<'a>(&'a [u64]);

        impl WithMonoid for Total<'_> {
            type Output = u64;

            fn run(self, monoid: impl Monoid) -> u64 {
                let words = self.0.iter().map(|&word| Payload::narrow(word));
                words.reduce(|total, word| monoid.combine(total, word)).unwrap_or(monoid.identity()).widen()
            }
        }
        self.run(Total(words))
    }

    pub(super) fn on_gpu(self) -> String {
        match (self.aggregate, self.number) {
            (Aggregate::Sum, ValueType::F32) => "Sum<float>".to_owned(),
            (Aggregate::Sum, ValueType::F64) => "Sum<double>".to_owned(),
            (Aggregate::Sum, _) => format!("Sum<{}>", cuda_word(self.width())),
            _ => format!("Least<{}>", self.order().on_gpu().name),
        }
    }
}
