//! The six types of number that keys and most values move as.

use arrow_array::types::{Float32Type, Float64Type, Int32Type, Int64Type, UInt32Type, UInt64Type};
use arrow_array::{ArrowNativeTypeOp, ArrowPrimitiveType};
use crosslane_operators::SortKey;

use super::low_bits;

pub(crate) trait Number: SortKey + ArrowNativeTypeOp {
    type Arrow: ArrowPrimitiveType<Native = Self>;

    /// Its place among all values of its type, from 0.
    fn rank(self) -> u64;
    fn from_rank(rank: u64) -> Self;
    fn from_whole(number: u64) -> Self;
}

/// What to flip in a number's bits, beside the sign, is given for a negative one.
macro_rules! numbers {
    ($($number:ty, $word:ty, $arrow:ty, $sign:expr, $negative_flip:expr;)+) => {$(
        impl Number for $number {
            type Arrow = $arrow;

            fn rank(self) -> u64 {
                let (bits, sign, negative_flip) = (bytemuck::cast::<_, $word>(self), $sign, $negative_flip);
                (bits ^ sign ^ if bits & sign == 0 { 0 } else { negative_flip }) as u64
            }

            fn from_rank(rank: u64) -> Self {
                let (sign, negative_flip): (u64, u64) = ($sign, $negative_flip);
                low_bits(rank ^ sign ^ if rank & sign == 0 { negative_flip } else { 0 })
            }

            fn from_whole(number: u64) -> Self {
                number as Self
            }
        }
    )+};
}
numbers! {
    u32, u32, UInt32Type, 0, 0;
    u64, u64, UInt64Type, 0, 0;
    i32, u32, Int32Type, 1 << 31, 0;
    i64, u64, Int64Type, 1 << 63, 0;
    f32, u32, Float32Type, 1 << 31, (1 << 31) - 1;
    f64, u64, Float64Type, 1 << 63, (1 << 63) - 1;
}

/// Evaluates an expression with `$name` standing for one of the four types of integer.
macro_rules! with_integer {
    ($name:ident = $type:expr, $body:expr $(, $variant:ident => $number:ty)*) => {
        $crate::data::with_integer!(
            @ $name = $type, $body, Int32 => i32, UInt32 => u32, Int64 => i64, UInt64 => u64 $(, $variant => $number)*
        )
    };
    (@ $name:ident = $type:expr, $body:expr, $($variant:ident => $number:ty),+) => {
        match $type {
            $(arrow_schema::DataType::$variant => {
                type $name = $number;
                $body
            })+
            other => unreachable!("{other} was refused or converted"),
        }
    };
}

/// The same for any [`Number`].
macro_rules! with_number {
    ($name:ident = $type:expr, $body:expr) => {
        $crate::data::with_integer!($name = $type, $body, Float32 => f32, Float64 => f64)
    };
}
pub(crate) use {with_integer, with_number};

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_ranks<N: Number>(ascending: &[N]) {
        assert!(ascending.is_sorted_by(|a, b| a.rank() < b.rank()));
        assert!(ascending.iter().all(|&number| N::from_rank(number.rank()).is_eq(number)));
        assert_eq!((N::MIN_TOTAL_ORDER.rank(), N::MAX_TOTAL_ORDER.rank()), (0, u64::MAX >> (64 - 8 * size_of::<N>())));
    }

    #[test]
    fn ranks_follow_each_order_from_end_to_end() {
        assert_ranks(&[0, 1, u32::MAX]);
        assert_ranks(&[0, 1, u64::MAX]);
        assert_ranks(&[i32::MIN, -1, 0, 1]);
        assert_ranks(&[i64::MIN, -1, 0, 1]);
        assert_ranks(&[-f32::NAN, -2.0, -1.0, -0.0, 0.0, 1.0, f32::INFINITY, f32::NAN]);
        assert_ranks(&[-f64::NAN, -2.0, -1.0, -0.0, 0.0, 1.0, f64::INFINITY, f64::NAN]);
    }
}
