//! A database as an epoch sees it: its tables, indexes, counters and versions. Mirrors kernels/src/device/store.cuh.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};

use super::tag::{load_previous_side, tag_of};
use super::work::slice_at;
use super::{Counters, Table};
use crate::{Value, ValueType, Version, Versions};

/// Of a table whose records are numbered.
pub(super) const NO_INDEX: u32 = u32::MAX;

/// Of a table with keys. It stands for every key that the index lacks, and never has a record.
pub(super) const VACANT_ROW: u32 = 0;

/// Keys in ascending order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SortedKeys {
    pub(super) keys: u64,
    pub(super) length: u64,
}

/// A key that orders by its first number, and then by its second.
pub(super) fn pair(high: u32, low: usize) -> u64 {
    u64::from(high) << 32 | low as u64
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawRun {
    pub(super) keys: SortedKeys,
    pub(super) rows: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct RawTable {
    /// Every row's first version, and then every row's second.
    pub(super) versions: u64,
    /// Two for each row.
    pub(super) tags: u64,
    /// Those of its index.
    pub(super) runs: [RawRun; 2],
    pub(super) record_bytes: u32,
    /// Which kind of number a record is, by [`number_code`].
    pub(super) number_code: u32,
    /// That of its first row, among the records of all tables.
    pub(super) first_record: u32,
    pub(super) rows: u32,
    pub(super) stride: u32,
    pub(super) index: u32,
}

/// Tells a GPU a record's type, as far as CUDA has the same one. It is 0 for any other. Mirrors `NUMBER_CODE`.
pub(super) fn number_code(record: ValueType) -> u32 {
    use ValueType::*;
    [I32, U32, I64, U64, F32, F64].iter().position(|&number| number == record).map_or(0, |place| place as u32 + 1)
}

/// A database's memory, by its addresses.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Store {
    pub(super) tables: u64,
    pub(super) slots: u64,
    pub(super) slot_tags: u64,
    pub(super) first_tag: u64,
    /// For each slot, the [`pair`] of its record and its writer's position. The planner's numbering puts them in order.
    pub(super) slot_writers: SortedKeys,
    pub(super) counters: u64,
    /// Where each set of counters starts, and the last one's end.
    pub(super) counter_starts: u64,
    /// The pair of the counter and the transaction, for each of the epoch's additions.
    pub(super) additions: SortedKeys,
    /// The wrapping sum of those additions, up to and with each.
    pub(super) addition_sums: u64,
    pub(super) table_count: u32,
    pub(super) slot_stride: u32,
    pub(super) counter_sets: u64,
}
const _: () = assert!(size_of::<RawTable>() == 88 && size_of::<Store>() == 104);

/// A store that the host can reach.
#[derive(Clone, Copy)]
pub(super) struct HostStore<'a> {
    pub(super) raw: Store,
    database: u64,
    pub(super) tables: &'a [RawTable],
    counters: &'a [AtomicU64],
    counter_starts: &'a [u32],
    pub(super) additions: &'a [u64],
    addition_sums: &'a [u64],
    slot_writers: &'a [u64],
}

/// One version of one record.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) bytes: *mut u8,
    pub(super) tag: &'a AtomicU64,
    pub(super) version: Version,
}

/// One operation. A read's target is its source.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) source: Place<'a>,
    pub(super) target: Place<'a>,
    pub(super) table: u32,
    pub(super) stride: u32,
    /// Whether the last epoch left a record.
    pub(super) was_present: bool,
}

impl Step<'_> {
    pub(super) fn is_write(&self) -> bool {
        self.source.version != self.target.version
    }
}

impl<'a> HostStore<'a> {
    /// # Safety
    /// The store must be that of this database, in memory that the host can reach and that stays in place for `'a`.
    pub(super) unsafe fn new(raw: Store, database: u64) -> Self {
        // SAFETY: passed on to the caller.
        unsafe {
            let (counter_starts, added) =
                (slice_at(raw.counter_starts, raw.counter_sets as usize + 1), raw.additions.length as usize);
            Self {
                raw,
                database,
                tables: slice_at(raw.tables, raw.table_count as usize),
                counters: slice_at(raw.counters, counter_starts[counter_starts.len() - 1] as usize),
                counter_starts,
                additions: slice_at(raw.additions.keys, added),
                addition_sums: slice_at(raw.addition_sums, added),
                slot_writers: slice_at(raw.slot_writers.keys, raw.slot_writers.length as usize),
            }
        }
    }

    /// A table's number, if it is one of this database's. Its records then have that type.
    pub(super) fn find<R: Value>(&self, table: Table<R>) -> Option<u32> {
        (table.database == self.database).then_some(table.number)
    }

    /// The keys and the rows of each run of a table's index.
    pub(super) fn runs(&self, table: u32) -> [(&'a [u64], &'a [u32]); 2] {
        self.tables[table as usize].runs.map(|RawRun { keys: SortedKeys { keys, length }, rows }| {
            // SAFETY: they are part of the store.
            unsafe { (slice_at(keys, length as usize), slice_at(rows, length as usize)) }
        })
    }

    pub(super) fn row_of(&self, table: u32, key: u64) -> Option<u32> {
        match self.tables[table as usize] {
            RawTable { index: NO_INDEX, rows, .. } => (key < rows.into()).then_some(key as u32),
            _ => self.runs(table).into_iter().find_map(|(keys, rows)| Some(rows[keys.binary_search(&key).ok()?])),
        }
    }

    /// The keys in a range with their rows, in order.
    pub(super) fn rows_in(&self, table: u32, keys: RangeInclusive<u64>) -> impl Iterator<Item = (u64, u32)> + use<'a> {
        let (RawTable { index, rows, .. }, (first, last)) = (self.tables[table as usize], keys.into_inner());
        let numbered = (first..if index == NO_INDEX { rows.into() } else { 0 }).map(|key| (key, key as u32));
        let [mut recent, mut older] = self.runs(table).map(|(keys, rows)| {
            let start = keys.partition_point(|&key| key < first);
            keys[start..].iter().copied().zip(rows[start..].iter().copied()).peekable()
        });
        let merged = std::iter::from_fn(move || {
            recent.next_if(|own| older.peek().is_none_or(|other| own < other)).or_else(|| older.next())
        });
        numbered.chain(merged).take_while(move |&(key, _)| key <= last)
    }

    #[inline]
    fn tags(&self, table: &RawTable, row: u32) -> [&'a AtomicU64; 2] {
        assert!(row < table.rows);
        // SAFETY: the table has two for each row. While an epoch runs, tags are only ever used as atomics.
        [0, 1].map(|side| unsafe { AtomicU64::from_ptr((table.tags as *mut u64).add(2 * row as usize + side)) })
    }

    /// # Safety
    /// The store must have these slots.
    #[inline]
    pub(super) unsafe fn locate(&self, record: u32, versions: Versions) -> Step<'a> {
        let holds = |table: &RawTable| record.wrapping_sub(table.first_record) < table.rows;
        let table = self.tables.iter().position(holds).expect("the record is the database's");
        // SAFETY: passed on to the caller.
        unsafe { self.locate_in(table as u32, record - self.tables[table].first_record, versions) }
    }

    /// # Safety
    /// The store must have these slots.
    #[inline]
    unsafe fn locate_in(&self, number: u32, row: u32, versions: Versions) -> Step<'a> {
        let (table, Store { slots, slot_stride, slot_tags, first_tag, .. }) = (&self.tables[number as usize], self.raw);
        let ((previous, was_present), row) = (load_previous_side(self.tags(table, row), first_tag), u64::from(row));
        let place = |version: Version| {
            let side = previous as u64 ^ u64::from(version == Version::FINAL);
            let in_table =
                (table.versions, side * u64::from(table.rows) + row, table.stride, table.tags, 2 * row + side);
            let slot = i32::from(version) as u64;
            // A mispredicted branch here would keep the next operations' tags from loading meanwhile.
            let (start, index, stride, tags, tag_index) = std::hint::select_unpredictable(
                version.slot().is_some(),
                (slots, slot, slot_stride, slot_tags, slot),
                in_table,
            );
            // SAFETY: it is the row's or the slot's.
            let tag = unsafe { AtomicU64::from_ptr((tags + 8 * tag_index) as *mut u64) };
            Place { bytes: (start + index * u64::from(stride)) as *mut u8, tag, version }
        };
        let (source, target) = (place(versions.source), place(versions.version));
        Step { source, target, table: number, stride: table.stride, was_present }
    }

    /// A read of a row as the last epoch left it.
    pub(super) fn previous(&self, table: u32, row: u32) -> Step<'a> {
        // SAFETY: that takes no slot.
        unsafe { self.locate_in(table, row, Versions { source: Version::PREVIOUS, version: Version::PREVIOUS }) }
    }

    /// A read of what the last write before this position leaves. The epoch's writers must have been noted.
    pub(super) fn latest(&self, table: u32, row: u32, position: usize) -> Step<'a> {
        let (raw, first_tag) = (&self.tables[table as usize], self.raw.first_tag);
        let ([first, second], record) = (self.tags(raw, row).map(|tag| tag.load(Relaxed)), raw.first_record + row);
        let version = match first.max(second) {
            unwritten if unwritten < first_tag => Version::PREVIOUS,
            final_tag if final_tag < tag_of(first_tag, position) => Version::FINAL,
            _ => {
                let earlier =
                    self.slot_writers.partition_point(|&writer| writer < pair(record, position)).checked_sub(1);
                let own = earlier.filter(|&slot| self.slot_writers[slot] >= pair(record, 0));
                own.map_or(Version::PREVIOUS, Version::of_slot)
            }
        };
        // SAFETY: each writer that is noted has its slot.
        unsafe { self.locate_in(table, row, Versions { source: version, version }) }
    }

    /// Among those of all sets.
    pub(super) fn counter_number(&self, set: Counters, index: u64) -> Option<u32> {
        let &[first, end, ..] = self.counter_starts.get(set.number as usize..)? else { return None };
        (set.database == self.database && index < u64::from(end - first)).then(|| first + index as u32)
    }

    fn sum_of_first(&self, additions: usize) -> i64 {
        additions.checked_sub(1).map_or(0, |last| self.addition_sums[last] as i64)
    }

    /// Its value before this transaction.
    pub(super) fn counter(&self, number: u32, transaction: usize) -> i64 {
        let [start, end] = [0, transaction].map(|at| self.additions.partition_point(|&key| key < pair(number, at)));
        let added = self.sum_of_first(end).wrapping_sub(self.sum_of_first(start));
        (self.counters[number as usize].load(Relaxed) as i64).wrapping_add(added)
    }

    /// What has been settled as this transaction's addition to it.
    pub(super) fn addition(&self, number: u32, transaction: usize) -> Option<i64> {
        let place = self.additions.binary_search(&pair(number, transaction)).ok()?;
        Some(self.sum_of_first(place + 1).wrapping_sub(self.sum_of_first(place)))
    }

    /// Gives it its value after all transactions.
    pub(super) fn apply_additions(&self, number: u32) {
        self.counters[number as usize].store(self.counter(number, u32::MAX as usize) as u64, Relaxed);
    }
}
