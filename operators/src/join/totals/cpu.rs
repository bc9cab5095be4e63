//! Joins one pair of partitions on one CPU thread, through a table that stays in the L2 cache.

use bytemuck::{cast_slice, cast_slice_mut};

use super::bitmaps::cpu::Bitmap;
use super::table::{Probing, Slot, slots_for};
use super::{Shapes, Sides, Totals};
use crate::cpu::{Core, Isa, Vectorised, prefetch_far};
use crate::partition::radix::Radix;
use crate::row::{Payload, Row, Word, with_type};

/// Shorter than is usual, since each batch starts with a burst of prefetches for the next.
pub(super) const BATCH: usize = 128;

/// The build rows of a partition whose table fills about a quarter of the cache.
pub(crate) fn partition_rows(key_bytes: usize, core: Core) -> u64 {
    (core.cache_bytes / 4 / (2 * (key_bytes + 4))) as u64
}

/// For so many distinct keys. More are right too, but take several rounds.
pub(crate) fn table_bytes(key_bytes: usize, keys: u64) -> usize {
    slots_for(keys.max(BATCH as u64)) * (key_bytes + 4)
}

/// A partition's packed rows on each side, as one segment from each chunk.
pub(crate) struct CoPartition<'a> {
    pub(crate) segments: Sides<&'a [&'a [u8]]>,
    pub(crate) shapes: Shapes,
    pub(crate) radix: Radix,
    pub(crate) sign: u64,
    /// Empty if there is to be none.
    pub(crate) bitmap: &'a mut [u8],
    pub(crate) repeats: &'a mut [u8],
    pub(crate) table: &'a mut [u8],
}

impl Vectorised for CoPartition<'_> {
    type Output = Totals;

    #[inline(always)]
    fn run(self, _: impl Isa) -> Totals {
        let Sides { build, probe } = self.shapes;
        with_type!(key K = build.key,
            with_type!(payload B = build.payload, with_type!(payload P = probe.payload, self.join::<K, B, P>())))
    }
}

impl CoPartition<'_> {
    /// A bitmap takes each key's first copy, and leaves only the others to the table.
    #[inline(always)]
    fn join<K: Word, B: Payload, P: Payload>(mut self) -> Totals {
        let (mut totals, Sides { build, probe }) = (Totals::default(), self.segments);
        if self.segments.into_iter().any(|segments| segments.iter().all(|segment| segment.is_empty())) {
            return totals;
        }
        if size_of::<K>() == 4 && !self.bitmap.is_empty() {
            let (mut bitmap, mut count) = (Bitmap::new(self.bitmap, self.radix), 0);
            let repeats = cast_slice_mut::<u8, K>(std::mem::take(&mut self.repeats));
            let mut batches = Batches::<K, B>::new(build).peekable();
            while let Some(batch) = batches.next_if(|batch| count + batch.len() <= repeats.len()) {
                bitmap.insert(batch, |key| (repeats[count], count) = (key, count + 1));
            }
            if batches.peek().is_none() {
                for batch in Batches::<K, P>::new(probe) {
                    bitmap.probe(batch, self.sign, &mut totals);
                }
                return self.through_table::<K, (), P>(&[cast_slice(&repeats[..count])], totals);
            }
        }
        self.through_table::<K, B, P>(build, totals)
    }

    #[inline(always)]
    fn through_table<K: Word, B: Payload, P: Payload>(self, build: &[&[u8]], mut totals: Totals) -> Totals {
        let rows = build.iter().map(|segment| segment.len()).sum::<usize>() / size_of::<Row<K, B>>();
        let table = cast_slice_mut::<u8, Slot<K>>(self.table);
        let slots = slots_for(rows as u64).min(table.len());
        let (table, probing) = (&mut table[..slots], Probing::new(self.radix.following(slots.ilog2())));

        // The table is probed and emptied whenever the next batch might overfill it.
        let mut build = Batches::<K, B>::new(build).peekable();
        while build.peek().is_some() {
            cast_slice_mut::<_, u8>(table).fill(0);
            let mut distinct = 0;
            while let Some(batch) = build.next_if(|batch| distinct + batch.len() < slots - slots / 8) {
                distinct += probing.insert(table, batch);
            }
            for batch in Batches::<K, P>::new(self.segments.probe) {
                probing.probe(table, batch, self.sign, &mut totals);
            }
        }
        totals
    }
}

/// The batches in a list of segments. These are too short for the hardware to learn to prefetch
/// them, so each batch is asked for while the one before it is in use.
pub(crate) struct Batches<'a, K, P> {
    next: &'a [Row<K, P>],
    rest_of_segment: &'a [Row<K, P>],
    segments: std::slice::Iter<'a, &'a [u8]>,
}

impl<'a, K: Word, P: Payload> Batches<'a, K, P> {
    #[inline(always)]
    pub(crate) fn new(segments: &'a [&'a [u8]]) -> Self {
        let mut batches = Self { next: &[], rest_of_segment: &[], segments: segments.iter() };
        batches.next();
        batches
    }
}

impl<'a, K: Word, P: Payload> Iterator for Batches<'a, K, P> {
    type Item = &'a [Row<K, P>];

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest_of_segment.is_empty() {
            self.rest_of_segment =
                self.segments.find(|segment| !segment.is_empty()).map_or(&[], |segment| cast_slice(segment));
        }
        let (upcoming, rest) = self.rest_of_segment.split_at(self.rest_of_segment.len().min(BATCH));
        self.rest_of_segment = rest;
        prefetch_far(upcoming.as_ptr(), upcoming.len());
        Some(std::mem::replace(&mut self.next, upcoming)).filter(|batch| !batch.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::InstructionSet;
    use crate::row::Shape;

    #[test]
    fn more_keys_than_the_table_or_the_repeats_hold_are_counted_in_rounds() {
        let (radix, shape) = (Radix::hashed(32, 8), Shape { key: 4, payload: 0 });
        let keys = Vec::from_iter((0u32..).filter(|&key| radix.digit(key) == 1).take(3000));
        let (build, probe) = (keys[..2000].repeat(3), keys[500..].repeat(2));
        for bitmap_bytes in [0, Bitmap::bytes(radix)] {
            let mut words = [bitmap_bytes, 400, table_bytes(4, 100)].map(|bytes| vec![0u32; bytes / 4]);
            let [bitmap, repeats, table] = words.each_mut().map(|words| cast_slice_mut(words));
            let segments = Sides { build: &[cast_slice(&build)][..], probe: &[cast_slice(&probe)][..] };
            let shapes = Sides { build: shape, probe: shape };
            let join = CoPartition { segments, shapes, radix, sign: 0, bitmap, repeats, table };
            assert_eq!(InstructionSet::Portable.run(join).matches, 1500 * 3 * 2);
        }
    }
}
