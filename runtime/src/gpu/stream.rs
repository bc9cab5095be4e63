//! Streams and events.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{self, CUevent_flags, CUresult};

use super::{Context, Gpu, cuda, driver};
use crate::{Error, Result};

/// An ordered queue of GPU work, from [`Gpu::stream`]. Clones are the same stream.
#[derive(Clone, Debug)]
pub struct Stream(Arc<StreamHandle>);

#[derive(Debug)]
struct StreamHandle {
    context: Arc<Context>,
    handle: usize,
    owned: bool,
}

/// A point in a stream's work. Clones are the same event.
#[derive(Clone, Debug)]
pub struct Event(Arc<EventHandle>);

#[derive(Debug)]
struct EventHandle {
    context: Arc<Context>,
    handle: usize,
}

impl Stream {
    pub(crate) fn new(context: &Arc<Context>, name: &str) -> Result<Self> {
        let (mut handle, flags) = (std::ptr::null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the pointer is to a local.
        unsafe { cuda!(in context, cuStreamCreate(&mut handle, flags)) }?;
        crate::trace::name_stream(handle.cast(), name);
        Ok(Self(Arc::new(StreamHandle { context: context.clone(), handle: handle as usize, owned: true })))
    }

    /// Borrows the caller's `CUstream`. Dropping the result does not destroy it.
    ///
    /// # Safety
    /// The stream must belong to `gpu`'s context, be the same stream on every thread that uses
    /// it, and outlive the result and its clones.
    pub unsafe fn from_raw(gpu: &Gpu, stream: *mut c_void) -> Self {
        Self(Arc::new(StreamHandle { context: gpu.context().clone(), handle: stream as usize, owned: false }))
    }

    /// Its `CUstream`, for raw driver calls.
    pub fn raw(&self) -> *mut c_void {
        self.0.handle as _
    }

    /// Waits for all that is queued.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { cuda!(in self.context(), cuStreamSynchronize(self.handle())) }
    }

    /// Makes later work on this stream wait for an event of any stream, without blocking the host.
    pub fn after(&self, event: &Event) -> Result<()> {
        // SAFETY: the stream and the event are live.
        unsafe { cuda!(in self.context(), cuStreamWaitEvent(self.handle(), event.handle(), 0)) }
    }

    /// An event after all that is queued now, with a time stamp for [`Event::since`].
    pub fn timestamp(&self) -> Result<Event> {
        self.record(CUevent_flags::CU_EVENT_DEFAULT)
    }

    /// An event after all that is queued now. It has no time stamp, which makes it cheaper.
    pub(crate) fn mark(&self) -> Result<Event> {
        self.record(CUevent_flags::CU_EVENT_DISABLE_TIMING)
    }

    fn record(&self, flags: CUevent_flags) -> Result<Event> {
        let (_current, mut handle) = (self.context().enter()?, std::ptr::null_mut());
        // SAFETY: the pointer is to a local, and the stream is live.
        unsafe {
            cuda!(cuEventCreate(&mut handle, flags as u32))?;
            let event = Event(Arc::new(EventHandle { context: self.context().clone(), handle: handle as usize }));
            cuda!(cuEventRecord(handle, self.handle())).map(|()| event)
        }
    }

    pub(crate) fn handle(&self) -> sys::CUstream {
        self.0.handle as _
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }
}

impl Event {
    /// Whether the stream has passed it.
    pub fn is_done(&self) -> Result<bool> {
        let _current = self.0.context.enter()?;
        // SAFETY: the event is live.
        match unsafe { sys::cuEventQuery(self.handle()) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => driver::check("cuEventQuery", status).map(|()| true),
        }
    }

    /// Waits until the stream has passed it.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { cuda!(in self.0.context, cuEventSynchronize(self.handle())) }
    }

    /// Waits for two events from [`Stream::timestamp`], and gives the GPU's time between them.
    pub fn since(&self, earlier: &Event) -> Result<Duration> {
        type ElapsedTime = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> CUresult;
        const CALL: &str = "cuEventElapsedTime";
        earlier.wait()?;
        self.wait()?;
        let (_current, mut milliseconds) = (self.0.context.enter()?, 0.0);
        // SAFETY: this is the call's signature, and the events are live. cudarc binds only its
        // second version, which drivers before CUDA 12.8 lack.
        driver::check(CALL, unsafe {
            let elapsed =
                sys::culib().get::<ElapsedTime>(CALL.as_bytes()).map_err(|error| Error::system(CALL, error))?;
            elapsed(&mut milliseconds, earlier.handle(), self.handle())
        })?;
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }

    /// Its `CUevent`, for raw driver calls.
    pub fn raw(&self) -> *mut c_void {
        self.0.handle as _
    }

    fn handle(&self) -> sys::CUevent {
        self.0.handle as _
    }
}

impl Drop for StreamHandle {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: we created the stream. The driver finishes its work first.
            let _ = unsafe { cuda!(in self.context, cuStreamDestroy_v2(self.handle as _)) };
        }
    }
}

impl Drop for EventHandle {
    fn drop(&mut self) {
        // SAFETY: we created the event. The driver keeps it for streams that wait on it.
        let _ = unsafe { cuda!(in self.context, cuEventDestroy_v2(self.handle as _)) };
    }
}
