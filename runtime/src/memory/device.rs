//! Device memory, from a stream-ordered pool of our own, so that the host program's default pool
//! keeps its settings.
//!
//! A buffer can only be dropped once no stream uses it. One service stream, which never has other
//! work, can therefore order all allocations and frees.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUmemPool_attribute as Attribute};

use super::pool::{Allocator, Block};
use super::{DeviceAllocator, Memory, Site, foreign};
use crate::gpu::{Context, Stream, cuda, driver};
use crate::{Error, Result, lock};

pub(crate) struct DevicePool {
    pool: usize,
    /// Once it is set, it serves in place of the pool.
    pub(crate) foreign: OnceLock<Arc<dyn DeviceAllocator>>,
    service: Stream,
    growth: Mutex<Growth>,
    /// When the card was last asked, and how large the pool could then grow.
    capacity: Mutex<Option<(Instant, u64)>>,
}

#[derive(Default)]
struct Growth {
    reserved: u64,
    time: Duration,
}

struct Allocation {
    allocator: Arc<DevicePool>,
    address: sys::CUdeviceptr,
}

impl DevicePool {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        let service = Stream::new(context, "crosslane memory pool")?;
        let (mut pool, mut keep_everything) = (std::ptr::null_mut(), u64::MAX);
        // SAFETY: zero is the default of every property, and the pointers are to locals of the
        // documented types.
        unsafe {
            let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location = driver::gpu_location(context.ordinal());
            cuda!(in context, cuMemPoolCreate(&mut pool, &properties))?;
            let threshold = Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            cuda!(in context, cuMemPoolSetAttribute(pool, threshold, (&raw mut keep_everything).cast()))?;
        }
        let (foreign, growth, capacity) = Default::default();
        Ok(Arc::new(Self { pool: pool as usize, foreign, service, growth, capacity }))
    }

    fn context(&self) -> &Arc<Context> {
        self.service.context()
    }

    fn attribute(&self, attribute: Attribute) -> u64 {
        let mut bytes = 0u64;
        // SAFETY: the pool is live, and the attributes that we read are 64 bits wide.
        let _ = unsafe {
            cuda!(in self.context(), cuMemPoolGetAttribute(self.pool as _, attribute, (&raw mut bytes).cast()))
        };
        bytes
    }

    /// What the card has free, with what the pool holds unused. What others hold may be as of so long ago.
    pub(crate) fn free_memory(&self, age: Duration) -> Result<u64> {
        let mut known = lock(&self.capacity);
        let capacity = match *known {
            Some((time, capacity)) if time.elapsed() < age => capacity,
            _ => known.insert((Instant::now(), self.context().free_memory()? + self.reserved(Memory::Device))).1,
        };
        Ok(capacity.saturating_sub(self.attribute(Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)))
    }
}

impl Allocator for DevicePool {
    fn allocate(self: Arc<Self>, bytes: usize, _: &mut Site) -> Result<Block> {
        if let Some(allocator) = self.foreign.get() {
            return foreign::allocate(allocator, bytes);
        }
        let (start, mut address) = (Instant::now(), 0);
        let status = {
            let _current = self.context().enter()?;
            // SAFETY: the pool and the stream are live.
            unsafe { sys::cuMemAllocFromPoolAsync(&mut address, bytes, self.pool as _, self.service.handle()) }
        };
        if status == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Err(Error::out_of_memory(Memory::Device, bytes as u64, self.free_memory(Duration::ZERO)?));
        }
        driver::check("cuMemAllocFromPoolAsync", status)?;
        let allocation = Allocation { allocator: self.clone(), address };
        self.service.wait()?;
        let (time, reserved, mut growth) = (start.elapsed(), self.reserved(Memory::Device), lock(&self.growth));
        if std::mem::replace(&mut growth.reserved, reserved) < reserved {
            growth.time += time;
        }
        Ok(Block { address: address as usize, owner: Box::new(allocation) })
    }

    fn reserved(&self, _: Memory) -> u64 {
        self.attribute(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
    }

    fn growth_time(&self, _: Memory) -> Duration {
        lock(&self.growth).time
    }

    fn trim(&self, _: Memory) {
        // The pool only releases memory whose free the host has seen complete.
        let _ = self.service.wait();
        // SAFETY: the pool is live.
        let _ = unsafe { cuda!(in self.context(), cuMemPoolTrimTo(self.pool as _, 0)) };
        lock(&self.growth).reserved = self.reserved(Memory::Device);
        // A trim makes way for another use of the card.
        *lock(&self.capacity) = None;
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let service = &self.allocator.service;
        // SAFETY: the address came from the pool, and no stream uses a buffer that can be dropped.
        let _ = unsafe { cuda!(in service.context(), cuMemFreeAsync(self.address, service.handle())) };
    }
}

impl Drop for DevicePool {
    fn drop(&mut self) {
        let _ = self.service.wait();
        // SAFETY: every allocation holds the allocator, so none is left.
        let _ = unsafe { cuda!(in self.context(), cuMemPoolDestroy(self.pool as _)) };
    }
}
