//! The primitives that read or search arrays. Mirrors kernels/src/thread/look_up.cuh.

use bytemuck::Pod;

use super::hash_words;
use crate::table::{text_at, typed};

/// The index of a null may be any number, and then finds zero.
#[inline(always)]
pub(super) fn element<T: Pod>(array: &[u8], index: u64) -> T {
    match index < (array.len() / size_of::<T>()) as u64 {
        true => bytemuck::pod_read_unaligned(&array[index as usize * size_of::<T>()..][..size_of::<T>()]),
        false => T::zeroed(),
    }
}

/// An entry of a dictionary. The code of a null may be any number, and then finds no bytes.
#[inline(always)]
pub(super) fn entry<'a>(offset_width: usize, offsets: &[u8], heap: &'a [u8], code: u64) -> &'a [u8] {
    let count = (offsets.len() / offset_width - 1) as u64;
    if code < count { text_at(offset_width, offsets, heap, code as usize) } else { &[] }
}

pub(super) fn has_entry(offsets: &[u8], heap: &[u8], wanted: &[u8]) -> bool {
    let (mut low, mut high) = (0, typed::<u64>(offsets).len() - 1);
    while low < high {
        let middle = (low + high) / 2;
        match text_at(8, offsets, heap, middle).cmp(wanted) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Equal => return true,
            std::cmp::Ordering::Greater => high = middle,
        }
    }
    false
}

/// Of so many sorted numbers from `first` on, the last that is not above the wanted one.
#[inline(always)]
pub(super) fn bisect(sorted: &[u8], wanted: u64, mut first: u64, count: u64) -> u64 {
    let length = (sorted.len() / 8) as u64;
    let mut count = count.min(length);
    while count > 1 {
        let middle = first.wrapping_add(count / 2);
        first = if middle < length && element::<u64>(sorted, middle) <= wanted { middle } else { first };
        count -= count / 2;
    }
    first
}

/// The slots of a join's hashed table, which join/hash/table.rs describes. Mirrors kernels/src/thread/join_table.cuh.
#[derive(Clone, Copy)]
pub(crate) struct HashedSlots<'a> {
    pub(crate) count: usize,
    /// It is empty if the keys have 32 bits, and so are their own tags.
    pub(crate) wide_keys: &'a [u8],
    pub(crate) seed: u64,
}

impl HashedSlots<'_> {
    /// One more than a key's representative, or 0 once `read(slot, tag)` gives an empty slot.
    #[inline(always)]
    pub(crate) fn search(self, key: u64, read: impl Fn(usize, u64) -> u64) -> u32 {
        let (hash, is_narrow) = (hash_words([key].into_iter(), self.seed), self.wide_keys.is_empty());
        let tag = u64::from((if is_narrow { key } else { hash }) as u32);
        let mut slot = place(hash, self.count);
        loop {
            let entry = read(slot, tag);
            let has_key = || is_narrow || element::<u64>(self.wide_keys, u64::from(entry as u32) - 1) == key;
            if entry == 0 || (entry >> 32 == tag && has_key()) {
                return entry as u32;
            }
            slot = if slot + 1 < self.count { slot + 1 } else { 0 };
        }
    }
}

#[inline(always)]
pub(super) fn find_row(slots: &[u8], wide_keys: &[u8], key: u64, seed: u64) -> u64 {
    HashedSlots { count: slots.len() / 8, wide_keys, seed }.search(key, |slot, _| element(slots, slot as u64)).into()
}

/// One of so many places, by the upper bits of a hash.
#[inline(always)]
fn place(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}

/// A key's word in a Bloom filter of so many, and the three bits that it sets there.
#[inline(always)]
pub(crate) fn bloom_bits(key: u64, seed: u64, words: usize) -> (usize, u64) {
    let hash = hash_words([key].into_iter(), seed);
    (place(hash, words), 1 << (hash % 64) | 1 << (hash / 64 % 64) | 1 << (hash / 4096 % 64))
}

#[inline(always)]
pub(super) fn may_have(filter: &[u8], key: u64, seed: u64) -> bool {
    let (word, bits) = bloom_bits(key, seed, filter.len() / 8);
    bits & !element::<u64>(filter, word as u64) == 0
}
