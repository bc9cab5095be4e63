//! Seeded randomness by position, so that data never depends on how threads share the rows.

/// A well-mixed function of a seed and a position.
pub(crate) fn random(seed: u64, position: u64) -> u64 {
    let avalanche = |value: u64| {
        let value = (value ^ value >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
        let value = (value ^ value >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
        value ^ value >> 32
    };
    avalanche(avalanche(seed ^ 0xa076_1d64_78bd_642f).wrapping_add(position.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

/// A random number from 0 to `largest`.
pub(crate) fn random_up_to(seed: u64, position: u64, largest: u64) -> u64 {
    ((u128::from(random(seed, position)) * (u128::from(largest) + 1)) >> 64) as u64
}

/// One fixed bijection of the numbers of so many bits. Each step can be undone, since the factor is odd.
pub(crate) fn scatter(number: u64, bits: u32) -> u64 {
    let round =
        |value: u64| (value ^ value >> (bits / 2)).wrapping_mul(0xd6e8_feb8_6659_fd93) & u64::MAX >> (64 - bits);
    let mixed = round(round(number));
    mixed ^ mixed >> (bits / 2)
}

/// A shuffle of the numbers from 0 to `largest` that needs no memory.
pub(crate) struct Permutation {
    largest: u64,
    bits: u32,
    round_keys: [u64; 6],
}

impl Permutation {
    pub(crate) fn new(seed: u64, largest: u64) -> Self {
        Self {
            largest,
            bits: largest.max(1).ilog2() + 1,
            round_keys: std::array::from_fn(|round| random(!seed, round as u64)),
        }
    }

    /// Each round is a bijection on `bits` bits. Walking on from a value past `largest` until one
    /// is in range makes it a bijection on the range.
    pub(crate) fn get(&self, mut value: u64) -> u64 {
        let mask = u64::MAX >> (64 - self.bits);
        loop {
            for key in self.round_keys {
                value = value.wrapping_add(key >> 17).wrapping_mul(key | 1) & mask;
                value ^= value >> self.bits.div_ceil(2);
            }
            if value <= self.largest {
                return value;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permutation_has_every_number_once_and_in_no_order() {
        for largest in [0, 1, 2, 255, 256, 9999] {
            let permutation = Permutation::new(1, largest);
            let mut values = Vec::from_iter((0..=largest).map(|value| permutation.get(value)));
            let rises = values.windows(2).filter(|pair| pair[0] < pair[1]).count() as u64;
            assert!(rises.abs_diff(largest / 2) <= 2 + largest / 10, "{rises} of {largest}");
            values.sort_unstable();
            assert_eq!(values, Vec::from_iter(0..=largest));
        }
    }
}
