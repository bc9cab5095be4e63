//! Finds the rows of a build side by their keys' words.
//!
//! A table holds each key once, with the first row that came with it as its *representative*. If keys repeat, a second
//! pass lists the *members* of each representative, which are all the rows of its key. So no build sorts or starts again.

use crosslane_runtime::Result;

use super::{cpu, gpu};
use crate::expression::{Primitive, Program, Register};
use crate::pipeline::{Context, MOST_TINY_ROWS, fetch_u32};
use crate::table::{Bounds, Bytes, Column, Encoding};

pub(super) const PHASE: &str = "build";

/// A slot has a row's number in 32 bits, and a kernel counts past the last row in as many.
pub(super) const MOST_ROWS: u64 = 1 << 31;

/// What a table is for.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// The number of possible words, unless they are hashes.
    pub(super) range: Option<u128>,
    pub(super) probe_rows: u64,
    pub(super) is_selective: bool,
    /// Whether it must give a key's representative, and not only say that the key is there.
    pub(super) finds_rows: bool,
    /// Whether it must give the members too.
    pub(super) lists_rows: bool,
}

/// Mirrors kernels/src/thread/join_table.cuh.
#[derive(Clone, Copy, Debug)]
pub(super) enum Layout {
    /// A bit for each possible key, and perhaps an array of their representatives. That is written and read only where
    /// a bit is set, so most of it may never be touched.
    Direct { range: usize, has_rows: bool },
    /// Slots that are probed linearly. Each is zero, or has a tag in its upper half and one more than a representative in
    /// its lower. The tag is the key if that has 32 bits. Else it is a part of the hash, and the row has the key.
    ///
    /// Where most probes are expected to miss, a Bloom filter of so many words stops them before the slots.
    Hashed { slots: usize, filter_words: usize },
}

/// A build side's words, and how they are to be laid out.
pub(super) struct Keys {
    pub(super) words: Bytes,
    /// Of each word, which is 4 or 8 bytes.
    pub(super) width: usize,
    pub(super) layout: Layout,
    pub(super) seed: u64,
}

pub(super) struct Table {
    keys: Keys,
    /// The bits or the slots, and then the representatives or the filter.
    memory: [Bytes; 2],
    pub(super) has_repeats: bool,
    /// They are there if keys repeat and the join needs them.
    pub(super) members: Option<Members>,
}

/// Both are arrays of `u32`.
pub(super) struct Members {
    /// For each row, where its members begin, and then the number of all. Only a representative has any.
    pub(super) starts: Bytes,
    pub(super) rows: Bytes,
}

#[derive(Clone, Copy)]
pub(super) struct Lookup {
    pub(super) found: Register,
    /// It is unspecified where nothing was found.
    pub(super) row: Register,
}

impl Layout {
    fn choose(rows: usize, Shape { range, probe_rows, is_selective, finds_rows, .. }: Shape) -> Self {
        /// A direct table may take so many bytes for each row that is built, and for each that probes.
        const BYTES_PER_ROW: [u128; 2] = [32, 4];
        const ALWAYS_DIRECT_BYTES: u128 = 1 << 16;
        /// A small table stays in a cache anyway, and a sparser one ends a search sooner.
        const MOST_SPARSE_ROWS: usize = 1 << 14;
        /// About one miss in a hundred then passes the filter.
        const KEYS_PER_FILTER_WORD: usize = 4;
        let allowed = ALWAYS_DIRECT_BYTES + BYTES_PER_ROW[0] * rows as u128 + BYTES_PER_ROW[1] * u128::from(probe_rows);
        match range.filter(|&range| range <= 1 << 32 && (if finds_rows { 4 * range } else { range }) <= allowed) {
            Some(range) => Self::Direct { range: range as usize, has_rows: finds_rows },
            None => Self::Hashed {
                slots: rows * if rows <= MOST_SPARSE_ROWS { 4 } else { 2 },
                filter_words: if is_selective { rows.div_ceil(KEYS_PER_FILTER_WORD) } else { 0 },
            },
        }
    }

    /// Of a table's two parts.
    pub(super) fn bytes(self) -> [usize; 2] {
        match self {
            Self::Direct { range, has_rows } => {
                [8 * range.div_ceil(64), if has_rows { 8 * range.div_ceil(2) } else { 0 }]
            }
            Self::Hashed { slots, filter_words } => [8 * slots, 8 * filter_words],
        }
    }

    /// How many of those parts must start as zero.
    pub(super) fn zeroed_parts(self) -> usize {
        if matches!(self, Self::Direct { .. }) { 1 } else { 2 }
    }
}

impl Keys {
    pub(super) fn rows(&self) -> usize {
        self.words.len() / self.width
    }
}

/// Whether a GPU should do some work on an input, for which it needs so many more bytes. The CPUs do what it has no room
/// for, and it then reads their result over the link.
pub(super) fn suits_gpu(context: &Context, input: &Bytes, rows: usize, bytes: usize) -> bool {
    let needed = (input.len() + bytes) as u64 + context.headroom();
    let fits = context.job.unused_gpu_bytes(&[PHASE]).is_some_and(|unused| needed <= unused);
    fits && (!input.is_on_host() || context.job.cpus(PHASE).is_empty() && rows as u64 > MOST_TINY_ROWS)
}

impl Table {
    /// From a plain column of at least one word.
    pub(super) fn build(context: &Context, words: &Column, shape: Shape) -> Result<Self> {
        /// For each row: its count, representative, rank, start and place among the members.
        const MEMBER_BYTES: usize = 20;
        let Encoding::Numbers(frame, bytes) = &words.encoding else { unreachable!("a word is a number") };
        let (rows, layout) = (words.rows, Layout::choose(words.rows, shape));
        let mut keys = Keys { words: bytes.clone(), width: frame.width, layout, seed: context.seed };
        let bytes = layout.bytes().iter().sum::<usize>() + if shape.lists_rows { MEMBER_BYTES * rows } else { 0 };
        let is_on_gpu = suits_gpu(context, &keys.words, rows, bytes);
        if !is_on_gpu {
            keys.words = keys.words.to_host()?;
        }
        let (memory, has_repeats) = if is_on_gpu { gpu::insert(context, &keys) } else { cpu::insert(context, &keys) }?;
        let list = if is_on_gpu { gpu::list_members } else { cpu::list_members };
        let members = (has_repeats && shape.lists_rows).then(|| list(context, &keys, &memory)).transpose()?;
        let name = match layout {
            Layout::Direct { .. } => "direct",
            Layout::Hashed { filter_words: 0, .. } => "hashed",
            Layout::Hashed { .. } => "hashed behind a Bloom filter",
        };
        context.job.note("table", if has_repeats { format!("{name}, with repeated keys") } else { name.to_owned() });
        Ok(Self { keys, memory, has_repeats, members })
    }

    /// A test that is cheaper than a look-up, and that every key in the table passes.
    pub(super) fn may_have(&self, program: &mut Program, word: Register) -> Register {
        let Layout::Hashed { filter_words: 1.., .. } = self.keys.layout else { return Register::ONE };
        let arguments = [program.memory(self.memory[1].clone()), word, program.literal(self.keys.seed.into())];
        program.test(Primitive::MayHave, &arguments)
    }

    pub(super) fn look_up(&self, program: &mut Program, word: Register) -> Lookup {
        let (first, last_row) = (program.memory(self.memory[0].clone()), self.keys.rows() - 1);
        match self.keys.layout {
            Layout::Direct { has_rows, .. } => Lookup {
                found: program.test(Primitive::LookUpBit, &[first, word]),
                row: if has_rows { fetch_u32(program, &self.memory[1], last_row, word) } else { Register::ZERO },
            },
            Layout::Hashed { .. } => {
                let wide_keys =
                    if self.keys.width == 8 { program.memory(self.keys.words.clone()) } else { program.text(&[]) };
                let arguments = [first, wide_keys, word, program.literal(self.keys.seed.into())];
                let after = program.apply(Primitive::FindRow, &arguments, Bounds::new(0, last_row as i128 + 1));
                let row = program.subtract(after, Register::ONE);
                Lookup { found: program.is_not_zero(after), row: program.assume(row, Bounds::new(0, last_row as i128)) }
            }
        }
    }
}
