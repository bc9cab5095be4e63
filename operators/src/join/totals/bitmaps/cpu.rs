//! A set of the 32-bit keys of one partition, for one CPU thread.

use crate::cpu::Core;
use crate::join::totals::Totals;
use crate::join::totals::cpu::BATCH;
use crate::partition::radix::{Digits, Radix};
use crate::row::{Payload, Row, Word};

pub(crate) struct Bitmap<'a> {
    words: &'a mut [u32],
    place: Radix,
}

impl<'a> Bitmap<'a> {
    /// The bits that make bitmaps of a quarter of the cache, if there can be any.
    pub(crate) fn bits_for(key_bytes: usize, core: Core) -> Option<u32> {
        (key_bytes == 4).then(|| 29 - (core.cache_bytes / 4).ilog2().min(22))
    }

    pub(crate) fn bytes(partitions: Radix) -> usize {
        1 << (29 - partitions.bits)
    }

    /// An empty one, in so many [bytes](Self::bytes).
    #[inline(always)]
    pub(crate) fn new(memory: &'a mut [u8], partitions: Radix) -> Self {
        memory.fill(0);
        Self { words: bytemuck::cast_slice_mut(memory), place: partitions.following(32 - partitions.bits) }
    }

    /// Adds a batch of keys, and calls `repeat` with each that was there before.
    #[inline(always)]
    pub(crate) fn insert<K: Word, P: Payload>(&mut self, rows: &[Row<K, P>], mut repeat: impl FnMut(K)) {
        let (mut places, mut seen, mask) = ([0; BATCH], [0; BATCH], self.words.len() - 1);
        let words = &mut self.words[..mask + 1];
        self.place.fill(&mut places, rows.iter().map(|row| row.key));
        for (seen, &place) in seen.iter_mut().zip(&places[..rows.len()]) {
            let word = &mut words[(place / 32) as usize & mask];
            *seen = std::mem::replace(word, *word | 1 << (place % 32));
        }
        let repeats = || seen.iter().zip(&places[..rows.len()]).map(|(seen, place)| seen >> (place % 32) & 1);
        if repeats().fold(0, |any, is_repeat| any | is_repeat) != 0 {
            let mut indices = [0; BATCH];
            let count = repeats().enumerate().fold(0, |count, (index, is_repeat)| {
                indices[count % BATCH] = index;
                count + is_repeat as usize
            });
            indices[..count].iter().for_each(|&index| repeat(rows[index].key));
        }
    }

    /// Adds one match for each row whose key is in the set. `sign` is XORed into each payload to make it unsigned.
    #[inline(always)]
    pub(crate) fn probe<K: Word, P: Payload>(&self, rows: &[Row<K, P>], sign: u64, totals: &mut Totals) {
        let (mut places, mut found, mask) = ([0; BATCH], [0; BATCH], self.words.len() - 1);
        let words = &self.words[..mask + 1];
        self.place.fill(&mut places, rows.iter().map(|row| row.key));
        for (found, &place) in found.iter_mut().zip(&places[..rows.len()]) {
            *found = words[(place / 32) as usize & mask];
        }
        let counts = found.iter().zip(&places).map(|(word, place)| word >> (place % 32) & 1);
        totals.add_batch(counts.zip(rows).map(|(count, row)| (count, row.payload)), sign);
    }
}
