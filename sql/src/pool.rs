//! Accounts the engine's host memory to DataFusion's pool.

use std::sync::Arc;

use crosslane_operators::query::LazyTable;
use crosslane_runtime::Runtime;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

pub(crate) fn reservation(pool: &Arc<dyn MemoryPool>) -> MemoryReservation {
    MemoryConsumer::new("Crosslane").register(pool)
}

/// A runtime each of whose buffers on the host has a reservation in the pool for as long as it lives. That may pass the
/// pool's limit, which makes DataFusion's operators spill. Ours cannot spill to disk, and would fail where theirs succeed.
pub(crate) fn accounted(runtime: &Runtime, pool: &Arc<dyn MemoryPool>) -> Runtime {
    let all = reservation(pool);
    runtime.accounted(move |bytes| {
        let own = all.new_empty();
        own.grow(bytes as usize);
        Ok(own)
    })
}

/// A table whose portions leave most of the pool's limit to the query.
pub(crate) fn within(pool: &Arc<dyn MemoryPool>, table: LazyTable) -> LazyTable {
    if let MemoryLimit::Finite(bytes) = pool.memory_limit() { table.portion_bytes(bytes as u64 / 12) } else { table }
}
