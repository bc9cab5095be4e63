//! Copies of host memory that stay on a GPU from one call to the next.
//!
//! Memory is copied when a second call asks for it. It displaces only copies that have not been used since the call before
//! that, so scans that go round more than fits leave a part in place, where plain LRU would keep nothing.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use super::{ALIGNMENT, Buffer, View};
use crate::gpu::Gpu;
use crate::lock;

/// Keeps the columns that queries read again and again on the GPUs. Clones are the same cache, and the last one frees it.
///
/// Its copies give way to any other use of a GPU's memory. See [`Execution::cache`](crate::schedule::Execution::cache).
#[derive(Clone)]
pub struct GpuCache {
    most_bytes: u64,
    /// One for each GPU that it has been used with.
    shelves: Arc<Mutex<Vec<(Gpu, SharedShelf)>>>,
}

type SharedShelf = Arc<Mutex<Shelf>>;

/// The caches on one GPU.
#[derive(Default)]
pub(crate) struct Caches(Mutex<Vec<Weak<Mutex<Shelf>>>>);

/// A copy, which cannot be evicted while this is held.
pub(crate) type Kept = Arc<Buffer<u8>>;

/// Host memory, which nothing writes for as long as its owner lives.
pub(crate) type Wanted<'a> = (Weak<dyn Any + Send + Sync>, View<'a, u8>);

/// One cache's part of one GPU, by the address of each owner, and the address and the length of its memory.
#[derive(Default)]
pub(crate) struct Shelf(HashMap<[usize; 3], Entry>);

struct Entry {
    /// This also keeps the owner's address from being used again.
    owner: Weak<dyn Any + Send + Sync>,
    /// The number of the latest call that asked for it, and of the one before that or 0.
    calls: [u64; 2],
    copy: Option<Kept>,
}

fn key((owner, memory): &Wanted) -> [usize; 3] {
    [owner.as_ptr().cast::<()>() as usize, memory.address, memory.len()]
}

fn size(copy: &Kept) -> u64 {
    copy.len().next_multiple_of(ALIGNMENT) as u64
}

impl GpuCache {
    /// It holds at most so many bytes on each GPU, and at most half of the budget of the query that fills it.
    pub fn new(most_bytes: u64) -> Self {
        Self { most_bytes, shelves: Arc::default() }
    }

    /// What it holds now, on all GPUs.
    pub fn bytes(&self) -> u64 {
        lock(&self.shelves).iter().map(|(_, shelf)| lock(shelf).bytes()).sum()
    }

    pub(crate) fn most_bytes(&self) -> u64 {
        self.most_bytes
    }

    pub(crate) fn shelf(&self, gpu: &Gpu) -> Arc<Mutex<Shelf>> {
        let mut shelves = lock(&self.shelves);
        if let Some((_, shelf)) = shelves.iter().find(|(own, _)| Arc::ptr_eq(own.context(), gpu.context())) {
            return shelf.clone();
        }
        let shelf = Arc::default();
        lock(&gpu.caches().0).push(Arc::downgrade(&shelf));
        shelves.push((gpu.clone(), Arc::clone(&shelf)));
        shelf
    }
}

impl std::fmt::Debug for GpuCache {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("GpuCache").field("most_bytes", &self.most_bytes).finish_non_exhaustive()
    }
}

impl Caches {
    fn shelves(&self) -> Vec<Arc<Mutex<Shelf>>> {
        let mut all = lock(&self.0);
        all.retain(|shelf| shelf.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn idle_bytes(&self) -> u64 {
        self.shelves().iter().map(|shelf| lock(shelf).idle_bytes()).sum()
    }

    /// Frees at least so many bytes if it can, and says how many it has freed.
    pub(crate) fn evict(&self, bytes: u64) -> u64 {
        self.shelves().iter().fold(0, |freed, shelf| freed + lock(shelf).evict(bytes.saturating_sub(freed), u64::MAX))
    }
}

impl Shelf {
    fn copies(&self) -> impl Iterator<Item = &Kept> {
        self.0.values().filter_map(|entry| entry.copy.as_ref())
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.copies().map(size).sum()
    }

    pub(crate) fn idle_bytes(&self) -> u64 {
        self.copies().filter(|copy| Arc::strong_count(copy) == 1).map(size).sum()
    }

    /// Notes that the call of this number wants some memory. Gives each one's copy, or else the number of the call that
    /// wanted it before, which is 0 if none did.
    pub(crate) fn ask(&mut self, wanted: &[Wanted], call: u64) -> Vec<Result<Kept, u64>> {
        self.0.retain(|_, entry| entry.owner.strong_count() > 0);
        let ask = |wanted: &Wanted| {
            let new = || Entry { owner: wanted.0.clone(), calls: [0; 2], copy: None };
            let entry = self.0.entry(key(wanted)).or_insert_with(new);
            if entry.calls[0] != call {
                entry.calls = [call, entry.calls[0]];
            }
            entry.copy.clone().ok_or(entry.calls[1])
        };
        wanted.iter().map(ask).collect()
    }

    pub(crate) fn keep(&mut self, wanted: &Wanted, copy: &Kept) {
        self.0.entry(key(wanted)).and_modify(|entry| entry.copy = Some(copy.clone()));
    }

    /// Frees idle copies that no call from this one on has asked for, the oldest first, until so many bytes are free.
    /// Says how many it has freed.
    pub(crate) fn evict(&mut self, bytes: u64, first_spared_call: u64) -> u64 {
        let is_idle = |entry: &&mut Entry| {
            entry.calls[0] < first_spared_call && entry.copy.as_ref().is_some_and(|copy| Arc::strong_count(copy) == 1)
        };
        let (mut idle, mut freed) = (Vec::from_iter(self.0.values_mut().filter(is_idle)), 0);
        idle.sort_by_key(|entry| (entry.owner.strong_count() > 0, entry.calls[0]));
        for entry in idle {
            freed += entry.copy.take_if(|_| freed < bytes).as_ref().map_or(0, size);
        }
        freed
    }
}
