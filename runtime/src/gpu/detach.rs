//! GPU work that owns its buffers, and so may outlive the call that queues it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::{Event, Gpu, Ledger, Lent, Queue, Stream, Write};
use crate::memory::Buffer;
use crate::{Pod, Result};

/// Resources that the GPU is still using. Dropping this waits; forgetting it leaks them.
#[must_use = "dropping pending work waits for it"]
#[derive(Debug)]
pub struct Pending<R> {
    // Declared first, so that the wait comes before the resources are dropped.
    completion: Completion,
    resources: R,
}

#[derive(Clone, Debug)]
struct Completion {
    event: Event,
    /// Whether something else now waits in its place.
    is_handed_on: bool,
    /// Keeps the kernels loaded.
    _gpu: Gpu,
}

impl Drop for Completion {
    fn drop(&mut self) {
        if !self.is_handed_on {
            let _ = self.event.wait();
        }
    }
}

impl<R> Pending<R> {
    /// Whether the work has ended.
    pub fn is_done(&self) -> Result<bool> {
        self.event().is_done()
    }

    /// The end of the work, for [`Stream::after`].
    pub fn event(&self) -> &Event {
        &self.completion.event
    }

    /// Waits for the work, and shows its resources.
    pub fn get(&self) -> Result<&R> {
        self.event().wait().map(|()| &self.resources)
    }

    /// Waits for the work, and gives its resources back.
    pub fn wait(self) -> Result<R> {
        self.event().wait().map(|()| self.resources)
    }
}

impl<A, B> Pending<(A, B)> {
    /// Parts its resources, without waiting.
    pub fn split(self) -> (Pending<A>, Pending<B>) {
        let Self { completion, resources: (first, second) } = self;
        (Pending { completion: completion.clone(), resources: first }, Pending { completion, resources: second })
    }
}

impl<R> Pending<Pending<R>> {
    /// Forgets the earlier work, which this work came after, without waiting.
    pub fn flatten(self) -> Pending<R> {
        let Self { completion, resources: mut earlier } = self;
        earlier.completion.is_handed_on = true;
        Pending { completion, resources: earlier.resources }
    }
}

impl<R: Lend> Pending<R> {
    /// Waits for the work and for all earlier work that it took over, and gives back just the
    /// buffers, in the same nesting of tuples.
    pub fn finish(self) -> Result<R::Finished> {
        self.wait()?.into_finished()
    }
}

/// What detached work can own.
///
/// | resource | its handle |
/// |---|---|
/// | `Buffer<T>` | reads and writes |
/// | `Arc<Buffer<T>>` | reads |
/// | `Pending<R>` | that of `R`, once the earlier work has ended |
/// | `Arc<Pending<Vec<Buffer<T>>>>` | a vector that reads, once the earlier work has ended |
/// | a vector, or a tuple of up to four | a vector or a tuple |
pub trait Lend: sealed::Sealed + Sized + 'static {
    /// What the work sees.
    type Handles<'scope>;
    /// The resources, with every [`Pending`] unwrapped.
    type Finished;

    /// # Safety
    /// `self` must be kept, unused, until the queue's stream has passed all work on the handles.
    #[doc(hidden)]
    unsafe fn lend<'scope>(&mut self, queue: Queue<'scope>) -> Result<Self::Handles<'scope>>;

    #[doc(hidden)]
    fn into_finished(self) -> Result<Self::Finished>;
}

mod sealed {
    pub trait Sealed {}
}

impl<T> sealed::Sealed for Buffer<T> {}

impl<T: Pod> Lend for Buffer<T> {
    type Handles<'scope> = Lent<'scope, T, Write>;
    type Finished = Self;

    unsafe fn lend<'scope>(&mut self, queue: Queue<'scope>) -> Result<Self::Handles<'scope>> {
        self.make_writable();
        // SAFETY: passed on to the caller, who owns the buffer.
        Ok(unsafe { Lent::new(queue.gpu(), self.view(), None).writable() })
    }

    fn into_finished(self) -> Result<Self> {
        Ok(self)
    }
}

impl<T> sealed::Sealed for Arc<Buffer<T>> {}

impl<T: Pod> Lend for Arc<Buffer<T>> {
    type Handles<'scope> = Lent<'scope, T>;
    type Finished = Self;

    unsafe fn lend<'scope>(&mut self, queue: Queue<'scope>) -> Result<Self::Handles<'scope>> {
        // SAFETY: passed on to the caller, whose reference keeps all writers away.
        Ok(unsafe { Lent::new(queue.gpu(), self.view(), None) })
    }

    fn into_finished(self) -> Result<Self> {
        Ok(self)
    }
}

impl<R> sealed::Sealed for Pending<R> {}

impl<R: Lend> Lend for Pending<R> {
    type Handles<'scope> = R::Handles<'scope>;
    type Finished = R::Finished;

    unsafe fn lend<'scope>(&mut self, queue: Queue<'scope>) -> Result<Self::Handles<'scope>> {
        queue.stream().after(self.event())?;
        // SAFETY: the earlier work comes first, and the rest is passed on to the caller.
        unsafe { self.resources.lend(queue) }
    }

    fn into_finished(self) -> Result<Self::Finished> {
        self.finish()
    }
}

impl<T> sealed::Sealed for Arc<Pending<Vec<Buffer<T>>>> {}

impl<T: Pod> Lend for Arc<Pending<Vec<Buffer<T>>>> {
    type Handles<'scope> = Vec<Lent<'scope, T>>;
    type Finished = Self;

    unsafe fn lend<'scope>(&mut self, queue: Queue<'scope>) -> Result<Self::Handles<'scope>> {
        queue.stream().after(self.event())?;
        // SAFETY: the earlier work comes first, and the caller's reference keeps later writers away.
        Ok(self.resources.iter().map(|buffer| unsafe { Lent::new(queue.gpu(), buffer.view(), None) }).collect())
    }

    fn into_finished(self) -> Result<Self> {
        self.event().wait().map(|()| self)
    }
}

impl<R> sealed::Sealed for Vec<R> {}

impl<R: Lend> Lend for Vec<R> {
    type Handles<'scope> = Vec<R::Handles<'scope>>;
    type Finished = Vec<R::Finished>;

    unsafe fn lend<'scope>(&mut self, queue: Queue<'scope>) -> Result<Self::Handles<'scope>> {
        // SAFETY: passed on to the caller.
        self.iter_mut().map(|resource| unsafe { resource.lend(queue) }).collect()
    }

    fn into_finished(self) -> Result<Self::Finished> {
        self.into_iter().map(R::into_finished).collect()
    }
}

macro_rules! lend_tuple {
    ($($part:ident $index:tt),+) => {
        impl<$($part),+> sealed::Sealed for ($($part,)+) {}

        impl<$($part: Lend),+> Lend for ($($part,)+) {
            type Handles<'scope> = ($($part::Handles<'scope>,)+);
            type Finished = ($($part::Finished,)+);

            unsafe fn lend<'scope>(&mut self, queue: Queue<'scope>) -> Result<Self::Handles<'scope>> {
                // SAFETY: passed on to the caller.
                Ok(unsafe { ($(self.$index.lend(queue)?,)+) })
            }

            fn into_finished(self) -> Result<Self::Finished> {
                Ok(($(self.$index.into_finished()?,)+))
            }
        }
    };
}
lend_tuple!(A 0, B 1);
lend_tuple!(A 0, B 1, C 2);
lend_tuple!(A 0, B 1, C 2, D 3);

impl Gpu {
    /// Queues work that owns its resources on a stream, and returns at once.
    ///
    /// Passing a [`Pending`] as a resource chains work across streams with no host wait.
    ///
    /// ```no_run
    /// use crosslane_runtime::{Runtime, memory::Placement};
    ///
    /// let runtime = Runtime::new()?;
    /// let gpu = runtime.gpu(0)?;
    /// let source = runtime.buffer_from(&[1u32, 2, 3], &Placement::pinned())?;
    /// let on_gpu = runtime.buffer::<u32>(3, &Placement::device(0))?;
    /// let target = runtime.buffer::<u32>(3, &Placement::pinned())?;
    ///
    /// let up = gpu.detach(&gpu.stream("up")?, (source, on_gpu), |queue, (from, to)| queue.copy(&from, &to))?;
    /// let down = gpu.detach(&gpu.stream("down")?, (up, target), |queue, ((_, from), to)| queue.copy(&from, &to))?;
    /// let (_, target) = down.finish()?;
    /// assert_eq!(target.as_slice()?, [1, 2, 3]);
    /// # Ok::<(), crosslane_runtime::Error>(())
    /// ```
    pub fn detach<R: Lend>(
        &self,
        stream: &Stream,
        mut resources: R,
        work: impl for<'scope> FnOnce(Queue<'scope>, R::Handles<'scope>) -> Result<()>,
    ) -> Result<Pending<R>> {
        let ledger = Ledger::new(self);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let queue = Queue::new(&ledger, stream)?;
            // SAFETY: the resources go into the `Pending`, or are dropped after the drain below.
            work(queue, unsafe { resources.lend(queue) }?)?;
            stream.mark()
        }));
        if !matches!(outcome, Ok(Ok(_))) {
            let _ = ledger.drain();
        }
        let event = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        Ok(Pending { completion: Completion { event, is_handed_on: false, _gpu: self.clone() }, resources })
    }
}
