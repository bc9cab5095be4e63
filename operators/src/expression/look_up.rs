//! The primitives that read or search arrays. Mirrors kernels/src/thread/look_up.cuh.

use bytemuck::Pod;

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

/// The first of some sorted numbers that is not below the wanted one. It gallops from where the last search ended, so a
/// sorted sequence of searches is a merge.
#[inline(always)]
pub(super) fn seek<T: Pod + Into<u64>>(sorted: &[u8], wanted: u64, last: u64) -> u64 {
    let (sorted, is_below) = (typed::<T>(sorted), |&number: &T| number.into() < wanted);
    let last = sorted.len().min(last as usize);
    let (mut start, mut step) = (if sorted[..last].last().is_none_or(is_below) { last } else { 0 }, 1);
    while sorted.get(start + step - 1).is_some_and(is_below) {
        (start, step) = (start + step, 2 * step);
    }
    (start + sorted[start..sorted.len().min(start + step - 1)].partition_point(is_below)) as u64
}

/// The hash by which a join's table places a key. Mirrors kernels/src/common/radix.cuh.
#[inline(always)]
pub(crate) fn table_hash(key: u64, seed: u64) -> u64 {
    let product = (key ^ key >> 32).wrapping_mul(seed);
    (product ^ product >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A key that is being looked for in a join's table, which join/hash/mod.rs describes. Mirrors
/// kernels/src/thread/join_table.cuh.
#[derive(Clone, Copy)]
pub(crate) struct Sought<'a> {
    key: u64,
    hash: u64,
    /// It is empty if the keys have 32 bits, and so are their own tags.
    wide_keys: &'a [u8],
}

impl<'a> Sought<'a> {
    #[inline(always)]
    pub(crate) fn new(key: u64, wide_keys: &'a [u8], seed: u64) -> Self {
        Self { key, hash: table_hash(key, seed), wide_keys }
    }

    /// One of so many places, by the upper bits of the hash.
    #[inline(always)]
    pub(crate) fn home(self, places: usize) -> usize {
        ((u128::from(self.hash) * places as u128) >> 64) as usize
    }

    /// The three bits that it sets in its word of a Bloom filter.
    #[inline(always)]
    pub(crate) fn bloom_bits(self) -> u64 {
        1 << (self.hash % 64) | 1 << (self.hash / 64 % 64) | 1 << (self.hash / 4096 % 64)
    }

    #[inline(always)]
    pub(crate) fn tagged(self, number: u32) -> u64 {
        (if self.wide_keys.is_empty() { self.key } else { self.hash }) << 32 | u64::from(number)
    }

    /// Whether the row before this number, whose entry this is, has the key.
    #[inline(always)]
    fn is_in(self, number: u32, entry: u64) -> bool {
        entry >> 32 == self.tagged(0) >> 32
            && (self.wide_keys.is_empty() || element::<u64>(self.wide_keys, u64::from(number) - 1) == self.key)
    }

    /// One more than its representative, or 0 once a slot is empty. The caller has read the first of so many slots.
    #[inline(always)]
    pub(crate) fn in_slots(self, count: usize, mut entry: u64, read: impl Fn(usize) -> u64) -> u32 {
        let mut slot = self.home(count);
        while entry as u32 != 0 && !self.is_in(entry as u32, entry) {
            slot = if slot + 1 < count { slot + 1 } else { 0 };
            entry = read(slot);
        }
        entry as u32
    }

    /// The same in a chain from `number` on, or else `end`.
    #[inline(always)]
    pub(crate) fn in_chain(self, mut number: u32, end: u32, link: impl Fn(usize) -> u64) -> u32 {
        while number != end && !self.is_in(number, link(number as usize - 1)) {
            number = link(number as usize - 1) as u32;
        }
        number
    }

    #[inline(always)]
    pub(crate) fn find_in_slots(self, slots: &[u8], first_entry: u64) -> u32 {
        self.in_slots(slots.len() / 8, first_entry, |slot| element(slots, slot as u64))
    }

    #[inline(always)]
    pub(crate) fn find_in_chain(self, heads: &[u8], links: &[u8]) -> u32 {
        self.in_chain(element(heads, self.home(heads.len() / 4) as u64), 0, |row| element(links, row as u64))
    }
}
