//! Tables whose records each have two versions.

use std::any::TypeId;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::{bytes_of, pod_read_unaligned};
use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::{Result, Runtime, require};

use super::Operation;
use super::store::{RawTable, Store, number_code};
use super::tag::{LOADED_TAG, previous_side};
use crate::{Value, ValueType};

/// Records go to and from a table's memory through a buffer of about this size.
const BLOCK_BYTES: usize = 16 << 20;

/// The tables that transactions work on. See [`Execute`](crate::Execute).
#[derive(Debug)]
pub struct Database {
    runtime: Runtime,
    pub(super) placement: Placement,
    pub(super) id: u64,
    tables: Vec<(RawTable, Buffer<u8>, Buffer<u64>)>,
    pub(super) record_types: Vec<TypeId>,
    /// Those tables' descriptions, where the executor can read them.
    raw_tables: Buffer<RawTable>,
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
    database: u64,
    index: usize,
    record: PhantomData<fn() -> R>,
}

impl<R> Table<R> {
    /// Declares a read of the record with this number.
    pub fn read(&self, record: u64) -> Operation {
        Operation { database: self.database, table: self.index, record, is_write: false }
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
            record_types: Vec::new(),
            raw_tables: runtime.buffer(0, placement)?,
            slots: runtime.buffer(0, placement)?,
            slot_tags: runtime.buffer(0, placement)?,
            first_tag: LOADED_TAG + 1,
            epochs: 0,
            is_interrupted: false,
        })
    }

    /// Adds a table with a copy of these records, which are numbered from 0.
    pub fn add_table<R: Value>(&mut self, records: &[R]) -> Result<Table<R>> {
        const { assert!(size_of::<R>() > 0 && size_of::<R>() <= 1 << 30 && align_of::<R>() <= 16) };
        let (first_record, count) = (self.records(), records.len());
        require!(first_record + count as u64 <= u32::MAX.into(), "a database has at most {} records", u32::MAX);
        // Large records are whole cache lines, which a CPU can write without reading them first.
        let stride = size_of::<R>().next_multiple_of(if size_of::<R>() > 256 { 64 } else { 16 });
        let mut versions = self.runtime.buffer(2 * count * stride, &self.placement)?;
        let mut tags = self.runtime.buffer(2 * count, &self.placement)?;
        let block_records = BLOCK_BYTES.div_ceil(stride);
        for (block, start) in records.chunks(block_records).zip((0..).step_by(block_records)) {
            let mut bytes = vec![0; block.len() * stride];
            let places = bytes.chunks_mut(stride).map(|place| &mut place[..size_of::<R>()]);
            places.zip(block).for_each(|(place, record)| place.copy_from_slice(bytes_of(record)));
            versions.write(start * stride, &bytes[..])?;
            tags.write(2 * start, &[LOADED_TAG, 0].repeat(block.len())[..])?;
        }

        let raw = RawTable {
            versions: versions.address() as u64,
            tags: tags.address() as u64,
            first_record: first_record as u32,
            records: count as u32,
            record_bytes: size_of::<R>() as u32,
            stride: stride as u32,
            index: self.tables.len() as u32,
            number: number_code(ValueType::of::<R>()),
        };
        let all = Vec::from_iter(self.tables.iter().map(|table| table.0).chain([raw]));
        self.raw_tables = self.runtime.buffer_from(&all, &self.placement)?;
        self.tables.push((raw, versions, tags));
        self.record_types.push(TypeId::of::<R>());
        Ok(Table { database: self.id, index: all.len() - 1, record: PhantomData })
    }

    /// Copies a table's records to the host, as the last complete epoch left them.
    pub fn to_vec<R: Value>(&self, table: Table<R>) -> Result<Vec<R>> {
        require!(table.database == self.id, "the table belongs to another database");
        let (raw, versions, tags) = &self.tables[table.index];
        let (count, stride) = (raw.records as usize, raw.stride as usize);
        let (mut records, block_records) = (Vec::with_capacity(count), BLOCK_BYTES.div_ceil(stride));
        for start in (0..count).step_by(block_records) {
            let end = count.min(start + block_records);
            let side = |first: usize| versions.view().slice((first + start) * stride..(first + end) * stride).to_vec();
            let (sides, tags) = ([side(0)?, side(count)?], tags.view().slice(2 * start..2 * end).to_vec()?);
            records.extend(tags.as_chunks().0.iter().enumerate().map(|(record, &tags)| {
                pod_read_unaligned::<R>(
                    &sides[previous_side(tags, self.first_tag)][record * stride..][..size_of::<R>()],
                )
            }));
        }
        Ok(records)
    }

    /// The number of epochs that have completed.
    pub fn epochs(&self) -> u64 {
        self.epochs
    }

    /// Of all tables.
    pub(super) fn records(&self) -> u64 {
        self.tables.iter().map(|(table, ..)| u64::from(table.records)).sum()
    }

    /// An operation's record, among those of all tables.
    pub(super) fn record_of(&self, operation: Operation) -> Result<u32, String> {
        let Operation { database, table, record, .. } = operation;
        match (database == self.id).then(|| &self.tables[table].0) {
            None => Err("names a table of another database".to_owned()),
            Some(raw) if record < raw.records.into() => Ok(raw.first_record + record as u32),
            Some(raw) => Err(format!("names record {record} of table {table}, which has {} records", raw.records)),
        }
    }

    /// Lets `execute` run one epoch, which counts only if that succeeds.
    pub(super) fn advance<T>(
        &mut self,
        transactions: usize,
        slots: u64,
        execute: impl FnOnce(Store) -> Result<T>,
    ) -> Result<T> {
        let slot_stride = self.tables.iter().map(|(table, ..)| table.stride).max().unwrap_or(0);
        self.make_room(slots as usize, slot_stride as usize)?;
        if std::mem::replace(&mut self.is_interrupted, true) {
            self.forget_unfinished_tags()?;
        }
        let result = execute(Store {
            tables: self.raw_tables.address() as u64,
            slots: self.slots.address() as u64,
            slot_tags: self.slot_tags.address() as u64,
            first_tag: self.first_tag,
            table_count: self.tables.len() as u32,
            slot_stride,
        })?;
        self.first_tag += 2 * transactions as u64;
        (self.epochs, self.is_interrupted) = (self.epochs + 1, false);
        Ok(result)
    }

    fn make_room(&mut self, slots: usize, stride: usize) -> Result<()> {
        // Like epochs differ a little, and should not each grow it.
        let room = slots + slots / 8;
        if self.slots.len() < slots * stride {
            self.slots = self.runtime.buffer(0, &self.placement)?;
            self.slots = self.runtime.buffer(room * stride, &self.placement)?;
        }
        if self.slot_tags.len() < slots {
            self.slot_tags = self.runtime.buffer_from(&vec![0; room], &self.placement)?;
        }
        Ok(())
    }

    /// The next epoch takes the serial numbers of one that failed, and must not find its tags.
    fn forget_unfinished_tags(&mut self) -> Result<()> {
        for buffer in self.tables.iter_mut().map(|(.., tags)| tags).chain([&mut self.slot_tags]) {
            let mut tags = buffer.to_vec()?;
            tags.iter_mut().filter(|tag| **tag >= self.first_tag).for_each(|tag| *tag = 0);
            buffer.write(0, &tags[..])?;
        }
        Ok(())
    }
}
