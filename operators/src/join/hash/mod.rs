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
use super::build::{Copies, Finder, Lookup};
use super::choose::FEWEST_SENT_ROWS;
use super::members::Members;
use crate::expression::{Primitive, Program, Register};
use crate::pipeline::{Context, Flow, Stored, fetch_u32, suits_gpu};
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
    /// They are there if keys repeat and the join needs them.
    members: Option<Members>,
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
    /// Of some rows in one chunk.
    pub(super) fn build(context: &Context, rows: &Stored, layout: Layout, lists_rows: bool) -> Result<Self> {
        let (words, width) = (rows.pieces(0).next().expect("there are rows"), rows.widths()[0]);
        let bytes = words.len() + layout.bytes().iter().sum::<usize>() + if lists_rows { 4 * rows.rows() } else { 0 };
        let is_sent = context.may_choose() && rows.rows() >= FEWEST_SENT_ROWS && gpu::is_ready(context, layout, width);
        let is_on_gpu = suits_gpu(context, rows.rows(), words.is_on_host() && !is_sent, bytes);
        let words = if is_on_gpu { words.clone() } else { words.to_host()? };
        let keys = Keys { words, width, layout, seed: context.seed };
        let (parts, has_repeats) = if is_on_gpu { gpu::insert } else { cpu::insert }(context, &keys)?;
        let representatives = if is_on_gpu { gpu::representatives } else { cpu::representatives };
        let members = || Members::new(context, &representatives(context, &keys, &parts)?);
        let members = (has_repeats && lists_rows).then(members).transpose()?;
        let is_filtered = matches!(layout, Layout::Linear { filter_words: 1.., .. });
        note(context, layout.scheme(), if is_filtered { ", behind a Bloom filter" } else { "" }, has_repeats);
        Ok(Self { keys, parts, has_repeats, members })
    }

    pub(super) fn placed(mut self, runtime: &Runtime, memory: &Placement) -> Result<Self> {
        let wide_keys = (self.keys.width == 8).then_some(&mut self.keys.words);
        for part in self
            .parts
            .iter_mut()
            .chain(self.members.iter_mut().flat_map(|Members { starts, lists }| [starts, lists]))
            .chain(wide_keys)
            .filter(|part| part.len() > 0)
        {
            *part = part.copy_to(runtime, memory)?;
        }
        Ok(self)
    }
}

/// Says in the report what kind of table a join has.
pub(super) fn note(context: &Context, scheme: &str, detail: &str, has_repeats: bool) {
    context.job.note("scheme", scheme);
    context.job.note("table", format!("{scheme}{detail}{}", if has_repeats { ", with repeated keys" } else { "" }));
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

    fn look_up(&self, Flow { program, .. }: &mut Flow, word: Register) -> Lookup {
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

    fn copies(&self) -> &dyn Copies {
        self.members.as_ref().expect("the join lists matches")
    }
}
