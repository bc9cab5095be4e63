//! Unified memory, with prefetch and advice.

use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{self, CUmem_advise as Kind};

use super::pool::{Allocator, Block};
use super::{DevicePool, Location, Memory, Meter, Site, View};
use crate::gpu::{Context, cuda, driver};
use crate::topology::Topology;
use crate::{Error, Pod, Result, lock, require};

/// A hint to the driver about a unified buffer. It never changes the contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// Keep a copy at each reader.
    ReadMostly,
    /// Resist migration away from here.
    Prefer(Location),
    /// Keep the pages mapped for this processor, wherever they are.
    AccessedBy(Location),
}

pub(crate) struct UnifiedAllocator {
    context: Arc<Context>,
    device: Arc<DevicePool>,
    promised: Arc<Meter>,
    admission: Mutex<()>,
    topology: Arc<Topology>,
    /// Without this, as under WSL2, a CPU that touches any unified memory while any kernel runs gets `SIGBUS`.
    has_concurrent_access: bool,
}

struct Allocation {
    context: Arc<Context>,
    address: sys::CUdeviceptr,
}

impl UnifiedAllocator {
    pub(crate) fn new(context: Arc<Context>, device: Arc<DevicePool>, topology: Arc<Topology>) -> Result<Arc<Self>> {
        let concurrent_access = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
        let has_concurrent_access = driver::attribute(context.ordinal() as i32, concurrent_access)? != 0;
        let promised = Meter::new(Memory::Unified, u64::MAX);
        Ok(Arc::new(Self { context, device, promised, admission: Mutex::default(), topology, has_concurrent_access }))
    }
}

impl Allocator for UnifiedAllocator {
    fn allocate(self: Arc<Self>, bytes: usize, _: &mut Site) -> Result<Block> {
        if !self.has_concurrent_access {
            let cause = "this GPU cannot use unified memory while the CPUs do, as is the case under WSL2";
            return Err(Error::unavailable(cause, "use pinned or device memory"));
        }
        // Oversubscription can hang a card. The driver does not say which unified pages are on
        // the GPU already, so all of them count as yet to come.
        let _admission = lock(&self.admission);
        self.device.trim(Memory::Device);
        let free = self.context.free_memory()?.saturating_sub(self.promised.current());
        let free = free.min(super::host_available(&self.topology));
        if bytes as u64 > free {
            return Err(Error::out_of_memory(Memory::Unified, bytes as u64, free));
        }
        let promise = self.promised.charge(bytes as u64)?;
        let (mut address, flags) = (0, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32);
        // SAFETY: the pointer is to a local.
        unsafe { cuda!(in self.context, cuMemAllocManaged(&mut address, bytes, flags)) }?;
        let allocation = Allocation { context: self.context.clone(), address };
        Ok(Block { address: address as usize, owner: Box::new((allocation, promise)) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: we allocated the address, and no stream uses a buffer that can be dropped.
        let _ = unsafe { cuda!(in self.context, cuMemFree_v2(self.address)) };
    }
}

fn cuda_location(location: Location) -> sys::CUmemLocation {
    match location {
        Location::Gpu(ordinal) => driver::gpu_location(ordinal),
        Location::Node(node) => driver::node_location(node),
        Location::Host => driver::host_location(),
    }
}

/// Queues the migration of unified memory.
///
/// # Safety
/// The range must stay allocated until the stream has passed this point.
pub(crate) unsafe fn prefetch(
    context: &Context,
    stream: sys::CUstream,
    (address, bytes): (usize, usize),
    to: Location,
) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    // SAFETY: passed on to the caller.
    unsafe { cuda!(in context, cuMemPrefetchAsync_v2(address as u64, bytes, cuda_location(to), 0, stream)) }
}

impl<T: Pod> View<'_, T> {
    /// Moves the pages of unified memory, and waits for that.
    pub fn prefetch(&self, to: Location) -> Result<()> {
        let range = (self.address, self.bytes());
        let context = self.unified_context()?;
        // SAFETY: the buffer is borrowed until the stream has drained.
        context.blocking(|stream| unsafe { prefetch(context, stream, range, to) })
    }

    /// Gives the driver a hint about unified memory.
    pub fn advise(&self, advice: Advice) -> Result<()> {
        let context = self.unified_context()?;
        let (kind, location) = match advice {
            Advice::ReadMostly => (Kind::CU_MEM_ADVISE_SET_READ_MOSTLY, Location::Host),
            Advice::Prefer(location) => (Kind::CU_MEM_ADVISE_SET_PREFERRED_LOCATION, location),
            // The driver takes no particular node for this advice.
            Advice::AccessedBy(Location::Node(_)) => (Kind::CU_MEM_ADVISE_SET_ACCESSED_BY, Location::Host),
            Advice::AccessedBy(location) => (Kind::CU_MEM_ADVISE_SET_ACCESSED_BY, location),
        };
        match self.bytes() {
            0 => Ok(()),
            // SAFETY: the range is borrowed.
            bytes => unsafe {
                cuda!(in context, cuMemAdvise_v2(self.address as u64, bytes, kind, cuda_location(location)))
            },
        }
    }

    fn unified_context(&self) -> Result<&Arc<Context>> {
        let memory = self.placement().memory;
        require!(memory == Memory::Unified, "prefetch and advice need unified memory, not {memory}");
        self.site.gpu_context()
    }
}
