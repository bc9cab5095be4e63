//! The rows that partitions, joins and sorts move: a key of 4 or 8 bytes, and a payload of 0, 4 or 8.
//!
//! Equality and hashing do not depend on signs, so the algorithms see only unsigned words.

use std::ops::{BitAnd, BitXor, Shr, Sub};

use bytemuck::{Pod, Zeroable};

/// What travels with a key.
pub(crate) trait Payload: Pod + Send + Sync {
    fn widen(self) -> u64;
    fn narrow(value: u64) -> Self;
}

/// A key's bits.
pub(crate) trait Word:
    Payload + Ord + Sub<Output = Self> + BitAnd<Output = Self> + BitXor<Output = Self> + Shr<u32, Output = Self>
{
    /// `(self ^ (self >> BITS / 2 & fold)) * multiplier`, in the word's own width.
    fn fold_multiply(self, fold: u64, multiplier: u64) -> Self;

    /// The low 32 bits of `self >> shift`.
    fn bits_from(self, shift: u32) -> u32;
}

impl Payload for () {
    fn widen(self) -> u64 {
        0
    }

    fn narrow(_: u64) {}
}

macro_rules! words {
    ($($word:ty),+) => {$(
        impl Payload for $word {
            #[inline(always)]
            fn widen(self) -> u64 {
                self.into()
            }

            #[inline(always)]
            fn narrow(value: u64) -> Self {
                value as Self
            }
        }

        impl Word for $word {
            #[inline(always)]
            fn fold_multiply(self, fold: u64, multiplier: u64) -> Self {
                (self ^ (self >> (Self::BITS / 2) & fold as Self)).wrapping_mul(multiplier as Self)
            }

            #[inline(always)]
            fn bits_from(self, shift: u32) -> u32 {
                self.wrapping_shr(shift) as u32
            }
        }
    )+};
}
words!(u32, u64);

/// Mirrors `Row` in kernels/src/common/rows.cuh.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(crate) struct Row<K, P> {
    pub(crate) key: K,
    pub(crate) payload: P,
}

// SAFETY: both fields are plain data.
unsafe impl<K: Word, P: Payload> Zeroable for Row<K, P> {}
// SAFETY: both fields are plain data whose sizes are multiples of 4, so there is no padding.
unsafe impl<K: Word, P: Payload> Pod for Row<K, P> {}

/// The widths of a row's two parts, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) key: usize,
    pub(crate) payload: usize,
}

impl Shape {
    pub(crate) fn bytes(self) -> usize {
        self.key + self.payload
    }

    pub(crate) fn key_bits(self) -> u32 {
        8 * self.key as u32
    }

    /// The row's type in CUDA.
    pub(crate) fn cuda_type(self) -> String {
        format!("Row<{}, {}>", cuda_word(self.key), cuda_word(self.payload))
    }

    #[cfg(test)]
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        [4, 8].into_iter().flat_map(|key| [0, 4, 8].map(|payload| Self { key, payload }))
    }
}

/// The CUDA type of a key or payload of 0, 4 or 8 bytes.
pub(crate) fn cuda_word(bytes: usize) -> &'static str {
    ["NoPayload", "u32", "u64"][bytes / 4]
}

/// The columns of some rows, and how their values follow their keys.
#[derive(Clone, Debug)]
pub(crate) struct Format {
    /// The bytes in a key, and then in each value.
    pub(crate) widths: Vec<usize>,
    /// Whether values move by row index, since they are not one column that can ride with the keys.
    pub(crate) gathers: bool,
    /// Whether there are no values, and each row gains its position in the input as a `u64`.
    pub(crate) is_numbered: bool,
}

impl Format {
    /// Of columns that are aligned to their widths.
    pub(crate) fn new(widths: Vec<usize>, is_numbered: bool) -> Self {
        Self { gathers: is_numbered || !matches!(widths[1..], [] | [4 | 8]), widths, is_numbered }
    }

    pub(crate) fn shape(&self) -> Shape {
        Shape { key: self.widths[0], payload: if self.gathers { 4 } else { self.widths.get(1).copied().unwrap_or(0) } }
    }

    pub(crate) fn output_widths(&self) -> Vec<usize> {
        self.widths.iter().copied().chain(self.is_numbered.then_some(8)).collect()
    }
}

/// Evaluates an expression with `$name` standing for the key or payload type of so many bytes.
macro_rules! with_type {
    (key $name:ident = $bytes:expr, $body:expr) => {
        $crate::row::with_type!($name = $bytes, $body, 4 => u32, _ => u64)
    };
    (payload $name:ident = $bytes:expr, $body:expr) => {
        $crate::row::with_type!($name = $bytes, $body, 0 => (), 4 => u32, _ => u64)
    };
    ($name:ident = $bytes:expr, $body:expr, $($width:pat => $word:ty),+) => {
        match $bytes {
            $($width => {
                type $name = $word;
                $body
            })+
        }
    };
}
pub(crate) use with_type;
