//! Host memory straight from the kernel: mapped, bound, touched and, if asked, pinned.
//!
//! Pinning this way is several times faster than `cuMemHostAlloc`, and lets us choose the nodes
//! and the page size.

use std::ffi::c_void;
use std::sync::{Arc, Once};

use cudarc::driver::sys;

use super::available::{free_huge_pages, host_available, huge_page_allowance, node_available};
use super::{Location, Pages, Placement, Site};
use crate::gpu::{Context, cuda};
use crate::topology::Topology;
use crate::{Error, Result};

pub(crate) fn small_page_bytes() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Resident, zeroed pages.
pub(super) struct Mapping {
    // Declared first, so that the pages are unpinned before they are unmapped.
    _registration: Option<Registration>,
    _reservation: Reservation,
    pub(super) address: usize,
    pub(super) bytes: usize,
    pub(super) bound: bool,
}

impl Mapping {
    pub(super) fn new(bytes: usize, site: &Site, topology: &Topology) -> Result<Self> {
        let placement = &site.placement;
        let bytes = bytes.next_multiple_of(placement.pages.bytes());
        let runs: Vec<Run> = (placement.runs(bytes).into_iter())
            .map(|(run, location)| match location {
                Location::Node(node) => (run, vec![node]),
                _ => (run, topology.worker_nodes()),
            })
            .collect();
        check_room(bytes, &runs, placement, topology)?;

        let reservation = Reservation::new(bytes, placement.pages)?;
        let address = reservation.address.next_multiple_of(placement.pages.bytes());
        // SAFETY: the reservation covers these bytes, which are zero and ours alone.
        let pages = unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes) };
        let binding = (runs.iter())
            .try_for_each(|(run, nodes)| topology.bind_pages(&pages[run.clone()], nodes, placement.required));
        match &binding {
            Err(error) if placement.required => return Err(error.clone()),
            Err(error) => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| tracing::warn!("memory stays unbound: {error}"));
            }
            Ok(()) => {}
        }
        touch(pages, topology);
        if binding.is_ok() {
            topology.move_to_allowed_nodes(pages)?;
        }
        // SAFETY: the reservation outlives the registration, by the order of the fields.
        let pin = |context| unsafe { Registration::new(context, address, bytes) };
        Ok(Self {
            _registration: site.context.as_ref().map(pin).transpose()?,
            _reservation: reservation,
            address,
            bytes,
            bound: binding.is_ok(),
        })
    }
}

type Run = (std::ops::Range<usize>, Vec<usize>);

/// Refuses what would end in `SIGBUS` or the out-of-memory killer at first touch.
fn check_room(bytes: usize, runs: &[Run], placement: &Placement, topology: &Topology) -> Result<()> {
    let out_of_memory = |needed, free| Err(Error::out_of_memory(placement.memory, needed, free));
    let reserved_pages = matches!(placement.pages, Pages::Huge2MiB | Pages::Huge1GiB);
    let page = placement.pages.bytes();
    let free = if reserved_pages { huge_page_allowance(page).unwrap_or(u64::MAX) } else { host_available(topology) };
    if bytes as u64 > free {
        return out_of_memory(bytes as u64, free);
    }
    for &node in runs.iter().flat_map(|run| &run.1) {
        let on_node = runs.iter().filter(|run| run.1.contains(&node));
        let needed: u64 = on_node.map(|(run, nodes)| run.len().div_ceil(nodes.len()) as u64).sum();
        if reserved_pages && needed > free_huge_pages(node, page) {
            let (count, kib) = (needed.div_ceil(page as u64), page >> 10);
            return Err(Error::unavailable(
                format!("node {node} has fewer than {count} free huge pages of {kib} KiB"),
                format!("reserve them in /sys/devices/system/node/node{node}/hugepages/hugepages-{kib}kB/nr_hugepages"),
            ));
        }
        if let Some(free) = node_available(node).filter(|&free| placement.required && !reserved_pages && needed > free)
        {
            return out_of_memory(needed, free);
        }
    }
    Ok(())
}

/// Faults every page in. The kernel zeroes each one, which is worth several threads.
fn touch(pages: &mut [u8], topology: &Topology) {
    const BYTES_PER_THREAD: usize = 32 << 20;
    let step = small_page_bytes();
    let touch_all = |part: &mut [u8]| {
        for byte in part.iter_mut().step_by(step) {
            // SAFETY: a reference is valid for a write. It is volatile so that it is not elided.
            unsafe { std::ptr::write_volatile(byte, 0) };
        }
    };
    let part = pages.len().div_ceil(topology.cpus().len()).next_multiple_of(BYTES_PER_THREAD);
    if part >= pages.len() {
        return touch_all(pages);
    }
    let anywhere: &Vec<_> = &topology.cpus().iter().map(|cpu| cpu.id).collect();
    std::thread::scope(|scope| {
        for part in pages.chunks_mut(part) {
            scope.spawn(move || {
                // A pinned worker's children would inherit its one CPU.
                topology.bind_thread(anywhere);
                touch_all(part);
            });
        }
    });
}

/// A range of addresses with room for `bytes` at the alignment of its pages.
struct Reservation {
    address: usize,
    bytes: usize,
}

impl Reservation {
    fn new(bytes: usize, pages: Pages) -> Result<Self> {
        let (bytes, flags, advice) = match pages {
            Pages::Small => (bytes, 0, libc::MADV_NOHUGEPAGE),
            Pages::Transparent => (bytes + pages.bytes(), 0, libc::MADV_HUGEPAGE),
            Pages::Huge2MiB => (bytes, libc::MAP_HUGETLB | libc::MAP_HUGE_2MB, libc::MADV_NORMAL),
            Pages::Huge1GiB => (bytes, libc::MAP_HUGETLB | libc::MAP_HUGE_1GB, libc::MADV_NORMAL),
        };
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping aliases nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Error::system(format!("mmap of {bytes} bytes"), std::io::Error::last_os_error()));
        }
        // SAFETY: the range is ours. Advice may be refused; `Residence` shows what was granted.
        unsafe { libc::madvise(start, bytes, advice) };
        Ok(Self { address: start as usize, bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and its users are gone.
        unsafe { libc::munmap(self.address as *mut c_void, self.bytes) };
    }
}

/// Host memory that is pinned for every GPU until this is dropped.
pub(crate) struct Registration {
    context: Arc<Context>,
    address: usize,
}

impl Registration {
    /// # Safety
    /// The range must stay mapped, and no stream may still use it when this is dropped.
    pub(crate) unsafe fn new(context: &Arc<Context>, address: usize, bytes: usize) -> Result<Self> {
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: passed on to the caller.
        let registered = unsafe { cuda!(in context, cuMemHostRegister_v2(address as *mut c_void, bytes, flags)) };
        registered.map_err(|error| explain_registration(error, bytes))?;
        Ok(Self { context: context.clone(), address })
    }
}

/// Drivers of release 580 keep 16 bytes for each small page of a registration in one table, which Linux limits
/// to 2 GiB. They then report a lack of memory, however much is free.
fn explain_registration(error: Error, bytes: usize) -> Error {
    const REFUSED_FROM: usize = 512 << 30;
    match error {
        Error::Cuda { call, cause, fault: false } if bytes >= REFUSED_FROM => {
            let cause = format!(
                "{cause}; drivers of release 580 cannot pin 512 GiB or more in one piece, and this has {}, \
                 so split the data into more chunks",
                bytesize::ByteSize(bytes as u64)
            );
            Error::Cuda { call, cause, fault: false }
        }
        other => other,
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: `new` registered this address.
        let _ = unsafe { cuda!(in self.context, cuMemHostUnregister(self.address as *mut c_void)) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_registration_of_512_gib_names_the_drivers_limit() {
        let refusal = || Error::Cuda { call: "register".into(), cause: "out of memory".into(), fault: false };
        assert!(explain_registration(refusal(), 512 << 30).to_string().contains("512 GiB or more in one piece"));
        assert_eq!(explain_registration(refusal(), 511 << 30), refusal());
    }
}
