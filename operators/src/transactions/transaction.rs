//! What a procedure on a CPU sees of its transaction. Mirrors kernels/src/device/transaction.cuh.

use std::any::TypeId;
use std::cell::Cell;
use std::ops::RangeInclusive;
use std::time::Instant;

use super::cpu::Shared;
use super::fault::Fault;
use super::store::Step;
use super::tag::Tagger;
use super::{Counters, Table};
use crate::cpu::{Isa, Vectorised, finish_streaming, prefetch_far};
use crate::{Value, Version};

/// Ends a transaction with no effect. A procedure returns it to abort, and passes it on with `?`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abort;

/// A running transaction. It performs its declared operations in their order, and sees its own writes.
///
/// It may stop early: a write that is left out keeps its record as it was. An operation of another
/// kind or record type than was declared fails the whole epoch.
pub struct Transaction<'a> {
    shared: &'a Shared<'a>,
    number: usize,
    /// The position of its first operation in the epoch. The other numbers of operations count from there.
    begin: usize,
    /// Its own, and then those of the worker's next transactions.
    steps: &'a [Step<'a>],
    end: usize,
    next: usize,
    published: usize,
    /// Its undeclared reads see no write from here on.
    horizon: usize,
    has_committed: bool,
    reason: u8,
    /// A large final version is made here, and then written past the cache.
    stage: &'a mut Vec<u128>,
    staged: Option<Step<'a>>,
    is_streaming: Cell<bool>,
    has_waited: Cell<bool>,
}

impl<'a> Transaction<'a> {
    /// # Safety
    /// The first steps must be those that the plan gives these operations, which are those of this transaction. It must
    /// run only once.
    pub(super) unsafe fn new(
        shared: &'a Shared,
        (number, operations): (usize, std::ops::Range<usize>),
        steps: &'a [Step],
        stage: &'a mut Vec<u128>,
    ) -> Self {
        Self {
            shared,
            number,
            begin: operations.start,
            steps,
            end: operations.len(),
            next: 0,
            published: 0,
            horizon: operations.len(),
            has_committed: false,
            reason: 0,
            stage,
            staged: None,
            is_streaming: Cell::new(false),
            has_waited: Cell::new(false),
        }
    }

    /// Performs the next operation, which must be a read of a record that exists.
    pub fn read<R: Value>(&mut self) -> Result<&R, Abort> {
        let step = self.expect::<R>(false)?;
        self.require_source(step)?;
        self.next += 1;
        // SAFETY: the record has this type and enough alignment, and its one writer is done with it.
        Ok(unsafe { &*step.source.bytes.cast() })
    }

    /// Performs the next operation, which must be a write of a record that exists. The record starts as what it replaces.
    pub fn write<R: Value>(&mut self) -> Result<&mut R, Abort> {
        let step = self.expect::<R>(true)?;
        self.require_source(step)?;
        // SAFETY: the same, and nobody else looks at a version until it is published, which ends this borrow.
        Ok(unsafe { &mut *self.copy_source(step).cast() })
    }

    /// Performs the next operation, which must be a write, by putting this record in place of any. It waits for nothing.
    pub fn insert<R: Value>(&mut self, record: R) -> Result<(), Abort> {
        let step = self.expect::<R>(true)?;
        self.claim(step, true);
        // SAFETY: as for a write.
        unsafe { step.target.bytes.cast::<R>().write(record) };
        Ok(())
    }

    /// Performs the next operation, which must be a write, by deleting its record if there is one.
    pub fn remove(&mut self) -> Result<(), Abort> {
        let step = Some(self.upcoming()?).filter(Step::is_write).ok_or_else(|| self.fail(Fault::Undeclared))?;
        self.claim(step, false);
        Ok(())
    }

    /// Leaves the next operation unused.
    pub fn skip(&mut self) -> Result<(), Abort> {
        match self.upcoming()? {
            read if !read.is_write() => self.next += 1,
            write if self.await_source(write)? => _ = self.copy_source(write),
            write => self.claim(write, false),
        }
        Ok(())
    }

    /// Whether the record of the next operation exists. That operation is still to be performed.
    pub fn exists(&mut self) -> Result<bool, Abort> {
        self.upcoming().and_then(|step| self.await_source(step))
    }

    /// The key of the next operation, which [`Procedures`](crate::Procedures) must have declared.
    pub fn key(&self) -> Result<u64, Abort> {
        let accesses = self.shared.accesses.filter(|_| self.next < self.end);
        accesses.map(|all| all[self.begin + self.next].key).ok_or_else(|| self.fail(Fault::Undeclared))
    }

    /// The operations that it has yet to perform.
    pub fn remaining(&self) -> usize {
        self.end - self.next
    }

    /// What the procedure returns in order to abort for this reason. A bare [`Abort`] has the reason 0.
    pub fn abort(&mut self, reason: u8) -> Abort {
        self.reason = reason;
        Abort
    }

    /// Promises that it will not abort, so that others need not wait for its end. Its writes so far are published now, and
    /// each later one when the next operation begins. To abort after this fails the epoch.
    pub fn commit(&mut self) {
        self.has_committed = true;
        self.publish();
    }

    /// Commits, and has `perform` do the next `parts × operations` operations, a part at a time. It gets each part's index.
    ///
    /// A GPU gives each part a thread, and starts it as soon as its records are ready, so one that waits holds up no other.
    /// Parts therefore pass no values to each other but through their declared records.
    pub fn side_by_side(
        &mut self,
        parts: usize,
        operations: usize,
        mut perform: impl FnMut(&mut Self, usize) -> Result<(), Abort>,
    ) -> Result<(), Abort> {
        if parts.saturating_mul(operations) > self.remaining() {
            return Err(self.fail(Fault::Undeclared));
        }
        self.commit();
        let (end, horizon) = (self.end, self.horizon);
        self.horizon = horizon.min(self.next);
        let performed = (0..parts).try_for_each(|part| {
            self.end = self.next + operations;
            perform(self, part).map_err(|Abort| self.fail(Fault::LateAbort))?;
            self.skip_the_rest()
        });
        (self.end, self.horizon) = (end, horizon);
        performed
    }

    /// Reads any record, with no declaration, as the operations before the next one have left it. Within a part, those are
    /// the ones before all parts. Only the transactions of [`Procedures`](crate::Procedures) can do so.
    pub fn get<R: Value>(&self, table: Table<R>, key: u64) -> Option<&R> {
        let table = self.find(table)?;
        self.latest(table, self.shared.store.row_of(table, key)?)
    }

    /// The same for the records in a range of keys, in order.
    pub fn range<R: Value>(&self, table: Table<R>, keys: RangeInclusive<u64>) -> impl Iterator<Item = (u64, &R)> {
        let rows = self.find(table).map(|table| self.shared.store.rows_in(table, keys).map(move |row| (table, row)));
        rows.into_iter().flatten().filter_map(|(table, (key, row))| Some((key, self.latest(table, row)?)))
    }

    /// A counter's value before this transaction's own additions.
    pub fn counter(&self, counters: Counters, index: u64) -> Result<i64, Abort> {
        let number = self.shared.store.counter_number(counters, index).ok_or_else(|| self.fail(Fault::Outside))?;
        Ok(self.shared.store.counter(number, self.number))
    }

    fn find<R: Value>(&self, table: Table<R>) -> Option<u32> {
        self.shared.accesses.ok_or_else(|| self.fail(Fault::Undeclared)).ok()?;
        self.shared.store.find(table).ok_or_else(|| self.fail(Fault::Outside)).ok()
    }

    /// The table's records must have this type.
    fn latest<R: Value>(&self, table: u32, row: u32) -> Option<&R> {
        let step = self.shared.store.latest(table, row, self.begin + self.next.min(self.horizon));
        let is_staged = self.staged.is_some_and(|own| own.target.bytes == step.source.bytes);
        let record = if is_staged { self.stage.as_ptr().cast() } else { step.source.bytes.cast_const().cast() };
        // SAFETY: its writer is done with it. If that is this transaction, it can touch it again only after this borrow.
        self.await_source(step).ok()?.then(|| unsafe { &*record })
    }

    /// Gives the next operation. The record of the last one is no longer in use.
    #[inline]
    fn upcoming(&mut self) -> Result<Step<'a>, Abort> {
        const STEPS_AHEAD: usize = 2;
        const MOST_PREFETCHED: usize = 2048;
        if let Some(later) = self.steps.get(self.next + STEPS_AHEAD) {
            prefetch_far(later.source.bytes, MOST_PREFETCHED.min(later.stride as usize));
        }
        if self.has_committed {
            self.publish()
        } else {
            self.flush()
        }
        self.steps[..self.end].get(self.next).copied().ok_or_else(|| self.fail(Fault::Undeclared))
    }

    #[inline]
    fn expect<R: Value>(&mut self, is_write: bool) -> Result<Step<'a>, Abort> {
        const { assert!(align_of::<R>() <= 16) };
        let step = self.upcoming()?;
        let is_declared =
            step.is_write() == is_write && self.shared.record_types[step.table as usize] == TypeId::of::<R>();
        if is_declared { Ok(step) } else { Err(self.fail(Fault::Undeclared)) }
    }

    #[inline]
    fn require_source(&self, step: Step) -> Result<(), Abort> {
        if self.await_source(step)? { Ok(()) } else { Err(self.fail(Fault::Absent)) }
    }

    /// Says whether the source is a record, and not the lack of one.
    #[inline]
    fn await_source(&self, Step { source, was_present, .. }: Step) -> Result<bool, Abort> {
        /// They take about as long as falling asleep and being woken does.
        const SPINS: u32 = 1024;
        if source.version == Version::PREVIOUS {
            return Ok(was_present);
        }
        if source.version == Version::FINAL {
            self.fence();
        }
        let (presence, mut since) = (|| self.tagger().presence(source.tag), None);
        for spins in 0.. {
            if let Some(is_present) = presence() {
                return Ok(is_present);
            }
            self.has_waited.set(true);
            if spins < SPINS {
                std::hint::spin_loop();
                continue;
            }
            let failure = &self.shared.failure;
            if failure.is_set() || since.get_or_insert_with(Instant::now).elapsed() > failure.patience {
                break;
            }
            self.shared.sleepers.sleep(source.tag, || presence().is_some());
        }
        Err(self.fail(Fault::Stalled))
    }

    /// Performs the next operation, which is this write.
    #[inline]
    fn claim(&mut self, step: Step, is_present: bool) {
        self.tagger().claim(step.target.tag, self.next, is_present);
        self.next += 1;
    }

    /// The same with a copy of its source, which must be readable. Gives that copy.
    fn copy_source(&mut self, step: Step<'a>) -> *mut u8 {
        let (bytes, mut copy) = (step.stride as usize, step.target.bytes);
        self.claim(step, true);
        if step.target.version == Version::FINAL && bytes > 256 {
            self.stage.resize(self.stage.len().max(bytes / 16), 0);
            (copy, self.staged) = (self.stage.as_mut_ptr().cast(), Some(step));
        }
        // SAFETY: the source is complete, and the copy is another version, which is this transaction's alone.
        unsafe { std::ptr::copy_nonoverlapping(step.source.bytes, copy, bytes) };
        copy
    }

    fn flush(&mut self) {
        struct Stream<'a>(&'a [u8], &'a mut [u8]);
        impl Vectorised for Stream<'_> {
            type Output = ();

            #[inline(always)]
            fn run(self, isa: impl Isa) {
                isa.stream(self.0, self.1);
            }
        }
        if let Some(Step { target, stride, .. }) = self.staged.take() {
            // SAFETY: the version is this transaction's alone.
            let version = unsafe { std::slice::from_raw_parts_mut(target.bytes, stride as usize) };
            self.shared.instructions.run(Stream(&bytemuck::cast_slice(self.stage)[..version.len()], version));
            self.is_streaming.set(true);
        }
    }

    /// It must come between a version's streaming and any other use of it. It waits for the memory, so it is put off.
    #[inline]
    fn fence(&self) {
        if self.is_streaming.take() {
            finish_streaming();
        }
    }

    fn publish(&mut self) {
        self.flush();
        self.fence();
        for step in self.steps[self.published..self.next].iter().filter(|step| step.is_write()) {
            self.tagger().publish(step.target.tag);
            self.shared.sleepers.wake(step.target.tag);
        }
        self.published = self.next;
    }

    fn tagger(&self) -> Tagger {
        Tagger::new(self.shared.store.raw.first_tag, self.begin)
    }

    fn fail(&self, fault: Fault) -> Abort {
        self.shared.failure.blame(self.number, fault)
    }

    fn skip_the_rest(&mut self) -> Result<(), Abort> {
        (self.next..self.end).try_for_each(|_| self.skip())
    }

    /// Writes that were left out, or all if it aborted, pass on what they found. Gives the reason of an abort, and whether
    /// it ever waited.
    pub(super) fn finish(mut self, commits: bool) -> Result<(u8, bool), Abort> {
        if !commits && self.has_committed {
            return Err(self.fail(Fault::LateAbort));
        }
        if !commits {
            (self.next, self.staged) = (0, None);
            self.fence();
        }
        self.skip_the_rest()?;
        self.publish();
        Ok((self.reason, self.has_waited.get()))
    }
}

impl std::fmt::Debug for Transaction<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Transaction").field("number", &self.number).finish_non_exhaustive()
    }
}
