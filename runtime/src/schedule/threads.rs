//! The runtime's threads: a pinned pool of workers for each node, and helpers for staged copies.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::topology::{Cpu, Topology};
use crate::{Error, Result, lock, trace};

/// One thread copies a few GB/s while the memory is busy, and PCIe 5 carries 55.
const MOST_COPIERS: usize = 16;

/// Without optimisation, an algorithm's inlined variants share no stack slots, and take more than the usual 2 MiB.
const STACK_BYTES: usize = 16 << 20;

/// Pools start on first use.
pub(crate) struct Threads {
    topology: Arc<Topology>,
    pools: Mutex<BTreeMap<(&'static str, usize), Arc<ThreadPool>>>,
}

impl Threads {
    pub(crate) fn new(topology: Arc<Topology>) -> Self {
        Self { topology, pools: Mutex::default() }
    }

    /// Calls `work` with the index of each of `cpus`, on that CPU's own thread, and waits.
    pub(crate) fn on_each(&self, cpus: &[Cpu], work: &(dyn Fn(usize) + Sync)) -> Result<()> {
        self.on_each_while(cpus, work, &|| ())
    }

    /// The same, and the calling thread does its `own` work meanwhile.
    pub(super) fn on_each_while(&self, cpus: &[Cpu], work: &(dyn Fn(usize) + Sync), own: &dyn Fn()) -> Result<()> {
        let mut pools = Vec::new();
        for node in self.topology.worker_nodes() {
            if cpus.iter().any(|cpu| cpu.node == node) {
                let ids = self.topology.cpus_near(node);
                let indices = ids.iter().map(|&id| cpus.iter().position(|cpu| cpu.id == id)).collect();
                pools.push((self.pool("worker", node, || ids.iter().map(|&id| vec![id]).collect())?, indices));
            }
        }
        broadcast(&pools, work, own);
        Ok(())
    }

    /// Threads near a node that are apart from its workers, which may all be busy.
    pub(super) fn copiers(&self, node: usize) -> Result<Arc<ThreadPool>> {
        self.pool("copier", node, || {
            let near = self.topology.cpus_near(node);
            vec![near.clone(); near.len().min(MOST_COPIERS)]
        })
    }

    fn pool(
        &self,
        role: &'static str,
        node: usize,
        bindings: impl FnOnce() -> Vec<Vec<usize>>,
    ) -> Result<Arc<ThreadPool>> {
        let mut pools = lock(&self.pools);
        if let Some(pool) = pools.get(&(role, node)) {
            return Ok(pool.clone());
        }
        let (topology, bindings) = (self.topology.clone(), bindings());
        let pool = ThreadPoolBuilder::new()
            .num_threads(bindings.len())
            .stack_size(STACK_BYTES)
            .thread_name(move |index| format!("{role} {node}.{index}"))
            .start_handler(move |index| {
                topology.bind_thread(&bindings[index]);
                trace::name_thread();
            })
            .build()
            .map_err(|error| Error::system("starting threads", error))?;
        Ok(pools.entry((role, node)).or_insert(Arc::new(pool)).clone())
    }
}

/// Nests one scope for each pool, so that all of them run at once.
fn broadcast(pools: &[(Arc<ThreadPool>, Vec<Option<usize>>)], work: &(dyn Fn(usize) + Sync), own: &dyn Fn()) {
    let Some(((pool, indices), others)) = pools.split_first() else { return own() };
    pool.in_place_scope(|scope| {
        scope.spawn_broadcast(|_, thread| indices[thread.index()].into_iter().for_each(work));
        broadcast(others, work, own);
    });
}
