//! Estimates the number of distinct keys from their hashes, by HyperLogLog (Flajolet et al., 2007).

/// So many registers give an error of about 3%. Mirrors `SKETCH_BITS` in kernels/src/group_hashed.cu.
pub(super) const REGISTERS: usize = 1 << 10;

/// A register holds the longest run of leading zeros, plus one, among the hashes that end in its number.
#[inline(always)]
pub(super) fn count(registers: &mut [u32], hash: u64) {
    let register = &mut registers[hash as usize % REGISTERS];
    *register = (*register).max(hash.leading_zeros() + 1);
}

/// The distinct keys that any of these sketches has counted.
pub(super) fn estimate(sketches: &[Vec<u32>]) -> u64 {
    const BIAS: f64 = 0.7205;
    let merged = (0..REGISTERS).map(|index| sketches.iter().map(|sketch| sketch[index]).max().unwrap_or(0));
    let (size, empty) = (REGISTERS as f64, merged.clone().filter(|&rank| rank == 0).count() as f64);
    let estimate = BIAS * size * size / merged.map(|rank| 0.5f64.powi(rank as i32)).sum::<f64>();
    // With few keys, the share of registers that are still empty tells more.
    (if estimate <= 2.5 * size && empty > 0.0 { size * (size / empty).ln() } else { estimate }).ceil() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expression::hash_words;

    #[test]
    fn two_sketches_estimate_their_union_within_an_eighth() {
        for distinct in [0, 1, 30, 1000, 4000, 300_000u64] {
            let mut sketches = [vec![0; REGISTERS], vec![0; REGISTERS]];
            for row in 0..2 * distinct {
                count(
                    &mut sketches[usize::from(row % 3 == 0)],
                    hash_words([row % distinct].into_iter(), 0x5851_f42d_4c95_7f2d),
                );
            }
            assert!(
                estimate(&sketches).abs_diff(distinct) <= 1 + distinct / 8,
                "{} for {distinct}",
                estimate(&sketches)
            );
        }
    }
}
