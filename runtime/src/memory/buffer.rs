//! An owned array in any kind of memory.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use super::pool::Block;
use super::{ALIGNMENT, Location, Memory, Placement, View};
use crate::gpu::{Context, Gpu};
use crate::{Error, Pod, Result, require};

/// An array of plain data in any kind of memory. Dropping it returns the memory to its pool.
///
/// The host can borrow pageable, pinned and unified buffers as slices, and can copy to and from
/// every kind. A GPU borrows them through a [`Scope`](crate::gpu::Scope).
///
/// ```
/// use crosslane_runtime::memory::Buffer;
///
/// let mut buffer = Buffer::from(vec![1u32, 2, 3]);
/// buffer.write(1, &[7, 8])?;
/// assert_eq!(buffer.view().slice(1..3).to_vec()?, [7, 8]);
/// buffer.keep(1..2);
/// assert_eq!(buffer.as_slice()?, [7]);
/// # Ok::<(), crosslane_runtime::Error>(())
/// ```
pub struct Buffer<T> {
    block: Block,
    /// Most of these count its bytes somewhere until they are dropped.
    kept: Vec<Box<dyn Send + Sync>>,
    len: usize,
    site: Site,
    /// Whether others read its elements too, so that it must copy them before it writes.
    is_shared: bool,
    element: PhantomData<fn() -> T>,
}

/// What an allocation obtained.
pub(crate) struct Site {
    pub(crate) placement: Placement,
    /// Present for all but pageable memory.
    pub(crate) context: Option<Arc<Context>>,
    /// Whether host pages are bound to the placement's nodes.
    pub(crate) bound: bool,
    /// For hybrid memory: the address at which the GPU's part ends, and where the rest is.
    pub(crate) split: Option<(usize, Location)>,
}

impl Site {
    pub(crate) fn new(placement: Placement, context: Option<Arc<Context>>) -> Self {
        Self { placement, context, bound: false, split: None }
    }

    pub(crate) fn gpu_context(&self) -> Result<&Arc<Context>> {
        self.context.as_ref().ok_or_else(|| Error::Invalid("pageable memory belongs to no GPU".to_owned()))
    }
}

impl<T: Pod> Buffer<T> {
    /// # Safety
    /// The block must hold `len` aligned elements in the memory that `site` names, and nothing
    /// else may use it.
    pub(super) unsafe fn from_block(block: Block, len: usize, site: Site) -> Self {
        Self { block, kept: Vec::new(), len, site, is_shared: false, element: PhantomData }
    }

    /// Wraps elements that others may go on reading, such as an `Arc<[T]>`, as pageable memory. They
    /// are copied only if the buffer is written to.
    pub fn shared(values: impl AsRef<[T]> + Send + Sync + 'static) -> Self {
        let owner = Arc::new(values);
        let values = (*owner).as_ref();
        let (address, len) = (values.as_ptr() as usize, values.len());
        let (block, site) = (Block { address, owner: Box::new(owner) }, Site::new(Placement::pageable(), None));
        // SAFETY: the owner stays where it is, unused, and nothing writes before `make_writable`.
        Self { is_shared: true, ..unsafe { Self::from_block(block, len, site) } }
    }

    pub(crate) fn make_writable(&mut self) {
        if let Some(bytes) = self.is_shared.then(|| self.view().as_bytes().as_slice().ok()).flatten() {
            let alignment = ALIGNMENT.max(align_of::<T>());
            let mut copy = vec![0u8; bytes.len() + alignment];
            let start = copy.as_ptr().align_offset(alignment);
            copy[start..][..bytes.len()].copy_from_slice(bytes);
            self.block = Block { address: copy.as_mut_ptr() as usize + start, owner: Box::new(copy) };
            self.is_shared = false;
        }
    }

    /// Wraps device memory that the caller owns. Dropping the buffer does not free it.
    ///
    /// # Safety
    /// `address` must point to `len` aligned elements on `gpu`. While the buffer lives they must
    /// stay allocated, and all work on them must go through it.
    pub unsafe fn from_raw_device(gpu: &Gpu, address: u64, len: usize) -> Self {
        let site = Site::new(Placement::device(gpu.ordinal()), Some(gpu.context().clone()));
        // SAFETY: passed on to the caller.
        unsafe { Self::from_block(Block { address: address as usize, owner: Box::new(()) }, len, site) }
    }

    /// Keeps a value alive until the buffer is dropped, such as the owner of memory that it wraps.
    pub fn keeping(mut self, value: impl Send + Sync + 'static) -> Self {
        self.kept.push(Box::new(value));
        self
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// What was asked for, with a local node filled in. [`Buffer::residence`] says what came of it.
    pub fn placement(&self) -> &Placement {
        &self.site.placement
    }

    /// The address of the first element, for raw driver calls.
    pub fn address(&self) -> usize {
        self.block.address
    }

    /// Borrows all of it.
    pub fn view(&self) -> View<'_, T> {
        View { address: self.address(), len: self.len, site: &self.site, element: PhantomData }
    }

    /// The elements, unless they are in device or hybrid memory.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.view().as_slice()
    }

    /// The elements, unless they are in device or hybrid memory.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.as_slice()?;
        self.make_writable();
        // SAFETY: the host can reach the elements, and `&mut self` excludes every other user.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.address() as *mut T, self.len) })
    }

    /// Copies the elements to the host.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.view().to_vec()
    }

    /// Copies a slice or a view into the elements from `start` on, and waits for that.
    pub fn write<'a>(&mut self, start: usize, source: impl Into<View<'a, T>>) -> Result<()> {
        let source = source.into();
        require!(
            start <= self.len && source.len() <= self.len - start,
            "cannot write {} elements at {start} in a buffer of {}",
            source.len(),
            self.len
        );
        self.make_writable();
        // SAFETY: `&mut self` gives us the target alone, so it does not overlap the source.
        unsafe { source.copy_to(self.view().slice(start..start + source.len())) }
    }

    /// Narrows it to a range of its elements. All of its memory stays in use until it is dropped.
    ///
    /// # Panics
    /// If the range is out of bounds, as for a slice.
    pub fn keep(&mut self, range: Range<usize>) {
        self.block.address = self.view().slice(range.clone()).address;
        self.len = range.len();
    }

    /// The same memory as elements of another type, whose size and alignment must fit.
    pub fn cast<U: Pod>(self) -> Result<Buffer<U>> {
        let len = self.view().cast::<U>()?.len();
        Ok(self.retype(len))
    }

    /// The same memory as bytes.
    pub fn into_bytes(self) -> Buffer<u8> {
        let len = self.view().bytes();
        self.retype(len)
    }

    fn retype<U>(self, len: usize) -> Buffer<U> {
        let Self { block, kept, site, is_shared, .. } = self;
        Buffer { block, kept, len, site, is_shared, element: PhantomData }
    }

    /// The runs of elements that each have one location, in order.
    pub fn locations(&self) -> Vec<(Range<usize>, Location)> {
        let (bytes, on_gpu) = (self.view().bytes(), Location::Gpu(self.site.placement.gpu));
        let runs = match (self.site.placement.memory, self.site.split) {
            (_, Some((_, rest))) => {
                let split = self.view().endpoint().bytes_before_split(bytes);
                vec![(0..split, on_gpu), (split..bytes, rest)]
            }
            (Memory::Device, _) => vec![(0..bytes, on_gpu)],
            (Memory::Unified, _) => vec![(0..bytes, Location::Host)],
            _ => self.site.placement.runs(bytes),
        };
        let element = |byte: usize| byte.div_ceil(size_of::<T>().max(1));
        let runs = runs.into_iter().map(|(run, location)| (element(run.start)..element(run.end), location));
        runs.filter(|(run, _)| !run.is_empty()).collect()
    }
}

/// Wraps a vector as pageable memory, without copying.
impl<T: Pod + Send + Sync> From<Vec<T>> for Buffer<T> {
    fn from(mut values: Vec<T>) -> Self {
        let (address, len) = (values.as_mut_ptr() as usize, values.len());
        let site = Site::new(Placement::pageable(), None);
        // SAFETY: moving a vector leaves its elements in place, and only its `Drop` uses it again.
        unsafe { Self::from_block(Block { address, owner: Box::new(values) }, len, site) }
    }
}

impl<T> std::fmt::Debug for Buffer<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Buffer").field("len", &self.len).field("placement", &self.site.placement).finish()
    }
}
