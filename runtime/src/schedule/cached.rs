//! Fills an execution's cache, and lends its copies to a phase.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::workers::GpuLease;
use super::{Job, Worker};
use crate::memory::{ALIGNMENT, Charge, Kept, Memory, View, Wanted};
use crate::{Error, Result, lock};

/// Copies of host memory on the GPUs. They count toward the job's budgets, and stay, for as long as this does.
#[derive(Debug, Default)]
pub struct Cached {
    /// By their GPU, and the address of the original.
    copies: BTreeMap<(usize, usize), (Kept, Charge)>,
}

impl Cached {
    /// The same bytes in this GPU's memory, if one of its copies has them all.
    pub fn on_gpu(&self, ordinal: usize, memory: View<u8>) -> Option<View<'_, u8>> {
        let (&(_, address), (copy, _)) = self.copies.range((ordinal, 0)..=(ordinal, memory.address)).next_back()?;
        let start = memory.address - address;
        (is_cacheable(memory) && start + memory.len() <= copy.len())
            .then(|| copy.view().slice(start..start + memory.len()))
    }

    /// The memory that this worker should read.
    pub fn near<'a>(&'a self, worker: Worker, memory: View<'a, u8>) -> View<'a, u8> {
        if let Worker::Gpu(gpu) = worker { self.on_gpu(gpu.ordinal(), memory).unwrap_or(memory) } else { memory }
    }
}

fn is_cacheable(memory: View<u8>) -> bool {
    !memory.is_empty() && matches!(memory.placement().memory, Memory::Pageable | Memory::Pinned)
}

impl Job<'_> {
    /// Whether the execution has a [cache](super::Execution::cache) that may hold anything.
    pub fn has_cache(&self) -> bool {
        self.execution.cache.as_ref().is_some_and(|cache| cache.most_bytes() > 0)
    }

    /// Adds to `cached` the copies of some host memory that the cache has on this GPU. What an earlier job has asked for
    /// too is copied now, as far as there is room. Each memory comes with its owner, and must not change while that lives.
    pub fn find_cached<'a>(
        &self,
        ordinal: usize,
        wanted: impl IntoIterator<Item = (Weak<dyn Any + Send + Sync>, View<'a, u8>)>,
        cached: &mut Cached,
    ) -> Result<()> {
        let lease = self.gpus.iter().find(|lease| lease.gpu.ordinal() == ordinal);
        let Some((cache, lease)) = self.execution.cache.as_ref().zip(lease) else { return Ok(()) };
        let wanted: Vec<Wanted> = wanted.into_iter().filter(|(_, memory)| is_cacheable(*memory)).collect();
        let (shelf, most) = (cache.shelf(&lease.gpu), cache.most_bytes().min(lease.budget.limit() / 2));
        let answers = lock(&shelf).ask(&wanted, self.number);
        let (mut room, mut missing) = (most.saturating_sub(lock(&shelf).bytes()), Vec::new());
        let size = |(_, memory): &Wanted| memory.len().next_multiple_of(ALIGNMENT) as u64;
        let mut lend = |wanted: &Wanted, copy: Kept| {
            let place = (ordinal, wanted.1.address);
            // The copy is there already, so nothing has to make room for it.
            if let Some(charge) =
                leaves_room(lease, size(wanted)).then(|| lease.budget.charge(size(wanted)).ok()).flatten()
            {
                cached.copies.insert(place, (copy, charge));
            }
        };
        for (wanted, answer) in wanted.iter().zip(answers) {
            match answer {
                Ok(copy) => lend(wanted, copy),
                Err(earlier_call) => missing.extend((earlier_call > 0).then_some((wanted, earlier_call))),
            }
        }
        for (wanted, earlier_call) in missing {
            if (room + 1..=most).contains(&size(wanted)) {
                room += lock(&shelf).evict(size(wanted) - room, earlier_call);
            }
            if size(wanted) <= room && leaves_room(lease, size(wanted)) {
                let copy = match lease.charge(size(wanted)).and_then(|_| self.upload(lease, &[wanted.1])) {
                    Err(Error::OutOfMemory { .. }) => break,
                    other => Arc::new(other?),
                };
                room -= size(wanted);
                lock(&shelf).keep(wanted, &copy);
                lend(wanted, copy);
            }
        }
        Ok(())
    }
}

/// Whether a quarter of the budget would be left to work in.
fn leaves_room(lease: &GpuLease, bytes: u64) -> bool {
    lease.budget.current() + bytes <= lease.budget.limit() / 4 * 3
}
