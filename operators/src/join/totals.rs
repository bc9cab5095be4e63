//! What a morsel of a counting join returns.

use bytemuck::{Pod, Zeroable};
use crosslane_runtime::schedule::Finished;
use crosslane_runtime::{Error, Result};

/// The matches, and the sum over them of the probe side's payload, made unsigned.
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
}
const _: () = assert!(size_of::<RawTotals>() == 40);

impl Totals {
    /// Adds up morsels whose one output is a [`RawTotals`].
    pub(crate) fn of_morsels<M>(finished: &[Finished<M>]) -> Result<Self> {
        finished.iter().try_fold(Self::default(), |totals, morsel| {
            totals.add(bytemuck::pod_read_unaligned::<RawTotals>(morsel.outputs[0].as_slice()?).into())
        })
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
        }
    }
}
