//! Radix partitioning on a GPU: histograms, then one scatter for each pass, with no host wait.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::{HISTOGRAM, SCATTER, START_CURSORS};
use crosslane_runtime::gpu::{Grid, Launchable, Queue, Read, Write};
use crosslane_runtime::{Result, require};

use super::radix::{Digits, Radix, passes};
use crate::kernel::{Hardware, Instance};
use crate::row::Shape;
use crate::scratch::Layout;
use crate::tuning::{Knob, Tuning};

/// With more bits, a tile's run for each digit is too short to fill memory transactions. Packed
/// rows make longer runs than columns do, and for them one wide pass still beats two.
const USUAL_PASS_BITS: u32 = 9;
pub(crate) const MOST_PASS_BITS: u32 = 11;
const WIDE_BLOCK: usize = 1024;

/// Rows in one of the layouts of kernels/src/common/rows.cuh.
#[derive(Clone, Copy)]
pub(crate) enum Table<'s, Mode> {
    Packed(Launchable<'s, u8, Mode>),
    Columns {
        keys: Launchable<'s, u8, Mode>,
        payloads: Launchable<'s, u8, Mode>,
    },
    /// The keys, and the position of the first.
    Numbered(Launchable<'s, u8, Mode>, u64),
}

pub(crate) type RawTable = [u64; 2];

/// Mirrors `Segments` in kernels/src/block/tile.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Segments {
    pub(crate) bounds: u64,
    pub(crate) count: u32,
    pub(crate) rows: u32,
}
const _: () = assert!(size_of::<Segments>() == 16);

impl Segments {
    pub(crate) fn blocks(self, tile_rows: usize) -> usize {
        (self.rows as usize).div_ceil(tile_rows) + self.count as usize - 1
    }
}

impl<'s> Table<'s, Read> {
    /// Of keys and at most one column of values. With none, a payload is its row's position from `first` on.
    pub(crate) fn of_columns(columns: &[Launchable<'s, u8>], shape: Shape, first: u64) -> Self {
        match columns {
            &[keys, payloads] => Self::Columns { keys, payloads },
            _ if shape.payload > 0 => Self::Numbered(columns[0], first),
            _ => Self::Columns { keys: columns[0], payloads: columns[0].slice(0..0) },
        }
    }
}

impl<Mode> Table<'_, Mode> {
    pub(crate) fn layout(&self) -> &'static str {
        match self {
            Self::Packed(_) => "Packed",
            Self::Columns { .. } => "Columns",
            Self::Numbered(..) => "Numbered",
        }
    }

    /// The kernel's argument, once the memory is seen to hold exactly `rows` aligned rows.
    pub(crate) fn raw(&self, shape: Shape, rows: usize) -> Result<RawTable> {
        let address = |column: &Launchable<u8, Mode>, width: usize| {
            let alignment = if width.is_power_of_two() { width } else { 4 };
            let is_aligned = column.is_empty() || column.address().is_multiple_of(alignment as u64);
            require!(
                column.len() == rows * width && is_aligned,
                "a column does not hold {rows} aligned values of {width} bytes"
            );
            Ok(column.address())
        };
        Ok(match self {
            Self::Packed(rows) => [address(rows, shape.bytes())?, 0],
            Self::Columns { keys, payloads } => [address(keys, shape.key)?, address(payloads, shape.payload)?],
            Self::Numbered(keys, first) => [address(keys, shape.key)?, *first],
        })
    }
}

pub(crate) const MOST_FOLLOWERS: usize = 64;

/// A further column that moves with the keys. Its values have 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy)]
pub(crate) struct Follower<'s> {
    pub(crate) input: Launchable<'s, u8>,
    pub(crate) output: Launchable<'s, u8, Write>,
}

/// Mirrors `Followers` in kernels/src/block/followers.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawFollowers {
    from_to_and_width: [[u64; 3]; MOST_FOLLOWERS],
    count: u64,
}
const _: () = assert!(size_of::<RawFollowers>() == 1544);

/// What a partitioning reads and fills.
pub(crate) struct Memory<'a, 's> {
    pub(crate) input: Table<'s, Read>,
    pub(crate) output: Table<'s, Write>,
    pub(crate) followers: &'a [Follower<'s>],
    /// For where each partition starts, and the last one ends.
    pub(crate) bounds: Launchable<'s, u32, Write>,
    pub(crate) scratch: Launchable<'s, u8, Write>,
}

pub(crate) struct Partitioner {
    /// The type in kernels/src/common/radix.cuh that takes the digits from a key.
    digits: &'static str,
    follower_widths: Vec<usize>,
    shape: Shape,
    radix: Radix,
    passes: Vec<u32>,
    hardware: Hardware,
    threads: Option<usize>,
    items: Option<usize>,
}

/// Where things are in the scratch.
struct Places {
    counts: Range<usize>,
    /// For each pass but the last.
    bounds: Vec<Range<usize>>,
    between: [Range<usize>; 2],
    /// Followers go back and forth between these and their outputs.
    followers: Vec<Range<usize>>,
    bytes: usize,
}

impl Partitioner {
    pub(crate) fn new(shape: Shape, radix: Radix, is_packed: bool, hardware: Hardware, tuning: &Tuning) -> Self {
        let (threads, items) = (tuning.get(Knob::ScatterThreads), tuning.get(Knob::ScatterItems));
        let usual = if is_packed && radix.bits <= MOST_PASS_BITS { MOST_PASS_BITS } else { USUAL_PASS_BITS };
        let passes = passes(radix.bits, tuning.radix_bits.as_deref(), usual, MOST_PASS_BITS);
        Self { digits: "Radix", follower_widths: Vec::new(), shape, radix, passes, hardware, threads, items }
    }

    /// The digits are those of a join table's hash, whose seed is the multiplier.
    pub(crate) fn by_table_hash(self) -> Self {
        Self { digits: "TableRadix", ..self }
    }

    pub(crate) fn followed_by(self, follower_widths: Vec<usize>) -> Self {
        Self { follower_widths, ..self }
    }

    pub(crate) fn scratch_bytes(&self, rows: usize) -> usize {
        self.places(rows).bytes
    }

    fn places(&self, rows: usize) -> Places {
        let (mut layout, mut done) = (Layout::default(), 0);
        let earlier = &self.passes[..self.passes.len().saturating_sub(1)];
        let bounds = earlier.iter().map(|bits| {
            done += bits;
            layout.take(4 * ((1 << done) + 1))
        });
        Places {
            bounds: bounds.collect(),
            counts: layout.take(4 * self.radix.fanout()),
            between: [0, 1].map(|index| layout.take(if index < earlier.len() { rows * self.shape.bytes() } else { 0 })),
            followers: self
                .follower_widths
                .iter()
                .map(|width| layout.take(earlier.len().min(1) * rows * width))
                .collect(),
            bytes: layout.bytes(),
        }
    }

    /// Queues the passes. The memory must be used on this queue only.
    pub(crate) fn queue<'s>(&self, queue: Queue<'s>, rows: usize, memory: Memory<'_, 's>) -> Result<()> {
        let Memory { input, output, followers, bounds, scratch } = memory;
        let holds_rows = |(Follower { input, output }, width): (&Follower, &usize)| {
            input.len() == rows * width
                && output.len() == input.len()
                && (input.address() | output.address()) % *width as u64 == 0
        };
        let are_whole = followers.len() == self.follower_widths.len().min(MOST_FOLLOWERS)
            && followers.iter().zip(&self.follower_widths).all(holds_rows);
        require!(
            rows <= 1 << 31 && bounds.len() == self.radix.fanout() + 1 && are_whole,
            "a partition's lengths disagree"
        );
        let mut following = RawFollowers { count: followers.len() as u64, ..Zeroable::zeroed() };
        let (places, gpu) = (self.places(rows), queue.gpu());
        let counts = scratch.slice(places.counts).cast::<u32>()?;
        let mut from = (input.layout(), input.raw(self.shape, rows)?);
        let mut segments = Segments { bounds: 0, count: 1, rows: rows as u32 };
        let (mut done, mut counted) = (0, 0);
        for (pass, &bits) in self.passes.iter().enumerate() {
            if counted == done {
                counted += self.histogram_bits(&self.passes[pass..]);
                let (radix, counts) = (self.radix.part(done, counted - done), counts.slice(0..1 << counted));
                // One block for each multiprocessor, unless clearing its histogram would outweigh its rows.
                let tile_rows = rows
                    .div_ceil(self.hardware.multiprocessors)
                    .max(4 * radix.fanout())
                    .next_multiple_of(16 * WIDE_BLOCK);
                let grid = Grid::new(segments.blocks(tile_rows), WIDE_BLOCK).shared_bytes(4 * radix.fanout());
                queue.fill(&counts, 0)?;
                let kernel = self.histogram(from.0).load(gpu)?;
                // SAFETY: the segments cover the table's rows, and `counts` has a digit's for each.
                unsafe { queue.launch(&kernel, grid, &[&from.1, &segments, &(tile_rows as u32), &radix, &counts]) }?;
            }

            let (to, bounds) = match places.bounds.get(pass) {
                Some(range) => (
                    Table::Packed(scratch.slice(places.between[pass % 2].clone())),
                    scratch.slice(range.clone()).cast()?,
                ),
                None => (output, bounds),
            };
            let to = (to.layout(), to.raw(self.shape, rows)?);
            let (scatter, grid) = self.scatter(from.0, to.0, bits, segments)?;
            for (index, (raw, follower)) in following.from_to_and_width.iter_mut().zip(followers).enumerate() {
                let ends_in_output = (self.passes.len() - pass) % 2 == 1;
                let to = if ends_in_output { follower.output } else { scratch.slice(places.followers[index].clone()) };
                let from = if pass == 0 { follower.input.address() } else { raw[1] };
                *raw = [from, to.address(), self.follower_widths[index] as u64];
            }

            let (length, group_bits) = (1u32 << counted, counted - done - bits);
            // SAFETY: `bounds` has a cursor for each group of counts. They are counts of these very
            // rows, which nothing else can write, so the cursors stay within the output.
            unsafe {
                queue.launch(
                    &start_cursors().load(gpu)?,
                    Grid::new((length as usize).div_ceil(WIDE_BLOCK).min(32), WIDE_BLOCK),
                    &[&counts, &length, &group_bits, &bounds],
                )?;
                queue.launch(
                    &scatter.load(gpu)?,
                    grid,
                    &[&from.1, &to.1, &segments, &self.radix.part(done, bits), &bounds, &following],
                )?;
            }
            done += bits;
            (from, segments) = (to, Segments { bounds: bounds.address(), count: 1 << done, ..segments });
        }
        Ok(())
    }

    /// One histogram serves as many of the coming passes as fit in shared memory.
    fn histogram_bits(&self, coming: &[u32]) -> u32 {
        let most = (self.hardware.shared_bytes / 4).ilog2();
        let totals = (1..=coming.len()).map(|count| coming[..count].iter().sum());
        totals.take_while(|&bits| bits <= most).last().unwrap_or(coming[0])
    }

    fn histogram(&self, layout: &str) -> Instance {
        Instance::new(HISTOGRAM, format_args!("{}, {}, {layout}, {WIDE_BLOCK}", self.digits, self.shape.cuda_type()))
    }

    /// The threads of a block, and the rows of each. A tile should give every digit a long run. If
    /// a small one does, two blocks share a multiprocessor, and one loads while the other reorders.
    fn tile(&self, bits: u32) -> (usize, usize) {
        let (threads, bytes) = if bits <= 7 && self.follower_widths.is_empty() {
            (WIDE_BLOCK / 2, 64 << 10)
        } else {
            (WIDE_BLOCK, 160 << 10)
        };
        let (threads, bytes) =
            (self.threads.unwrap_or(threads), (self.hardware.shared_bytes - (8 << MOST_PASS_BITS)).min(bytes));
        // A row with followers also keeps its two places in registers.
        let most_items = if self.follower_widths.is_empty() { 24 } else { 10 };
        (threads, self.items.unwrap_or((bytes / threads / self.staged_bytes()).clamp(1, most_items)))
    }

    /// The shared memory for each row of a tile.
    fn staged_bytes(&self) -> usize {
        self.shape.bytes().max(if self.follower_widths.is_empty() { 0 } else { 8 })
    }

    fn scatter(&self, from: &str, to: &str, bits: u32, segments: Segments) -> Result<(Instance, Grid)> {
        let (threads, items) = self.tile(bits);
        let digits = (1usize << bits).div_ceil(threads);
        let shared_bytes = threads * (items * self.staged_bytes() + digits * 8);
        let (row, blocks) =
            (self.shape.cuda_type(), self.hardware.resident_blocks(threads, Hardware::USUAL_REGISTERS, shared_bytes)?);
        let (radix, is_followed) = (self.digits, !self.follower_widths.is_empty());
        let instance = Instance::new(
            SCATTER,
            format_args!("{radix}, {row}, {from}, {to}, {is_followed}, {threads}, {items}, {digits}, {blocks}"),
        );
        Ok((instance, Grid::new(segments.blocks(threads * items), threads).shared_bytes(shared_bytes)))
    }
}

fn start_cursors() -> Instance {
    Instance::new(START_CURSORS, format_args!("{WIDE_BLOCK}"))
}

#[cfg(test)]
pub(crate) fn instances(hardware: Hardware, tuning: &Tuning) -> Vec<Instance> {
    let layouts = [("Columns", "Packed", 7), ("Packed", "Columns", MOST_PASS_BITS), ("Numbered", "Columns", 8)];
    let mut all = vec![start_cursors()];
    for shape in Shape::all() {
        let partitioner = Partitioner::new(shape, Radix::raw(1), true, hardware, tuning);
        let partitioner =
            if shape.bytes() == 12 { partitioner.by_table_hash().followed_by(vec![1]) } else { partitioner };
        for (from, to, bits) in layouts.into_iter().filter(|layout| layout.0 != "Numbered" || shape.payload > 0) {
            all.extend([
                partitioner.histogram(from),
                partitioner.scatter(from, to, bits, Segments { bounds: 0, count: 1, rows: 0 }).unwrap().0,
            ]);
        }
    }
    all
}
