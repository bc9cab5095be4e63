//! The hash join: one table, which all workers build and probe. Its phases are `build` and `probe`.
//!
//! A table holds each key once, with the first row that came with it as its representative. If keys repeat, a second pass
//! lists the other *members* of each representative.

mod cpu;
pub(super) mod gpu;

use crosslane_runtime::memory::Placement;
use crosslane_runtime::{Result, Runtime};

#[cfg(test)]
pub(super) use self::gpu::instances;
use super::build::{Finder, Lookup};
use crate::expression::{Primitive, Program, Register};
use crate::pipeline::{Context, Stored, fetch_u32, suits_gpu};
use crate::table::{Bounds, Bytes};

/// Each has two parts. Mirrors kernels/src/thread/join_table.cuh.
///
/// An *entry* has a tag in its upper half, and one more than a row's number in its lower. The tag is the key if that has 32
/// bits. Else it is a part of the hash, and the row has the key.
#[derive(Clone, Copy, Debug)]
pub(super) enum Layout {
    /// A bit for each possible key, and perhaps an array of their representatives. That is written and read only where
    /// a bit is set, so most of it may never be touched.
    Direct { range: usize, has_rows: bool },
    /// Slots that are probed linearly, each with an entry or zero. Where most probes are expected to miss, a Bloom filter
    /// of so many words stops them before the slots.
    Linear { slots: usize, filter_words: usize },
    /// The number that begins each chain, and an entry for each row: its own tag, and the number that comes next.
    Chained { rows: usize },
}

/// A build side's words, and how they are to be laid out.
struct Keys {
    words: Bytes,
    /// Of each word, which is 4 or 8 bytes.
    width: usize,
    layout: Layout,
    seed: u64,
}

pub(super) struct Table {
    keys: Keys,
    parts: [Bytes; 2],
    has_repeats: bool,
    /// They are there if keys repeat and the join needs them. Both are arrays of `u32`: for each row where its members
    /// begin, followed by the number of all, and then those members.
    members: Option<[Bytes; 2]>,
}

impl Layout {
    pub(super) fn bytes(self) -> [usize; 2] {
        match self {
            Self::Direct { range, has_rows } => {
                [8 * range.div_ceil(64), if has_rows { 8 * range.div_ceil(2) } else { 0 }]
            }
            Self::Linear { slots, filter_words } => [8 * slots, 8 * filter_words],
            Self::Chained { rows } => [8 * rows, 8 * rows],
        }
    }

    pub(super) fn scheme(self) -> &'static str {
        match self {
            Self::Direct { .. } => "perfect",
            Self::Linear { .. } => "linear",
            Self::Chained { .. } => "chaining",
        }
    }

    /// How many of its parts must start as zero.
    fn zeroed_parts(self) -> usize {
        if matches!(self, Self::Linear { .. }) { 2 } else { 1 }
    }
}

impl Keys {
    fn rows(&self) -> usize {
        self.words.len() / self.width
    }
}

impl Table {
    /// Of some rows in one chunk. If they are partitioned into stretches of a linear table, it is given their `bounds`.
    pub(super) fn build(
        context: &Context,
        rows: &Stored,
        layout: Layout,
        bounds: Option<&Bytes>,
        lists_rows: bool,
    ) -> Result<Self> {
        /// For each row: its count, representative, rank, start, place among the members, and what was found of it.
        const MEMBER_BYTES: usize = 22;
        let words = rows.pieces(0).next().expect("there are rows");
        let bytes = words.len()
            + layout.bytes().iter().sum::<usize>()
            + rows.rows() * if lists_rows { MEMBER_BYTES } else { 2 };
        let is_on_gpu = suits_gpu(context, rows.rows(), words.is_on_host(), bytes);
        let words = if is_on_gpu { words.clone() } else { words.to_host()? };
        let keys = Keys { words, width: rows.widths()[0], layout, seed: context.seed };
        let (parts, has_repeats, members) = if is_on_gpu {
            let (all, has_repeats) = gpu::insert(context, &keys, bounds)?;
            let members = (has_repeats && lists_rows).then(|| gpu::list_members(context, &keys, &all)).transpose()?;
            ([all[0].clone(), all[1].clone()], has_repeats, members)
        } else {
            let (parts, has_repeats) = cpu::insert(context, &keys)?;
            let members = (has_repeats && lists_rows).then(|| cpu::list_members(context, &keys, &parts)).transpose()?;
            (parts, has_repeats, members)
        };
        let filter =
            if matches!(layout, Layout::Linear { filter_words: 1.., .. }) { ", behind a Bloom filter" } else { "" };
        let repeats = if has_repeats { ", with repeated keys" } else { "" };
        context.job.note("scheme", layout.scheme());
        context.job.note("table", format!("{}{filter}{repeats}", layout.scheme()));
        Ok(Self { keys, parts, has_repeats, members })
    }

    pub(super) fn placed(mut self, runtime: &Runtime, memory: &Placement) -> Result<Self> {
        let wide_keys = (self.keys.width == 8).then_some(&mut self.keys.words);
        for part in self
            .parts
            .iter_mut()
            .chain(self.members.iter_mut().flatten())
            .chain(wide_keys)
            .filter(|part| part.len() > 0)
        {
            *part = part.copy_to(runtime, memory)?;
        }
        Ok(self)
    }

    fn start_of_members(&self, program: &mut Program, row: Register) -> Register {
        let [starts, _] = self.members.as_ref().expect("the join lists matches");
        fetch_u32(program, starts, self.keys.rows() - 1, row)
    }
}

impl Finder for Table {
    fn has_repeats(&self) -> bool {
        self.has_repeats
    }

    fn may_have(&self, program: &mut Program, word: Register) -> Register {
        let Layout::Linear { filter_words: 1.., .. } = self.keys.layout else { return Register::ONE };
        let [filter, seed] = [program.memory(self.parts[1].clone()), program.literal(self.keys.seed.into())];
        let filter_word = program.apply(Primitive::HomeEntry, &[filter, word, seed], Bounds::U64);
        program.test(Primitive::MayHave, &[filter_word, word, seed])
    }

    fn look_up(&self, program: &mut Program, word: Register) -> Lookup {
        let (first, rows) = (program.memory(self.parts[0].clone()), self.keys.rows());
        if let Layout::Direct { has_rows, .. } = self.keys.layout {
            let row = if has_rows { fetch_u32(program, &self.parts[1], rows - 1, word) } else { Register::ZERO };
            return Lookup { found: program.test(Primitive::LookUpBit, &[first, word]), row };
        }
        let wide_keys = if self.keys.width == 8 { program.memory(self.keys.words.clone()) } else { program.text(&[]) };
        let (seed, numbers) = (program.literal(self.keys.seed.into()), Bounds::new(0, rows as i128));
        let number = if let Layout::Chained { .. } = self.keys.layout {
            let links = program.memory(self.parts[1].clone());
            program.apply(Primitive::FindInChain, &[first, links, wide_keys, word, seed], numbers)
        } else {
            // In an instruction of their own, the first reads of many rows are in flight together.
            let entry = program.apply(Primitive::HomeEntry, &[first, word, seed], Bounds::U64);
            program.apply(Primitive::FindRow, &[first, wide_keys, word, seed, entry], numbers)
        };
        let row = program.subtract(number, Register::ONE);
        Lookup { found: program.is_not_zero(number), row: program.assume(row, Bounds::new(0, rows as i128 - 1)) }
    }

    fn count(&self, program: &mut Program, representative: Register) -> Register {
        let next = program.plus(representative, 1);
        let [start, end] = [representative, next].map(|row| self.start_of_members(program, row));
        let others = program.subtract(end, start);
        let count = program.plus(others, 1);
        program.assume(count, Bounds::new(1, self.keys.rows() as i128))
    }

    fn member(&self, program: &mut Program, representative: Register, rank: Register) -> Register {
        let (start, [_, members]) =
            (self.start_of_members(program, representative), self.members.as_ref().expect("it has them"));
        let (after, is_other) = (program.add(start, rank), program.is_not_zero(rank));
        let place = program.subtract(after, Register::ONE);
        let other = fetch_u32(program, members, self.keys.rows() - 1, place);
        program.select(is_other, other, representative)
    }
}
