//! What a morsel reports of each column, so that the runs it shares with its neighbours can be finished.

use bytemuck::{Pod, Zeroable};
use crosslane_runtime::Result;

use super::aggregate::Fold;
use super::monoid::Total;

/// Mirrors `Ends` in kernels/src/scan_runs.cu. "First" and "last" go by the direction of the scan.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ends {
    /// Only a reduce gives this.
    pub(super) first_total: Total,
    pub(super) last_total: Total,
    /// Only a scan gives this.
    pub(super) rows_after_first_run: u32,
    /// Where a total did not fit the output: any of [`AT_EDGE`] and [`INSIDE`].
    pub(super) overflows: u32,
}
const _: () = assert!(size_of::<Ends>() == 56);

/// In the first run, or in a reduce's last. If a neighbour shares that run, the total was only a part of it.
pub(super) const AT_EDGE: u32 = 1;
/// In any other run.
pub(super) const INSIDE: u32 = 2;

impl Ends {
    /// Where they begin in a morsel's summary, behind its count.
    pub(super) const START: usize = 8;

    pub(super) fn of(summary: &[u8]) -> Vec<Self> {
        bytemuck::pod_collect_to_vec(&summary[Self::START..])
    }

    /// Fails if any column has overflowed in one of these places.
    pub(super) fn check(all: &[Self], folds: &[Fold], places: u32) -> Result<()> {
        let overflowed = all.iter().position(|ends| ends.overflows & places != 0);
        overflowed.map_or(Ok(()), |column| Err(folds[column].overflow(column)))
    }
}
