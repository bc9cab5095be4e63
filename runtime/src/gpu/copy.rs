//! The driver's copies.

use cudarc::driver::sys;

use super::{Context, Stream, cuda, driver};
use crate::Result;
use crate::memory::View;

/// One end of a copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Endpoint {
    pub(crate) address: usize,
    /// The context that owns the address, if it is device memory.
    pub(crate) device_context: Option<usize>,
}

/// Queues a copy between any two kinds of memory.
///
/// # Safety
/// Both ranges must stay valid, and free of other writers, until the stream has passed the copy.
pub(crate) unsafe fn copy_async(
    context: &Context,
    stream: sys::CUstream,
    from: Endpoint,
    to: Endpoint,
    bytes: usize,
) -> Result<()> {
    let (source, target) = (from.address as u64, to.address as u64);
    match from.device_context.zip(to.device_context) {
        _ if bytes == 0 => Ok(()),
        // Only the peer call copies between pools that are not mapped into each other's GPU.
        // SAFETY: passed on to the caller.
        Some((from, to)) if from != to => unsafe {
            cuda!(in context, cuMemcpyPeerAsync(target, to as _, source, from as _, bytes, stream))
        },
        // SAFETY: passed on to the caller.
        _ => unsafe { cuda!(in context, cuMemcpyAsync(target, source, bytes, stream)) },
    }
}

/// Queues copies from pinned memory that fill device memory end to end. One call for each would
/// take longer than a small one's transfer.
///
/// # Safety
/// As for [`copy_async`], and the driver must [have the call](driver::batches_copies).
pub(crate) unsafe fn copy_batch(stream: &Stream, pieces: &[View<u8>], to: View<u8>) -> Result<()> {
    let pieces = pieces.iter().filter(|piece| !piece.is_empty());
    let (mut sources, mut sizes): (Vec<_>, Vec<_>) = pieces.map(|piece| (piece.address as u64, piece.len())).unzip();
    let starts = sizes.iter().scan(to.address, |next, size| Some(std::mem::replace(next, *next + size) as u64));
    let mut targets = Vec::from_iter(starts);
    let mut attributes = sys::CUmemcpyAttributes {
        srcAccessOrder: sys::CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
        srcLocHint: driver::host_location(),
        dstLocHint: driver::gpu_location(stream.context().ordinal()),
        flags: 0,
    };
    let (targets, sources, count, sizes) =
        (targets.as_mut_ptr(), sources.as_mut_ptr(), sizes.len(), sizes.as_mut_ptr());
    if count == 0 {
        return Ok(());
    }
    // SAFETY: the three arrays have one length, and the rest is passed on to the caller.
    unsafe {
        cuda!(
            in stream.context(),
            cuMemcpyBatchAsync_v2(targets, sources, sizes, count, &mut attributes, &mut 0, 1, stream.handle())
        )
    }
}
