//! A hash table for one CPU thread that counts the copies of each key.
//!
//! Copies share a slot, so no number of them makes a lookup slower. A count of zero marks an empty
//! slot, and no key is reserved.
//!
//! Rows go through in batches. Each tries one slot, with no branch, and those that met another key
//! try again afterwards. A mispredicted branch would cost more than the whole attempt.

use std::hint::select_unpredictable;

use super::totals::Totals;
use crate::cpu::BATCH;
use crate::partition::radix::Radix;
use crate::row::{Payload, Row, Word};

/// A key, and its count as the payload.
pub(crate) type Slot<K> = Row<K, u32>;

/// The slots for so many distinct keys, at a load between one third and two thirds.
pub(crate) fn slots_for(keys: u64) -> usize {
    (keys + keys / 2 + 2).next_power_of_two() as usize
}

/// Picks slots by the bits of the hash that follow those of the partition.
#[derive(Clone, Copy)]
pub(crate) struct Probing {
    home: Radix,
}

impl Probing {
    pub(crate) fn new(partitions: Radix, slots: usize) -> Self {
        Self { home: partitions.following(slots.ilog2()) }
    }

    /// Calls `attempt` with a row and a slot, again and again, until it returns false for each row.
    #[inline(always)]
    fn search<K: Word, P: Payload>(self, rows: &[Row<K, P>], mut attempt: impl FnMut(Row<K, P>, usize) -> bool) {
        let (mut slots, mut again, mut waiting) = ([0u32; BATCH], [0u8; BATCH], 0);
        for (slot, row) in slots.iter_mut().zip(rows) {
            *slot = self.home.digit(row.key);
        }
        for (index, (&row, &slot)) in rows.iter().zip(&slots).enumerate() {
            again[waiting % BATCH] = index as u8;
            waiting += usize::from(attempt(row, slot as usize));
        }
        while waiting > 0 {
            for place in 0..std::mem::take(&mut waiting) {
                let index = usize::from(again[place % BATCH]);
                // Double hashing, since each round waits for the longest search.
                let stride = (rows[index].key.widen().wrapping_mul(0x2545_f491_4f6c_dd1d) >> 32) as u32;
                slots[index] = slots[index].wrapping_add((stride ^ stride >> 16) | 1);
                again[waiting % BATCH] = index as u8;
                waiting += usize::from(attempt(rows[index], slots[index] as usize));
            }
        }
    }

    /// Counts a batch of rows in, and returns how many of their keys were new. There must be a free
    /// slot left afterwards.
    #[inline(always)]
    pub(crate) fn insert<K: Word, P: Payload>(self, table: &mut [Slot<K>], rows: &[Row<K, P>]) -> usize {
        let (mask, mut new_keys) = (table.len() - 1, 0);
        self.search(
            rows,
            #[inline(always)]
            |row, slot| {
                let Slot { key, payload: count } = table[slot & mask];
                let key = select_unpredictable(count == 0, row.key, key);
                let is_mine = key == { row.key };
                table[slot & mask] = Slot { key, payload: count + u32::from(is_mine) };
                new_keys += usize::from(count == 0);
                !is_mine
            },
        );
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
        let (mask, Totals { mut matches, mut sum }) = (table.len() - 1, *totals);
        self.search(
            rows,
            #[inline(always)]
            |row, slot| {
                let Slot { key, payload: count } = table[slot & mask];
                let found = select_unpredictable(key == { row.key }, count, 0);
                let value = P::narrow(row.payload.widen() ^ sign).widen();
                matches += u64::from(found);
                sum += u128::from(value) * u128::from(found);
                found != count
            },
        );
        *totals = Totals { matches, sum };
    }
}

const _: () = assert!(BATCH <= u8::MAX as usize + 1, "a row's place in its batch is kept in a byte");
