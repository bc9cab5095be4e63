//! Keeps mapped host memory, and hands it out in pieces.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::mapping::Mapping;
use super::pool::{Allocator, Block};
use super::{Memory, Numa, Placement, Site};
use crate::topology::Topology;
use crate::{Error, Result, lock};

/// Serves both the pageable and the pinned pool, so that either can take the other's idle memory.
pub(crate) struct HostAllocator {
    topology: Arc<Topology>,
    slabs: Mutex<Vec<Slab>>,
    /// Held while growing, so that two threads cannot both count on the same free memory.
    growing: Mutex<()>,
    growth_times: Mutex<[Duration; 2]>,
}

struct Slab {
    mapping: Mapping,
    placement: Placement,
    /// The length of each free range, by its address.
    free: BTreeMap<usize, usize>,
    /// The same ranges, each as its length and its address.
    by_length: BTreeSet<(usize, usize)>,
}

/// A piece of a slab, which returns to it on drop.
struct Lease {
    allocator: Arc<HostAllocator>,
    address: usize,
    bytes: usize,
}

impl HostAllocator {
    pub(crate) fn new(topology: Arc<Topology>) -> Arc<Self> {
        Arc::new(Self { topology, slabs: Mutex::default(), growing: Mutex::default(), growth_times: Mutex::default() })
    }

    /// Cuts `bytes` from the smallest free range that holds them.
    fn take(&self, bytes: usize, site: &mut Site) -> Option<usize> {
        let mut slabs = lock(&self.slabs);
        let serving = slabs.iter().enumerate().filter(|(_, slab)| slab.serves(bytes, &site.placement));
        let fitting = serving.filter_map(|(index, slab)| Some((slab.by_length.range((bytes, 0)..).next()?, index)));
        let (&(len, address), index) = fitting.min_by_key(|((len, _), _)| len)?;
        let slab = &mut slabs[index];
        slab.remove_range(address);
        if len > bytes {
            slab.add_range(address + bytes, len - bytes);
        }
        site.bound = slab.mapping.bound;
        Some(address)
    }

    fn take_or_grow(&self, bytes: usize, site: &mut Site) -> Result<usize> {
        let _growing = lock(&self.growing);
        loop {
            if let Some(address) = self.take(bytes, site) {
                return Ok(address);
            }
            let (start, memory) = (Instant::now(), site.placement.memory);
            let mapping = match Mapping::new(self.slab_bytes(bytes, &site.placement), site, &self.topology) {
                Err(Error::OutOfMemory { .. } | Error::Unavailable { .. }) => {
                    self.release_idle(|_| true);
                    Mapping::new(bytes, site, &self.topology)
                }
                other => other,
            }?;
            let (free, by_length) = Default::default();
            let mut slab = Slab { mapping, placement: site.placement.clone(), free, by_length };
            slab.add_range(slab.mapping.address, slab.mapping.bytes);
            lock(&self.slabs).push(slab);
            lock(&self.growth_times)[usize::from(memory == Memory::Pinned)] += start.elapsed();
        }
    }

    /// Small requests share a slab that grows with the pool, in whole multiples of the request.
    fn slab_bytes(&self, bytes: usize, placement: &Placement) -> usize {
        const LARGEST_SHARED: usize = 256 << 20;
        if matches!(placement.numa, Numa::Shares(_)) {
            return bytes;
        }
        let shared = (self.reserved(placement.memory) as usize / 8).clamp(2 << 20, LARGEST_SHARED);
        (shared / bytes).max(1) * bytes
    }

    fn release_idle(&self, chosen: impl Fn(&Slab) -> bool) {
        let idle: Vec<_> = lock(&self.slabs).extract_if(.., |slab| slab.is_idle() && chosen(slab)).collect();
        // Unpinning can wait for the GPU, so it happens outside the lock.
        drop(idle);
    }
}

impl Slab {
    fn is_idle(&self) -> bool {
        self.free.get(&self.mapping.address) == Some(&self.mapping.bytes)
    }

    /// Shares are fractions of a whole mapping, so such a slab serves one buffer of its own size.
    fn serves(&self, bytes: usize, placement: &Placement) -> bool {
        self.placement == *placement
            && (!matches!(placement.numa, Numa::Shares(_))
                || self.is_idle() && self.mapping.bytes == bytes.next_multiple_of(placement.pages.bytes()))
    }

    fn add_range(&mut self, address: usize, bytes: usize) {
        self.free.insert(address, bytes);
        self.by_length.insert((bytes, address));
    }

    /// Gives the length of the free range that began at this address, or 0 if none did.
    fn remove_range(&mut self, address: usize) -> usize {
        self.free.remove(&address).inspect(|&bytes| _ = self.by_length.remove(&(bytes, address))).unwrap_or(0)
    }

    fn give_back(&mut self, mut address: usize, mut bytes: usize) {
        bytes += self.remove_range(address + bytes);
        if let Some((&before, &len)) = self.free.range(..address).next_back()
            && before + len == address
        {
            (address, bytes) = (before, bytes + self.remove_range(before));
        }
        self.add_range(address, bytes);
    }
}

impl Allocator for HostAllocator {
    fn allocate(self: Arc<Self>, bytes: usize, site: &mut Site) -> Result<Block> {
        let address = self.take(bytes, site).map_or_else(|| self.take_or_grow(bytes, site), Ok)?;
        Ok(Block { address, owner: Box::new(Lease { allocator: self, address, bytes }) })
    }

    fn reserved(&self, memory: Memory) -> u64 {
        let slabs = lock(&self.slabs);
        slabs.iter().filter(|slab| slab.placement.memory == memory).map(|slab| slab.mapping.bytes as u64).sum()
    }

    fn growth_time(&self, memory: Memory) -> Duration {
        lock(&self.growth_times)[usize::from(memory == Memory::Pinned)]
    }

    fn trim(&self, memory: Memory) {
        self.release_idle(|slab| slab.placement.memory == memory);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let holds = |slab: &&mut Slab| self.address.wrapping_sub(slab.mapping.address) < slab.mapping.bytes;
        if let Some(slab) = lock(&self.allocator.slabs).iter_mut().find(holds) {
            slab.give_back(self.address, self.bytes);
        }
    }
}
