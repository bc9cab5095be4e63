//! What a morsel of a counting join returns.

use bytemuck::{Pod, Zeroable};
use crosslane_runtime::{Error, Result};

use crate::row::Payload;

/// The matches, and the sum over them of one side's payload, made unsigned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub(crate) matches: u64,
    pub(crate) sum: u128,
}

/// Mirrors `Totals` in kernels/src/warp/totals.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RawTotals {
    matches: u64,
    sum_limbs: [u64; 4],
    /// Whether the kernel has given up, for a key that floods both sides.
    pub(crate) is_abandoned: u64,
}
const _: () = assert!(size_of::<RawTotals>() == 48);

impl Totals {
    /// Adds so many matches of each payload. `sign` is XORed into a payload to make it unsigned.
    #[inline(always)]
    pub(crate) fn add_batch<P: Payload>(&mut self, batch: impl Iterator<Item = (u32, P)>, sign: u64) {
        // Halves of 32 bits keep the sums within 64, where they vectorise.
        let (mut matches, mut limbs) = (0, [0u64; 3]);
        for (count, payload) in batch {
            let (count, value) = (u64::from(count), P::narrow(payload.widen() ^ sign).widen());
            let (low, high) = (u64::from(value as u32) * count, (value >> 32) * count);
            matches += count;
            limbs = [
                limbs[0] + u64::from(low as u32),
                limbs[1] + (low >> 32) + u64::from(high as u32),
                limbs[2] + (high >> 32),
            ];
        }
        self.matches += matches;
        self.sum += limbs.iter().rev().fold(0, |sum, &limb| (sum << 32) + u128::from(limb));
    }

    /// With at most 2^63 matches, the sum of any 64-bit values fits an `i128`.
    pub(crate) fn add(self, other: Self) -> Result<Self> {
        let matches = self.matches.checked_add(other.matches).filter(|&matches| matches <= 1 << 63);
        let matches = matches.ok_or_else(|| Error::Invalid("the join has more than 2^63 rows".to_owned()))?;
        Ok(Self { matches, sum: self.sum + other.sum })
    }
}

impl From<RawTotals> for Totals {
    fn from(raw: RawTotals) -> Self {
        Self {
            matches: raw.matches,
            sum: raw.sum_limbs.iter().rev().fold(0, |sum, &limb| (sum << 32) + u128::from(limb)),
        }
    }
}

impl From<Totals> for RawTotals {
    fn from(totals: Totals) -> Self {
        Self {
            matches: totals.matches,
            sum_limbs: [0, 32, 64, 96].map(|shift| u64::from((totals.sum >> shift) as u32)),
            is_abandoned: 0,
        }
    }
}
