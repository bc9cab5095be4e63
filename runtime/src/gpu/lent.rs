//! Handles to memory that a scope or detached work has borrowed.

use std::marker::PhantomData;
use std::ops::{Deref, Range};

use super::order::Access;
use super::{Argument, Brand, Endpoint, Gpu};
use crate::memory::{Memory, View};
use crate::{Error, Pod, Result, require};

/// Marks a handle that only reads.
#[derive(Clone, Copy, Debug)]
pub enum Read {}

/// Marks a handle that reads and writes.
#[derive(Clone, Copy, Debug)]
pub enum Write {}

/// Memory of any kind that streams may copy to or from. It never dereferences on the host.
///
/// Handles are freely copied. Every use of any part of a buffer waits for the buffer's last
/// writer, and a write waits for its readers too, on whichever streams they were queued.
pub struct Lent<'scope, T, Mode = Read> {
    pub(super) start: Endpoint,
    len: usize,
    pub(super) memory: Memory,
    reachable: bool,
    /// The buffer's place in the ledger. Work with a single stream needs none.
    pub(super) buffer: Option<usize>,
    writes: bool,
    types: PhantomData<(T, Mode, Brand<'scope>)>,
}

/// A [`Lent`] range that this GPU's kernels can address. As an argument, it is a pointer.
pub struct Launchable<'scope, T, Mode = Read>(Lent<'scope, T, Mode>);

impl<'scope, T: Pod> Lent<'scope, T> {
    /// # Safety
    /// The memory must stay valid, with no writer, until the streams of `'scope` have drained.
    pub(crate) unsafe fn new(gpu: &Gpu, view: View<T>, buffer: Option<usize>) -> Self {
        let (memory, reachable) = (view.placement().memory, view.is_empty() || gpu.reaches(view.placement()));
        Self { start: view.endpoint(), len: view.len(), memory, reachable, buffer, writes: false, types: PhantomData }
    }

    /// # Safety
    /// Nothing outside `'scope` may use the memory until its streams have drained.
    pub(crate) unsafe fn writable(self) -> Lent<'scope, T, Write> {
        Lent { writes: true, ..self.retype(self.len) }
    }
}

impl<'scope, T: Pod, Mode> Lent<'scope, T, Mode> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of it.
    ///
    /// # Panics
    /// If the range is out of bounds, as for a slice.
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} is outside 0..{}", self.len);
        let start = Endpoint { address: self.start.address + range.start * size_of::<T>(), ..self.start };
        Self { start, len: range.len(), ..self }
    }

    /// A handle that only reads, so that several streams can use it at once.
    pub fn read_only(self) -> Lent<'scope, T> {
        Lent { writes: false, ..self.retype(self.len) }
    }

    /// The handle for kernels, if this GPU can reach the memory.
    pub fn launchable(self) -> Result<Launchable<'scope, T, Mode>> {
        let cause = || format!("this GPU's kernels cannot reach that {} memory", self.memory);
        let unreachable = || Error::unavailable(cause(), "copy it to this GPU, or use pinned or unified memory");
        self.reachable.then_some(Launchable(self)).ok_or_else(unreachable)
    }

    pub(super) fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    pub(super) fn access(&self) -> Option<Access> {
        Some(Access { buffer: self.buffer?, writes: self.writes })
    }

    fn retype<U, Other>(self, len: usize) -> Lent<'scope, U, Other> {
        let Self { start, memory, reachable, buffer, writes, .. } = self;
        Lent { start, len, memory, reachable, buffer, writes, types: PhantomData }
    }
}

impl<'scope, T: Pod, Mode> Launchable<'scope, T, Mode> {
    /// A part of it. See [`Lent::slice`].
    pub fn slice(self, range: Range<usize>) -> Self {
        Self(self.0.slice(range))
    }

    /// A handle that only reads. See [`Lent::read_only`].
    pub fn read_only(self) -> Launchable<'scope, T> {
        Launchable(self.0.read_only())
    }

    /// The same memory as elements of another type, whose size and alignment must fit.
    pub fn cast<U: Pod>(self) -> Result<Launchable<'scope, U, Mode>> {
        let (bytes, size) = (self.bytes(), size_of::<U>());
        let fits = size > 0
            && bytes.is_multiple_of(size)
            && (bytes == 0 || self.start.address.is_multiple_of(align_of::<U>()));
        require!(fits, "the memory's size or alignment does not fit {}", std::any::type_name::<U>());
        Ok(Launchable(self.0.retype(bytes / size)))
    }

    /// The device address, to put inside an argument. A use through it is not ordered across
    /// streams.
    pub fn address(&self) -> u64 {
        self.start.address as u64
    }
}

impl<'scope, T: Pod, Mode> Argument<'scope> for Launchable<'scope, T, Mode> {
    fn encode(&self) -> (&[u8], Option<Access>) {
        (bytemuck::bytes_of(&self.0.start.address), self.access())
    }
}

impl<'scope, T, Mode> Deref for Launchable<'scope, T, Mode> {
    type Target = Lent<'scope, T, Mode>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T, Mode> Clone for Lent<'_, T, Mode> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, Mode> Copy for Lent<'_, T, Mode> {}

impl<T, Mode> Clone for Launchable<'_, T, Mode> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, Mode> Copy for Launchable<'_, T, Mode> {}
