//! One range of device addresses, backed by GPU memory first and by host memory after.
//!
//! It is built with the driver's virtual memory calls. Unlike unified memory, nothing migrates,
//! so the range may be larger than the GPU.

use std::sync::Arc;

use cudarc::driver::sys;

use super::pool::{Allocator, Block};
use super::{DevicePool, Location, Memory, Site};
use crate::gpu::{Context, cuda, driver};
use crate::topology::Topology;
use crate::{Error, Result};

/// A multiple of every GPU's allocation granularity.
const GRANULE: usize = 2 << 20;

pub(crate) struct HybridAllocator {
    pub(crate) context: Arc<Context>,
    pub(crate) device: Arc<DevicePool>,
    pub(crate) topology: Arc<Topology>,
    pub(crate) nearest_node: usize,
}

struct AddressRange {
    context: Arc<Context>,
    address: sys::CUdeviceptr,
    bytes: usize,
    mapped: Vec<(sys::CUdeviceptr, usize)>,
}

impl Allocator for HybridAllocator {
    fn allocate(self: Arc<Self>, bytes: usize, site: &mut Site) -> Result<Block> {
        self.device.trim(Memory::Device);
        let bytes = bytes.next_multiple_of(GRANULE);
        let free = self.context.free_memory()?.saturating_sub(driver::RESERVE_BYTES);
        let budget = site.placement.gpu_bytes.map_or(free, |budget| budget.min(free));
        let on_gpu = bytes.min(budget as usize / GRANULE * GRANULE);
        let (on_host, host_free) = (bytes - on_gpu, super::host_available(&self.topology));
        if on_host as u64 > host_free {
            return Err(Error::out_of_memory(Memory::Hybrid, bytes as u64, host_free + on_gpu as u64));
        }
        let node = match site.placement.numa {
            super::Numa::Node(node) => node,
            _ => self.nearest_node,
        };

        let mut range = AddressRange::reserve(&self.context, bytes)?;
        range.back(0, on_gpu, driver::gpu_location(self.context.ordinal()))?;
        range.back(on_gpu, on_host, driver::node_location(node))?;
        site.split = Some((range.address as usize + on_gpu, Location::Node(node)));
        Ok(Block { address: range.address as usize, owner: Box::new(range) })
    }
}

impl AddressRange {
    fn reserve(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cuda!(in context, cuMemAddressReserve(&mut address, bytes, GRANULE, 0, 0)) }?;
        Ok(Self { context: context.clone(), address, bytes, mapped: Vec::new() })
    }

    fn back(&mut self, offset: usize, bytes: usize, location: sys::CUmemLocation) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let (context, start, mut handle) = (&self.context, self.address + offset as u64, 0);
        let access = sys::CUmemAccessDesc {
            location: driver::gpu_location(context.ordinal()),
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: zero is the default of every property, and the part lies in our reservation.
        // A released handle lives on until it is unmapped.
        unsafe {
            let mut properties: sys::CUmemAllocationProp = std::mem::zeroed();
            properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location = location;
            cuda!(in context, cuMemCreate(&mut handle, bytes, &properties, 0))?;
            let mapped = cuda!(in context, cuMemMap(start, bytes, 0, handle, 0));
            cuda!(in context, cuMemRelease(handle)).and(mapped)?;
            self.mapped.push((start, bytes));
            cuda!(in context, cuMemSetAccess(start, bytes, &access, 1))
        }
    }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        // SAFETY: we mapped and reserved these, and no stream uses a buffer that can be dropped.
        unsafe {
            for &(start, bytes) in &self.mapped {
                let _ = cuda!(in self.context, cuMemUnmap(start, bytes));
            }
            let _ = cuda!(in self.context, cuMemAddressFree(self.address, self.bytes));
        }
    }
}
