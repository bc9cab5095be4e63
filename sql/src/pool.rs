//! Accounts the engine's host memory to DataFusion's pool.

use std::sync::Arc;

use crosslane_operators::query::LazyTable;
use crosslane_runtime::memory::Memory;
use crosslane_runtime::{Error, Runtime};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

pub(crate) fn reservation(pool: &Arc<dyn MemoryPool>) -> MemoryReservation {
    MemoryConsumer::new("Crosslane").register(pool)
}

fn limit(pool: &Arc<dyn MemoryPool>) -> Option<u64> {
    if let MemoryLimit::Finite(bytes) = pool.memory_limit() { Some(bytes as u64) } else { None }
}

/// A runtime each of whose buffers on the host has a reservation in the pool for as long as it lives.
pub(crate) fn accounted(runtime: &Runtime, pool: &Arc<dyn MemoryPool>) -> Runtime {
    let (all, pool) = (reservation(pool), pool.clone());
    runtime.accounted(move |bytes| {
        let free = || limit(&pool).map_or(0, |limit| limit.saturating_sub(pool.reserved() as u64));
        let own = all.new_empty();
        own.try_grow(bytes as usize).map(|()| own).map_err(|_| Error::out_of_memory(Memory::Pageable, bytes, free()))
    })
}

/// A table whose portions leave most of the pool's limit to the query.
pub(crate) fn within(pool: &Arc<dyn MemoryPool>, table: LazyTable) -> LazyTable {
    limit(pool).into_iter().fold(table, |table, limit| table.portion_bytes(limit / 12))
}
