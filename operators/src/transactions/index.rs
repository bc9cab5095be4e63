//! An ordered index from keys to rows.
//!
//! It is two sorted runs, which the engine's own sort and merge keep up. An epoch's new keys join the recent run, and that
//! joins the older one now and then. Whether a key has a record is for its row's versions to say, so a key enters the index
//! before its epoch runs, and an epoch that fails has nothing to undo.

use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::schedule::Execution;
use crosslane_runtime::{Result, Runtime};

use super::store::{RawRun, SortedKeys, VACANT_ROW};
use super::work::address;
use crate::table::{Bytes, end_to_end};
use crate::{Chunk, Column, Merge, Relation, Sort, Unique, Value};

/// Where an epoch's bookkeeping runs, and where it leaves its results.
pub(super) struct Workshop<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) execution: Execution,
    pub(super) placement: Placement,
}

impl Workshop<'_> {
    pub(super) fn buffer<T: bytemuck::Pod>(&self, length: usize) -> Result<Buffer<T>> {
        self.runtime.buffer(length, &self.placement)
    }

    pub(super) fn joined<T: bytemuck::Pod>(
        &self,
        parts: impl IntoIterator<Item = impl Into<Bytes>>,
    ) -> Result<Buffer<T>> {
        end_to_end(parts.into_iter().map(Into::into).collect(), self.runtime, &self.placement)?.cast()
    }

    /// The first values of a relation, as one array.
    pub(super) fn values<K: Value, V: Value>(&self, relation: Relation<K>) -> Result<Buffer<V>> {
        self.joined(relation.into_chunks().into_iter().map(|chunk| chunk.into_parts().1.remove(0).into_bytes()))
    }

    pub(super) fn sorted<V: Value>(&self, keys: Buffer<u64>, values: Buffer<V>) -> Result<Relation<u64>> {
        let input = Relation::from(Chunk::new(keys, [Column::new(values)])?);
        Ok(Sort::new(&input).result_memory(self.placement.clone()).run(self.runtime, &self.execution)?.value)
    }
}

/// Distinct keys in ascending order, each with its row. They are one chunk.
#[derive(Debug)]
pub(super) struct Run(Relation<u64>);

impl Run {
    pub(super) fn new(keys: Buffer<u64>, rows: Buffer<u32>) -> Result<Self> {
        Ok(Self(Chunk::new(keys, [Column::new(rows)])?.into()))
    }

    fn empty() -> Self {
        Self::new(Vec::new().into(), Vec::new().into()).expect("the two are as long")
    }

    fn merged(&self, other: &Relation<u64>, shop: &Workshop) -> Result<Self> {
        let merge = Merge::new(&self.0, other).result_memory(shop.placement.clone());
        let parts = merge.run(shop.runtime, &shop.execution)?.value.into_chunks().into_iter().map(Chunk::into_parts);
        let (keys, rows): (Vec<_>, Vec<_>) = parts.map(|(keys, mut rows)| (keys, rows.remove(0).into_bytes())).unzip();
        Self::new(shop.joined(keys)?, shop.joined(rows)?)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len() as usize
    }

    pub(super) fn raw(&self) -> RawRun {
        let only = &self.0.chunks()[0];
        let keys = SortedKeys { keys: address(only.keys()), length: only.len() as u64 };
        RawRun { keys, rows: address(only.values()[0].bytes()) }
    }

    /// It fetches a key for each step of its search, and so serves any memory.
    fn row_of(&self, key: u64) -> Result<Option<u32>> {
        let (only, mut range) = (&self.0.chunks()[0], 0..self.len());
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            range = match only.keys().view().slice(middle..middle + 1).to_vec()?[0] {
                less if less < key => middle + 1..range.end,
                greater if greater > key => range.start..middle,
                _ => return Ok(only.values()[0].view()?.slice(middle..middle + 1).to_vec()?.pop()),
            };
        }
        Ok(None)
    }
}

#[derive(Debug)]
pub(super) struct Index {
    recent: Run,
    pub(super) older: Run,
    /// The rows from here on have never had a key.
    pub(super) next_row: usize,
}

impl Index {
    /// Of keys whose rows follow the vacant one without a gap.
    pub(super) fn new(older: Run) -> Self {
        Self { recent: Run::empty(), next_row: VACANT_ROW as usize + 1 + older.len(), older }
    }

    /// The rows of a table that is to hold so many keys. Room for half as many again makes the time of growing linear.
    pub(super) fn rows_for(keys: usize) -> usize {
        VACANT_ROW as usize + 1 + keys + keys / 2
    }

    pub(super) fn raw(&self) -> [RawRun; 2] {
        [self.recent.raw(), self.older.raw()]
    }

    /// Adds keys that it lacks, whose rows are the next so many. They may be in any order, and a repeat loses its row.
    pub(super) fn insert(&mut self, keys: Buffer<u64>, rows: Buffer<u32>, shop: &Workshop) -> Result<()> {
        let count = keys.len();
        // Moving the older run then takes about as long in all as moving the recent one does.
        if self.recent.len().pow(2) > 2 * self.older.len() * count {
            self.unite(shop)?;
        }
        let sorted = shop.sorted(keys, rows)?;
        self.recent = self.recent.merged(&Unique::new(&sorted).run(shop.runtime, &shop.execution)?.value, shop)?;
        self.next_row += count;
        Ok(())
    }

    /// Leaves all keys in the older run.
    pub(super) fn unite(&mut self, shop: &Workshop) -> Result<()> {
        if self.recent.len() > 0 {
            (self.older, self.recent) = (self.older.merged(&self.recent.0, shop)?, Run::empty());
        }
        Ok(())
    }

    pub(super) fn row_of(&self, key: u64) -> Result<Option<u32>> {
        self.recent.row_of(key)?.map_or_else(|| self.older.row_of(key), |row| Ok(Some(row)))
    }

    /// Copies its keys and their rows to the host, in order.
    pub(super) fn to_vec(&self) -> Result<Vec<(u64, u32)>> {
        let mut all = Vec::new();
        for Run(run) in [&self.older, &self.recent] {
            all.extend(run.keys_to_vec()?.into_iter().zip(run.values_to_vec::<u32>(0)?));
        }
        // This sort merges what is in order already.
        all.sort();
        Ok(all)
    }
}
