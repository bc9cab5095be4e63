//! A program's literal texts, lists and dictionaries, which every worker must be able to read.

use std::ops::Range;

use crosslane_runtime::Result;
use crosslane_runtime::schedule::Replicas;

use super::Context;
use crate::expression::{Compiled, Operation};
use crate::table::Bytes;

/// Small memories are put together, so that they reach a GPU in one copy.
pub(super) struct Memories {
    blocks: Vec<Bytes>,
    /// The number of the first blocks, each of which is one large memory.
    large: usize,
    /// For each of the program's memories that is used: its block, and its place there.
    pub(super) places: Vec<(usize, Range<usize>)>,
}

impl Memories {
    pub(super) fn of(compiled: &Compiled) -> Self {
        const MOST_JOINED_BYTES: usize = 1 << 16;
        let all = &compiled.program.memories;
        // The widest numbers in a memory need this alignment.
        let (mut joined, mut blocks, mut places) = (Vec::<u128>::new(), Vec::new(), vec![(0, 0..0); all.len()]);
        let mut small = Vec::new();
        for (_, instruction) in compiled.instructions() {
            let Operation::Memory(index) = instruction.operation else { continue };
            let (memory, start) = (&all[index], joined.len());
            if memory.len() > MOST_JOINED_BYTES || !memory.is_on_host() {
                places[index] = (blocks.len(), 0..memory.len());
                blocks.push(memory.clone());
            } else {
                joined.resize(start + memory.len().div_ceil(16).max(1), 0);
                bytemuck::cast_slice_mut(&mut joined[start..])[..memory.len()].copy_from_slice(memory.host());
                small.push((index, 16 * start..16 * start + memory.len()));
            }
        }
        small.into_iter().for_each(|(index, bytes)| places[index] = (blocks.len(), bytes));
        let large = blocks.len();
        blocks.extend((!joined.is_empty()).then(|| joined.into()));
        Self { blocks, large, places }
    }

    pub(super) fn replicate(&self, context: &Context) -> Result<Vec<Replicas<'_>>> {
        let blocks = self.blocks.iter().map(Bytes::view).enumerate();
        let replicas = blocks.map(|(index, block)| match context.shares_tables && index < self.large {
            true => context.job.share(context.phase, block),
            false => context.job.replicate(context.phase, &[block]),
        });
        replicas.collect()
    }
}
