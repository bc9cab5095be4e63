//! Buffers, and where they live.
//!
//! A [`Placement`] says where a [`Buffer`] should go, a [`Pool`] provides and counts the memory,
//! and a [`Residence`] says where the pages really are.

mod available;
mod buffer;
mod cache;
mod device;
#[cfg(address_sanitizer)]
mod fence;
mod foreign;
mod host;
mod hybrid;
mod mapping;
mod meter;
mod placement;
mod pool;
mod residence;
mod unified;
mod view;

use std::sync::atomic::AtomicU64;

pub use buffer::Buffer;
pub use cache::GpuCache;
pub use foreign::DeviceAllocator;
pub use placement::{Location, Memory, Numa, Pages, Placement};
pub use pool::{Pool, Usage};
pub use residence::Residence;
pub use unified::Advice;
pub use view::View;

pub(crate) use available::host_available;
pub(crate) use buffer::Site;
pub(crate) use cache::{Caches, Kept, Wanted};
pub(crate) use device::DevicePool;
pub(crate) use host::HostAllocator;
pub(crate) use hybrid::HybridAllocator;
pub(crate) use mapping::{Registration, small_page_bytes};
pub(crate) use meter::{Charge, Meter};
pub(crate) use unified::{UnifiedAllocator, prefetch};

/// Every buffer from a pool starts on a multiple of this many bytes.
pub const ALIGNMENT: usize = 256;
