//! Read-only state that every worker of a phase reads at random.

use std::sync::Mutex;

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

impl Job<'_> {
    /// Joins pieces end to end, on each node and GPU that runs the phases of this name.
    ///
    /// A GPU's copy counts toward its budget. If that has no room, its kernels read pinned memory.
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

        for gpu in self.gpus(phase).map(|(gpu, _)| gpu) {
            let (location, charged) = (Location::Gpu(gpu.ordinal()), bytes.next_multiple_of(ALIGNMENT) as u64);
            let reached = whole.filter(|whole| gpu.reaches(whole.placement()));
            if !is_first(location) || reached.is_some_and(|whole| whole.location() == location || !copies_freely) {
                continue;
            }
            let budgets = self.leases(phase).iter().filter(|lease| lease.gpu.ordinal() == gpu.ordinal());
            let budgets = budgets.map(|lease| &lease.budget);
            let has_room = budgets
                .clone()
                .all(|budget| budget.current() + charged + (budget.limit() / 2).min(1 << 30) <= budget.limit());
            if bytes == 0 || copies_freely && has_room {
                let charges = budgets.map(|budget| budget.charge(charged)).collect::<Result<Vec<_>>>()?;
                let copy = self.joined(pieces, &Placement::device(gpu.ordinal()))?;
                replicas.copies.push((vec![location], charges.into_iter().fold(copy, Buffer::charged)));
            } else if reached.is_none() {
                on_host.push(location);
            }
        }

        let by_node = copies_freely && bytes <= MOST_BYTES_PER_NODE && self.runtime.topology().nodes().len() > 1;
        for node in self.cpus(phase).iter().map(|cpu| cpu.node) {
            let (location, reached) = (Location::Node(node), whole.filter(|whole| whole.as_slice().is_ok()));
            if !is_first(location) || reached.is_some_and(|whole| whole.location() == location || !by_node) {
                continue;
            }
            match by_node {
                true => replicas.copies.push((vec![location], self.joined(pieces, &self.host_placement(node))?)),
                false => on_host.push(location),
            }
        }
        if !on_host.is_empty() {
            replicas.copies.push((on_host, self.joined(pieces, &self.host_placement(self.cpus[0].node))?));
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
