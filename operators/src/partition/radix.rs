//! Which bits of a key pick its partition, and how they are spread over passes.

use bytemuck::{Pod, Zeroable};

use crate::order::GpuFunction;
use crate::row::{Word, cuda_word};

/// A partitioned chunk holds 4 bytes for each partition, so more would cost more than they give.
pub(crate) const MOST_BITS: u32 = 20;

/// Mirrors `Radix` in kernels/src/common/radix.cuh.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Radix {
    fold: u64,
    multiplier: u64,
    shift: u32,
    pub(crate) bits: u32,
}
const _: () = assert!(size_of::<Radix>() == 24);

/// Gives each key the number of its partition, which passes take from the top bits down.
///
/// # Safety
/// Every digit must be below the fanout.
pub(crate) unsafe trait Digits: Copy + Sync {
    fn bits(self) -> u32;

    /// The `bits` bits that follow the first `done`.
    fn part(self, done: u32, bits: u32) -> Self;

    /// Writes the digit of each key, in loops that vectorise.
    fn fill<K: Word>(self, digits: &mut [u32], keys: impl ExactSizeIterator<Item = K>);

    /// The same digits for the kernels, if they can compute them.
    fn on_gpu(self) -> Option<Radix>;

    fn fanout(self) -> usize {
        1 << self.bits()
    }
}

impl Radix {
    /// The key's own low bits.
    pub(crate) fn raw(bits: u32) -> Self {
        Self { fold: 0, multiplier: 1, shift: 0, bits }
    }

    /// No digit, but a shift past these low bits.
    pub(crate) fn above(bits: u32) -> Self {
        Self { shift: bits, ..Self::raw(0) }
    }

    pub(crate) fn shift(self) -> u32 {
        self.shift
    }

    /// The order of keys by their partitions, for a GPU's sort.
    pub(crate) fn order(self, key_bytes: usize) -> GpuFunction {
        let (Self { fold, multiplier, shift, bits }, all) = (self, u64::MAX >> (64 - 8 * key_bytes));
        // Undoes the hash of all ones. Each of Newton's steps doubles the inverse's right bits.
        let inverse =
            (0..6).fold(1u64, |inverse, _| inverse.wrapping_mul(2u64.wrapping_sub(multiplier.wrapping_mul(inverse))));
        let folded = inverse.wrapping_neg() & all;
        let (word, last) = (cuda_word(key_bytes), folded ^ (folded >> (4 * key_bytes) & fold));
        GpuFunction::built_in(format!("ByPartition<{word}, {fold:#x}, {multiplier:#x}, {shift}, {bits}, {last:#x}>"))
    }

    /// The top bits of a Fibonacci hash, after the key's upper half is folded into its lower.
    pub(crate) fn hashed(key_bits: u32, bits: u32) -> Self {
        // The golden ratio cut to 32 bits crowds runs of about 2^21 keys. This neighbour of it has no
        // term above 3 in its continued fraction, so it spreads a run of any length evenly.
        let multiplier = if key_bits == 32 { 0x9e37_78c1 } else { 0x9e37_79b9_7f4a_7c15 };
        Self::top_bits(multiplier, key_bits, bits)
    }

    /// No bits of that hash, so that its top ones are those [following](Self::following).
    pub(crate) fn before_hashed(key_bits: u32) -> Self {
        Self { shift: key_bits, ..Self::hashed(key_bits, 0) }
    }

    /// Another hash, for rows that already agree in some bits of the first.
    pub(crate) fn rehashed(key_bits: u32, bits: u32) -> Self {
        Self::top_bits(0xd6e8_feb8_6659_fd93, key_bits, bits)
    }

    /// The multiplier is odd, which makes the hash a bijection.
    fn top_bits(multiplier: u64, key_bits: u32, bits: u32) -> Self {
        Self { fold: u64::MAX, multiplier, shift: key_bits - bits.max(1), bits }
    }

    /// The `bits` bits just below these, or the lowest ones if there are not so many.
    pub(crate) fn following(self, bits: u32) -> Self {
        Self { shift: self.shift.saturating_sub(bits), bits, ..self }
    }

    #[inline(always)]
    pub(crate) fn digit<K: Word>(self, key: K) -> u32 {
        key.fold_multiply(self.fold, self.multiplier).bits_from(self.shift) & ((1 << self.bits) - 1)
    }
}

// SAFETY: the digit is masked.
unsafe impl Digits for Radix {
    fn bits(self) -> u32 {
        self.bits
    }

    fn part(self, done: u32, bits: u32) -> Self {
        Self { shift: self.shift + self.bits - done - bits, bits, ..self }
    }

    #[inline(always)]
    fn fill<K: Word>(self, digits: &mut [u32], keys: impl ExactSizeIterator<Item = K>) {
        for (digit, key) in digits.iter_mut().zip(keys) {
            *digit = self.digit(key);
        }
    }

    fn on_gpu(self) -> Option<Radix> {
        Some(self)
    }
}

/// The bits of each pass: those asked for, or else as few even passes as `usual` bits each allow.
/// A pass of more than `most` bits is split.
pub(crate) fn passes(bits: u32, asked: Option<&[u32]>, usual: u32, most: u32) -> Vec<u32> {
    let split = |bits: u32, largest: u32| {
        let count = bits.div_ceil(largest);
        (0..count).map(move |pass| (bits + pass) / count)
    };
    match asked.filter(|asked| asked.iter().sum::<u32>() == bits) {
        Some(asked) => asked.iter().flat_map(|&bits| split(bits, most)).collect(),
        None => split(bits, usual).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_are_even_and_never_too_wide() {
        assert_eq!(passes(15, None, 9, 11), [7, 8]);
        assert_eq!(passes(20, None, 9, 11), [6, 7, 7]);
        assert_eq!(passes(15, Some(&[12, 0, 3]), 9, 11), [6, 6, 3]);
    }

    #[test]
    fn keys_that_share_their_low_or_high_bits_still_spread() {
        let keys: [fn(u64) -> u64; 5] = [|i| i, |i| i << 16, |i| i << 32, |i| i << 48, |i| !i];
        for radix in [Radix::hashed(64, 6), Radix::rehashed(64, 6)] {
            for key in keys {
                let mut counts = [0; 64];
                (0..1 << 16).for_each(|i| counts[radix.digit(key(i)) as usize] += 1);
                assert!(counts.iter().all(|&count| count < 1200), "{counts:?}");
            }
        }
    }
}
