//! Where a buffer should live.

use std::ops::Range;

use crate::topology::Topology;
use crate::{Error, Result, require};

/// A kind of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Memory {
    /// Ordinary host memory.
    #[default]
    Pageable,
    /// Host memory that every GPU can reach and copy at the link's rate.
    Pinned,
    /// Memory that the driver migrates between the host and the GPU.
    Unified,
    /// A GPU's own memory.
    Device,
    /// One range of addresses that starts in a GPU's memory and goes on in the host's.
    Hybrid,
}

impl Memory {
    /// Whether a CPU may read and write it.
    pub fn is_host_accessible(self) -> bool {
        !matches!(self, Self::Device | Self::Hybrid)
    }
}

impl std::fmt::Display for Memory {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Which nodes hold host pages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Numa {
    /// The calling thread's node for pageable memory, and the GPU's nearest node otherwise.
    #[default]
    Local,
    /// This node.
    Node(usize),
    /// Page by page over the nodes that have workers.
    Interleave,
    /// One run of pages for each `(node, weight)`, in order, in proportion to the weights.
    Shares(Vec<(usize, u32)>),
}

/// The size of host pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pages {
    /// The system's base pages.
    Small,
    /// Huge pages where the kernel grants them.
    #[default]
    Transparent,
    /// Reserved 2 MiB pages.
    Huge2MiB,
    /// Reserved 1 GiB pages.
    Huge1GiB,
}

/// The processor that some data is nearest to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Location {
    /// On the host, on no one node.
    Host,
    /// On this NUMA node.
    Node(usize),
    /// In this GPU's memory.
    Gpu(usize),
}

/// Where a buffer should live.
///
/// ```
/// use crosslane_runtime::memory::{Numa, Pages, Placement};
///
/// let placement = Placement::pinned().numa(Numa::Node(1)).pages(Pages::Huge2MiB).required();
/// assert!(placement.memory.is_host_accessible());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Placement {
    /// The kind of memory.
    pub memory: Memory,
    /// The GPU that holds it, or that pinned memory is local to.
    pub gpu: usize,
    /// The nodes of its host pages.
    pub numa: Numa,
    /// The size of its host pages.
    pub pages: Pages,
    /// Whether it is an error, and not a warning, when the pages cannot be bound to their nodes.
    pub required: bool,
    /// The most that a hybrid buffer keeps on the GPU, in bytes. `None` is all that is free.
    pub gpu_bytes: Option<u64>,
}

impl Placement {
    /// This kind of memory, with defaults for the rest.
    pub fn new(memory: Memory) -> Self {
        Self { memory, ..Self::default() }
    }

    /// Ordinary host memory.
    pub fn pageable() -> Self {
        Self::new(Memory::Pageable)
    }

    /// Pinned host memory.
    pub fn pinned() -> Self {
        Self::new(Memory::Pinned)
    }

    /// Unified memory.
    pub fn unified() -> Self {
        Self::new(Memory::Unified)
    }

    /// The memory of this GPU.
    pub fn device(gpu: usize) -> Self {
        Self::new(Memory::Device).gpu(gpu)
    }

    /// Up to `gpu_bytes` on the GPU, and the rest on the host.
    pub fn hybrid(gpu_bytes: u64) -> Self {
        Self { gpu_bytes: Some(gpu_bytes), ..Self::new(Memory::Hybrid) }
    }

    /// Sets the GPU.
    pub fn gpu(self, gpu: usize) -> Self {
        Self { gpu, ..self }
    }

    /// Sets the nodes.
    pub fn numa(self, numa: Numa) -> Self {
        Self { numa, ..self }
    }

    /// Sets the page size.
    pub fn pages(self, pages: Pages) -> Self {
        Self { pages, ..self }
    }

    /// Makes the nodes a requirement, and not a preference.
    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// Checks the nodes against the machine, and replaces [`Numa::Local`] by a node.
    pub(crate) fn resolve(&self, topology: &Topology, gpu_node: Option<usize>) -> Result<Self> {
        let check = |node: usize| {
            let allowed = topology.nodes().iter().map(|node| node.id);
            if allowed.clone().any(|id| id == node) {
                return Ok(());
            }
            Err(Error::unavailable(
                format!("NUMA node {node} does not exist, has no host memory or is not allowed"),
                format!("the allowed nodes are {:?}", allowed.collect::<Vec<_>>()),
            ))
        };
        match &self.numa {
            Numa::Local => {
                let node = gpu_node.unwrap_or_else(|| topology.current_cpu().node);
                return Ok(self.clone().numa(Numa::Node(node)));
            }
            Numa::Node(node) => check(*node)?,
            Numa::Interleave => {}
            Numa::Shares(shares) => {
                require!(shares.iter().any(|share| share.1 > 0), "NUMA shares need a weight above zero");
                shares.iter().try_for_each(|share| check(share.0))?;
            }
        }
        Ok(self.clone())
    }

    /// Splits `bytes` of host memory at page boundaries into runs that each have one location.
    pub(crate) fn runs(&self, bytes: usize) -> Vec<(Range<usize>, Location)> {
        let shares = match &self.numa {
            Numa::Node(node) => return vec![(0..bytes, Location::Node(*node))],
            Numa::Local | Numa::Interleave => return vec![(0..bytes, Location::Host)],
            Numa::Shares(shares) => shares,
        };
        let page = self.pages.bytes();
        let total: u128 = shares.iter().map(|share| u128::from(share.1)).sum();
        let (mut start, mut weight_so_far) = (0, 0);
        let runs = shares.iter().map(|&(node, weight)| {
            weight_so_far += u128::from(weight);
            let pages = (bytes.div_ceil(page) as u128 * weight_so_far).div_ceil(total) as usize;
            let end = bytes.min(pages * page);
            (std::mem::replace(&mut start, end)..end, Location::Node(node))
        });
        runs.filter(|(run, _)| !run.is_empty()).collect()
    }
}

impl Pages {
    /// The unit in which such memory is mapped and bound.
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::Small => super::small_page_bytes(),
            Self::Transparent | Self::Huge2MiB => 2 << 20,
            Self::Huge1GiB => 1 << 30,
        }
    }
}
