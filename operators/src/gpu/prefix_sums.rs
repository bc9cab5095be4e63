//! Turns counts into offsets.

use crosslane_kernels::PREFIX_SUMS;
use crosslane_runtime::Result;
use crosslane_runtime::gpu::Grid;

use super::{Launcher, STATUS_BYTES};
use crate::kernel::Instance;
use crate::row::cuda_word;

/// From so many counts of 32 bits to the sum of those before each, and then of all.
#[derive(Clone, Copy)]
pub(crate) struct PrefixSums {
    pub(crate) counts: usize,
    pub(crate) sum_width: usize,
}

impl PrefixSums {
    const THREADS: usize = 512;
    const ITEMS: usize = 16;

    fn tiles(self) -> usize {
        (self.counts + 1).div_ceil(Self::THREADS * Self::ITEMS)
    }

    pub(crate) fn scratch_bytes(self) -> usize {
        crate::scratch::Layout::total([self.tiles() * STATUS_BYTES])
    }

    /// # Safety
    /// There must be so many counts, and room for one sum more.
    pub(crate) unsafe fn launch(self, launcher: &mut Launcher, counts: u64, sums: u64) -> Result<()> {
        let instance = Instance::new(
            PREFIX_SUMS,
            format_args!("{}, {}, {}", cuda_word(self.sum_width), Self::THREADS, Self::ITEMS),
        );
        let (statuses, grid) = (launcher.statuses(self.tiles())?, Grid::new(self.tiles(), Self::THREADS));
        // SAFETY: passed on to the caller.
        unsafe { launcher.launch(instance, grid, &[&counts, &(self.counts as u64), &statuses, &sums]) }
    }
}
