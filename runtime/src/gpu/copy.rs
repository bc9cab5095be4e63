//! The driver's copies.

use cudarc::driver::sys;

use super::{Context, cuda};
use crate::Result;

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
