//! Read-only state that every worker of a phase has nearby.

use super::{Job, Worker};
use crate::Result;
use crate::memory::{ALIGNMENT, Buffer, Location, Placement, View};

/// Some memory, with a copy on each node and GPU that does not hold it already.
#[derive(Debug)]
pub struct Replicas<'a> {
    original: View<'a, u8>,
    copies: Vec<(Location, Buffer<u8>)>,
}

impl Replicas<'_> {
    /// The copy for this worker.
    pub fn near(&self, worker: Worker) -> View<'_, u8> {
        let location = match worker {
            Worker::Cpu { node } => Location::Node(node),
            Worker::Gpu(gpu) => Location::Gpu(gpu.ordinal()),
        };
        self.copies.iter().find(|copy| copy.0 == location).map_or(self.original, |copy| copy.1.view())
    }
}

impl Job<'_> {
    /// Copies memory to the workers of the phases of this name. A GPU's copy counts toward its budget.
    pub fn replicate<'a>(&self, phase: &str, original: View<'a, u8>) -> Result<Replicas<'a>> {
        let (runtime, mut copies) = (self.runtime, Vec::<(Location, Buffer<u8>)>::new());
        let is_local_to_all = original.placement().memory.is_host_accessible() && runtime.topology().nodes().len() == 1;
        let on_nodes = self
            .cpus(phase)
            .iter()
            .filter(|_| !is_local_to_all)
            .map(|cpu| (Location::Node(cpu.node), self.host_placement(cpu.node)));
        let on_gpus = self.gpus(phase).map(|(gpu, _)| (Location::Gpu(gpu.ordinal()), Placement::device(gpu.ordinal())));
        for (location, placement) in on_nodes.chain(on_gpus) {
            if location == original.location() || copies.iter().any(|copy| copy.0 == location) {
                continue;
            }
            let seats = self.seats(phase).iter().filter(|seat| Location::Gpu(seat.gpu.ordinal()) == location);
            let charges = seats.map(|seat| seat.budget.charge(original.len().next_multiple_of(ALIGNMENT) as u64));
            let charges = charges.collect::<Result<Vec<_>>>()?;
            let mut copy = charges.into_iter().fold(runtime.buffer(original.len(), &placement)?, Buffer::charged);
            copy.write(0, original)?;
            copies.push((location, copy));
        }
        Ok(Replicas { original, copies })
    }
}
