//! Builds a table on all CPUs at once.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crosslane_runtime::Result;

use super::{Keys, Layout};
use crate::cpu::prefetch_far;
use crate::expression::Sought;
use crate::pipeline::Context;
use crate::pipeline::parallel::{allocate, for_ranges, shared, zeroed};
use crate::row::{Payload, with_type};
use crate::table::{Bytes, typed};

impl Keys {
    /// Calls `visit(row, word)` for these rows. The place that `home` gives for a word is fetched some rows before.
    #[inline(always)]
    fn for_each<T>(&self, rows: Range<usize>, home: impl Fn(u64) -> *const T, mut visit: impl FnMut(usize, u64)) {
        const AHEAD: usize = 16;
        with_type!(key K = self.width, {
            let words = typed::<K>(self.words.host());
            for row in rows {
                words.get(row + AHEAD).inspect(|word| prefetch_far(home(word.widen()), 1));
                visit(row, words[row].widen());
            }
        })
    }

    fn sought<'a>(&'a self) -> impl Fn(u64) -> Sought<'a> + Sync {
        let wide_keys = if self.width == 8 { self.words.host() } else { &[] };
        move |word| Sought::new(word, wide_keys, self.seed)
    }

    /// Calls `is_new` for each row, and says whether it was ever false. A word begins at its `home` among the `places`.
    fn insert_all<T: Sync>(
        &self,
        context: &Context,
        places: &[T],
        home: impl Fn(u64) -> usize + Sync,
        is_new: impl Fn(u32, u64) -> bool + Sync,
    ) -> Result<bool> {
        self.insert_ranges(context, |rows| {
            let (place, mut are_new) = (|word| places.as_ptr().wrapping_add(home(word)), true);
            self.for_each(rows, place, |row, word| are_new &= is_new(row as u32, word));
            are_new
        })
    }

    fn insert_ranges(&self, context: &Context, are_new: impl Fn(Range<usize>) -> bool + Sync) -> Result<bool> {
        const MOST_ROWS: usize = 1 << 15;
        let has_repeats = AtomicBool::new(false);
        for_ranges(context, self.rows(), &|rows| {
            let blocks = rows.clone().step_by(MOST_ROWS).map(|start| start..rows.end.min(start + MOST_ROWS));
            has_repeats.fetch_or(blocks.map(|block| usize::from(!are_new(block))).sum::<usize>() > 0, Relaxed);
        })?;
        Ok(has_repeats.into_inner())
    }
}

struct Direct<'a> {
    bits: &'a [AtomicU32],
    /// There are none if the join needs no rows.
    representatives: &'a [AtomicU32],
}

impl Direct<'_> {
    /// Says whether all of their keys were new. Those of sorted or partitioned rows lie close together, so their bits are
    /// gathered first and take one atomic for each word. Any row that thinks itself first may then stand for its key.
    fn insert(&self, keys: &Keys, rows: Range<usize>) -> bool {
        let (mut least, mut most, mut are_new) = (usize::MAX, 0, true);
        with_type!(key K = keys.width, for key in &typed::<K>(keys.words.host())[rows.clone()] {
            (least, most) = (least.min(key.widen() as usize / 32), most.max(key.widen() as usize / 32));
        });
        let mut gathered = vec![0u32; if most - least < rows.len() { most - least + 1 } else { 0 }];
        let place = |key| self.representatives.as_ptr().wrapping_add((key as usize).min(self.representatives.len()));
        keys.for_each(rows, place, |row, key| {
            let (word, bit) = (key as usize / 32, 1u32 << (key % 32));
            let is_new = match gathered.get_mut(word - least) {
                Some(own) => std::mem::replace(own, *own | bit) & bit == 0,
                None => self.bits[word].load(Relaxed) & bit == 0 && self.bits[word].fetch_or(bit, Relaxed) & bit == 0,
            };
            self.representatives.get(key as usize).filter(|_| is_new).inspect(|it| it.store(row as u32, Relaxed));
            are_new &= is_new;
        });
        let words = gathered.into_iter().zip(&self.bits[least..]).filter(|(own, _)| *own != 0);
        words.fold(are_new, |so_far, (own, word)| word.fetch_or(own, Relaxed) & own == 0 && so_far)
    }
}

/// Gives the table's parts, and whether any key repeats.
pub(super) fn insert(context: &Context, keys: &Keys) -> Result<([Bytes; 2], bool)> {
    let ([first_bytes, second_bytes], sought) = (keys.layout.bytes(), keys.sought());
    let for_second = if keys.layout.zeroed_parts() == 2 { zeroed } else { allocate };
    let (mut first, mut second) = (zeroed(context, first_bytes)?, for_second(context, second_bytes)?);
    // Each reads before it writes, so that the cores do not fight over the cache line of a frequent key.
    let has_repeats = match keys.layout {
        Layout::Direct { .. } => {
            let table = Direct { bits: shared(&mut first)?, representatives: shared(&mut second)? };
            keys.insert_ranges(context, |rows| table.insert(keys, rows))
        }
        Layout::Linear { slots: count, filter_words } => {
            let (slots, filter) = (shared::<AtomicU64>(&mut first)?, shared::<AtomicU64>(&mut second)?);
            let is_new = |row: u32, key| {
                let key = sought(key);
                let claim = |slot: usize| match slots[slot].load(Relaxed) {
                    0 => slots[slot]
                        .compare_exchange(0, key.tagged(row + 1), Relaxed, Relaxed)
                        .unwrap_or_else(|taken| taken),
                    taken => taken,
                };
                let is_new = key.in_slots(count, claim(key.home(count)), claim) == 0;
                if is_new && filter_words > 0 {
                    filter[key.home(filter_words)].fetch_or(key.bloom_bits(), Relaxed);
                }
                is_new
            };
            keys.insert_all(context, slots, |key| sought(key).home(count), is_new)
        }
        Layout::Chained { .. } => {
            let (heads, links) = (shared::<AtomicU32>(&mut first)?, shared::<AtomicU64>(&mut second)?);
            let is_new = |row: u32, key| {
                let (key, mut seen) = (sought(key), 0);
                // Each try looks only at the rows that have joined the chain since the last.
                let push = |head: u32| {
                    let is_missing =
                        key.in_chain(head, seen, |row| links[row].load(Relaxed)) == std::mem::replace(&mut seen, head);
                    links[row as usize].store(key.tagged(head), Relaxed);
                    is_missing.then_some(row + 1)
                };
                heads[key.home(heads.len())].try_update(AcqRel, Acquire, push).is_ok()
            };
            keys.insert_all(context, heads, |key| sought(key).home(heads.len()), is_new)
        }
    }?;
    Ok(([first.into(), second.into()], has_repeats))
}

/// Gives a `u32` for each row.
pub(super) fn representatives(context: &Context, keys: &Keys, parts: &[Bytes; 2]) -> Result<Bytes> {
    let (sought, [first, second]) = (keys.sought(), parts.each_ref().map(Bytes::host));
    let (slots, direct, mut found) = (typed::<u64>(first), typed::<u32>(second), allocate(context, 4 * keys.rows())?);
    let representatives = shared::<AtomicU32>(&mut found)?;
    let home = |key| match keys.layout {
        Layout::Direct { .. } => direct.as_ptr().wrapping_add(key as usize).cast(),
        _ => slots.as_ptr().wrapping_add(sought(key).home(slots.len())),
    };
    let find = |key| match keys.layout {
        Layout::Direct { .. } => direct[key as usize],
        Layout::Linear { .. } => sought(key).find_in_slots(first, slots[sought(key).home(slots.len())]) - 1,
        Layout::Chained { .. } => sought(key).find_in_chain(first, second) - 1,
    };
    for_ranges(context, keys.rows(), &|rows| {
        keys.for_each(rows, home, |row, key| representatives[row].store(find(key), Relaxed))
    })?;
    Ok(found.into())
}
