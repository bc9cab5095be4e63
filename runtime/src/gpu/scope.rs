//! Lends borrowed memory to a GPU for the length of a closure.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::{Brand, Gpu, Ledger, Lent, Queue, Stream, Write};
use crate::memory::{Buffer, Placement, Registration, Site, View};
use crate::{Error, Pod, Result, require};

/// See [`Gpu::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    ledger: Ledger,
    pinned: RefCell<Vec<Registration>>,
    _brands: (Brand<'scope>, Brand<'env>),
}

impl Gpu {
    /// Runs a closure that may lend buffers to this GPU, and then waits for its streams, whether
    /// it returns, fails or panics.
    ///
    /// ```no_run
    /// use crosslane_runtime::{Runtime, gpu::{Grid, Source}, memory::Placement};
    ///
    /// let runtime = Runtime::new()?;
    /// let gpu = runtime.gpu(0)?;
    /// let source = Source::new("double.cu", "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }");
    /// let twice = gpu.kernel(&source, "twice")?;
    /// let mut numbers = runtime.buffer_from(&[1, 2, 3], &Placement::device(0))?;
    /// gpu.scope(|scope| {
    ///     let numbers = scope.lend_mut(&mut numbers).launchable()?;
    ///     // SAFETY: there is one thread for each `int`.
    ///     unsafe { scope.queue("compute")?.launch(&twice, Grid::new(1, 3), &[&numbers]) }
    /// })?;
    /// assert_eq!(numbers.to_vec()?, [2, 4, 6]);
    /// # Ok::<(), crosslane_runtime::Error>(())
    /// ```
    pub fn scope<'env, R>(&self, work: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>) -> Result<R> {
        let _current = self.context().enter()?;
        let scope =
            Scope { ledger: Ledger::new(self), pinned: RefCell::default(), _brands: (PhantomData, PhantomData) };
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&scope)));
        let drained = scope.ledger.drain();
        let result = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        drained.map(|()| result)
    }
}

impl<'scope> Scope<'scope, '_> {
    /// A queue on a new stream, which Nsight shows by this name.
    pub fn queue(&'scope self, name: &str) -> Result<Queue<'scope>> {
        self.queue_on(&self.ledger.gpu.stream(name)?)
    }

    /// A queue on an existing stream. The scope waits for all of that stream's work.
    pub fn queue_on(&'scope self, stream: &Stream) -> Result<Queue<'scope>> {
        Queue::new(&self.ledger, stream)
    }

    /// Lends a buffer, a view or a slice for reading.
    pub fn lend<T: Pod>(&'scope self, memory: impl Into<View<'scope, T>>) -> Lent<'scope, T> {
        // SAFETY: the borrow lasts for all of `'scope`, which ends after the streams have drained.
        unsafe { Lent::new(&self.ledger.gpu, memory.into(), None) }
    }

    /// Lends a buffer for reading and writing.
    pub fn lend_mut<T: Pod>(&'scope self, buffer: &'scope mut Buffer<T>) -> Lent<'scope, T, Write> {
        buffer.make_writable();
        // SAFETY: the exclusive borrow lasts until the streams have drained.
        unsafe { Lent::new(&self.ledger.gpu, buffer.view(), Some(self.ledger.add_buffer())).writable() }
    }

    /// Pins the caller's own slice until the scope ends, and lends it for reading and writing.
    pub fn pin<T: Pod>(&'scope self, values: &'scope mut [T]) -> Result<Lent<'scope, T, Write>> {
        let (gpu, address) = (&self.ledger.gpu, values.as_mut_ptr() as usize);
        if size_of_val(values) > 0 {
            // SAFETY: the slice outlives the scope, which unpins it after the streams have drained.
            self.pinned.borrow_mut().push(unsafe { Registration::new(gpu.context(), address, size_of_val(values)) }?);
        }
        let site = Site::new(Placement::pinned(), Some(gpu.context().clone()));
        let view = View { address, len: values.len(), site: &site, element: PhantomData };
        // SAFETY: the exclusive borrow lasts until the streams have drained.
        Ok(unsafe { Lent::new(gpu, view, Some(self.ledger.add_buffer())).writable() })
    }

    /// Waits for the work that uses a host buffer, and lets the CPU read or refill it. Other work
    /// goes on meanwhile.
    pub fn on_host<T: Pod, R>(&self, lent: &Lent<'scope, T, Write>, work: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        require!(lent.memory.is_host_accessible(), "the host cannot borrow {} memory", lent.memory);
        let buffer = lent.buffer.ok_or_else(|| Error::Invalid("this scope did not lend that buffer".to_owned()))?;
        self.ledger.on_host(buffer, || {
            // SAFETY: the scope has the only borrow, its streams are done with the buffer, and
            // the ledger refuses any other use until this closure returns.
            work(unsafe { std::slice::from_raw_parts_mut(lent.start.address as *mut T, lent.len()) })
        })
    }
}
