//! A program's literal texts, lists and dictionaries, which every worker must be able to read.

use std::ops::Range;

use crosslane_runtime::Result;
use crosslane_runtime::gpu::Gpu;
use crosslane_runtime::memory::View;
use crosslane_runtime::schedule::{Cached, Replicas};

use super::Context;
use super::route::Route;
use super::work::operations;
use crate::expression::{Compiled, Operation};
use crate::table::Bytes;

/// Small memories are put together, so that they reach a GPU in one copy.
pub(super) struct Memories {
    blocks: Vec<Bytes>,
    /// Each of the first blocks is one large memory. This has the step that first needs it.
    steps: Vec<usize>,
    /// For each of the program's memories that is used: its block, and its place there.
    pub(super) places: Vec<(usize, Range<usize>)>,
}

impl Memories {
    pub(super) fn of(compiled: &Compiled) -> Self {
        const MOST_JOINED_BYTES: usize = 1 << 16;
        let all = &compiled.program.memories;
        // The widest numbers in a memory need this alignment.
        let (mut joined, mut blocks, mut places) = (Vec::<u128>::new(), Vec::new(), vec![(0, 0..0); all.len()]);
        let (mut small, mut steps) = (Vec::new(), Vec::new());
        for (step, operation) in operations(compiled, &compiled.steps) {
            let Operation::Memory(index) = operation else { continue };
            let (memory, start) = (&all[index], joined.len());
            if memory.len() > MOST_JOINED_BYTES || !memory.is_on_host() {
                places[index] = (blocks.len(), 0..memory.len());
                blocks.push(memory.clone());
                steps.push(step);
            } else {
                joined.resize(start + memory.len().div_ceil(16).max(1), 0);
                bytemuck::cast_slice_mut(&mut joined[start..])[..memory.len()].copy_from_slice(memory.host());
                small.push((index, 16 * start..16 * start + memory.len()));
            }
        }
        small.into_iter().for_each(|(index, bytes)| places[index] = (blocks.len(), bytes));
        blocks.extend((!joined.is_empty()).then(|| joined.into()));
        Self { blocks, steps, places }
    }

    pub(super) fn blocks(&self) -> impl Iterator<Item = View<'_, u8>> {
        self.blocks.iter().map(Bytes::view)
    }

    /// A build side's columns are often a table's own, which later queries read again.
    pub(super) fn find_cached(&self, context: &Context, cached: &mut Cached) -> Result<()> {
        let wanted = || self.blocks[..self.steps.len()].iter().map(|block| (block.owner(), block.view()));
        context
            .job
            .gpus(context.phase)
            .try_for_each(|(gpu, _)| context.job.find_cached(gpu.ordinal(), wanted(), cached))
    }

    /// A block has none if each GPU has it cached, or will read little of it.
    pub(super) fn replicate(
        &self,
        context: &Context,
        route: &Route,
        cached: &Cached,
    ) -> Result<Vec<Option<Replicas<'_>>>> {
        let replicate = |(index, block): (usize, _)| {
            let step = self.steps.get(index);
            let is_sparse = step.is_some_and(|&step| route.sparse_share(step, block, route.rows()).is_some());
            let mut gpus = context.job.gpus(context.phase).map(|(gpu, _)| gpu);
            let has_it = |gpu: &Gpu| {
                is_sparse && gpu.reaches(block.placement()) || cached.on_gpu(gpu.ordinal(), block).is_some()
            };
            match step {
                Some(_) if context.has_gpus() && gpus.all(has_it) => Ok(None),
                Some(_) if context.shares_tables => context.job.share(context.phase, block).map(Some),
                _ => context.job.replicate(context.phase, &[block]).map(Some),
            }
        };
        self.blocks().enumerate().map(replicate).collect()
    }
}
