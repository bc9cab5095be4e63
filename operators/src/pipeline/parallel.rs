//! Work that all CPUs do on the same memory at once, through atomics.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use crosslane_runtime::Result;
use crosslane_runtime::memory::{Buffer, Location, Numa, Placement};
use crosslane_runtime::schedule::{CpuTask, Finished, Needs, Phase, RowRange, Size, Worker};

use super::Context;
use crate::table::{Bytes, starts, typed, typed_mut};

/// An atomic integer.
///
/// # Safety
/// It must have the size of `Plain`, be aligned to no more than that size, and allow any bits.
pub(crate) unsafe trait Atomic: Sync {
    type Plain: bytemuck::Pod + Into<u64>;

    fn set(&self, value: u64);
}

macro_rules! atomics {
    ($($atomic:ty: $plain:ty),+) => {$(
        // SAFETY: the standard library says so.
        unsafe impl Atomic for $atomic {
            type Plain = $plain;

            #[inline(always)]
            fn set(&self, value: u64) {
                self.store(value as $plain, Relaxed);
            }
        }
    )+};
}
atomics!(AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64);

pub(crate) fn shared<A: Atomic>(buffer: &mut Buffer<u8>) -> Result<&[A]> {
    let plain = typed_mut::<A::Plain>(buffer.as_mut_slice()?);
    if plain.is_empty() {
        return Ok(&[]);
    }
    assert!(plain.as_ptr().cast::<A>().is_aligned());
    // SAFETY: the layouts agree, and the exclusive borrow leaves these atomics as the only way to the memory.
    Ok(unsafe { std::slice::from_raw_parts(plain.as_mut_ptr().cast(), plain.len()) })
}

/// Its contents are unspecified. Every node reads it at random.
pub(crate) fn allocate(context: &Context, bytes: usize) -> Result<Buffer<u8>> {
    context.job.expect_host_bytes(bytes as u64)?;
    context.job.runtime().buffer(bytes, &Placement::pageable().numa(Numa::Interleave))
}

pub(crate) fn zeroed(context: &Context, bytes: usize) -> Result<Buffer<u8>> {
    let mut buffer = allocate(context, bytes)?;
    let words = shared::<AtomicU32>(&mut buffer)?;
    // SAFETY: atomics may be written through a shared reference, and no other worker has these.
    let clear = |range: Range<usize>| unsafe { words[range.clone()].as_ptr().cast_mut().write_bytes(0, range.len()) };
    for_ranges(context, words.len(), &clear).map(|()| buffer)
}

/// From counts of 32 bits to the sum of those before each, and then of all.
pub(crate) fn prefix_sums<Sum: Atomic>(context: &Context, counts: &Bytes) -> Result<Bytes> {
    let blocks = Vec::from_iter(typed::<u32>(counts.host()).chunks(1 << 12));
    let (starts, totals) =
        (starts(blocks.iter().map(|block| block.len())), Vec::from_iter(blocks.iter().map(|_| AtomicU64::new(0))));
    for_blocks(context, &starts, &|block| {
        totals[block].set(blocks[block].iter().map(|&count| u64::from(count)).sum())
    })?;
    let total = totals.iter().fold(0, |before, own| before + own.swap(before, Relaxed));
    let mut buffer = allocate(context, size_of::<Sum>() * (counts.len() / 4 + 1))?;
    let sums = shared::<Sum>(&mut buffer)?;
    sums[counts.len() / 4].set(total);
    for_blocks(context, &starts, &|block| {
        blocks[block].iter().zip(&sums[starts[block]..]).fold(totals[block].load(Relaxed), |sum, (&count, place)| {
            place.set(sum);
            sum + u64::from(count)
        });
    })?;
    Ok(buffer.into())
}

/// Shares out blocks of rows, which are given by their [`starts`]. Each belongs to the morsel that has its first row.
pub(crate) fn for_blocks(context: &Context, starts: &[usize], work: &(dyn Fn(usize) + Sync)) -> Result<()> {
    let block_from = |row: usize| starts.partition_point(|&start| start < row);
    for_ranges(context, starts[starts.len() - 1], &|rows| (block_from(rows.start)..block_from(rows.end)).for_each(work))
}

/// Shares out the numbers below `count` among the CPUs, as the context's phase.
pub(crate) fn for_ranges(context: &Context, count: usize, work: &(dyn Fn(Range<usize>) + Sync)) -> Result<()> {
    let ranges = Ranges { name: context.phase, count, work };
    if count == 0 { Ok(()) } else { context.on_cpus_if(true, |context| context.job.run(&ranges)) }
}

struct Ranges<'a> {
    name: &'static str,
    count: usize,
    work: &'a (dyn Fn(Range<usize>) + Sync),
}

impl Phase for Ranges<'_> {
    type Morsel = RowRange;
    type Output = ();

    fn name(&self) -> &'static str {
        self.name
    }

    fn work(&self) -> Vec<RowRange> {
        vec![RowRange::new(0, 0..self.count, Location::Host)]
    }

    fn cut(&self, work: &RowRange, size: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok(work.cut(size))
    }

    fn needs(&self, _: &RowRange, _: Worker) -> Result<Needs<'_>> {
        Ok(Needs::default())
    }

    fn run(&self, morsel: &RowRange, _: CpuTask) -> Result<()> {
        (self.work)(morsel.rows.clone());
        Ok(())
    }

    fn combine(&self, _: Vec<Finished<RowRange>>) -> Result<()> {
        Ok(())
    }
}
