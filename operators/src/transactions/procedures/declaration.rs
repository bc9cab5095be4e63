//! What a procedure on a CPU sees as it declares its transaction. Mirrors kernels/src/device/declaration.cuh.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use bytemuck::{Pod, Zeroable};

use crate::transactions::fault::{Failure, Fault, MOST_ADDITIONS};
use crate::transactions::store::{HostStore, NO_INDEX};
use crate::transactions::work::Access;
use crate::{Abort, Counters, Table, Value};

/// Some keys of a table, which a transaction has taken to be as the last epoch left them.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Guess {
    pub(super) first: u64,
    pub(super) last: u64,
    pub(super) table: u32,
    pub(super) transaction: u32,
}

/// A transaction before its epoch is planned. See [`Procedures`](crate::Procedures).
///
/// Counters have their exact values at its place in the serial order. Records are as the last epoch left them, which is a
/// guess. If an earlier transaction of this epoch writes one that it has looked at, or inserts one where it found none, it
/// is deferred to a later epoch. So it must bear records that are older than the counters, by aborting if need be.
pub struct Declaration<'a> {
    store: HostStore<'a>,
    failure: &'a Failure<'a>,
    /// The first pass, which finds the additions, has none of them settled yet.
    is_second_pass: bool,
    pub(super) number: usize,
    pub(super) reason: u8,
    /// Each of its counters with its total.
    pub(super) additions: Vec<(u32, i64)>,
    /// These two have those of the worker's earlier transactions too.
    pub(super) accesses: Vec<Access>,
    pub(super) guesses: RefCell<Vec<Guess>>,
}

impl<'a> Declaration<'a> {
    pub(super) fn new(store: HostStore<'a>, failure: &'a Failure<'a>, is_second_pass: bool) -> Self {
        let (additions, accesses, guesses) = Default::default();
        Self { store, failure, is_second_pass, number: 0, reason: 0, additions, accesses, guesses }
    }

    /// Goes on to the transaction of this number.
    pub(super) fn begin(&mut self, number: usize) {
        (self.number, self.reason) = (number, 0);
        self.additions.clear();
    }

    /// Declares its next operation: a read of the record with this key or number.
    pub fn read<R: Value>(&mut self, table: Table<R>, key: u64) -> Result<(), Abort> {
        self.declare(table, key, false)
    }

    /// The same for a write, which may update, insert or remove that record.
    pub fn write<R: Value>(&mut self, table: Table<R>, key: u64) -> Result<(), Abort> {
        self.declare(table, key, true)
    }

    /// Guesses at a record.
    pub fn get<R: Value>(&self, table: Table<R>, key: u64) -> Option<&'a R> {
        let table = self.find(table).ok()?;
        self.guess(table, key, key);
        self.previous(table, self.store.row_of(table, key)?)
    }

    /// Guesses at the records in a range of keys, in order. The guess reaches only as far as they are taken.
    pub fn range<R: Value>(&self, table: Table<R>, keys: RangeInclusive<u64>) -> impl Iterator<Item = (u64, &'a R)> {
        let (table, (first, last)) = (self.find(table).ok(), keys.clone().into_inner());
        let mut rows = table.map(|table| self.store.rows_in(table, keys));
        let own = table.and_then(|table| self.guess(table, first, first));
        std::iter::from_fn(move || {
            let found = rows.as_mut()?.find_map(|(key, row)| Some((key, self.previous(table?, row)?)));
            own.inspect(|&own| self.guesses.borrow_mut()[own].last = found.map_or(last, |(key, _)| key));
            found
        })
    }

    /// A counter's value, after the additions of all earlier transactions and its own.
    pub fn counter(&mut self, counters: Counters, index: u64) -> Result<i64, Abort> {
        self.add(counters, index, 0)
    }

    /// Adds to a counter, and gives its value before that. Keys may derive from it.
    ///
    /// Later transactions count on an addition before this one runs. So a transaction that adds may abort only here, and
    /// not in its second half.
    pub fn add(&mut self, counters: Counters, index: u64, amount: i64) -> Result<i64, Abort> {
        let counter = self.store.counter_number(counters, index).ok_or_else(|| self.fail(Fault::Outside))?;
        let own = self.additions.iter().position(|addition| addition.0 == counter);
        let earlier = own.map_or(0, |own| self.additions[own].1);
        let before = self.store.counter(counter, self.number).wrapping_add(earlier);
        match own {
            _ if amount == 0 => {}
            _ if self.is_second_pass && before.checked_add(amount).is_none() => {
                return Err(self.fail(Fault::Overflowed));
            }
            Some(own) => self.additions[own].1 = earlier.wrapping_add(amount),
            None if self.additions.len() == MOST_ADDITIONS => return Err(self.fail(Fault::TooManyAdditions)),
            None => self.additions.push((counter, amount)),
        }
        Ok(before)
    }

    /// What the procedure returns in order to abort for this reason. A bare [`Abort`] has the reason 0.
    pub fn abort(&mut self, reason: u8) -> Abort {
        self.reason = reason;
        Abort
    }

    /// Whether its additions are the very ones, of so many, that were settled for it.
    pub(super) fn has_added(&self, settled: u32) -> bool {
        let is_settled = |&(counter, amount): &(u32, i64)| self.store.addition(counter, self.number) == Some(amount);
        self.additions.len() == settled as usize && self.additions.iter().all(is_settled)
    }

    fn declare<R: Value>(&mut self, table: Table<R>, key: u64, is_write: bool) -> Result<(), Abort> {
        let table = self.find(table)?;
        if self.is_second_pass {
            let raw = &self.store.tables[table as usize];
            if raw.index == NO_INDEX && key >= raw.rows.into() {
                return Err(self.fail(Fault::Outside));
            }
            self.accesses.push(Access { key, table, is_write: is_write.into() });
        }
        Ok(())
    }

    /// Gives its place among the guesses.
    fn guess(&self, table: u32, first: u64, last: u64) -> Option<usize> {
        let mut guesses = self.guesses.borrow_mut();
        self.is_second_pass.then(|| {
            guesses.push(Guess { first, last, table, transaction: self.number as u32 });
            guesses.len() - 1
        })
    }

    /// The table's records must have this type.
    fn previous<R: Value>(&self, table: u32, row: u32) -> Option<&'a R> {
        let step = self.store.previous(table, row);
        // SAFETY: the record has enough alignment, and nothing writes while transactions are declared.
        step.was_present.then(|| unsafe { &*step.source.bytes.cast() })
    }

    fn find<R: Value>(&self, table: Table<R>) -> Result<u32, Abort> {
        self.store.find(table).ok_or_else(|| self.fail(Fault::Outside))
    }

    fn fail(&self, fault: Fault) -> Abort {
        self.failure.blame(self.number, fault)
    }
}

impl std::fmt::Debug for Declaration<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Declaration").field("number", &self.number).finish_non_exhaustive()
    }
}
