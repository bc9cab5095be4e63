//! Asks the kernel where a buffer's pages really are.

use std::collections::BTreeMap;

use super::{Buffer, Location, Memory, small_page_bytes};
use crate::Pod;

/// What a buffer obtained, which may be less than its placement asked for.
///
/// CUDA has no query for where unified pages are, so for them only `memory` is filled in.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Residence {
    /// The kind of memory.
    pub memory: Memory,
    /// Whether the host pages are bound to the nodes that were asked for.
    pub bound: bool,
    /// The bytes at each location, estimated from a sample of pages. Host pages count under
    /// [`Location::Host`] if the kernel will not name their node.
    pub bytes: BTreeMap<Location, u64>,
    /// The share of the mapping around the buffer that is on huge pages, from 0 to 1.
    pub huge_page_share: f64,
}

impl<T: Pod> Buffer<T> {
    /// Where the pages are now.
    pub fn residence(&self) -> Residence {
        let view = self.view();
        let mut residence =
            Residence { memory: self.placement().memory, bound: view.site.bound, ..Residence::default() };
        match residence.memory {
            _ if view.bytes() == 0 => {}
            Memory::Unified => {}
            Memory::Device | Memory::Hybrid => {
                let sized =
                    |(run, location): (std::ops::Range<usize>, _)| (location, (run.len() * size_of::<T>()) as u64);
                residence.bytes = self.locations().into_iter().map(sized).collect();
            }
            Memory::Pageable | Memory::Pinned => {
                residence.bytes = sample_nodes(view.address, view.bytes());
                residence.huge_page_share = huge_page_share(view.address).unwrap_or(0.0);
            }
        }
        residence
    }
}

fn sample_nodes(address: usize, bytes: usize) -> BTreeMap<Location, u64> {
    const SAMPLES: usize = 4096;
    // An odd step visits the nodes of an interleaved buffer alike.
    let step = ((bytes / small_page_bytes() / SAMPLES) | 1) * small_page_bytes();
    let pages: Vec<usize> = (address..address + bytes).step_by(step).collect();
    let mut nodes = vec![-1i32; pages.len()];
    // SAFETY: with no target nodes, the call only writes one status for each address.
    unsafe { libc::syscall(libc::SYS_move_pages, 0, pages.len(), pages.as_ptr(), 0usize, nodes.as_mut_ptr(), 0) };
    let mut totals = BTreeMap::new();
    for (page, node) in pages.into_iter().zip(nodes) {
        let location = usize::try_from(node).map_or(Location::Host, Location::Node);
        *totals.entry(location).or_default() += step.min(address + bytes - page) as u64;
    }
    totals
}

fn huge_page_share(address: usize) -> Option<f64> {
    let holds_address = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let hex = |digits| usize::from_str_radix(digits, 16).ok();
        Some((hex(start)?..hex(rest.split(' ').next()?)?).contains(&address))
    };
    let smaps = std::fs::read_to_string("/proc/self/smaps").ok()?;
    let entry = smaps.lines().skip_while(|line| holds_address(line) != Some(true));
    let kib =
        |name| entry.clone().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse::<f64>().ok();
    let reserved = kib("Private_Hugetlb:")?;
    Some((kib("AnonHugePages:")? + reserved) / (kib("Rss:")? + reserved).max(1.0))
}
