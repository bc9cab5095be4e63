//! Tables whose records each have two versions, and counters.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::{Error, Result, Runtime, require};

use super::Operation;
use super::index::{Index, Run};
use super::records::Records;
use super::store::{RawTable, Store, VACANT_ROW};
use super::tag::{LOADED_TAG, tag_of};
use super::work::address;
use crate::Value;

/// The tables and the counters that transactions work on. See [`Execute`](crate::Execute) and
/// [`Procedures`](crate::Procedures).
#[derive(Debug)]
pub struct Database {
    runtime: Runtime,
    pub(super) placement: Placement,
    pub(super) id: u64,
    pub(super) tables: Vec<Records>,
    pub(super) indexes: Vec<Index>,
    counters: Buffer<i64>,
    /// Where each set of counters starts, and the last one's end.
    counter_starts: Buffer<u32>,
    /// The tables as they were last described, on the host and where the executor can read them.
    described: (Vec<RawTable>, Buffer<RawTable>),
    slots: Buffer<u8>,
    slot_tags: Buffer<u64>,
    /// Of the next epoch.
    first_tag: u64,
    epochs: u64,
    /// Whether an epoch has left tags, and not completed.
    is_interrupted: bool,
}

/// Names one table of a [`Database`], whose records are of type `R`.
#[derive(Clone, Copy, Debug)]
pub struct Table<R> {
    pub(super) database: u64,
    pub(super) number: u32,
    record: PhantomData<fn() -> R>,
}

/// Names one set of a [`Database`]'s counters. Additions to a counter commute, so they make no transaction wait.
#[derive(Clone, Copy, Debug)]
pub struct Counters {
    pub(super) database: u64,
    pub(super) number: u32,
}

impl<R> Table<R> {
    /// Declares a read of the record with this number.
    pub fn read(&self, record: u64) -> Operation {
        Operation { database: self.database, table: self.number, record, is_write: false }
    }

    /// Declares a write, which also sees what it replaces.
    pub fn write(&self, record: u64) -> Operation {
        Operation { is_write: true, ..self.read(record) }
    }
}

impl Database {
    /// One with no tables yet. Transactions run on the processors that its memory belongs to.
    pub fn new(runtime: &Runtime, placement: &Placement) -> Result<Self> {
        static DATABASES: AtomicU64 = AtomicU64::new(0);
        Ok(Self {
            runtime: runtime.clone(),
            placement: placement.clone(),
            id: DATABASES.fetch_add(1, Relaxed),
            tables: Vec::new(),
            indexes: Vec::new(),
            counters: runtime.buffer(0, placement)?,
            counter_starts: runtime.buffer_from(&[0], placement)?,
            described: (Vec::new(), runtime.buffer(0, placement)?),
            slots: runtime.buffer(0, placement)?,
            slot_tags: runtime.buffer(0, placement)?,
            first_tag: LOADED_TAG + 1,
            epochs: 0,
            is_interrupted: false,
        })
    }

    /// Adds a table with a copy of these records, which are numbered from 0. It cannot grow.
    pub fn add_table<R: Value>(&mut self, records: &[R]) -> Result<Table<R>> {
        self.add(records.len(), None, |row| Some(&records[row]))
    }

    /// Adds a table with a copy of these records, each under a key of its own. It grows as transactions insert more.
    pub fn add_keyed_table<R: Value>(&mut self, records: &[(u64, R)]) -> Result<Table<R>> {
        let (sorted, first_row) = (in_order(records)?, VACANT_ROW + 1);
        let rows = Index::rows_for(sorted.len());
        self.check_rows(rows)?;
        let keys = self.runtime.buffer_from(&Vec::from_iter(sorted.iter().map(|entry| entry.0)), &self.placement)?;
        let numbers = Vec::from_iter(first_row..first_row + sorted.len() as u32);
        let index = Index::new(Run::new(keys, self.runtime.buffer_from(&numbers, &self.placement)?)?);
        let record_in = |row: usize| Some(&sorted.get(row.checked_sub(first_row as usize)?)?.1);
        self.add(rows, Some(self.indexes.len()), record_in).inspect(|_| self.indexes.push(index))
    }

    /// Adds a group of further columns to a table, with these records for some of its keys or numbers.
    ///
    /// A group is a table that shares the other's index. It has versions of its own, so a write to it neither copies the
    /// other columns nor waits for their writers. A key may have a record in one group and none in another.
    pub fn add_group<R: Value, Other>(&mut self, table: Table<Other>, records: &[(u64, R)]) -> Result<Table<R>> {
        let (other, sorted) = (self.records_of(&table)?, in_order(records)?);
        let (mut known, mut by_row) = (self.keys_and_rows(other)?.into_iter(), vec![None; other.rows()]);
        for (key, record) in sorted {
            let row = known.find(|entry| entry.0 >= *key).filter(|entry| entry.0 == *key);
            let (_, row) = row.ok_or_else(|| Error::Invalid(format!("the table of the group has no key {key}")))?;
            by_row[row as usize] = Some(record);
        }
        self.add(other.rows(), other.index, |row| by_row[row])
    }

    fn add<'a, R: Value>(
        &mut self,
        rows: usize,
        index: Option<usize>,
        record_in: impl Fn(usize) -> Option<&'a R>,
    ) -> Result<Table<R>> {
        self.check_rows(rows)?;
        self.tables.push(Records::new((&self.runtime, &self.placement), (rows, index), record_in)?);
        Ok(Table { database: self.id, number: self.tables.len() as u32 - 1, record: PhantomData })
    }

    /// Refuses so many more rows if records could not be numbered in 32 bits.
    pub(super) fn check_rows(&self, more: usize) -> Result<()> {
        require!(self.records() + more as u64 <= u32::MAX.into(), "a database has at most {} records", u32::MAX);
        Ok(())
    }

    /// Adds a set of counters with these values, which are numbered from 0.
    pub fn add_counters(&mut self, values: &[i64]) -> Result<Counters> {
        let (all, mut starts) = ([&self.counters.to_vec()?, values].concat(), self.counter_starts.to_vec()?);
        require!(all.len() < u32::MAX as usize, "a database has fewer than {} counters", u32::MAX);
        starts.push(all.len() as u32);
        (self.counters, self.counter_starts) =
            (self.runtime.buffer_from(&all, &self.placement)?, self.runtime.buffer_from(&starts, &self.placement)?);
        Ok(Counters { database: self.id, number: starts.len() as u32 - 2 })
    }

    /// Copies a table's records to the host in the order of their keys, as the last complete epoch left them.
    pub fn to_vec<R: Value>(&self, table: Table<R>) -> Result<Vec<R>> {
        Ok(self.entries(table)?.into_iter().map(|(_, record)| record).collect())
    }

    /// The same with their keys or numbers.
    pub fn entries<R: Value>(&self, table: Table<R>) -> Result<Vec<(u64, R)>> {
        let records = self.records_of(&table)?;
        let used_rows = records.index.map_or(records.rows(), |index| self.indexes[index].next_row);
        let by_row = records.read(0..used_rows, self.first_tag)?;
        Ok(self
            .keys_and_rows(records)?
            .into_iter()
            .filter_map(|(key, row)| Some((key, by_row[row as usize]?)))
            .collect())
    }

    /// The same for one record, if it exists.
    pub fn get<R: Value>(&self, table: Table<R>, key: u64) -> Result<Option<R>> {
        let records = self.records_of(&table)?;
        let row = match records.index {
            Some(index) => self.indexes[index].row_of(key)?.map(|row| row as usize),
            None => usize::try_from(key).ok().filter(|&row| row < records.rows()),
        };
        row.map_or(Ok(None), |row| Ok(records.read(row..row + 1, self.first_tag)?[0]))
    }

    /// The same for a set of counters.
    pub fn counters(&self, set: Counters) -> Result<Vec<i64>> {
        require!(set.database == self.id, "the counters belong to another database");
        let starts = &self.counter_starts.to_vec()?[set.number as usize..];
        self.counters.view().slice(starts[0] as usize..starts[1] as usize).to_vec()
    }

    /// The number of epochs that have completed.
    pub fn epochs(&self) -> u64 {
        self.epochs
    }

    fn records_of<R>(&self, table: &Table<R>) -> Result<&Records> {
        require!(table.database == self.id, "the table belongs to another database");
        Ok(&self.tables[table.number as usize])
    }

    fn keys_and_rows(&self, records: &Records) -> Result<Vec<(u64, u32)>> {
        let numbered = || Ok((0..records.rows() as u32).map(|row| (row.into(), row)).collect());
        records.index.map_or_else(numbered, |index| self.indexes[index].to_vec())
    }

    /// The rows of all tables.
    pub(super) fn records(&self) -> u64 {
        self.tables.iter().map(|table| table.rows() as u64).sum()
    }

    pub(super) fn record_types(&self) -> Vec<TypeId> {
        self.tables.iter().map(|table| table.record_type).collect()
    }

    pub(super) fn has_counters(&self) -> bool {
        !self.counters.is_empty()
    }

    /// The numbered tables come first, so that an [`Epoch`](crate::Epoch) stays valid while others grow.
    fn first_record(&self, table: usize) -> u32 {
        let place = |table: usize| (self.tables[table].index.is_some(), table);
        (0..self.tables.len())
            .filter(|&other| place(other) < place(table))
            .map(|it| self.tables[it].rows() as u32)
            .sum()
    }

    /// An operation's record, among those of all tables.
    pub(super) fn record_of(&self, operation: Operation) -> Result<u32, String> {
        let Operation { database, table, record, .. } = operation;
        match (database == self.id).then(|| &self.tables[table as usize]) {
            None => Err("names a table of another database".to_owned()),
            Some(Records { index: Some(_), .. }) => {
                Err(format!("names table {table}, whose keys only `Procedures` can use"))
            }
            Some(own) if record < own.rows() as u64 => Ok(self.first_record(table as usize) + record as u32),
            Some(own) => Err(format!("names record {record} of table {table}, which has {} records", own.rows())),
        }
    }

    /// Its memory as it is now, which holds until it is next changed.
    pub(super) fn store(&mut self) -> Result<Store> {
        if self.is_interrupted {
            self.forget_unfinished_tags()?;
        }
        let raw = |(number, table): (usize, &Records)| {
            table.raw(self.first_record(number), table.index.map(|index| self.indexes[index].raw()).unwrap_or_default())
        };
        let tables = Vec::from_iter(self.tables.iter().enumerate().map(raw));
        if tables != self.described.0 {
            self.described = (tables.clone(), self.runtime.buffer_from(&tables, &self.placement)?);
        }
        Ok(Store {
            tables: address(&self.described.1),
            slots: address(&self.slots),
            slot_tags: address(&self.slot_tags),
            first_tag: self.first_tag,
            counters: address(&self.counters),
            counter_starts: address(&self.counter_starts),
            table_count: tables.len() as u32,
            slot_stride: self.slot_stride() as u32,
            counter_sets: self.counter_starts.len() as u64 - 1,
            ..Store::default()
        })
    }

    fn slot_stride(&self) -> usize {
        self.tables.iter().map(|table| table.stride).max().unwrap_or(0)
    }

    /// Gives its store with room for so many slots. What is written there counts only once the epoch has ended.
    pub(super) fn begin_epoch(&mut self, slots: u64) -> Result<Store> {
        // Like epochs differ a little, and should not each grow it.
        let (slots, room, stride) = (slots as usize, (slots + slots / 8) as usize, self.slot_stride());
        if self.slots.len() < slots * stride {
            self.slots = self.runtime.buffer(0, &self.placement)?;
            self.slots = self.runtime.buffer(room * stride, &self.placement)?;
        }
        if self.slot_tags.len() < slots {
            self.slot_tags = self.runtime.buffer_from(&vec![0; room], &self.placement)?;
        }
        self.store().inspect(|_| self.is_interrupted = true)
    }

    pub(super) fn end_epoch(&mut self, operations: usize) {
        (self.first_tag, self.epochs, self.is_interrupted) =
            (tag_of(self.first_tag, operations), self.epochs + 1, false);
    }

    /// For an epoch that has taken back all of its tags.
    pub(super) fn abandon_epoch(&mut self) {
        self.is_interrupted = false;
    }

    /// The next epoch takes the serial numbers of one that failed, and must not find its tags.
    fn forget_unfinished_tags(&mut self) -> Result<()> {
        for buffer in self.tables.iter_mut().map(|table| &mut table.tags).chain([&mut self.slot_tags]) {
            let mut tags = buffer.to_vec()?;
            tags.iter_mut().filter(|tag| **tag >= self.first_tag).for_each(|tag| *tag = 0);
            buffer.write(0, &tags[..])?;
        }
        self.is_interrupted = false;
        Ok(())
    }
}

fn in_order<R>(records: &[(u64, R)]) -> Result<Vec<&(u64, R)>> {
    let mut sorted = Vec::from_iter(records);
    sorted.sort_unstable_by_key(|entry| entry.0);
    let repeat = sorted.windows(2).find(|pair| pair[0].0 == pair[1].0).map(|pair| pair[0].0);
    repeat.map_or(Ok(sorted), |key| Err(Error::Invalid(format!("two records have the key {key}"))))
}
