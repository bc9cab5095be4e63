//! Finds the row that has a key. Mirrors kernels/src/common/directory.cuh, so that either kind of
//! processor can probe what the other built.
//!
//! A slot or a link holds a row's number plus one, or zero for none. So no key is reserved. In place
//! of links, a perfect table has a bit for each slot: those stay in a cache where the slots would not.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::count::table::slots_for;
use super::sink::Block;
use crate::cpu::{BATCH, Isa, Vectorised};
use crate::morsel::typed;
use crate::partition::radix::{Hash, Radix};
use crate::row::{Payload, Row, Shape, Word, with_type};
use crate::scratch::{Layout, split};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scheme {
    Chaining,
    Linear,
    /// For keys from the lowest to so much more.
    Perfect {
        lowest: u64,
        reach: u64,
    },
}

/// Where a key's search starts.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Homes {
    radix: Radix,
    lowest: u64,
    slots: u64,
}

/// The form of some memory that holds slots, links, and packed rows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Directory {
    pub(super) scheme: Scheme,
    pub(super) shape: Shape,
    pub(super) rows: usize,
    homes: Homes,
}

/// A directory at a device address.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawDirectory([u64; 3], Homes);
const _: () = assert!(size_of::<RawDirectory>() == 64);

impl Scheme {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Chaining => "chaining",
            Self::Linear => "linear",
            Self::Perfect { .. } => "perfect",
        }
    }

    /// As a template argument.
    pub(super) fn on_gpu(self) -> String {
        self.name().to_uppercase()
    }

    /// The rows that tables must be sized for.
    pub(super) fn room_for(self, rows: u64) -> u64 {
        if let Self::Perfect { reach, .. } = self { reach + 1 } else { rows }
    }

    /// Partitions by `hashed`, unless the keys' own low bits must stay out of their tables' slots.
    pub(super) fn partitions(self, hashed: Radix) -> Radix {
        if let Self::Perfect { .. } = self { Radix::raw(hashed.bits) } else { hashed }
    }

    /// For one of some `partitions`. A perfect table has as many slots as its keys call for.
    pub(super) fn homes(self, partitions: Radix, slots: usize) -> Homes {
        match self {
            Self::Perfect { lowest, reach } => {
                Homes { radix: Radix::above(partitions.bits), lowest, slots: (reach >> partitions.bits) + 1 }
            }
            _ => Homes { radix: partitions.following(slots.ilog2()), lowest: 0, slots: slots as u64 },
        }
    }
}

impl Homes {
    pub(super) fn fit(self, slots: usize) -> bool {
        self.slots <= slots as u64
    }
}

impl Directory {
    fn new(scheme: Scheme, shape: Shape, rows: usize, partitions: Radix) -> Self {
        Self { scheme, shape, rows, homes: scheme.homes(partitions, slots_for(rows as u64)) }
    }

    /// Of all of a side.
    pub(super) fn whole(scheme: Scheme, shape: Shape, rows: usize) -> Self {
        Self::new(scheme, shape, rows, Radix::before(Hash::Table, shape.key_bits()))
    }

    /// Of one of some `partitions`. The keys of an unusually large one may share the hash's following
    /// bits too, as a batch of another join does, so they go by another hash.
    pub(super) fn part(scheme: Scheme, shape: Shape, rows: usize, partitions: Radix, usual_rows: u64) -> Self {
        let is_crowded = rows as u64 > usual_rows && !matches!(scheme, Scheme::Perfect { .. });
        if is_crowded { Self::whole(scheme, shape, rows) } else { Self::new(scheme, shape, rows, partitions) }
    }

    /// The slots, the links, and the rows.
    pub(super) fn places(&self) -> [Range<usize>; 3] {
        let links = match self.scheme {
            Scheme::Chaining => self.rows,
            Scheme::Linear => 0,
            Scheme::Perfect { .. } => (self.homes.slots as usize).div_ceil(32),
        };
        let mut layout = Layout::default();
        [4 * self.homes.slots as usize, 4 * links, self.rows * self.shape.bytes()].map(|bytes| layout.take(bytes))
    }

    pub(super) fn bytes(&self) -> usize {
        self.places()[2].end
    }

    pub(super) fn at(&self, address: u64) -> RawDirectory {
        RawDirectory(self.places().map(|place| address + place.start as u64), self.homes)
    }

    /// Enters the rows that the memory holds, and says whether any key came twice. Only one of its rows is entered.
    pub(super) fn build(&self, memory: &mut [u8]) -> bool {
        let [slots, links, rows] = split(memory, self.places());
        slots.fill(0);
        links.fill(0);
        let (slots, links) = (cast_slice_mut(slots), cast_slice_mut(links));
        with_type!(key K = self.shape.key, {
            with_type!(payload V = self.shape.payload, self.insert::<K, V>(slots, links, typed(rows)))
        })
    }

    fn insert<K: Word, V: Payload>(&self, slots: &mut [u32], links: &mut [u32], rows: &[Row<K, V>]) -> bool {
        let (mut has_repeats, mask) = (false, slots.len() - 1);
        for (number, &Row { key, .. }) in (1..).zip(rows) {
            let mut slot = self.home(key);
            if let Scheme::Perfect { .. } = self.scheme {
                has_repeats |= links[slot / 32] >> (slot % 32) & 1 == 1;
                (slots[slot], links[slot / 32]) = (number, links[slot / 32] | 1 << (slot % 32));
                continue;
            }
            let mut entry = slots[slot];
            while entry != 0 && { rows[entry as usize - 1].key } != key {
                slot = if self.scheme == Scheme::Linear { (slot + 1) & mask } else { slot };
                entry = if self.scheme == Scheme::Linear { slots[slot] } else { links[entry as usize - 1] };
            }
            has_repeats |= entry != 0;
            if entry == 0 {
                let before = std::mem::replace(&mut slots[slot], number);
                links.get_mut(number as usize - 1).into_iter().for_each(|link| *link = before);
            }
        }
        has_repeats
    }

    /// It is past the slots for a key that a perfect table does not span.
    #[inline(always)]
    fn home<K: Word>(&self, key: K) -> usize {
        let Homes { radix, lowest, .. } = self.homes;
        match self.scheme {
            Scheme::Perfect { .. } => (K::narrow(key.widen().wrapping_sub(lowest)) >> radix.shift()).widen() as usize,
            _ => radix.digit(key) as usize,
        }
    }
}

/// Looks up the keys of a block.
pub(super) struct Find<'a> {
    pub(super) directory: &'a Directory,
    pub(super) memory: &'a [u8],
    pub(super) block: Block<'a>,
}

impl Vectorised for Find<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, _: impl Isa) {
        let shape = self.directory.shape;
        with_type!(key K = shape.key, with_type!(payload V = shape.payload, self.find::<K, V>()));
    }
}

impl Find<'_> {
    /// Each step is taken for a whole batch with no branch, so that its loads overlap.
    #[inline(always)]
    fn find<K: Word, V: Payload>(self) {
        let (directory, Block { keys, found, values, needs_values, .. }) = (*self.directory, self.block);
        let [slots, links, rows] = directory.places().map(|place| &self.memory[place]);
        let (slots, links, rows) = (typed::<u32>(slots), typed::<u32>(links), typed::<Row<K, V>>(rows));
        if rows.is_empty() {
            found.fill(0);
            return values.fill(0);
        }
        let is_perfect = matches!(directory.scheme, Scheme::Perfect { .. });
        let row_of = |entry: u32| rows[entry.saturating_sub(1) as usize];
        let (mut tried, mut entries, mut waiting) = ([0; BATCH], [0; BATCH], [0; BATCH]);
        for (batch, keys) in cast_slice::<u8, K>(keys).chunks(BATCH).enumerate() {
            for (slot, &key) in tried.iter_mut().zip(keys) {
                *slot = directory.home(key);
            }
            if is_perfect && !needs_values {
                for (found, &slot) in found[batch * BATCH..].iter_mut().zip(&tried) {
                    let bits = links[slot.min(slots.len() - 1) / 32];
                    *found = (bits >> (slot % 32)) as u8 & u8::from(slot < slots.len());
                }
                continue;
            }
            for (entry, &slot) in entries.iter_mut().zip(&tried[..keys.len()]) {
                *entry = slots[slot.min(slots.len() - 1)] * u32::from(slot < slots.len());
            }
            let (is_other, mut count) = (|entry: u32, key: K| (entry != 0) & ({ row_of(entry).key } != key), 0);
            if !is_perfect {
                for (index, (&entry, &key)) in entries.iter().zip(keys).enumerate() {
                    waiting[count % BATCH] = index;
                    count += usize::from(is_other(entry, key));
                }
            }
            while count > 0 {
                for place in 0..std::mem::take(&mut count) {
                    let index = waiting[place] % BATCH;
                    tried[index] = (tried[index] + 1) & (slots.len() - 1);
                    entries[index] =
                        if links.is_empty() { slots[tried[index]] } else { links[entries[index] as usize - 1] };
                    waiting[count] = index;
                    count += usize::from(is_other(entries[index], keys[index]));
                }
            }

            for (found, &entry) in found[batch * BATCH..].iter_mut().zip(&entries) {
                *found = u8::from(entry != 0);
            }
            if size_of::<V>() > 0 && needs_values {
                for (value, &entry) in cast_slice_mut::<u8, V>(values)[batch * BATCH..].iter_mut().zip(&entries) {
                    *value = std::hint::select_unpredictable(entry != 0, row_of(entry).payload, V::narrow(0));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn keys_from_one_partition_of_a_larger_join_have_homes_of_their_own() {
        let [coarse, fine] = [1, 10].map(|bits| Radix::hashed(Hash::Join, 32, bits));
        let keys = Vec::from_iter((0u32..).filter(|&key| fine.digit(key) == 1).take(5000));
        let directory = Directory::part(Scheme::Linear, Shape { key: 4, payload: 0 }, keys.len(), coarse, 3750);
        let homes = HashSet::<usize>::from_iter(keys.iter().map(|&key| directory.home(key)));
        assert!(homes.len() > keys.len() / 2, "{}", homes.len());
    }
}
