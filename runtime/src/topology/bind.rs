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
        const MPOL_MF_STRICT_AND_MOVE: libc::c_ulong = 1 | 2;
        if self.off_limits_nodes.is_empty() {
            return Ok(());
        }
        // The kernel reads one bit less than it is told, so the mask has a word to spare.
        let mut allowed = vec![0u64; self.nodes.iter().map(|node| node.id).max().unwrap_or(0) / 64 + 2];
        self.nodes.iter().for_each(|node| allowed[node.id / 64] |= 1 << (node.id % 64));
        let (policy, mask, bits) = (libc::MPOL_BIND as libc::c_ulong, allowed.as_ptr(), 64 * allowed.len());
        // SAFETY: the mask has that many bits, and moving pages keeps their contents. hwlocality refuses to migrate an area.
        let status = unsafe {
            libc::syscall(libc::SYS_mbind, pages.as_ptr(), pages.len(), policy, mask, bits, MPOL_MF_STRICT_AND_MOVE)
        };
        if status == 0 {
            return Ok(());
        }
        let cause = format!("the host's own nodes have no room for all pages: {}", std::io::Error::last_os_error());
        Err(Error::unavailable(cause, "use less memory"))
    }
}
