//! The memory that a morsel asks for, and the same memory as its worker hands it over.

use crate::gpu::{Launchable, Queue, Write};
use crate::memory::{Placement, View};

/// Where an output goes once its morsel has run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// The host, near the worker: for what [`Phase::combine`](super::Phase::combine) reads.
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
    pub(super) inputs: Vec<Input<'a>>,
    pub(super) shared: Vec<View<'a, u8>>,
    pub(super) outputs: Vec<(usize, Destination)>,
    pub(super) pages: Vec<(usize, Destination)>,
    pub(super) state: usize,
    pub(super) scratch: usize,
    pub(super) is_alone: bool,
}

#[derive(Debug)]
pub(super) struct Input<'a> {
    pub(super) pieces: Vec<View<'a, u8>>,
    /// Of a sparse input, the share that is expected to cross the link.
    pub(super) share: Option<f64>,
}

impl<'a> Needs<'a> {
    /// Adds an input made of pieces in any memory. A GPU sees them joined end to end.
    pub fn input(mut self, pieces: impl IntoIterator<Item = View<'a, u8>>) -> Self {
        self.inputs.push(Input { pieces: pieces.into_iter().collect(), share: None });
        self
    }

    /// Adds an input of which only about this share will be read. A GPU that can reach it reads it where it is.
    pub fn sparse_input(mut self, memory: View<'a, u8>, share: f64) -> Self {
        self.inputs.push(Input { pieces: vec![memory], share: Some(share) });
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

    /// Adds room for an output whose size is not known in advance. Only the part that
    /// [`Phase::progress`](super::Phase::progress) reports as filled is kept, or copied to the destination.
    pub fn page(mut self, bytes: usize, destination: Destination) -> Self {
        self.pages.push((bytes, destination));
        self
    }

    /// Sets the bytes of the worker's state, which starts as zero and lasts from one of its morsels to the next.
    /// The size must be a multiple of 4, and the same for all the morsels of one worker.
    pub fn state(self, state: usize) -> Self {
        Self { state, ..self }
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

/// Whether to copy what a page holds into a buffer of its own size, so that the rest is freed.
pub(super) fn is_worth_trimming(page_bytes: usize, filled_bytes: usize) -> bool {
    const NEGLIGIBLE_BYTES: usize = 4096;
    page_bytes > 2 * filled_bytes + NEGLIGIBLE_BYTES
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
    /// Each page.
    pub pages: Vec<&'a mut [u8]>,
    /// The worker's state.
    pub state: &'a mut [u8],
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
    /// Each page.
    pub pages: Vec<Launchable<'scope, u8, Write>>,
    /// The worker's state.
    pub state: Launchable<'scope, u8, Write>,
    /// The scratch.
    pub scratch: Launchable<'scope, u8, Write>,
}
