//! A batch of transactions, and what comes of it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::{Error, Result, Runtime, require};

use super::Database;
use crate::gpu::MOST_ROWS;
use crate::{Chunk, Column, Relation, Value};

/// A read or a write that a transaction declares beforehand, from a [`Table`](crate::Table).
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub(super) database: u64,
    pub(super) table: u32,
    pub(super) record: u64,
    pub(super) is_write: bool,
}

/// Transactions in serial order, each with arguments of type `A`. See [`Execute`](crate::Execute).
#[derive(Debug)]
pub struct Epoch<A> {
    /// Only its copies have the same.
    pub(super) id: u64,
    pub(super) database: u64,
    /// As the planner takes them, in one chunk, with all tables' records numbered through.
    pub(super) operations: Relation<u32>,
    /// Where each transaction's operations start, and the last one's end.
    pub(super) starts: Buffer<u32>,
    pub(super) arguments: Buffer<A>,
}

/// What came of an epoch's transactions, in the database's memory.
#[derive(Debug)]
#[non_exhaustive]
pub struct Executed<O> {
    /// For each, 1 if it committed and 0 if it aborted.
    pub commits: Buffer<u8>,
    /// What each gave. That of one that aborted is unspecified.
    pub outputs: Buffer<O>,
    /// For each that aborted, what it gave [`Transaction::abort`](crate::Transaction::abort), or else 0.
    pub reasons: Buffer<u8>,
}

impl<A: Value> Epoch<A> {
    /// From each transaction's arguments, and its operations in program order. It is in pageable memory.
    ///
    /// It is an error if a record is outside its table, or if that has keys.
    pub fn new<Operations: IntoIterator<Item = Operation>>(
        database: &Database,
        transactions: impl IntoIterator<Item = (A, Operations)>,
    ) -> Result<Self> {
        let (mut records, mut writes, mut starts, mut arguments) = (Vec::new(), Vec::new(), vec![0], Vec::new());
        for (number, (own, operations)) in transactions.into_iter().enumerate() {
            require!(number < MOST_ROWS, "an epoch has at most {MOST_ROWS} transactions");
            for operation in operations {
                require!(records.len() < MOST_ROWS, "an epoch has at most {MOST_ROWS} operations");
                let refuse = |fault| Error::Invalid(format!("transaction {number} {fault}"));
                records.push(database.record_of(operation).map_err(refuse)?);
                writes.push(u8::from(operation.is_write));
            }
            starts.push(records.len() as u32);
            arguments.push(own);
        }
        let operations = Chunk::new(records, [Column::new(writes)])?.into();
        static EPOCHS: AtomicU64 = AtomicU64::new(0);
        Ok(Self {
            id: EPOCHS.fetch_add(1, Relaxed),
            database: database.id,
            operations,
            starts: starts.into(),
            arguments: arguments.into(),
        })
    }

    /// The number of transactions.
    pub fn len(&self) -> usize {
        self.arguments.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.arguments.is_empty()
    }

    /// A copy in other memory.
    pub fn copy_to(&self, runtime: &Runtime, placement: &Placement) -> Result<Self> {
        let (mut starts, mut arguments) =
            (runtime.buffer(self.len() + 1, placement)?, runtime.buffer(self.len(), placement)?);
        starts.write(0, &self.starts)?;
        arguments.write(0, &self.arguments)?;
        Ok(Self {
            id: self.id,
            database: self.database,
            operations: self.operations.copy_to(runtime, placement)?,
            starts,
            arguments,
        })
    }

    pub(super) fn records(&self) -> &Buffer<u32> {
        self.operations.chunks()[0].keys()
    }
}

impl<O: Value> Executed<O> {
    /// Copies each transaction's output to the host, with `None` for one that aborted.
    pub fn to_vec(&self) -> Result<Vec<Option<O>>> {
        let pairs = self.commits.to_vec()?.into_iter().zip(self.outputs.to_vec()?);
        Ok(pairs.map(|(has_committed, output)| (has_committed == 1).then_some(output)).collect())
    }
}
