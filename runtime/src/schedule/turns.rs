//! Lets jobs that run at once share a GPU and its budget.
//!
//! One pipeline keeps a GPU or its link busy, so they take turns, in the order in which they came. Whoever has the turn
//! has the whole budget, less what the others keep between their turns. No job ever waits for memory, so there is no
//! deadlock, and each waits for at most one turn of every other.

use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Duration;

use super::workers::GpuLease;
use super::{Devices, Execution, Job};
use crate::memory::{Charge, Memory};
use crate::{Error, Result, Runtime, lock};

/// The jobs that have or want a turn, each by its number and with its GPUs.
#[derive(Default)]
pub(crate) struct Turns {
    queue: Mutex<Vec<(u64, Vec<usize>)>>,
    changed: Condvar,
}

/// The jobs that share an execution's budget.
#[derive(Debug, Default)]
pub(super) struct Sharers(Mutex<Vec<Weak<[GpuLease]>>>);

pub(super) struct Turn {
    runtime: Runtime,
    job: u64,
    /// What the other jobs hold, on each of this one's budgets.
    others: Vec<Charge>,
}

impl Turns {
    fn wait(&self, job: u64, ordinals: Vec<usize>, execution: &Execution) -> Result<()> {
        /// A cancellation wakes nobody.
        const POLL: Duration = Duration::from_millis(10);
        let mut queue = lock(&self.queue);
        queue.push((job, ordinals.clone()));
        let is_blocked = |queue: &[(u64, Vec<usize>)]| {
            let earlier = queue.iter().take_while(|(other, _)| *other != job);
            earlier.flat_map(|(_, gpus)| gpus).any(|gpu| ordinals.contains(gpu))
        };
        // A thread of a rayon pool may be in the middle of work that the turn's holder waits for, so it must not block.
        while is_blocked(&queue) && rayon::current_thread_index().is_none() {
            if execution.is_cancelled() {
                return Err(Error::Cancelled);
            }
            queue = self.changed.wait_timeout(queue, POLL).unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.others.clear();
        lock(&self.runtime.turns().queue).retain(|(job, _)| *job != self.job);
        self.runtime.turns().changed.notify_all();
    }
}

impl Sharers {
    /// The leases of the other jobs, among which this one counts from now on.
    fn beside(&self, own: &Arc<[GpuLease]>) -> Vec<Arc<[GpuLease]>> {
        let mut all = lock(&self.0);
        all.retain(|other| other.strong_count() > 0 && !std::ptr::addr_eq(other.as_ptr(), Arc::as_ptr(own)));
        let others = all.iter().filter_map(Weak::upgrade).collect();
        all.push(Arc::downgrade(own));
        others
    }
}

impl Job<'_> {
    /// Runs phases that belong together, as those of a query's pipeline do, once it is this job's turn on its GPUs. The
    /// jobs of an execution and of its clones then share one budget.
    ///
    /// If a GPU runs out of memory and the caller has allowed CPUs too, `phases` is called again with those alone. The
    /// report's `decisions` then have `name` under `handed_over`.
    pub fn in_turn<R>(&self, name: &str, phases: impl Fn(&Job) -> Result<R>) -> Result<R> {
        if self.gpus.is_empty() {
            return phases(self);
        }
        *lock(&self.turn) = Some(self.take_turn()?);
        let outcome = phases(self);
        *lock(&self.turn) = None;
        match outcome {
            Err(Error::OutOfMemory { memory: Memory::Device, .. }) if self.execution.devices != Devices::Gpu => {
                self.note("handed_over", name);
                self.on_cpus(phases)
            }
            outcome => outcome,
        }
    }

    /// Lets other jobs have the GPUs meanwhile.
    pub(super) fn out_of_turn<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let had_turn = lock(&self.turn).take().is_some();
        let result = work()?;
        if had_turn {
            *lock(&self.turn) = Some(self.take_turn()?);
        }
        Ok(result)
    }

    fn take_turn(&self) -> Result<Turn> {
        let mut turn = Turn { runtime: self.runtime.clone(), job: self.number, others: Vec::new() };
        let ordinals = Vec::from_iter(self.gpus.iter().map(|lease| lease.gpu.ordinal()));
        self.runtime.turns().wait(self.number, ordinals.clone(), self.execution)?;
        let others = self.execution.sharers.beside(&self.gpus);
        for (worker, GpuLease { gpu, budget, .. }) in self.gpus.iter().enumerate() {
            let alike =
                others.iter().filter_map(|leases| leases.get(worker).filter(|it| it.gpu.ordinal() == gpu.ordinal()));
            let (own, theirs) = (budget.current(), alike.map(|lease| lease.budget.current()).sum::<u64>());
            let free = gpu.recently_free_memory()? / ordinals.iter().filter(|&&it| it == gpu.ordinal()).count() as u64;
            let limit = (own + theirs + free).min(self.execution.gpu_memory.unwrap_or(u64::MAX)).max(own);
            budget.set_limit(limit);
            turn.others.push(budget.charge(theirs.min(limit - own))?);
        }
        Ok(turn)
    }
}
