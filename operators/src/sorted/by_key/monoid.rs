//! The arithmetic of each aggregate on a CPU. Mirrors kernels/src/common/aggregate.cuh.

use std::hint::select_unpredictable;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use crate::order::Natural;
use crate::row::Word;

/// A running total of any aggregate, as it passes between batches, morsels and processors.
///
/// That of an exact sum is an integer of 192 bits, low word first. Any other is its own bits, and then zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Total([u64; 3]);

impl Total {
    fn new(low: u128, high: u64) -> Self {
        Self([low as u64, (low >> 64) as u64, high])
    }

    fn low(self) -> u128 {
        u128::from(self.0[1]) << 64 | u128::from(self.0[0])
    }

    #[inline(always)]
    pub(super) fn plus(self, other: Self) -> Self {
        let (low, carry) = self.low().overflowing_add(other.low());
        Self::new(low, self.0[2].wrapping_add(other.0[2]).wrapping_add(carry.into()))
    }
}

/// The type in which an aggregate keeps its total while it goes through rows.
pub(super) trait State: Copy {
    fn load(total: Total) -> Self;
    fn store(self) -> Total;
}

macro_rules! states {
    ($($state:ty),+) => {$(
        impl State for $state {
            #[inline(always)]
            fn load(total: Total) -> Self {
                total.low() as Self
            }

            #[inline(always)]
            fn store(self) -> Total {
                Total::new(self as u128, if self < Self::default() { u64::MAX } else { 0 })
            }
        }
    )+};
}
states!(u32, u64, u128, i64, i128);

impl State for Total {
    fn load(total: Total) -> Self {
        total
    }

    fn store(self) -> Total {
        self
    }
}

/// Lifts each input to a state, combines the states, and narrows the total to an output.
pub(super) trait Monoid: Copy {
    type Input: Pod;
    type State: State;
    type Output: Pod;

    fn lift(self, input: Self::Input) -> Self::State;
    fn combine(self, first: Self::State, second: Self::State) -> Self::State;
    fn narrow(self, total: Self::State) -> Self::Output;

    /// Whether narrowing keeps the total.
    #[inline(always)]
    fn fits(self, _total: Self::State) -> bool {
        true
    }

    /// The input that changes no total.
    #[inline(always)]
    fn neutral(self) -> Self::Input {
        Zeroable::zeroed()
    }

    #[inline(always)]
    fn identity(self) -> Self::State {
        self.lift(self.neutral())
    }
}

/// Work that is compiled for each monoid.
pub(super) trait WithMonoid {
    type Output;

    fn run(self, monoid: impl Monoid) -> Self::Output;
}

/// A sum of integers. It wraps if its state is no wider than its input.
#[derive(Clone, Copy)]
pub(super) struct IntegerSum<Input, State, Output>(PhantomData<(Input, State, Output)>);

impl<Input, State, Output> IntegerSum<Input, State, Output> {
    pub(super) const NEW: Self = Self(PhantomData);
}

macro_rules! integer_sums {
    ($($input:ty, $state:ty, $output:ty;)+) => {$(
        impl Monoid for IntegerSum<$input, $state, $output> {
            type Input = $input;
            type State = $state;
            type Output = $output;

            #[inline(always)]
            fn lift(self, input: $input) -> $state {
                input.into()
            }

            #[inline(always)]
            fn combine(self, first: $state, second: $state) -> $state {
                first.wrapping_add(second)
            }

            #[inline(always)]
            fn narrow(self, total: $state) -> $output {
                total as $output
            }

            #[inline(always)]
            fn fits(self, total: $state) -> bool {
                self.narrow(total) as $state == total
            }
        }
    )+};
}
integer_sums! {
    u32, u32, u32;
    u64, u64, u64;
    u128, u128, u128;
    i32, i64, i32;
    u32, i64, u32;
    i64, i128, i64;
    u64, i128, u64;
    i32, i128, i64;
    u32, i128, i64;
    i64, i128, i128;
    u64, i128, i128;
}

impl Monoid for IntegerSum<i128, Total, i128> {
    type Input = i128;
    type State = Total;
    type Output = i128;

    #[inline(always)]
    fn lift(self, input: i128) -> Total {
        input.store()
    }

    #[inline(always)]
    fn combine(self, first: Total, second: Total) -> Total {
        first.plus(second)
    }

    #[inline(always)]
    fn narrow(self, total: Total) -> i128 {
        i128::load(total)
    }

    #[inline(always)]
    fn fits(self, total: Total) -> bool {
        self.narrow(total).store() == total
    }
}

/// A sum of floats in 64 bits. Its state is their bits, which a CPU can select without a branch.
#[derive(Clone, Copy)]
pub(super) struct FloatSum<Input, Output, const IS_CHECKED: bool>(PhantomData<(Input, Output)>);

impl<Input, Output, const IS_CHECKED: bool> FloatSum<Input, Output, IS_CHECKED> {
    pub(super) const NEW: Self = Self(PhantomData);
}

macro_rules! float_sums {
    ($($input:ty, $output:ty;)+) => {$(
        impl<const IS_CHECKED: bool> Monoid for FloatSum<$input, $output, IS_CHECKED> {
            type Input = $input;
            type State = u64;
            type Output = $output;

            #[inline(always)]
            fn lift(self, input: $input) -> u64 {
                f64::from(input).to_bits()
            }

            #[inline(always)]
            fn combine(self, first: u64, second: u64) -> u64 {
                (f64::from_bits(first) + f64::from_bits(second)).to_bits()
            }

            #[inline(always)]
            fn narrow(self, total: u64) -> $output {
                f64::from_bits(total) as $output
            }

            #[inline(always)]
            fn fits(self, total: u64) -> bool {
                !IS_CHECKED || self.narrow(total).is_infinite() == f64::from_bits(total).is_infinite()
            }
        }
    )+};
}
float_sums! {
    f32, f32;
    f32, f64;
    f64, f64;
}

/// An order of the words of one width.
pub(super) trait Order<W>: Copy {
    fn is_less(self, first: W, second: W) -> bool;
    fn last(self) -> W;
}

impl<W: Word> Order<W> for Natural {
    #[inline(always)]
    fn is_less(self, first: W, second: W) -> bool {
        self.encode(first) < self.encode(second)
    }

    fn last(self) -> W {
        Natural::last(self)
    }
}

/// Orders words of 128 bits as unsigned numbers, once these bits are flipped.
#[derive(Clone, Copy)]
pub(super) struct Flipped(pub(super) u128);

impl Order<u128> for Flipped {
    #[inline(always)]
    fn is_less(self, first: u128, second: u128) -> bool {
        first ^ self.0 < second ^ self.0
    }

    fn last(self) -> u128 {
        !self.0
    }
}

/// The minimum, or the maximum if the order descends.
#[derive(Clone, Copy)]
pub(super) struct Least<W, O>(O, PhantomData<W>);

impl<W, O> Least<W, O> {
    pub(super) fn by(order: O) -> Self {
        Self(order, PhantomData)
    }
}

impl<W: Pod + State, O: Order<W>> Monoid for Least<W, O> {
    type Input = W;
    type State = W;
    type Output = W;

    #[inline(always)]
    fn lift(self, input: W) -> W {
        input
    }

    #[inline(always)]
    fn combine(self, first: W, second: W) -> W {
        select_unpredictable(self.0.is_less(second, first), second, first)
    }

    #[inline(always)]
    fn narrow(self, total: W) -> W {
        total
    }

    fn neutral(self) -> W {
        self.0.last()
    }
}
