//! Limits and statistics around any source of memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::{ALIGNMENT, Buffer, Memory, Meter, Placement, Site};
use crate::gpu::Context;
use crate::{Error, Pod, Result, require};

/// A source of one or more kinds of memory.
pub(crate) trait Allocator: Send + Sync {
    /// Provides `bytes`, a multiple of [`ALIGNMENT`] above zero, and notes in `site` what it got.
    fn allocate(self: Arc<Self>, bytes: usize, site: &mut Site) -> Result<Block>;

    /// What it holds of this kind, used or not, if it keeps freed memory.
    fn reserved(&self, _: Memory) -> u64 {
        0
    }

    /// The wall time spent in getting that memory from the system.
    fn growth_time(&self, _: Memory) -> Duration {
        Duration::ZERO
    }

    /// Returns unused memory of this kind to the system.
    fn trim(&self, _: Memory) {}
}

/// An address, and the value whose `Drop` gives the memory back.
pub(crate) struct Block {
    pub(crate) address: usize,
    #[expect(dead_code, reason = "held for its `Drop`")]
    pub(crate) owner: Box<dyn Send + Sync>,
}

/// The memory of one kind, on the host or on one GPU.
///
/// Pageable, pinned and device pools keep what is freed, so only their growth is slow.
///
/// ```
/// use crosslane_runtime::{Runtime, memory::Placement};
///
/// let (runtime, host) = (Runtime::new()?, Placement::pageable());
/// let pool = runtime.pool(&host)?;
/// pool.set_limit(Some(1 << 20));
/// drop(runtime.buffer::<u8>(1 << 19, &host)?);
/// assert!(runtime.buffer::<u8>(1 << 21, &host).is_err());
/// assert_eq!((pool.usage().current, pool.usage().peak), (0, 1 << 19));
/// # Ok::<(), crosslane_runtime::Error>(())
/// ```
pub struct Pool {
    meter: Arc<Meter>,
    allocator: Arc<dyn Allocator>,
    /// The allocations up to and including one that is to fail, or 0.
    until_failure: AtomicU64,
}

/// A pool's statistics, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// In live buffers, each rounded up to [`ALIGNMENT`].
    pub current: u64,
    /// The most that `current` has been since [`Pool::reset_peak`].
    pub peak: u64,
    /// Held from the system, in use or not.
    pub reserved: u64,
    /// The wall time spent in growing.
    pub growth_time: Duration,
}

impl Usage {
    pub(crate) fn idle(&self) -> u64 {
        self.reserved - self.current
    }
}

impl Pool {
    pub(crate) fn new(memory: Memory, allocator: Arc<dyn Allocator>) -> Self {
        Self { meter: Meter::new(memory, u64::MAX), allocator, until_failure: 0.into() }
    }

    /// Its statistics now.
    pub fn usage(&self) -> Usage {
        let (memory, current) = (self.meter.memory(), self.meter.current());
        Usage {
            current,
            peak: self.meter.peak(),
            reserved: self.allocator.reserved(memory).max(current),
            growth_time: self.allocator.growth_time(memory),
        }
    }

    /// Refuses allocations that would take [`Usage::current`] past `bytes`.
    pub fn set_limit(&self, bytes: Option<u64>) {
        self.meter.set_limit(bytes.unwrap_or(u64::MAX));
    }

    /// For tests: the `nth` allocation from now, counted from 1, fails as out of memory. With 0 none does.
    ///
    /// Gives what was left of the earlier count, which is 0 once that allocation has failed.
    pub fn fail_allocation(&self, nth: u64) -> u64 {
        self.until_failure.swap(nth, Relaxed)
    }

    /// Lowers the peak to the current use.
    pub fn reset_peak(&self) {
        self.meter.reset_peak();
    }

    /// Returns unused memory to the system.
    pub fn trim(&self) {
        self.allocator.trim(self.meter.memory());
    }

    /// The bytes that the limit still allows.
    pub(crate) fn headroom(&self) -> u64 {
        self.meter.limit().saturating_sub(self.meter.current())
    }

    pub(crate) fn allocate<T: Pod>(
        &self,
        len: usize,
        placement: Placement,
        context: Option<&Arc<Context>>,
    ) -> Result<Buffer<T>> {
        const LARGEST: usize = 1 << 60;
        require!(align_of::<T>() <= ALIGNMENT, "elements may be aligned to at most {ALIGNMENT} bytes");
        let bytes = len.saturating_mul(size_of::<T>()).min(LARGEST).next_multiple_of(ALIGNMENT);
        if self.until_failure.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) == Ok(1) {
            return Err(Error::out_of_memory(self.meter.memory(), bytes as u64, 0));
        }
        let mut site = Site::new(placement, context.cloned());
        let charge = self.meter.charge(bytes as u64)?;
        let block = match bytes {
            0 => Block { address: ALIGNMENT, owner: Box::new(()) },
            #[cfg(address_sanitizer)]
            _ if site.placement.memory == Memory::Pageable => {
                let (used, bytes) = (len.saturating_mul(size_of::<T>()), bytes + super::fence::BYTES);
                super::fence::after(used, bytes, self.allocator.clone().allocate(bytes, &mut site)?)
            }
            _ => self.allocator.clone().allocate(bytes, &mut site)?,
        };
        // SAFETY: the block is aligned, large enough, and ours alone until its owner drops.
        Ok(unsafe { Buffer::from_block(block, len, site) }.keeping(charge))
    }
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Pool").field(&self.meter.memory()).field(&self.usage()).finish()
    }
}
