//! The CPUs and GPUs that an [`Execution`] allows.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Demand, Execution, Transfer};
use crate::gpu::Gpu;
use crate::memory::{Charge, GpuCache, Memory, Meter};
use crate::topology::{Cpu, Topology};
use crate::{Error, Result, Runtime, lock, require};

/// What a job has of a GPU for one worker. The budget lasts for the whole job.
pub(super) struct GpuLease {
    pub(super) gpu: Gpu,
    pub(super) budget: Arc<Meter>,
    pub(super) transfer: Transfer,
    cache: Option<GpuCache>,
}

impl GpuLease {
    /// Counts memory toward the budget. The cache's idle copies must fit beside it, and give way if they do not.
    pub(super) fn charge(&self, bytes: u64) -> Result<Charge> {
        let charge = self.budget.charge(bytes)?;
        let unused = self.budget.limit().saturating_sub(self.budget.current());
        // Adding up a cache takes a while, and is needless while the budget could hold all that the GPU has in use.
        if let Some(cache) = self.cache.as_ref().filter(|_| self.gpu.pool(Memory::Device).usage().current > unused) {
            let shelf = cache.shelf(&self.gpu);
            let mut shelf = lock(&shelf);
            let excess = shelf.idle_bytes().saturating_sub(unused);
            shelf.evict(excess, u64::MAX);
        }
        Ok(charge)
    }
}

/// The allowed CPUs, ordered so that every prefix is spread over the nodes and then the cores.
pub(super) fn cpus(topology: &Topology, execution: &Execution) -> Result<Vec<Cpu>> {
    let mut cpus = topology.cpus().to_vec();
    if let Some(chosen) = &execution.cpus {
        let allowed: Vec<_> = cpus.iter().map(|cpu| cpu.id).collect();
        if let Some(id) = chosen.iter().find(|id| !allowed.contains(id)) {
            let cause = format!("CPU {id} does not exist or is not allowed");
            return Err(Error::unavailable(cause, format!("the allowed CPUs are {allowed:?}")));
        }
        cpus.retain(|cpu| chosen.contains(&cpu.id));
    }
    let threads = execution.threads.unwrap_or(cpus.len());
    require!(threads > 0 && !cpus.is_empty(), "at least one CPU thread is needed");
    if threads > cpus.len() {
        let cause = format!("{threads} threads were asked for");
        return Err(Error::unavailable(cause, format!("this process has {} CPUs to run them on", cpus.len())));
    }
    if threads < cpus.len() {
        let (mut on_core, mut on_node) = (HashMap::new(), HashMap::new());
        cpus.sort_by_cached_key(|cpu| {
            let sibling = *on_core.entry(cpu.core).and_modify(|count| *count += 1).or_insert(0);
            (sibling, *on_node.entry((cpu.node, sibling)).and_modify(|count| *count += 1).or_insert(0))
        });
        cpus.truncate(threads);
    }
    Ok(cpus)
}

/// The ordinal of each GPU worker.
pub(super) fn gpu_ordinals(runtime: &Runtime, execution: &Execution) -> Result<Vec<usize>> {
    let count = runtime.check_cuda().and_then(|()| runtime.gpu_count())?;
    let ordinals = execution.gpus.clone().unwrap_or_else(|| (0..count).collect());
    require!(!ordinals.is_empty(), "the list of GPUs is empty");
    Ok(ordinals)
}

pub(super) fn gpus(runtime: &Runtime, execution: &Execution, demand: &Demand) -> Result<Vec<GpuLease>> {
    let ordinals = gpu_ordinals(runtime, execution)?;
    let smallest = demand.smallest_gpu_bytes;
    let lease = |&ordinal: &usize| {
        let gpu = runtime.gpu(ordinal)?.clone();
        demand.inputs.iter().try_for_each(|(placement, _)| execution.transfer.check(&gpu, placement))?;
        let share = gpu.recently_free_memory()? / ordinals.iter().filter(|&&other| other == ordinal).count() as u64;
        match execution.gpu_memory {
            Some(budget) if budget < smallest => Err(Error::BudgetTooSmall { budget, smallest }),
            _ if share < smallest => Err(Error::out_of_memory(Memory::Device, smallest, share)),
            budget => {
                let budget = Meter::new(Memory::Device, share.min(budget.unwrap_or(u64::MAX)));
                Ok(GpuLease { gpu, budget, transfer: execution.transfer, cache: execution.cache.clone() })
            }
        }
    };
    ordinals.iter().map(lease).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_threads_spread_over_nodes_and_avoid_smt_siblings() {
        let topology = Topology::synthetic("package:2 numa:1 core:2 pu:2").unwrap();
        let ids = |threads| {
            let cpus = cpus(&topology, &Execution::default().threads(threads)).unwrap();
            cpus.iter().map(|cpu| cpu.id).collect::<Vec<_>>()
        };
        assert_eq!(ids(2), [0, 4]);
        assert_eq!(ids(5), [0, 4, 2, 6, 1]);
    }
}
