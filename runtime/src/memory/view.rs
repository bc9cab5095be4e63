//! A borrowed range in any kind of memory.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::LazyLock;

use super::{Buffer, Location, Memory, Numa, Placement, Site};
use crate::gpu::{Endpoint, copy_async};
use crate::{Pod, Result, require};

/// A read-only range of a [`Buffer`] or a slice, which knows what memory it is in.
pub struct View<'a, T> {
    pub(crate) address: usize,
    pub(crate) len: usize,
    pub(crate) site: &'a Site,
    pub(crate) element: PhantomData<&'a [T]>,
}

impl<'a, T: Pod> View<'a, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of the elements together.
    pub fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    /// Whether it starts on a multiple of so many bytes.
    pub fn is_aligned_to(&self, bytes: usize) -> bool {
        self.is_empty() || self.address.is_multiple_of(bytes)
    }

    /// The placement of the buffer that it borrows.
    pub fn placement(&self) -> &'a Placement {
        &self.site.placement
    }

    /// The one GPU or node that holds all of its buffer, or else [`Location::Host`].
    pub fn location(&self) -> Location {
        match self.placement() {
            Placement { memory: Memory::Device, gpu, .. } => Location::Gpu(*gpu),
            Placement { memory: Memory::Pageable | Memory::Pinned, numa: Numa::Node(node), .. } => {
                Location::Node(*node)
            }
            _ => Location::Host,
        }
    }

    /// A part of it.
    ///
    /// # Panics
    /// If the range is out of bounds, as for a slice.
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} is outside 0..{}", self.len);
        Self { address: self.address + range.start * size_of::<T>(), len: range.len(), ..self }
    }

    /// The same memory as elements of another type, whose size and alignment must fit.
    pub fn cast<U: Pod>(self) -> Result<View<'a, U>> {
        let (bytes, name) = (self.bytes(), std::any::type_name::<U>());
        require!(
            size_of::<U>() > 0 && bytes.is_multiple_of(size_of::<U>()),
            "{bytes} bytes are no whole number of {name}"
        );
        require!(self.is_aligned_to(align_of::<U>()), "the memory is not aligned for {name}");
        let address = if bytes == 0 { align_of::<U>() } else { self.address };
        Ok(View { address, len: bytes / size_of::<U>(), site: self.site, element: PhantomData })
    }

    /// The same memory as bytes.
    pub fn as_bytes(self) -> View<'a, u8> {
        View { address: self.address, len: self.bytes(), site: self.site, element: PhantomData }
    }

    /// The elements, unless they are in device or hybrid memory.
    pub fn as_slice(self) -> Result<&'a [T]> {
        let memory = self.placement().memory;
        require!(memory.is_host_accessible(), "the host cannot borrow {memory} memory; copy it with `to_vec`");
        // SAFETY: the host can reach the elements, any bytes are valid for `T`, and a stream can
        // only write to a buffer that is borrowed mutably or owned.
        Ok(unsafe { std::slice::from_raw_parts(self.address as *const T, self.len) })
    }

    /// Copies the elements to the host.
    pub fn to_vec(self) -> Result<Vec<T>> {
        let mut values = bytemuck::zeroed_vec::<T>(self.len);
        self.copy_to_slice(&mut values).map(|()| values)
    }

    /// Copies the elements into a slice of the same length.
    pub fn copy_to_slice(self, target: &mut [T]) -> Result<()> {
        require!(target.len() == self.len, "cannot copy {} elements into {}", self.len, target.len());
        let target = View { address: target.as_mut_ptr() as usize, ..View::from(&*target) };
        // SAFETY: the target is borrowed mutably.
        unsafe { self.copy_to(target) }
    }

    /// Copies the elements, and waits for that.
    ///
    /// # Safety
    /// The target must be as long, and the caller must have the sole right to write to it.
    pub(crate) unsafe fn copy_to(self, target: View<T>) -> Result<()> {
        let sites = [self.site, target.site];
        let Some(on_gpu) = sites.iter().find(|site| !site.placement.memory.is_host_accessible()) else {
            // SAFETY: the host can reach both; the rest is passed on to the caller.
            unsafe { std::ptr::copy_nonoverlapping(self.address as *const T, target.address as *mut T, self.len) };
            return Ok(());
        };
        let context = on_gpu.gpu_context()?;
        // SAFETY: both are borrowed until the stream has drained.
        context
            .blocking(|stream| unsafe { copy_async(context, stream, self.endpoint(), target.endpoint(), self.bytes()) })
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        let on_device = self.site.context.as_ref().filter(|_| !self.placement().memory.is_host_accessible());
        Endpoint {
            address: self.address,
            device_context: on_device.map(|context| context.handle() as usize),
            split: self.site.split.map(|(address, _)| address),
        }
    }
}

impl<'a, T: Pod> From<&'a [T]> for View<'a, T> {
    fn from(values: &'a [T]) -> Self {
        static PAGEABLE: LazyLock<Site> = LazyLock::new(|| Site::new(Placement::pageable(), None));
        Self { address: values.as_ptr() as usize, len: values.len(), site: &PAGEABLE, element: PhantomData }
    }
}

impl<'a, T: Pod, const N: usize> From<&'a [T; N]> for View<'a, T> {
    fn from(values: &'a [T; N]) -> Self {
        values[..].into()
    }
}

impl<'a, T: Pod> From<&'a Buffer<T>> for View<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.view()
    }
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl<T> std::fmt::Debug for View<'_, T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("View").field("len", &self.len).field("placement", &self.site.placement).finish()
    }
}
