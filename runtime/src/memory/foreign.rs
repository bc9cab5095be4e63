//! Device memory from the host program's own allocator.

use std::sync::Arc;

use super::pool::Block;
use super::{ALIGNMENT, Memory};
use crate::{Error, Result};

/// A source of one GPU's memory, such as a framework's caching allocator. See [`Gpu::use_allocator`](crate::gpu::Gpu::use_allocator).
///
/// # Safety
/// What `allocate` gives must be memory of that GPU's context, and no work that is still queued may use it. Nothing else
/// may use it until it is freed.
pub unsafe trait DeviceAllocator: Send + Sync + 'static {
    /// The address of so many bytes, which must be a multiple of [`ALIGNMENT`], or `None` if there is no room.
    fn allocate(&self, bytes: usize) -> Option<u64>;

    /// Takes back what `allocate` gave for so many bytes. No stream uses it any longer.
    ///
    /// # Safety
    /// It must be called once for each allocation.
    unsafe fn free(&self, address: u64, bytes: usize);

    /// The bytes that it could still provide. Budgets follow this.
    fn free_bytes(&self) -> u64;
}

struct Allocation {
    allocator: Arc<dyn DeviceAllocator>,
    address: u64,
    bytes: usize,
}

pub(super) fn allocate(allocator: &Arc<dyn DeviceAllocator>, bytes: usize) -> Result<Block> {
    let refusal = || Error::out_of_memory(Memory::Device, bytes as u64, allocator.free_bytes());
    let address = allocator.allocate(bytes).ok_or_else(refusal)?;
    let owner = Box::new(Allocation { allocator: allocator.clone(), address, bytes });
    crate::require!(
        address.is_multiple_of(ALIGNMENT as u64),
        "the program's allocator gave the address {address:#x}, which is no multiple of {ALIGNMENT}"
    );
    Ok(Block { address: address as usize, owner })
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this allocator gave the memory, and no stream uses a buffer that can be dropped.
        unsafe { self.allocator.free(self.address, self.bytes) };
    }
}
