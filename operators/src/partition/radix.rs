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

/// Each use has a hash of its own. Keys that one has grouped would crowd a table that went by the same,
/// and make its searches quadratic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hash {
    /// The partitions that callers ask for.
    Partition,
    /// A radix join's partitions and their tables. operators/tests/common/joins.rs mirrors it.
    Join,
    /// For rows that already agree in some bits of that one.
    Refinement,
    /// A table of a whole side, or a CPU's of a crowded partition.
    Table,
}

impl Hash {
    /// It is odd, which makes the hash a bijection.
    fn multiplier(self, key_bits: u32) -> u64 {
        // The fractions of √3, the golden ratio and √2. Cut to 32 bits they crowd runs of some lengths, so
        // neighbours with no term above 3 in their continued fractions stand in, which spread any run evenly.
        let [narrow, wide] = match self {
            Self::Partition => [0xbb67_bf7f, 0xbb67_ae85_84ca_a73b],
            Self::Join => [0x9e37_78c1, 0x9e37_79b9_7f4a_7c15],
            Self::Table => [0x6a03_4b37, 0x6a09_e667_f3bc_c909],
            // It never meets a run, so any will do.
            Self::Refinement => [0xd6e8_feb8_6659_fd93; 2],
        };
        if key_bits == 32 { narrow } else { wide }
    }
}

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

    /// The top bits of a product, after the key's upper half is folded into its lower.
    pub(crate) fn hashed(hash: Hash, key_bits: u32, bits: u32) -> Self {
        Self { fold: u64::MAX, multiplier: hash.multiplier(key_bits), shift: key_bits - bits.max(1), bits }
    }

    /// The same with an odd multiplier of the caller's, which can differ from run to run.
    pub(crate) fn seeded(multiplier: u64, key_bits: u32, bits: u32) -> Self {
        Self { multiplier: multiplier | 1, ..Self::hashed(Hash::Partition, key_bits, bits) }
    }

    /// No bits of a hash, so that its top ones are those [following](Self::following).
    pub(crate) fn before(hash: Hash, key_bits: u32) -> Self {
        Self { shift: key_bits, ..Self::hashed(hash, key_bits, 0) }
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

    const HASHES: [Hash; 4] = [Hash::Partition, Hash::Join, Hash::Refinement, Hash::Table];

    #[test]
    fn passes_are_even_and_never_too_wide() {
        assert_eq!(passes(15, None, 9, 11), [7, 8]);
        assert_eq!(passes(20, None, 9, 11), [6, 7, 7]);
        assert_eq!(passes(15, Some(&[12, 0, 3]), 9, 11), [6, 6, 3]);
    }

    #[test]
    fn keys_that_share_their_low_or_high_bits_still_spread() {
        let keys: [fn(u64) -> u64; 5] = [|i| i, |i| i << 16, |i| i << 32, |i| i << 48, |i| !i];
        for radix in HASHES.map(|hash| Radix::hashed(hash, 64, 6)) {
            for key in keys {
                let mut counts = [0; 64];
                (0..1 << 16).for_each(|i| counts[radix.digit(key(i)) as usize] += 1);
                assert!(counts.iter().all(|&count| count < 1200), "{counts:?}");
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
        let pairs = HASHES.into_iter().flat_map(|first| HASHES.map(|second| (first, second)));
        for (first, second) in pairs.filter(|(first, second)| first != second) {
            for (bits, slot_bits) in [(1, 10), (3, 18), (6, 14), (10, 13)] {
                let radices =
                    |key_bits| (Radix::hashed(first, key_bits, bits), Radix::hashed(second, key_bits, slot_bits));
                let (narrow, wide) = (radices(32), radices(64));
                let means = [mean_search::<u32>(narrow.0, narrow.1), mean_search::<u64>(wide.0, wide.1)];
                // Two products are never quite independent, but one and the same gives thousands.
                assert!(means.iter().all(|&mean| mean < 32.0), "{bits} bits of {first:?}, then {second:?}: {means:?}");
            }
        }
    }
}
