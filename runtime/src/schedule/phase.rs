//! What an operator tells the scheduler.

use std::ops::RangeInclusive;

use crate::Result;
use crate::gpu::{Gpu, Launchable, Queue, Write};
use crate::memory::{Buffer, Location, Placement, View};

/// One step of an operator, made of independent morsels.
///
/// State for each GPU or node, such as a replicated table, is an input that [`Phase::needs`]
/// picks by the worker. State for each worker is its scratch.
pub trait Phase: Sync {
    /// A piece of the work.
    type Morsel: Morsel;
    /// What the phase produces.
    type Output;

    /// Its name in reports, in Nsight and in [`Execution::phase`](super::Execution::phase).
    fn name(&self) -> &'static str;

    /// All the work, in as few pieces as its locations allow.
    fn work(&self) -> Vec<Self::Morsel>;

    /// The sizes, in rows, at which this worker is efficient on this work.
    fn morsel_rows(&self, work: &Self::Morsel, worker: Worker) -> RangeInclusive<u64>;

    /// Cuts the next morsel from a piece of work, and returns it with what remains.
    fn cut(&self, work: &Self::Morsel, size: Size) -> Result<(Self::Morsel, Vec<Self::Morsel>)>;

    /// The memory that this worker needs for a morsel.
    fn needs(&self, morsel: &Self::Morsel, worker: Worker) -> Result<Needs<'_>>;

    /// Computes a morsel on the calling thread.
    fn run(&self, morsel: &Self::Morsel, task: CpuTask) -> Result<()>;

    /// Queues a morsel on a stream, without waiting or allocating.
    fn queue(&self, morsel: &Self::Morsel, task: GpuTask) -> Result<()>;

    /// Puts together the outputs of all morsels, which come in morsel order.
    fn combine(&self, finished: Vec<Finished<Self::Morsel>>) -> Result<Self::Output>;
}

/// A piece of a phase's work.
pub trait Morsel: Send {
    /// Its size, as the number of rows that it reads.
    fn rows(&self) -> u64;

    /// Where its input is.
    fn location(&self) -> Location;

    /// Its place in morsel order.
    fn position(&self) -> impl Ord + use<Self>;
}

/// How large a morsel to cut, in rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Size {
    /// What would balance the load. A phase may miss it, where a cut there would add work.
    pub target: u64,
    /// What fits the worker's memory. A phase passes it only if the work cannot be cut.
    pub limit: u64,
}

/// Who will run a morsel.
#[derive(Clone, Copy, Debug)]
pub enum Worker<'a> {
    /// A CPU thread.
    Cpu {
        /// Its NUMA node.
        node: usize,
    },
    /// A GPU.
    Gpu(&'a Gpu),
}

/// Where an output goes once its morsel has run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// The host, near the worker: for what [`Phase::combine`] reads.
    Host,
    /// Where it was made, for a later phase. A GPU [spills](super::Execution::spill) it, unless keeping it
    /// leaves `headroom` bytes of its budget to work in.
    Worker {
        /// See above.
        headroom: u64,
    },
    /// This placement.
    Placed(Placement),
}

/// The inputs, outputs and scratch of one morsel.
#[derive(Debug, Default)]
pub struct Needs<'a> {
    pub(super) inputs: Vec<Vec<View<'a, u8>>>,
    pub(super) shared: Vec<View<'a, u8>>,
    pub(super) outputs: Vec<(usize, Destination)>,
    pub(super) scratch: usize,
    pub(super) is_alone: bool,
}

impl<'a> Needs<'a> {
    /// Adds an input made of pieces in any memory. A GPU sees them joined end to end.
    pub fn input(mut self, pieces: impl IntoIterator<Item = View<'a, u8>>) -> Self {
        self.inputs.push(pieces.into_iter().collect());
        self
    }

    /// Adds memory that the worker reads where it is, from [`Replicas::near`](super::Replicas::near).
    pub fn shared(mut self, memory: View<'a, u8>) -> Self {
        self.shared.push(memory);
        self
    }

    /// Adds an output of so many bytes. It starts with unspecified contents.
    pub fn output(mut self, bytes: usize, destination: Destination) -> Self {
        self.outputs.push((bytes, destination));
        self
    }

    /// Sets the bytes of scratch. It starts with unspecified contents.
    pub fn scratch(self, scratch: usize) -> Self {
        Self { scratch, ..self }
    }

    /// Says that the morsel is all of the work, so a GPU keeps no room for others to overlap it.
    pub fn alone(self, is_alone: bool) -> Self {
        Self { is_alone, ..self }
    }
}

/// A morsel's memory on the host, in the order of its [`Needs`].
#[non_exhaustive]
pub struct CpuTask<'a> {
    /// The pieces of each input.
    pub inputs: Vec<Vec<&'a [u8]>>,
    /// Each shared input.
    pub shared: Vec<&'a [u8]>,
    /// Each output.
    pub outputs: Vec<&'a mut [u8]>,
    /// The scratch.
    pub scratch: &'a mut [u8],
}

/// A morsel's memory within a GPU's reach, in the order of its [`Needs`].
#[non_exhaustive]
pub struct GpuTask<'scope> {
    /// Where to queue the kernels.
    pub queue: Queue<'scope>,
    /// Each input.
    pub inputs: Vec<Launchable<'scope, u8>>,
    /// Each shared input.
    pub shared: Vec<Launchable<'scope, u8>>,
    /// Each output.
    pub outputs: Vec<Launchable<'scope, u8, Write>>,
    /// The scratch.
    pub scratch: Launchable<'scope, u8, Write>,
}

/// A morsel that has run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished<M> {
    /// The morsel.
    pub morsel: M,
    /// Its outputs, at their destinations.
    pub outputs: Vec<Buffer<u8>>,
}
