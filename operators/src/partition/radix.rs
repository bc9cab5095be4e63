//! Which bits of a key pick its partition, and how they are spread over passes.

use bytemuck::{Pod, Zeroable};

use crate::expression::hash_words;
use crate::order::GpuFunction;
use crate::row::{Word, cuda_word};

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

    /// The top bits of keys that have no more than `key_bits`.
    pub(crate) fn top(key_bits: u32, bits: u32) -> Self {
        Self { shift: key_bits - bits.max(1), ..Self::raw(bits) }
    }

    /// The top bits of a product with an odd multiplier, after the key's upper half is folded into its lower.
    pub(crate) fn seeded(multiplier: u64, key_bits: u32, bits: u32) -> Self {
        Self { fold: u64::MAX, multiplier: multiplier | 1, ..Self::top(key_bits, bits) }
    }

    /// The partitions that callers ask for, which are the same in every run. The multiplier is the fraction of √3, or for
    /// 32 bits a neighbour of it that [spreads runs](Self::spreading).
    pub(crate) fn hashed(key_bits: u32, bits: u32) -> Self {
        Self::seeded(if key_bits == 32 { 0xbb67_bf7f } else { 0xbb67_ae85_84ca_a73b }, key_bits, bits)
    }

    /// By a multiplier that the seed picks among those which spread any run of consecutive keys evenly. They are the ones
    /// whose ratio to `2^key_bits` has only small terms in its continued fraction (Knuth, TAOCP 6.4).
    pub(crate) fn spreading(seed: u64, key_bits: u32, bits: u32) -> Self {
        let has_small_terms = |&multiplier: &u64| {
            let next = |&(a, b): &(u128, u128)| (a % b > 0).then(|| (b, a % b));
            let mut ratios = std::iter::successors(Some((1 << key_bits, multiplier.into())), next);
            ratios.all(|(a, b)| a / b < u128::from(key_bits / 4))
        };
        let mut candidates = (0..).map(|index| hash_words([index].into_iter(), seed) >> (64 - key_bits) | 1);
        Self::seeded(candidates.find(has_small_terms).expect("about one in fifty will do"), key_bits, bits)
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

    const SEEDS: [u64; 3] = [0x1234_5678_9abc_def1, 0x8a5c_d789_635d_2dff, 0xd6e8_feb8_6659_fd93];

    #[test]
    fn passes_are_even_and_never_too_wide() {
        assert_eq!(passes(15, None, 9, 11), [7, 8]);
        assert_eq!(passes(20, None, 9, 11), [6, 7, 7]);
        assert_eq!(passes(15, Some(&[12, 0, 3]), 9, 11), [6, 6, 3]);
    }

    #[test]
    fn keys_that_share_their_low_or_high_bits_still_spread() {
        let keys: [fn(u64) -> u64; 5] = [|i| i, |i| i << 16, |i| i << 32, |i| i << 48, |i| !i];
        for radix in SEEDS.map(|seed| Radix::spreading(seed, 64, 6)).into_iter().chain([Radix::hashed(64, 6)]) {
            for key in keys {
                let mut counts = [0; 64];
                (0..1 << 16).for_each(|i| counts[radix.digit(key(i)) as usize] += 1);
                assert!(counts.iter().all(|&count| count < 2048), "{counts:?}");
            }
        }
    }

    /// The mean length of a search, when the keys of one partition go into a linear table that they half fill.
    fn mean_search<K: Word>(partitions: Radix, homes: Radix) -> f64 {
        let keys = (0..).map(K::narrow).filter(|&key| partitions.digit(key) == 1).take(homes.fanout() / 2);
        let (mut taken, mut tries) = (vec![false; homes.fanout()], 0);
        for key in keys {
            let mut slots = (homes.digit(key) as usize..).map(|slot| slot % homes.fanout());
            tries += 1 + slots.position(|slot| !std::mem::replace(&mut taken[slot], true)).unwrap();
        }
        2.0 * tries as f64 / homes.fanout() as f64
    }

    #[test]
    fn keys_that_one_hash_has_grouped_spread_under_the_others() {
        let pairs = SEEDS.into_iter().flat_map(|first| SEEDS.map(|second| (first, second)));
        for (first, second) in pairs.filter(|(first, second)| first != second) {
            for (bits, slot_bits) in [(1, 10), (3, 18), (6, 14), (10, 13)] {
                let radices =
                    |key_bits| (Radix::spreading(first, key_bits, bits), Radix::spreading(second, key_bits, slot_bits));
                let (narrow, wide) = (radices(32), radices(64));
                let means = [mean_search::<u32>(narrow.0, narrow.1), mean_search::<u64>(wide.0, wide.1)];
                // Two products are never quite independent, but one and the same gives thousands.
                assert!(means.iter().all(|&mean| mean < 32.0), "{bits} bits of {first:?}, then {second:?}: {means:?}");
            }
        }
    }
}
