//! The driver's copies.

use cudarc::driver::sys;

use super::{Context, Stream, cuda, driver};
use crate::Result;
use crate::memory::View;

/// One end of a copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Endpoint {
    pub(crate) address: usize,
    /// The context that owns the address, if it is device or hybrid memory.
    pub(crate) device_context: Option<usize>,
    /// The address at which hybrid memory leaves the GPU.
    pub(crate) split: Option<usize>,
}

impl Endpoint {
    /// How many of the next `bytes` are hybrid memory's on the GPU. Other memory has none.
    pub(crate) fn bytes_before_split(self, bytes: usize) -> usize {
        self.split.map_or(0, |split| split.saturating_sub(self.address).min(bytes))
    }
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
    if from.device_context != to.device_context {
        context.count_link_bytes(bytes);
    }
    // Compute Sanitizer loses track of a copy that writes to both parts of hybrid memory.
    let split = to.bytes_before_split(bytes);
    [0..split, split..bytes].into_iter().filter(|part| !part.is_empty()).try_for_each(|part| {
        let [source, target] = [from, to].map(|end| (end.address + part.start) as u64);
        // SAFETY: passed on to the caller.
        let copy =
            |context: &Context, stream| unsafe { cuda!(in context, cuMemcpyAsync(target, source, part.len(), stream)) };
        // A GPU's memory is mapped for that GPU alone. So only the peer call copies between two of them, and only
        // a GPU's own streams copy between it and the host.
        match (from.device_context, to.device_context) {
            // SAFETY: passed on to the caller.
            (Some(from), Some(to)) if from != to => unsafe {
                cuda!(in context, cuMemcpyPeerAsync(target, to as _, source, from as _, part.len(), stream))
            },
            // SAFETY: the owner's memory is in use, and keeps its context alive.
            (Some(owner), _) | (_, Some(owner)) if owner != context.handle() as usize => unsafe {
                context.relay(stream, owner as _, copy)
            },
            _ => copy(context, stream),
        }
    })
}

/// Queues copies from pinned memory, or from the same GPU, that fill device memory end to end. One call for each would
/// take longer than a small one's transfer.
///
/// # Safety
/// As for [`copy_async`], and the driver must [have the call](driver::batches_copies).
pub(crate) unsafe fn copy_batch(stream: &Stream, pieces: &[View<u8>], to: View<u8>) -> Result<()> {
    let on_host = pieces.iter().filter(|piece| piece.placement().memory.is_host_accessible());
    stream.context().count_link_bytes(on_host.map(View::len).sum());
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
