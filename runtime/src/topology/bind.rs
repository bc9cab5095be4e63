//! Binds threads to CPUs and pages to nodes.

use std::sync::Once;

use hwlocality::bitmap::BitmapIndex;
use hwlocality::cpu::binding::CpuBindingFlags;
use hwlocality::cpu::cpuset::CpuSet;
use hwlocality::memory::binding::{MemoryBindingFlags, MemoryBindingPolicy};
use hwlocality::memory::nodeset::NodeSet;

use super::Topology;
use crate::{Error, Result};

fn indices(ids: &[usize]) -> impl Iterator<Item = BitmapIndex> {
    ids.iter().filter_map(|&id| id.try_into().ok())
}

impl Topology {
    /// Keeps the calling thread on these CPUs. Work is only slower if that is denied.
    pub(crate) fn bind_thread(&self, cpus: &[usize]) {
        static WARNING: Once = Once::new();
        let set: CpuSet = indices(cpus).collect();
        if let Err(error) = self.hwloc.bind_cpu(&set, CpuBindingFlags::THREAD) {
            WARNING.call_once(|| tracing::warn!("threads run unpinned: {error}"));
        }
    }

    /// Binds untouched pages to one node, or interleaves them over several.
    pub(crate) fn bind_pages(&self, pages: &[u8], nodes: &[usize], required: bool) -> Result<()> {
        let refused = |cause| {
            Error::unavailable(
                format!("could not bind memory to nodes {nodes:?}: {cause}"),
                "allow mbind (in Docker, with --cap-add SYS_NICE)",
            )
        };
        // hwloc would report success, and do nothing.
        if !self.hwloc.is_this_system() {
            return Err(refused("the topology is not this machine's".to_owned()));
        }
        let policy = if nodes.len() == 1 { MemoryBindingPolicy::Bind } else { MemoryBindingPolicy::Interleave };
        let flags = if required { MemoryBindingFlags::STRICT } else { MemoryBindingFlags::empty() };
        let set: NodeSet = indices(nodes).collect();
        self.hwloc.bind_memory_area(pages, &set, policy, flags).map_err(|error| refused(error.to_string()))
    }

    /// Moves any of these touched pages that overflowed into a GPU's memory back to the host.
    ///
    /// Linux lets a preferred or interleaved node overflow to any other, and does so even before it drops cached files.
    pub(crate) fn move_to_allowed_nodes(&self, pages: &[u8]) -> Result<()> {
        if self.off_limits_nodes.is_empty() {
            return Ok(());
        }
        let allowed: NodeSet = indices(&Vec::from_iter(self.nodes.iter().map(|node| node.id))).collect();
        let flags = MemoryBindingFlags::STRICT | MemoryBindingFlags::MIGRATE;
        self.hwloc.bind_memory_area(pages, &allowed, MemoryBindingPolicy::Bind, flags).map_err(|error| {
            Error::unavailable(format!("the host's own nodes have no room for all pages: {error}"), "use less memory")
        })
    }
}
