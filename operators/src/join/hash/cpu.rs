//! Builds a table on all CPUs at once. Every worker writes the same memory, through atomics.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crosslane_runtime::Result;
use crosslane_runtime::memory::{Buffer, Location, Numa, Placement};
use crosslane_runtime::schedule::{CpuTask, Finished, Needs, Phase, RowRange, Size, Worker};

use super::table::{Keys, Layout, Members, PHASE};
use crate::expression::{HashedSlots, bloom_bits};
use crate::pipeline::Context;
use crate::table::{Bytes, typed, typed_mut};

/// An atomic integer.
///
/// # Safety
/// It must have the size of `Plain`, be aligned to no more than that size, and allow any bits.
unsafe trait Atomic: Sync {
    type Plain: bytemuck::Pod;

    fn set(&self, value: u64);
}

// SAFETY: the standard library says so of both.
unsafe impl Atomic for AtomicU32 {
    type Plain = u32;

    fn set(&self, value: u64) {
        self.store(value as u32, Relaxed);
    }
}

// SAFETY: see above.
unsafe impl Atomic for AtomicU64 {
    type Plain = u64;

    fn set(&self, value: u64) {
        self.store(value, Relaxed);
    }
}

fn shared<A: Atomic>(buffer: &mut Buffer<u8>) -> Result<&[A]> {
    let plain = typed_mut::<A::Plain>(buffer.as_mut_slice()?);
    if plain.is_empty() {
        return Ok(&[]);
    }
    assert!(plain.as_ptr().cast::<A>().is_aligned());
    // SAFETY: the layouts agree, and the exclusive borrow leaves these atomics as the only way to the memory.
    Ok(unsafe { std::slice::from_raw_parts(plain.as_mut_ptr().cast(), plain.len()) })
}

/// Its contents are unspecified. Every node reads it at random.
fn allocate(context: &Context, bytes: usize) -> Result<Buffer<u8>> {
    context.job.expect_host_bytes(bytes as u64)?;
    context.job.runtime().buffer(bytes, &Placement::pageable().numa(Numa::Interleave))
}

fn zeroed(context: &Context, bytes: usize) -> Result<Buffer<u8>> {
    let mut buffer = allocate(context, bytes)?;
    let words = shared::<AtomicU32>(&mut buffer)?;
    for_ranges(context, words.len(), &|range| words[range].iter().for_each(|word| word.set(0)))?;
    Ok(buffer)
}

impl Keys {
    /// Calls `visit(row, word)` for these rows.
    #[inline(always)]
    fn for_each(&self, rows: Range<usize>, mut visit: impl FnMut(usize, u64)) {
        match self.width {
            4 => rows
                .clone()
                .zip(&typed::<u32>(self.words.host())[rows])
                .for_each(|(row, &word)| visit(row, word.into())),
            _ => rows.clone().zip(&typed::<u64>(self.words.host())[rows]).for_each(|(row, &word)| visit(row, word)),
        }
    }

    fn hashed(&self, count: usize) -> HashedSlots<'_> {
        HashedSlots { count, wide_keys: if self.width == 8 { self.words.host() } else { &[] }, seed: self.seed }
    }
}

/// Gives the table's memory, and whether any key repeats.
pub(super) fn insert(context: &Context, keys: &Keys) -> Result<([Bytes; 2], bool)> {
    /// Calls `is_new` for each row, and says whether it was ever false.
    fn insert_all(context: &Context, keys: &Keys, is_new: impl Fn(u32, u64) -> bool + Sync) -> Result<bool> {
        let has_repeats = AtomicBool::new(false);
        for_ranges(context, keys.rows(), &|rows| {
            let mut are_new = true;
            keys.for_each(rows, |row, key| are_new &= is_new(row as u32, key));
            has_repeats.fetch_or(!are_new, Relaxed);
        })?;
        Ok(has_repeats.into_inner())
    }
    let [first_bytes, second_bytes] = keys.layout.bytes();
    let for_second = if keys.layout.zeroed_parts() == 2 { zeroed } else { allocate };
    let (mut first, mut second) = (zeroed(context, first_bytes)?, for_second(context, second_bytes)?);
    // Each reads before it writes, so that the cores do not fight over the cache line of a frequent key.
    let has_repeats = match keys.layout {
        Layout::Direct { .. } => {
            let (bits, representatives) = (shared::<AtomicU32>(&mut first)?, shared::<AtomicU32>(&mut second)?);
            insert_all(context, keys, |row, key| {
                let (word, bit) = (&bits[key as usize / 32], 1 << (key % 32));
                let is_new = word.load(Relaxed) & bit == 0 && word.fetch_or(bit, Relaxed) & bit == 0;
                representatives.get(key as usize).filter(|_| is_new).inspect(|place| place.store(row, Relaxed));
                is_new
            })
        }
        Layout::Hashed { slots: count, filter_words } => {
            let filter = shared::<AtomicU64>(&mut second)?;
            let (slots, table) = (shared::<AtomicU64>(&mut first)?, keys.hashed(count));
            insert_all(context, keys, |row, key| {
                let claim = |slot: usize, tag: u64| match slots[slot].load(Relaxed) {
                    0 => slots[slot]
                        .compare_exchange(0, tag << 32 | u64::from(row + 1), Relaxed, Relaxed)
                        .unwrap_or_else(|taken| taken),
                    taken => taken,
                };
                let is_new = table.search(key, claim) == 0;
                if is_new && filter_words > 0 {
                    let (word, bits) = bloom_bits(key, keys.seed, filter_words);
                    filter[word].fetch_or(bits, Relaxed);
                }
                is_new
            })
        }
    }?;
    Ok(([first.into(), second.into()], has_repeats))
}

pub(super) fn list_members(context: &Context, keys: &Keys, [first, second]: &[Bytes; 2]) -> Result<Members> {
    let (rows, slots, direct) = (keys.rows(), typed::<u64>(first.host()), typed::<u32>(second.host()));
    let (mut counts, mut places) = (zeroed(context, 4 * rows)?, allocate(context, 8 * rows)?);
    let (counters, (representatives, ranks)) =
        (shared::<AtomicU32>(&mut counts)?, shared::<AtomicU32>(&mut places)?.split_at(rows));
    let table = keys.hashed(slots.len());
    for_ranges(context, rows, &|range| {
        keys.for_each(range.clone(), |row, key| {
            let representative = match keys.layout {
                Layout::Direct { .. } => direct[key as usize],
                Layout::Hashed { .. } => table.search(key, |slot, _| slots[slot]) - 1,
            };
            representatives[row].store(representative, Relaxed);
        });
        // Neighbours with one key take one atomic together, which is what saves a frequent key.
        let mut ranks = ranks[range.clone()].iter();
        for run in representatives[range].chunk_by(|a, b| a.load(Relaxed) == b.load(Relaxed)) {
            let first = counters[run[0].load(Relaxed) as usize].fetch_add(run.len() as u32, Relaxed);
            (first..first + run.len() as u32).zip(&mut ranks).for_each(|(rank, place)| place.store(rank, Relaxed));
        }
    })?;
    let (starts, mut members) = (prefix_sums::<AtomicU32>(context, &counts.into())?, allocate(context, 4 * rows)?);
    let (first_of, listed) = (typed::<u32>(starts.host()), shared::<AtomicU32>(&mut members)?);
    for_ranges(context, rows, &|range| {
        for row in range {
            let place = first_of[representatives[row].load(Relaxed) as usize] + ranks[row].load(Relaxed);
            listed[place as usize].store(row as u32, Relaxed);
        }
    })?;
    Ok(Members { starts, rows: members.into() })
}

/// From counts of 32 bits on the host to the `u64` sum of those before each, and then of all.
pub(super) fn offsets(context: &Context, counts: &Bytes) -> Result<Bytes> {
    prefix_sums::<AtomicU64>(context, counts)
}

fn prefix_sums<Sum: Atomic>(context: &Context, counts: &Bytes) -> Result<Bytes> {
    const BLOCK: usize = 1 << 12;
    let counts = typed::<u32>(counts.host());
    // A block belongs to the morsel that has its first count.
    let blocks = |range: Range<usize>| {
        (range.start.div_ceil(BLOCK)..range.end.div_ceil(BLOCK))
            .map(|block| (block, block * BLOCK..counts.len().min((block + 1) * BLOCK)))
    };
    let totals = Vec::from_iter(blocks(0..counts.len()).map(|_| AtomicU64::new(0)));
    for_ranges(context, counts.len(), &|range| {
        blocks(range)
            .for_each(|(block, own)| totals[block].set(counts[own].iter().map(|&count| u64::from(count)).sum()));
    })?;
    let total = totals.iter().fold(0, |before, own| before + own.swap(before, Relaxed));
    let mut buffer = allocate(context, size_of::<Sum>() * (counts.len() + 1))?;
    let sums = shared::<Sum>(&mut buffer)?;
    sums[counts.len()].set(total);
    for_ranges(context, counts.len(), &|range| {
        for (block, own) in blocks(range) {
            own.fold(totals[block].load(Relaxed), |sum, index| {
                sums[index].set(sum);
                sum + u64::from(counts[index])
            });
        }
    })?;
    Ok(buffer.into())
}

/// Shares out the numbers below `count` among the query's CPUs.
fn for_ranges(context: &Context, count: usize, work: &(dyn Fn(Range<usize>) + Sync)) -> Result<()> {
    if count == 0 { Ok(()) } else { context.on_cpus_if(true, |context| context.job.run(&Ranges { count, work })) }
}

struct Ranges<'a> {
    count: usize,
    work: &'a (dyn Fn(Range<usize>) + Sync),
}

impl Phase for Ranges<'_> {
    type Morsel = RowRange;
    type Output = ();

    fn name(&self) -> &'static str {
        PHASE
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
