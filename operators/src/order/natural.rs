//! The order of numbers, as that of their bits once some are flipped.

use std::ops::Range;

use super::GpuFunction;
use crate::ValueType;
use crate::row::{Payload, Word, cuda_word, with_type};

/// Mirrors `Natural` in kernels/src/common/order.cuh.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Natural {
    pub(crate) width: usize,
    flip: u64,
    /// Flipped first, in a key whose top bit is set. It leaves that bit alone.
    negative_flip: u64,
    first_bit: u32,
    /// Of the bits from `first_bit` on that count.
    mask: u64,
}

impl Natural {
    /// Ascending, for a type of 4 or 8 bytes.
    pub(crate) fn of(number: ValueType) -> Self {
        let (width, sign) = (number.width(), 1u64 << (8 * number.width() - 1));
        let (flip, negative_flip) = match number {
            ValueType::I32 | ValueType::I64 => (sign, 0),
            ValueType::F32 | ValueType::F64 => (sign, sign - 1),
            _ => (0, 0),
        };
        Self { width, flip, negative_flip, first_bit: 0, mask: sign | (sign - 1) }
    }

    /// What [`encode`](Self::encode) flips in every key, and before that in a negative one.
    #[cfg(target_arch = "x86_64")]
    pub(crate) fn flips(self) -> [u64; 2] {
        [self.flip, self.negative_flip]
    }

    fn all_bits(self) -> u64 {
        u64::MAX >> (64 - 8 * self.width)
    }

    pub(crate) fn reversed(self, is_reversed: bool) -> Self {
        Self { flip: self.flip ^ if is_reversed { self.all_bits() } else { 0 }, ..self }
    }

    /// By these bits alone, which must be within the key.
    pub(crate) fn on_bits(self, bits: Range<u32>) -> Self {
        match bits.len() {
            0 => Self { first_bit: 0, mask: 0, ..self },
            count => Self { first_bit: bits.start, mask: u64::MAX >> (64 - count), ..self },
        }
    }

    pub(crate) fn bits(self) -> u32 {
        self.mask.count_ones()
    }

    #[inline(always)]
    fn unfold<W: Word>(self, bits: W) -> W {
        bits ^ W::narrow((bits.widen() >> (8 * size_of::<W>() - 1)).wrapping_neg()) & W::narrow(self.negative_flip)
    }

    /// A bijection, after which whole keys are in unsigned order.
    #[inline(always)]
    pub(crate) fn encode<W: Word>(self, key: W) -> W {
        self.unfold(key) ^ W::narrow(self.flip)
    }

    #[inline(always)]
    pub(crate) fn decode<W: Word>(self, encoded: W) -> W {
        self.unfold(encoded ^ W::narrow(self.flip))
    }

    #[inline(always)]
    pub(crate) fn rank_of_encoded<W: Word>(self, encoded: W) -> W {
        encoded >> self.first_bit & W::narrow(self.mask)
    }

    /// An unsigned number with the key's place in the order.
    #[inline(always)]
    pub(crate) fn rank<W: Word>(self, key: W) -> W {
        self.rank_of_encoded(self.encode(key))
    }

    pub(crate) fn rank_of_bytes(self, key: &[u8]) -> u64 {
        with_type!(key W = self.width, self.rank(bytemuck::pod_read_unaligned::<W>(key)).widen())
    }

    /// The key that no other follows.
    pub(crate) fn last<W: Word>(self) -> W {
        self.decode(W::narrow(u64::MAX))
    }

    pub(crate) fn on_gpu(self) -> GpuFunction {
        let Self { width, flip, negative_flip, first_bit, .. } = self;
        GpuFunction::built_in(format!(
            "Natural<{}, {flip:#x}, {negative_flip:#x}, {first_bit}, {}>",
            cuda_word(width),
            self.bits()
        ))
    }

    /// The same for a radix sort of keys whose ranks differ only in so many low bits.
    pub(crate) fn raised(self, varying_bits: u32) -> GpuFunction {
        GpuFunction::built_in(format!("Raised<{}, {}>", self.on_gpu().name, varying_bits.wrapping_neg() % 8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_rank_in_their_total_order() {
        let sorted = [-f32::NAN, f32::NEG_INFINITY, -1.5, -0.0, 0.0, 2.0, f32::INFINITY, f32::NAN].map(f32::to_bits);
        let order = Natural::of(ValueType::F32);
        assert!(sorted.is_sorted_by(|&a, &b| order.rank(a) < order.rank(b)));
        assert!(sorted.is_sorted_by(|&a, &b| order.reversed(true).rank(a) > order.reversed(true).rank(b)));
        assert_eq!(sorted.map(|key| order.decode(order.encode(key))), sorted);
    }
}
