//! What a procedure on a CPU sees of its transaction. Mirrors kernels/src/device/transaction.cuh.

use std::any::TypeId;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use super::cpu::Shared;
use super::fault::Fault;
use super::store::Step;
use super::tag::{Progress, Tagger};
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
    /// Its own, and then those of the worker's next transactions.
    steps: &'a [Step<'a>],
    end: usize,
    next: usize,
    /// A large final version is made here, and then written past the cache.
    stage: &'a mut Vec<u128>,
    staged: Option<Step<'a>>,
    has_waited: bool,
}

impl<'a> Transaction<'a> {
    /// # Safety
    /// The first `end` steps must be those that the plan gives this transaction, which runs only once.
    pub(super) unsafe fn new(
        shared: &'a Shared,
        number: usize,
        steps: &'a [Step],
        end: usize,
        stage: &'a mut Vec<u128>,
    ) -> Self {
        Self { shared, number, steps, end, next: 0, stage, staged: None, has_waited: false }
    }

    /// Performs the next operation, which must be a read.
    pub fn read<R: Value>(&mut self) -> Result<&R, Abort> {
        // SAFETY: the record has this type and enough alignment, and its one writer is done with it.
        self.perform::<R>(false).map(|record| unsafe { &*record })
    }

    /// Performs the next operation, which must be a write. The record starts as what it replaces.
    pub fn write<R: Value>(&mut self) -> Result<&mut R, Abort> {
        // SAFETY: the same, and nobody else looks at a version until its transaction has ended.
        self.perform::<R>(true).map(|record| unsafe { &mut *record })
    }

    fn perform<R: Value>(&mut self, is_write: bool) -> Result<*mut R, Abort> {
        const { assert!(align_of::<R>() <= 16) };
        let is_declared = |step: &&Step| {
            step.is_write() == is_write && self.shared.record_types[step.table.index as usize] == TypeId::of::<R>()
        };
        let &step =
            self.steps[..self.end].get(self.next).filter(is_declared).ok_or_else(|| self.fail(Fault::Undeclared))?;
        let record = self.open(step)?;
        self.next += 1;
        Ok(record.cast())
    }

    /// Waits for the source, and gives that, or for a write a copy of it.
    fn open(&mut self, step: Step<'a>) -> Result<*mut u8, Abort> {
        const STEPS_AHEAD: usize = 2;
        const MOST_PREFETCHED: usize = 2048;
        let (Step { source, target, table }, bytes) = (step, step.table.stride as usize);
        if let Some(later) = self.steps.get(self.next + STEPS_AHEAD) {
            prefetch_far(later.source.bytes, MOST_PREFETCHED.min(later.table.stride as usize));
        }
        self.flush();
        if source.version != Version::PREVIOUS {
            self.wait_for(source.tag)?;
        }
        if !step.is_write() {
            return Ok(source.bytes);
        }
        self.tagger().claim(target.tag);
        let mut copy = target.bytes;
        if target.version == Version::FINAL && table.stride > 256 {
            self.stage.resize(self.stage.len().max(bytes / 16), 0);
            (copy, self.staged) = (self.stage.as_mut_ptr().cast(), Some(step));
        }
        // SAFETY: the source is complete, and the copy is another version, which is this transaction's alone.
        unsafe { std::ptr::copy_nonoverlapping(source.bytes, copy, bytes) };
        Ok(copy)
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
        if let Some(Step { target, table, .. }) = self.staged.take() {
            // SAFETY: the version is this transaction's alone.
            let version = unsafe { std::slice::from_raw_parts_mut(target.bytes, table.stride as usize) };
            self.shared.instructions.run(Stream(&bytemuck::cast_slice(self.stage)[..version.len()], version));
        }
    }

    fn tagger(&self) -> Tagger {
        Tagger::new(self.shared.store.first_tag, self.number)
    }

    fn wait_for(&mut self, tag: &AtomicU64) -> Result<(), Abort> {
        const SPINS_BETWEEN_CHECKS: u32 = 1024;
        let mut since = None;
        loop {
            for _ in 0..SPINS_BETWEEN_CHECKS {
                match self.tagger().progress(tag) {
                    Progress::Published => return Ok(()),
                    Progress::Own => {
                        finish_streaming();
                        return Ok(());
                    }
                    Progress::Pending => self.has_waited = true,
                }
                std::hint::spin_loop();
            }
            if self.shared.has_failed() || since.get_or_insert_with(Instant::now).elapsed() > self.shared.patience {
                return Err(self.fail(Fault::Stalled));
            }
            std::thread::yield_now();
        }
    }

    fn fail(&self, fault: Fault) -> Abort {
        self.shared.fail(fault.error(self.number, self.shared.patience));
        Abort
    }

    /// Writes that were left out, or all if it aborted, pass on what they found. Says whether it ever waited.
    pub(super) fn finish(mut self, has_committed: bool) -> Result<bool, Abort> {
        let steps = &self.steps[..self.end];
        if !has_committed {
            (self.next, self.staged) = (0, None);
            finish_streaming();
        }
        for &step in steps[self.next..].iter().filter(|step| step.is_write()) {
            self.open(step)?;
        }
        self.flush();
        finish_streaming();
        steps.iter().filter(|step| step.is_write()).for_each(|step| self.tagger().publish(step.target.tag));
        Ok(self.has_waited)
    }
}

impl std::fmt::Debug for Transaction<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Transaction").field("number", &self.number).finish_non_exhaustive()
    }
}
