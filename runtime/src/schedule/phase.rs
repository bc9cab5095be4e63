//! What an operator tells the scheduler.

use std::ops::RangeInclusive;

use super::{CpuTask, GpuTask, Needs};
use crate::gpu::Gpu;
use crate::memory::{Buffer, Location};
use crate::{Error, Result};

/// One step of an operator, made of independent morsels.
///
/// State for each GPU or node, such as a replicated table, is an input that [`Phase::needs`]
/// picks by the worker. [`Needs::state`] gives each worker state of its own, and [`Needs::page`] room for an
/// output of unknown size. A phase for CPUs alone needs only the six methods that have no default.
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
    fn morsel_rows(&self, _work: &Self::Morsel, worker: Worker) -> RangeInclusive<u64> {
        match worker {
            Worker::Cpu { .. } => 1 << 14..=1 << 20,
            Worker::Gpu(_) => 1 << 20..=1 << 26,
        }
    }

    /// Cuts the next morsel from a piece of work, and returns it with what remains.
    fn cut(&self, work: &Self::Morsel, size: Size) -> Result<(Self::Morsel, Vec<Self::Morsel>)>;

    /// The memory that this worker needs for a morsel.
    fn needs(&self, morsel: &Self::Morsel, worker: Worker) -> Result<Needs<'_>>;

    /// Computes a morsel on the calling thread.
    fn run(&self, morsel: &Self::Morsel, task: CpuTask) -> Result<()>;

    /// Queues a morsel on a stream, without waiting or allocating.
    fn queue(&self, _morsel: &Self::Morsel, _task: GpuTask) -> Result<()> {
        Err(Error::Invalid(format!("the phase `{}` has no code for a GPU; make its `Demand` CPU-only", self.name())))
    }

    /// Says how far a morsel got that had [pages](Needs::page) of so many bytes. The summary is its first output, which
    /// must go to the host.
    fn progress(&self, _morsel: &Self::Morsel, _summary: &[u8], _pages: &[usize]) -> Result<Progress<Self::Morsel>> {
        Err(Error::Invalid(format!("the phase `{}` asks for pages, and does not say how full they are", self.name())))
    }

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

/// How far a morsel with pages got.
#[derive(Debug)]
pub struct Progress<M> {
    pub(super) filled: Vec<usize>,
    pub(super) rest: Option<M>,
}

impl<M> Progress<M> {
    /// The morsel wrote so many bytes at the start of each of its pages.
    pub fn filled(bytes: impl IntoIterator<Item = usize>) -> Self {
        Self { filled: bytes.into_iter().collect(), rest: None }
    }

    /// The morsel ran out of room, and left this work undone. The scheduler hands that out again, with new pages.
    pub fn resume(self, rest: M) -> Self {
        Self { rest: Some(rest), ..self }
    }
}

/// A morsel that has run.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finished<M> {
    /// The morsel.
    pub morsel: M,
    /// Its outputs, at their destinations.
    pub outputs: Vec<Buffer<u8>>,
    /// The filled part of each of its pages, at their destinations.
    pub pages: Vec<Buffer<u8>>,
    /// Its worker's state, if the worker has any and this was its last morsel. A GPU's state is in that GPU's memory.
    pub state: Option<Buffer<u8>>,
}
