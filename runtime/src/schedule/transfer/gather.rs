//! Brings many small pinned pieces to a GPU with one kernel. The copy engines take about 3 µs for each, even in a batch.

use std::sync::LazyLock;

use crate::Result;
use crate::gpu::{Gpu, Grid, Ledger, Queue, Source, Stream};
use crate::memory::{Memory, View};

/// Fewer pieces are copied as quickly as a kernel is launched.
pub(super) const FEWEST_PIECES: usize = 8;

/// So many fit the 4 KiB of a kernel's arguments.
const LAUNCH_PIECES: usize = 160;

/// For each piece.
const BLOCKS: usize = 4;
const THREADS: usize = 256;

pub(super) static SOURCE: LazyLock<Source> =
    LazyLock::new(|| Source::new("gather.cu", include_str!("gather.cu")).built_in());
pub(super) static KERNEL: LazyLock<String> = LazyLock::new(|| format!("gather<{LAUNCH_PIECES}, {BLOCKS}>"));

/// Whether the kernel can read a piece, and its transfer would be over too soon to hide the start of a copy.
pub(super) fn suits(gpu: &Gpu, piece: View<u8>) -> bool {
    const MOST_BYTES: usize = 1 << 20;
    piece.len() <= MOST_BYTES && piece.placement().memory == Memory::Pinned && gpu.reaches(piece.placement())
}

/// Queues the copy of each piece to its place in device memory.
///
/// # Safety
/// As for [`copy_async`](crate::gpu::copy_async), and each piece must be one that [`suits`] the kernel.
pub(super) unsafe fn upload(gpu: &Gpu, stream: &Stream, copies: &[[View<u8>; 2]]) -> Result<()> {
    let (kernel, ledger) = (gpu.kernel(&SOURCE, &KERNEL)?, Ledger::new(gpu));
    gpu.context().count_link_bytes(copies.iter().map(|[from, _]| from.len()).sum());
    copies.chunks(LAUNCH_PIECES).try_for_each(|copies| {
        let mut pieces = [[0u64; 3]; LAUNCH_PIECES];
        for (piece, [from, to]) in pieces.iter_mut().zip(copies) {
            *piece = [from.address, to.address, from.len()].map(|word| word as u64);
        }
        // SAFETY: passed on to the caller.
        unsafe { Queue::new(&ledger, stream)?.launch(&kernel, Grid::new(BLOCKS * copies.len(), THREADS), &[&pieces]) }
    })
}
