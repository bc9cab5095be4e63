//! Runs an epoch on CPU threads.
//!
//! Threads that are running claim transactions in serial order, so the oldest unfinished one never waits.

use std::any::TypeId;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crosslane_runtime::schedule::Execution;
use crosslane_runtime::{Error, Result, Runtime};

use super::store::Store;
use super::{Abort, Epoch, Executed, Procedure, Transaction};
use crate::{InstructionSet, Value, Versions};

/// A larger claim hides more cache misses, but keeps more transactions waiting behind one that waits.
const MOST_CLAIMED: usize = 8;

/// What the workers of an epoch have in common.
pub(super) struct Shared<'a> {
    pub(super) store: Store,
    /// Of each table.
    pub(super) record_types: &'a [TypeId],
    pub(super) patience: Duration,
    pub(super) instructions: InstructionSet,
    pub(super) execution: &'a Execution,
    pub(super) failure: OnceLock<Error>,
}

impl Shared<'_> {
    /// The first failure is the one that counts.
    pub(super) fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
    }

    pub(super) fn has_failed(&self) -> bool {
        if self.execution.is_cancelled() {
            self.fail(Error::Cancelled);
        }
        self.failure.get().is_some()
    }
}

/// Every claim writes it, so it has its cache lines to itself.
#[repr(align(128))]
struct Claimed(AtomicUsize);

/// Runs the epoch, and says how many transactions each CPU took.
///
/// # Safety
/// The host must have the store to itself, and the plan must be this epoch's, within that store.
pub(super) unsafe fn execute<A: Value, O: Value>(
    (runtime, cpus): (&Runtime, &[usize]),
    shared: Shared,
    (epoch, plan): (&Epoch<A>, &[Versions]),
    procedure: &Procedure<A, O>,
    executed: &mut Executed<O>,
) -> Result<Vec<u64>> {
    let (records, starts, arguments) =
        (epoch.records().as_slice()?, epoch.starts.as_slice()?, epoch.arguments.as_slice()?);
    let commits = executed.commits.as_mut_slice()?.as_mut_ptr().expose_provenance();
    let outputs = executed.outputs.as_mut_slice()?.as_mut_ptr().expose_provenance();
    let (claimed, taken) = (Claimed(AtomicUsize::new(0)), Vec::from_iter(cpus.iter().map(|_| OnceLock::new())));

    let work = || -> Result<u64, Abort> {
        let (mut steps, mut stage, mut wanted, mut taken) = (Vec::new(), Vec::new(), 1, 0);
        while !shared.has_failed() {
            // The next epoch may be being planned on these threads.
            runtime.yield_to_other_calls();
            let first = claimed.0.fetch_add(wanted, Relaxed);
            if first >= epoch.len() {
                break;
            }
            let numbers = first..epoch.len().min(first + wanted);
            let operations = starts[first] as usize..starts[numbers.end] as usize;
            let planned = records[operations.clone()].iter().zip(&plan[operations.clone()]);
            steps.clear();
            // SAFETY: passed on to the caller.
            steps.extend(planned.map(|(&record, &versions)| unsafe { shared.store.locate(record, versions) }));
            (taken, wanted) = (taken + numbers.len() as u64, MOST_CLAIMED.min(2 * wanted));
            for number in numbers {
                let [begin, end] = [number, number + 1].map(|number| starts[number] as usize - operations.start);
                // SAFETY: these are its steps, and nobody else has claimed it.
                let mut transaction =
                    unsafe { Transaction::new(&shared, number, &steps[begin..], end - begin, &mut stage) };
                let outcome = procedure(&mut transaction, &arguments[number]);
                if transaction.finish(outcome.is_ok())? {
                    wanted = 1;
                }
                // SAFETY: both buffers have a place for each transaction, which only its worker writes.
                unsafe {
                    (commits as *mut u8).add(number).write(outcome.is_ok().into());
                    (outputs as *mut O).add(number).write(outcome.unwrap_or(O::zeroed()));
                }
            }
        }
        Ok(taken)
    };
    runtime.on_cpus(cpus, |cpu| match catch_unwind(AssertUnwindSafe(work)) {
        Ok(count) => drop(taken[cpu].set(count.unwrap_or(0))),
        Err(panic) => shared.fail(Error::from_panic(&*panic)),
    })?;
    shared.failure.into_inner().map_or(Ok(taken.into_iter().filter_map(OnceLock::into_inner).collect()), Err)
}
