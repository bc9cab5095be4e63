//! Pinned buffers that the host and a stream use in turn.

use crate::gpu::{Event, Gpu, Stream};
use crate::memory::{Buffer, Placement};
use crate::{Result, Runtime};

/// One is filled while the other is in flight.
pub(super) struct Stages([Stage; 2]);

pub(super) struct Stage {
    pub(super) buffer: Buffer<u8>,
    in_flight: Option<Event>,
}

impl Stages {
    pub(super) fn new(runtime: &Runtime, gpu: &Gpu, bytes: usize) -> Result<Self> {
        let placement = Placement::pinned().gpu(gpu.ordinal());
        let stage = || runtime.buffer(bytes, &placement).map(|buffer| Stage { buffer, in_flight: None });
        Ok(Self([stage()?, stage()?]))
    }

    /// Waits until no stream reads the one that was used earlier.
    pub(super) fn next_free(&mut self) -> Result<&mut Stage> {
        self.0.swap(0, 1);
        self.0[0].in_flight.take().as_ref().map_or(Ok(()), Event::wait)?;
        Ok(&mut self.0[0])
    }
}

impl Stage {
    /// Keeps it from the host until the stream has passed what is queued now.
    pub(super) fn lend_to(&mut self, stream: &Stream) -> Result<()> {
        self.in_flight = Some(stream.mark()?);
        Ok(())
    }
}

const LINE: usize = 64;

/// Starts to load the bytes that lie a small page further on, since the hardware's prefetcher stops at each.
#[inline(always)]
pub(super) fn prefetch_next_page(_bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in _bytes.chunks(LINE) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 CPU has SSE, and a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().wrapping_add(4096).cast()) };
    }
}

/// Copies to the start of `to` with non-temporal stores, which spare the memory from reading it first.
pub(super) fn copy_past_cache(from: &[u8], to: &mut [u8]) {
    let len = from.len();
    let head = if cfg!(target_arch = "x86_64") { to.as_ptr().align_offset(LINE).min(len) } else { len };
    let tail = len - (len - head) % LINE;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE2, each access is within its line, and the target's lines are aligned.
    unsafe {
        use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        for (source, target) in from[head..tail].chunks_exact(LINE).zip(to[head..tail].chunks_exact_mut(LINE)) {
            prefetch_next_page(source);
            for at in [0, 16, 32, 48] {
                _mm_stream_si128(target.as_mut_ptr().add(at).cast(), _mm_loadu_si128(source.as_ptr().add(at).cast()));
            }
        }
        _mm_sfence();
    }
    to[..head].copy_from_slice(&from[..head]);
    to[tail..len].copy_from_slice(&from[tail..]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streamed_copy_is_exact_at_any_alignment() {
        let source = Vec::from_iter((1..=255).cycle().take(400));
        for (start, len) in (0..70).flat_map(|start| [0, 1, 63, 64, 65, 300].map(|len| (start, len))) {
            let mut target = vec![0u8; 400];
            copy_past_cache(&source[..len], &mut target[start..]);
            assert_eq!(target, [&vec![0; start], &source[..len], &vec![0; 400 - start - len]].concat());
        }
    }
}
