//! The machine: sockets, NUMA nodes, caches, CPUs and GPUs, by the operating system's numbers.
//!
//! ```
//! use crosslane_runtime::topology::Topology;
//!
//! let machine = Topology::synthetic("package:2 numa:1(memory=8GB) core:4 pu:2")?;
//! assert_eq!(machine.nodes().len(), 2);
//! assert_eq!(machine.cpus()[8].node, 1);
//! # Ok::<(), crosslane_runtime::Error>(())
//! ```

mod bind;
mod discover;

use std::collections::BTreeMap;

/// The parts of a machine that the process may use.
pub struct Topology {
    hwloc: hwlocality::Topology,
    nodes: Vec<Node>,
    gpu_memory_nodes: Vec<usize>,
    off_limits_nodes: Vec<usize>,
    cpus: Vec<Cpu>,
    caches: Vec<Cache>,
    gpus: Vec<PciGpu>,
    distances: BTreeMap<(usize, usize), u64>,
}

/// A NUMA node that can hold host data.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// Its number.
    pub id: usize,
    /// Its socket, unless it is attached to the machine as a whole.
    pub socket: Option<usize>,
    /// The allowed CPUs that are local to it. There may be none.
    pub cpus: Vec<usize>,
    /// Its size, or 0 if a topology's file does not state it.
    pub memory_bytes: u64,
}

/// A hardware thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cpu {
    /// Its number.
    pub id: usize,
    /// Its core, numbered across the machine. SMT siblings share one.
    pub core: usize,
    /// Its socket.
    pub socket: usize,
    /// Its own node, or the nearest allowed one if it has no memory of its own.
    pub node: usize,
}

/// One level of data cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cache {
    /// 1 for the L1, and so on.
    pub level: usize,
    /// The size of one such cache.
    pub bytes: u64,
    /// How many CPUs share one.
    pub shared_by: usize,
}

/// An NVIDIA GPU on the PCI bus, whether or not CUDA can use it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PciGpu {
    /// Its address, such as `0000:3b:00.0`.
    pub pci: String,
    /// Its nearest node.
    pub node: usize,
}

impl Topology {
    /// The allowed nodes with host memory, in order. There is at least one.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The nodes that are really a GPU's memory. Host data never goes there.
    pub fn gpu_memory_nodes(&self) -> &[usize] {
        &self.gpu_memory_nodes
    }

    /// The nodes whose memory Linux counts as free, but which are a GPU's or lie outside the process's cpuset.
    pub(crate) fn off_limits_nodes(&self) -> &[usize] {
        &self.off_limits_nodes
    }

    /// The allowed CPUs, in order. There is at least one.
    pub fn cpus(&self) -> &[Cpu] {
        &self.cpus
    }

    /// The data caches of the first CPU, smallest first.
    pub fn caches(&self) -> &[Cache] {
        &self.caches
    }

    /// The GPUs, in PCI order.
    pub fn gpus(&self) -> &[PciGpu] {
        &self.gpus
    }

    /// The firmware's relative distance between two nodes, where 10 is local.
    pub fn distance(&self, from: usize, to: usize) -> u64 {
        const LOCAL: u64 = 10;
        const REMOTE: u64 = 20;
        self.distances.get(&(from, to)).copied().unwrap_or(if from == to { LOCAL } else { REMOTE })
    }

    #[cfg(test)]
    pub(crate) fn with_distances(self, distances: impl Into<BTreeMap<(usize, usize), u64>>) -> Self {
        Self { distances: distances.into(), ..self }
    }

    /// The nodes that have workers, in order.
    pub fn worker_nodes(&self) -> Vec<usize> {
        let ids = self.nodes.iter().map(|node| node.id);
        ids.filter(|&id| self.cpus.iter().any(|cpu| cpu.node == id)).collect()
    }

    /// The CPUs of the node with workers that is nearest to `node`.
    pub(crate) fn cpus_near(&self, node: usize) -> Vec<usize> {
        let nearest = self.worker_nodes().into_iter().min_by_key(|&id| self.distance(node, id));
        self.cpus.iter().filter(|cpu| Some(cpu.node) == nearest).map(|cpu| cpu.id).collect()
    }

    /// The CPU that the calling thread is running on.
    pub(crate) fn current_cpu(&self) -> Cpu {
        // SAFETY: the call has no preconditions.
        let current = usize::try_from(unsafe { libc::sched_getcpu() }).ok();
        *self.cpus.iter().find(|cpu| Some(cpu.id) == current).unwrap_or(&self.cpus[0])
    }
}

impl std::fmt::Debug for Topology {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Topology");
        fields.field("nodes", &self.nodes).field("gpus", &self.gpus).finish_non_exhaustive()
    }
}
