//! A hash table for one CPU thread that counts the copies of each key.
//!
//! Copies share a slot, so no number of them makes a lookup slower. A count of zero marks an empty
//! slot, and no key is reserved.
//!
//! Rows go through in batches. Each tries one slot, with no branch, and those that met another key
//! try again afterwards. A mispredicted branch would cost more than the whole attempt.

use std::hint::select_unpredictable;

use super::Totals;
use super::cpu::BATCH;
use crate::partition::radix::{Digits, Radix};
use crate::row::{Payload, Row, Word};

/// A key, and its count as the payload.
pub(crate) type Slot<K> = Row<K, u32>;

/// The slots for so many distinct keys, at a load between one third and two thirds.
pub(crate) fn slots_for(keys: u64) -> usize {
    (keys + keys / 2 + 2).next_power_of_two() as usize
}

/// Searches a table with one slot for each digit of `home`.
#[derive(Clone, Copy)]
pub(crate) struct Probing {
    home: Radix,
}

impl Probing {
    pub(crate) fn new(home: Radix) -> Self {
        Self { home }
    }

    #[inline(always)]
    fn homes<K: Word, P: Payload>(self, rows: &[Row<K, P>]) -> [u32; BATCH] {
        let mut slots = [0; BATCH];
        for (slot, row) in slots.iter_mut().zip(rows) {
            *slot = self.home.digit(row.key);
        }
        slots
    }

    /// Counts a batch of rows in, and returns how many of their keys were new. There must be a free
    /// slot left afterwards.
    #[inline(always)]
    pub(crate) fn insert<K: Word, P: Payload>(self, table: &mut [Slot<K>], rows: &[Row<K, P>]) -> usize {
        let (mask, mut new_keys) = (self.home.fanout() - 1, 0);
        let table = &mut table[..mask + 1];
        let (mut slots, mut missed) = (self.homes(rows), [0; BATCH]);
        let mut attempt = |key: K, slot: u32| {
            let Slot { key: held, payload: count } = table[slot as usize & mask];
            let held = select_unpredictable(count == 0, key, held);
            table[slot as usize & mask] = Slot { key: held, payload: count + u32::from(held == key) };
            new_keys += usize::from(count == 0);
            held != key
        };
        for ((missed, row), &slot) in missed.iter_mut().zip(rows).zip(&slots) {
            *missed = attempt(row.key, slot).into();
        }
        retry(rows, &mut slots, &missed, |index, slot| attempt(rows[index].key, slot));
        new_keys
    }

    /// Adds the matches of a batch of rows. `sign` is XORed into each payload to make it unsigned.
    #[inline(always)]
    pub(crate) fn probe<K: Word, P: Payload>(
        self,
        table: &[Slot<K>],
        rows: &[Row<K, P>],
        sign: u64,
        totals: &mut Totals,
    ) {
        let (mask, mut slots) = (self.home.fanout() - 1, self.homes(rows));
        let table = &table[..mask + 1];
        let (mut found, mut missed) = ([Slot { key: K::narrow(0), payload: 0 }; BATCH], [0; BATCH]);
        let is_other = |slot: Slot<K>, row: &Row<K, P>| ({ slot.key } != { row.key }) & (slot.payload != 0);
        for (found, &slot) in found.iter_mut().zip(&slots[..rows.len()]) {
            *found = table[slot as usize & mask];
        }
        for ((missed, &found), row) in missed.iter_mut().zip(&found).zip(rows) {
            *missed = is_other(found, row).into();
        }
        retry(rows, &mut slots, &missed, |index, slot| {
            found[index] = table[slot as usize & mask];
            is_other(found[index], &rows[index])
        });

        totals.add_batch(found.iter().zip(rows).map(|(found, row)| (found.payload, row.payload)), sign);
    }
}

/// The slot to try next, before it is masked to the table. Each key has a linear congruential
/// sequence of its own, which visits every slot. Equal steps would not do: consecutive keys fill a
/// table in a regular pattern, and some steps would follow that pattern for thousands of slots.
#[inline(always)]
fn next_in_search<K: Word>(slot: u32, key: K) -> u32 {
    let mixed = ((key.widen() ^ key.widen() >> 32) as u32).wrapping_mul(0x2545_f491);
    slot.wrapping_mul(0x2c92_77b5).wrapping_add((mixed ^ mixed >> 15) | 1)
}

/// Calls `attempt` with each row that `missed` marks with a 1 and its next slot, round after round,
/// until it returns false for all.
#[inline(always)]
fn retry<K: Word, P: Payload>(
    rows: &[Row<K, P>],
    slots: &mut [u32; BATCH],
    missed: &[u8; BATCH],
    mut attempt: impl FnMut(usize, u32) -> bool,
) {
    for (first, missed) in (0..rows.len()).step_by(64).zip(missed.as_chunks::<64>().0) {
        // The multiplication gathers the low bits of eight bytes in the top one.
        let to_bits = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        let mut waiting = missed.as_chunks().0.iter().rev().fold(0, |bits, bytes| bits << 8 | to_bits(bytes));
        while waiting != 0 {
            let mut rest = std::mem::take(&mut waiting);
            while rest != 0 {
                let bit = rest.trailing_zeros();
                let index = (first + bit as usize) % BATCH;
                slots[index] = next_in_search(slots[index], rows[index].key);
                waiting |= u64::from(attempt(index, slots[index])) << bit;
                rest &= rest - 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The mean and the longest search, in slots, when `keys` go into a table that they half fill.
    fn searches<K: Word>(keys: impl ExactSizeIterator<Item = K>) -> (f64, u32) {
        let (count, mut total, mut longest) = (keys.len(), 0, 0);
        let (homes, mut taken) = (
            Radix::spreading(count as u64 | 1 << 63 | 1, 8 * size_of::<K>() as u32, count.ilog2() + 1),
            vec![false; 2 * count],
        );
        for key in keys {
            let (mut slot, mut tries) = (homes.digit(key), 1);
            while std::mem::replace(&mut taken[slot as usize % (2 * count)], true) {
                (slot, tries) = (next_in_search(slot, key), tries + 1);
            }
            (total, longest) = (total + tries, longest.max(tries));
        }
        (f64::from(total) / count as f64, longest)
    }

    #[test]
    fn regular_keys_give_short_searches() {
        for (bits, step) in (12..=21).flat_map(|bits| [1, 3, 1000, 1 << 10].map(|step| (bits, step))) {
            let narrow = searches((0..1u32 << bits).map(|index| index * step));
            let wide = searches((0..1u32 << bits).map(|index| (u64::from(index) * u64::from(step)) << 24));
            assert!(
                [narrow, wide].iter().all(|&(mean, longest)| mean < 2.5 && longest < 64),
                "2^{bits} by {step}: {narrow:?} {wide:?}"
            );
        }
    }
}
