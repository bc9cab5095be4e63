//! Queues copies and kernels on a stream.

use std::marker::PhantomData;

use super::{Argument, Brand, Gpu, Grid, Kernel, Ledger, Lent, Stream, Write, copy_async, cuda};
use crate::memory::{Location, Memory, prefetch};
use crate::{Error, Pod, Result, require};

/// A stream, together with the right to use the memory lent for `'scope`. No call waits for the
/// GPU, except a copy that involves pageable memory, where the driver may.
#[derive(Clone, Copy)]
pub struct Queue<'scope> {
    ledger: &'scope Ledger,
    stream: usize,
    brand: Brand<'scope>,
}

impl<'scope> Queue<'scope> {
    pub(crate) fn new(ledger: &'scope Ledger, stream: &Stream) -> Result<Self> {
        Ok(Self { ledger, stream: ledger.add_stream(stream)?, brand: PhantomData })
    }

    /// Its GPU.
    pub fn gpu(&self) -> &'scope Gpu {
        &self.ledger.gpu
    }

    /// Its stream, for time stamps, dependencies and raw calls.
    pub fn stream(&self) -> Stream {
        self.ledger.stream(self.stream)
    }

    /// Copies between any two kinds of memory, on this GPU, another or the host.
    pub fn copy<T: Pod, Mode>(&self, from: &Lent<'scope, T, Mode>, to: &Lent<'scope, T, Write>) -> Result<()> {
        require!(from.len() == to.len(), "cannot copy {} elements into {}", from.len(), to.len());
        require!(from.start.address.abs_diff(to.start.address) >= to.bytes(), "a copy's two ranges overlap");
        let accesses = from.read_only().access().into_iter().chain(to.access());
        self.ledger.ordered(self.stream, accesses, |stream| {
            // SAFETY: both are lent until the stream has drained, and the ledger orders the rest.
            unsafe { copy_async(stream.context(), stream.handle(), from.start, to.start, to.bytes()) }
        })
    }

    /// Sets every word to a value.
    pub fn fill(&self, target: &super::Launchable<'scope, u32, Write>, value: u32) -> Result<()> {
        if target.is_empty() {
            return Ok(());
        }
        self.ledger.ordered(self.stream, target.access().into_iter(), |stream| {
            // SAFETY: the memory is lent until the stream has drained, and the ledger orders the rest.
            unsafe {
                cuda!(in stream.context(), cuMemsetD32Async(target.address(), value, target.len(), stream.handle()))
            }
        })
    }

    /// Moves the pages of unified memory.
    pub fn prefetch<T: Pod, Mode>(&self, range: &Lent<'scope, T, Mode>, to: Location) -> Result<()> {
        require!(range.memory == Memory::Unified, "prefetch needs unified memory, not {}", range.memory);
        self.ledger.ordered(self.stream, range.read_only().access().into_iter(), |stream| {
            // SAFETY: the memory is lent until the stream has drained.
            unsafe { prefetch(stream.context(), stream.handle(), (range.start.address, range.bytes()), to) }
        })
    }

    /// Launches a kernel. The number and sizes of the arguments are checked against its own.
    ///
    /// # Safety
    /// The arguments must have the types that the kernel declares. It must stay within their
    /// bounds, write only through those that are [`Write`], and touch no other memory that is in use.
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, arguments: &[&dyn Argument<'scope>]) -> Result<()> {
        let encoded = arguments.iter().map(|argument| argument.encode());
        kernel.check(self.gpu(), encoded.clone().map(|(bytes, _)| bytes.len()))?;
        let sizes = [grid.blocks, grid.threads, grid.shared_bytes];
        require!(sizes.iter().all(|&size| size <= i32::MAX as usize), "{grid:?} is too large for {}", kernel.name());
        let [blocks, threads, shared_bytes] = sizes.map(|size| size as u32);
        if blocks == 0 {
            return Ok(());
        }
        let mut values: Vec<_> = encoded.clone().map(|(bytes, _)| bytes.as_ptr()).collect();
        let launched = self.ledger.ordered(self.stream, encoded.filter_map(|(_, access)| access), |stream| {
            let (function, values, extra) = (kernel.raw().cast(), values.as_mut_ptr().cast(), std::ptr::null_mut());
            // SAFETY: the driver copies the values before it returns; the rest is passed on to the caller.
            unsafe {
                cuda!(
                    in stream.context(),
                    cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream.handle(), values, extra)
                )
            }?;
            if self.gpu().syncs_launches() { stream.wait() } else { Ok(()) }
        });
        launched.map_err(|error| match error {
            Error::Cuda { call, cause, fault } => {
                Error::Cuda { call: format!("{call} for {}", kernel.name()), cause, fault }
            }
            other => other,
        })
    }
}
