//! Read-only state that every worker of a phase reads at random.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::workers::GpuLease;
use super::{Job, Worker};
use crate::memory::{ALIGNMENT, Buffer, Location, Placement, View};
use crate::{Result, lock};

/// Some memory, in a place for each worker that it can read. See [`Needs::shared`](super::Needs::shared).
#[derive(Debug)]
pub struct Replicas<'a> {
    original: View<'a, u8>,
    /// Each with the workers that read it. The others read the original.
    copies: Vec<(Vec<Location>, Buffer<u8>)>,
}

impl Replicas<'_> {
    /// The memory for this worker.
    pub fn near(&self, worker: Worker) -> View<'_, u8> {
        let location = match worker {
            Worker::Cpu { node } => Location::Node(node),
            Worker::Gpu(gpu) => Location::Gpu(gpu.ordinal()),
        };
        self.copies.iter().find(|copy| copy.0.contains(&location)).map_or(self.original, |copy| copy.1.view())
    }
}

/// The CPUs of a node, or a GPU that has no copy of its own.
pub(super) struct Reader {
    pub(super) location: Location,
    pub(super) node: usize,
    /// Where the original is, if this can read it.
    pub(super) reaches: Option<Location>,
}

/// The nodes that get a copy, each with its readers.
pub(super) fn host_copies(readers: &[Reader], by_node: bool) -> BTreeMap<usize, Vec<Location>> {
    let mut copies = BTreeMap::<_, Vec<_>>::new();
    for &Reader { location, node, reaches } in readers {
        if reaches.is_none_or(|original| by_node && original != Location::Node(node)) {
            copies.entry(if by_node { node } else { readers[0].node }).or_default().push(location);
        }
    }
    copies
}

impl Job<'_> {
    /// Joins pieces end to end, on each node and GPU that runs the phases of this name.
    ///
    /// A GPU's copy counts toward its budget. If that has no room, its kernels read the copy on its node, which is pinned.
    pub fn replicate<'a>(&self, phase: &str, pieces: &[View<'a, u8>]) -> Result<Replicas<'a>> {
        self.replicas(phase, pieces, true)
    }

    /// The same, but every worker that can reach the memory reads it where it is.
    pub fn share<'a>(&self, phase: &str, memory: View<'a, u8>) -> Result<Replicas<'a>> {
        self.replicas(phase, &[memory], false)
    }

    fn replicas<'a>(&self, phase: &str, pieces: &[View<'a, u8>], copies_freely: bool) -> Result<Replicas<'a>> {
        /// More would take longer to copy to each node than reading it from afar does.
        const MOST_BYTES_PER_NODE: usize = 256 << 20;
        let (bytes, whole) =
            (pieces.iter().map(View::len).sum::<usize>(), pieces.first().filter(|_| pieces.len() == 1));
        let mut replicas = Replicas { original: whole.map_or(View::from(&[]), |whole| *whole), copies: Vec::new() };
        let (mut readers, mut on_host) = (Vec::new(), Vec::new());
        let mut is_first = |location| !readers.contains(&location) && (readers.push(location), true).1;

        for lease @ GpuLease { gpu, .. } in self.leases(phase) {
            let (location, charged) = (Location::Gpu(gpu.ordinal()), bytes.next_multiple_of(ALIGNMENT) as u64);
            let reached = whole.filter(|whole| gpu.reaches(whole.placement()));
            if !is_first(location) || reached.is_some_and(|whole| whole.location() == location || !copies_freely) {
                continue;
            }
            let alike = self.leases(phase).iter().filter(|lease| lease.gpu.ordinal() == gpu.ordinal());
            let has_room = alike.clone().all(|GpuLease { budget, .. }| {
                budget.current() + charged + (budget.limit() / 2).min(1 << 30) <= budget.limit()
            });
            if bytes == 0 || copies_freely && has_room {
                let charges = alike.map(|lease| lease.charge(charged)).collect::<Result<Vec<_>>>()?;
                replicas.copies.push((vec![location], self.upload(lease, pieces)?.keeping(charges)));
            } else if !reached.is_some_and(|whole| matches!(whole.location(), Location::Gpu(_))) {
                on_host.push(Reader { location, node: gpu.node(), reaches: reached.map(View::location) });
            }
        }

        let reaches = whole.filter(|whole| whole.as_slice().is_ok()).map(View::location);
        let of_cpus =
            self.cpus(phase).iter().map(|cpu| Reader { location: Location::Node(cpu.node), node: cpu.node, reaches });
        on_host.extend(of_cpus.filter(|reader| is_first(reader.location)));
        let by_node = copies_freely && bytes <= MOST_BYTES_PER_NODE && self.runtime.topology().nodes().len() > 1;
        for (node, readers) in host_copies(&on_host, by_node) {
            replicas.copies.push((readers, self.joined(pieces, &self.host_placement(node))?));
        }
        Ok(replicas)
    }

    fn joined(&self, pieces: &[View<u8>], placement: &Placement) -> Result<Buffer<u8>> {
        const BLOCK_BYTES: usize = 4 << 20;
        let mut copy = self.runtime.buffer(pieces.iter().map(View::len).sum(), placement)?;
        let on_host = pieces.iter().map(|piece| piece.as_slice()).collect::<Result<Vec<_>>>();
        if let (true, Ok(pieces), Ok(mut rest)) = (copy.len() > BLOCK_BYTES, on_host, copy.as_mut_slice()) {
            let blocks = pieces.iter().flat_map(|piece| piece.chunks(BLOCK_BYTES));
            let blocks = Mutex::new(blocks.map_while(|block| Some((block, rest.split_off_mut(..block.len())?))));
            self.runtime.threads().on_each(self.cpus, &|_| {
                while let Some((from, to)) = { lock(&blocks).next() } {
                    to.copy_from_slice(from);
                }
            })?;
        } else {
            pieces.iter().try_fold(0, |start, &piece| copy.write(start, piece).map(|()| start + piece.len()))?;
        }
        Ok(copy)
    }
}
