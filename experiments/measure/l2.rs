//! Empties a GPU's L2 cache, in which small inputs would otherwise stay from one sample to the next.

use std::collections::BTreeMap;

use crosslane_runtime::gpu::{Gpu, Stream};
use crosslane_runtime::memory::{Buffer, Placement, View};
use crosslane_runtime::{Result, Runtime};

/// Inputs of so many times the cache's size push themselves out of it.
const LARGE: usize = 4;

pub(super) struct Flusher<'a> {
    gpu: &'a Gpu,
    stream: Stream,
    filler: Buffer<u32>,
}

impl<'a> Flusher<'a> {
    /// One for each GPU that holds little of the inputs.
    pub(super) fn for_inputs(runtime: &'a Runtime, inputs: &[View<u8>]) -> Result<Vec<Self>> {
        let mut held = BTreeMap::<usize, usize>::new();
        for input in inputs.iter().filter(|input| !input.placement().memory.is_host_accessible()) {
            *held.entry(input.placement().gpu).or_default() += input.len();
        }
        let mut flushers = Vec::new();
        for (ordinal, bytes) in held {
            let gpu = runtime.gpu(ordinal)?;
            if bytes < LARGE * gpu.properties().l2_bytes {
                let filler =
                    runtime.buffer(2 * gpu.properties().l2_bytes / size_of::<u32>(), &Placement::device(ordinal))?;
                flushers.push(Self { gpu, stream: gpu.stream("flush L2")?, filler });
            }
        }
        Ok(flushers)
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.gpu.scope(|scope| scope.queue_on(&self.stream)?.fill(&scope.lend_mut(&mut self.filler).launchable()?, 0))
    }
}
