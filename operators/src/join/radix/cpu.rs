//! Partitions stored rows on all CPUs, in one pass. Blocks of rows first count their digits, which tells each where it
//! may write, and then move one column after another.

use std::slice::from_raw_parts_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};

use crosslane_runtime::Result;

use super::Digits;
use crate::cpu::{Isa, Vectorised, finish_streaming, store_scattered};
use crate::pipeline::parallel::{Atomic, allocate, for_blocks, shared};
use crate::pipeline::{Context, Stored};
use crate::row::{Payload, with_type};
use crate::table::{Bytes, starts, typed};

/// The cache lines that are being filled then still fit the L2 cache.
const MOST_BITS: u32 = 12;

/// Gives the columns. The rows must be on the host.
pub(super) fn partition(context: &Context, rows: &Stored, digits: Digits) -> Result<Vec<Bytes>> {
    let (widths, digits) = (rows.widths(), Digits { bits: digits.bits.min(MOST_BITS), ..digits });
    // A block's run in each partition should be many cache lines long.
    let (fanout, block_rows) = (1 << digits.bits, (256 << digits.bits).max(1 << 14));
    let blocks_of = |column: usize| {
        Vec::from_iter(rows.pieces(column).flat_map(|it| it.host().chunks(block_rows * widths[column])))
    };
    let words = blocks_of(0);
    let first_rows = starts(words.iter().map(|block| block.len() / widths[0]));

    let mut all_digits = allocate(context, 2 * rows.rows())?;
    let (noted, counts) =
        (shared::<AtomicU16>(&mut all_digits)?, Vec::from_iter((0..words.len() * fanout).map(|_| AtomicUsize::new(0))));
    for_blocks(context, &first_rows, &|block| {
        let mut own = vec![0; fanout];
        with_type!(key K = widths[0], for (word, noted) in typed::<K>(words[block]).iter().zip(&noted[first_rows[block]..]) {
            let digit = digits.of(word.widen());
            own[digit] += 1;
            noted.store(digit as u16, Relaxed);
        });
        counts[block * fanout..].iter().zip(own).for_each(|(count, own)| count.store(own, Relaxed));
    })?;
    // Each count becomes that of the blocks before it.
    let (mut counts, mut totals) = (Vec::from_iter(counts.into_iter().map(AtomicUsize::into_inner)), vec![0; fanout]);
    for block in counts.chunks_mut(fanout) {
        block.iter_mut().zip(&mut totals).for_each(|(count, total)| *total += std::mem::replace(count, *total));
    }

    let (bounds, all_digits) = (starts(totals), typed::<u16>(all_digits.as_slice()?));
    let moved = |(column, &width): (usize, &usize)| {
        let (blocks, mut output) = (blocks_of(column), allocate(context, width * rows.rows())?);
        with_type!(A = width, {
            let output = shared::<A>(&mut output)?;
            for_blocks(context, &first_rows, &|block| {
                let cursors = counts[block * fanout..][..fanout].iter().zip(&bounds).map(|(before, start)| start + before);
                let (values, digits) = (typed(blocks[block]), &all_digits[first_rows[block]..]);
                context.core.instructions.run(Scatter { values, digits, starts: cursors.collect(), output });
            })
        }, 1 => AtomicU8, 2 => AtomicU16, 4 => AtomicU32, _ => AtomicU64)?;
        Ok(output.into())
    };
    widths.iter().enumerate().map(moved).collect()
}

/// Moves one block of a column. Values collect in a buffer for each partition, and leave as whole cache lines past the
/// cache, so that the output is not read first.
struct Scatter<'a, A: Atomic> {
    values: &'a [A::Plain],
    digits: &'a [u16],
    /// Where the block's run begins in each partition.
    starts: Vec<usize>,
    output: &'a [A],
}

impl<A: Atomic> Scatter<'_, A> {
    /// The values in a partition's buffer, which fill one or two cache lines.
    const LENGTH: usize = if size_of::<A>() < 4 { 64 / size_of::<A>() } else { 16 };
}

impl<A: Atomic> Vectorised for Scatter<'_, A> {
    type Output = ();

    #[inline(always)]
    fn run(self, isa: impl Isa) {
        let mut cursors = self.starts.clone();
        let mut memory = bytemuck::zeroed_vec::<A::Plain>((cursors.len() + 1) * Self::LENGTH);
        let before_line = memory.as_ptr().align_offset(64);
        let buffers = &mut memory[before_line..];
        // The lines at the two ends of a run are shared with other blocks.
        let write_each = |digit: usize, end: usize, buffer: &[A::Plain]| {
            let rows = self.starts[digit].max(end.saturating_sub(1) / Self::LENGTH * Self::LENGTH)..end;
            rows.for_each(|row| self.output[row].set(buffer[row % Self::LENGTH].into()));
        };
        for (&value, &digit) in self.values.iter().zip(self.digits) {
            let (digit, row) = (usize::from(digit), cursors[usize::from(digit)]);
            let buffer = &mut buffers[digit * Self::LENGTH..][..Self::LENGTH];
            // A full buffer leaves when the next value comes. Reading it at once would wait for the store that filled it.
            if row % Self::LENGTH == 0 {
                std::hint::cold_path();
                if row < self.starts[digit] + Self::LENGTH {
                    write_each(digit, row, buffer);
                } else {
                    let lines = self.output[row - Self::LENGTH..row].as_ptr().cast_mut().cast();
                    // SAFETY: atomics may be written through a shared reference, and no other block has these rows.
                    isa.stream(bytemuck::cast_slice(buffer), unsafe { from_raw_parts_mut(lines, size_of_val(buffer)) });
                }
            }
            store_scattered(&mut buffer[row % Self::LENGTH], value);
            cursors[digit] += 1;
        }
        finish_streaming();
        for (digit, (&end, buffer)) in cursors.iter().zip(buffers.chunks(Self::LENGTH)).enumerate() {
            write_each(digit, end, buffer);
        }
    }
}
