//! A CUDA context, shared politely with the host program.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cudarc::driver::sys;

use super::{cuda, driver};
use crate::{Result, require};

/// `CU_STREAM_PER_THREAD`.
const THREAD_STREAM: sys::CUstream = 2 as _;

#[derive(Debug)]
pub(crate) struct Context {
    handle: usize,
    ordinal: usize,
    retained: bool,
    link_bytes: AtomicU64,
}

/// Keeps a context current on this thread, and then restores the thread's own.
pub(crate) struct Current {
    pushed: bool,
    on_this_thread: PhantomData<*const ()>,
}

impl Context {
    pub(crate) fn primary(ordinal: usize) -> Result<Arc<Self>> {
        let (mut device, mut handle) = (0, std::ptr::null_mut());
        // SAFETY: the caller has counted the devices, so the driver is loaded.
        unsafe {
            cuda!(cuDeviceGet(&mut device, ordinal as i32))?;
            cuda!(cuDevicePrimaryCtxRetain(&mut handle, device))?;
        }
        Ok(Arc::new(Self { handle: handle as usize, ordinal, retained: true, link_bytes: 0.into() }))
    }

    /// # Safety
    /// The handle must be a context that outlives the result.
    pub(crate) unsafe fn adopt(handle: *mut c_void) -> Result<Arc<Self>> {
        driver::device_count()?;
        require!(!handle.is_null(), "cannot adopt a null context");
        let mut context = Self { handle: handle as usize, ordinal: 0, retained: false, link_bytes: 0.into() };
        let mut device = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cuda!(in context, cuCtxGetDevice(&mut device)) }?;
        context.ordinal = device as usize;
        Ok(Arc::new(context))
    }

    pub(crate) fn handle(&self) -> sys::CUcontext {
        self.handle as _
    }

    pub(crate) fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// All that has crossed the GPU's link so far, in either direction.
    pub(crate) fn link_bytes(&self) -> u64 {
        self.link_bytes.load(Relaxed)
    }

    pub(crate) fn count_link_bytes(&self, bytes: usize) {
        self.link_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn enter(&self) -> Result<Current> {
        let mut current = std::ptr::null_mut();
        // SAFETY: the context is live, and the pointer is to a local.
        unsafe {
            cuda!(cuCtxGetCurrent(&mut current))?;
            if current != self.handle() {
                cuda!(cuCtxPushCurrent_v2(self.handle()))?;
            }
        }
        Ok(Current { pushed: current != self.handle(), on_this_thread: PhantomData })
    }

    pub(crate) fn free_memory(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { cuda!(in self, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free as u64)
    }

    /// Queues work on the calling thread's own stream, and waits for it even after an error.
    pub(crate) fn blocking(&self, queue: impl FnOnce(sys::CUstream) -> Result<()>) -> Result<()> {
        let queued = queue(THREAD_STREAM);
        // SAFETY: this stream always exists.
        queued.and(unsafe { cuda!(in self, cuStreamSynchronize(THREAD_STREAM)) })
    }

    /// Queues work in another context, so that it runs in the place that it would have had on a stream of this one.
    ///
    /// # Safety
    /// The other context and the stream must be live.
    pub(crate) unsafe fn relay(
        &self,
        stream: sys::CUstream,
        other: sys::CUcontext,
        queue: impl FnOnce(&Self, sys::CUstream) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: passed on to the caller.
        let other = unsafe { Self::adopt(other.cast()) }?;
        // SAFETY: the thread's stream always exists, and the other is passed on to the caller.
        unsafe {
            other.follow(THREAD_STREAM, self, stream)?;
            queue(&other, THREAD_STREAM)?;
            // Callers rely on a wait for `stream` to end the work, so after a failure it is awaited here.
            self.follow(stream, &other, THREAD_STREAM).or_else(|error| other.blocking(|_| Err(error)))
        }
    }

    /// Makes a stream of this context wait for all that is queued on a stream of another.
    ///
    /// # Safety
    /// Both streams must be live.
    unsafe fn follow(&self, stream: sys::CUstream, leader: &Self, leading_stream: sys::CUstream) -> Result<()> {
        let (mut event, flags) = (std::ptr::null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: the pointer is to a local, and the driver keeps a destroyed event for the streams that wait on it.
        unsafe {
            cuda!(in leader, cuEventCreate(&mut event, flags))?;
            let awaited = cuda!(in leader, cuEventRecord(event, leading_stream))
                .and_then(|()| cuda!(in self, cuStreamWaitEvent(stream, event, 0)));
            awaited.and(cuda!(in leader, cuEventDestroy_v2(event)))
        }
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.pushed {
            let mut popped = std::ptr::null_mut();
            // SAFETY: `enter` pushed a context on this thread.
            let _ = unsafe { sys::cuCtxPopCurrent_v2(&mut popped) };
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.retained {
            // SAFETY: this undoes our own retain, and resets nothing that others hold.
            let _ = unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.ordinal as i32) };
        }
    }
}
