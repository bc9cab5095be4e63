//! Runs an epoch on CPU threads.
//!
//! Threads that are running claim transactions in serial order, so the oldest unfinished one never waits.

use std::any::TypeId;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use crosslane_runtime::{Error, Result, Runtime};

use super::fault::Failure;
use super::sleepers::Sleepers;
use super::store::HostStore;
use super::work::{Access, Status, Work, slice_at};
use super::{Abort, Transaction};
use crate::{InstructionSet, Value, Versions};

/// A larger claim hides more cache misses, but keeps more transactions waiting behind one that waits.
const MOST_CLAIMED: usize = 8;

/// A procedure that takes its arguments and gives its output as bytes.
pub(super) type Erased<'a> = dyn Fn(&mut Transaction, &[u8], &mut [u8]) -> Result<(), Abort> + Send + Sync + 'a;

pub(super) fn erase<'a, A: Value, O: Value>(
    procedure: impl Fn(&mut Transaction, &A) -> Result<O, Abort> + Send + Sync + 'a,
) -> Box<Erased<'a>> {
    Box::new(move |transaction, arguments, output| {
        let outcome = procedure(transaction, &bytemuck::pod_read_unaligned(&arguments[..size_of::<A>()]));
        output[..size_of::<O>()].copy_from_slice(bytemuck::bytes_of(&outcome.unwrap_or(O::zeroed())));
        outcome.map(drop)
    })
}

/// Such a procedure, with the sizes of those two.
#[derive(Clone, Copy)]
pub(super) struct CpuProcedure<'a> {
    pub(super) run: &'a Erased<'a>,
    pub(super) argument_bytes: usize,
    pub(super) output_bytes: usize,
}

/// What the workers of an epoch have in common.
pub(super) struct Shared<'a> {
    pub(super) store: HostStore<'a>,
    /// Of each table.
    pub(super) record_types: &'a [TypeId],
    /// If procedures have declared the operations.
    pub(super) accesses: Option<&'a [Access]>,
    pub(super) instructions: InstructionSet,
    pub(super) failure: Failure<'a>,
    pub(super) sleepers: Sleepers,
}

/// Every claim writes it, so it has its cache lines to itself.
#[repr(align(128))]
struct Claimed(AtomicUsize);

/// Runs the epoch, and says how many transactions each CPU took.
///
/// # Safety
/// The host must have the store and the work's arrays to itself. Those must have the sizes that the procedure says, and
/// the plan must be this epoch's, within that store.
pub(super) unsafe fn execute(
    (runtime, cpus): (&Runtime, &[usize]),
    mut shared: Shared,
    work: Work,
    CpuProcedure { run, argument_bytes, output_bytes }: CpuProcedure,
) -> Result<Vec<u64>> {
    let count = work.transactions as usize;
    // SAFETY: passed on to the caller.
    let (starts, arguments) =
        unsafe { (slice_at::<u32>(work.starts, count + 1), slice_at::<u8>(work.arguments, count * argument_bytes)) };
    let operations = starts[count] as usize;
    // SAFETY: the same.
    let (records, plan, [statuses, reasons]) = unsafe {
        shared.accesses = (work.accesses != 0).then(|| slice_at(work.accesses, operations));
        let bytes = [work.statuses, work.reasons].map(|address| slice_at::<AtomicU8>(address, count));
        (slice_at::<u32>(work.records, operations), slice_at::<Versions>(work.plan, operations), bytes)
    };
    let (claimed, taken) = (Claimed(AtomicUsize::new(0)), Vec::from_iter(cpus.iter().map(|_| OnceLock::new())));

    // Says whether the transaction ever waited.
    let run_one = |mut transaction: Transaction, number: usize| {
        let status = shared.accesses.map_or(Status::RUNNING, |_| bytemuck::cast(statuses[number].load(Relaxed)));
        // One that does not run may have writes in the plan, which others wait for.
        if status < Status::RUNNING {
            return Ok(transaction.finish(false)?.1);
        }
        if status == Status::ADDING {
            transaction.commit();
        }
        let place = (work.outputs as usize + number * output_bytes) as *mut u8;
        let output = match output_bytes {
            0 => &mut [],
            // SAFETY: each transaction has such a place, which only its worker writes.
            _ => unsafe { std::slice::from_raw_parts_mut(place, output_bytes) },
        };
        let commits = run(&mut transaction, &arguments[number * argument_bytes..][..argument_bytes], output).is_ok();
        let (reason, has_waited) = transaction.finish(commits)?;
        statuses[number].store(bytemuck::cast(if commits { Status::COMMITTED } else { Status::ABORTED }), Relaxed);
        reasons[number].store(reason, Relaxed);
        Ok(has_waited)
    };
    let work = || -> Result<u64, Abort> {
        let (mut steps, mut stage, mut wanted, mut taken) = (Vec::new(), Vec::new(), 1, 0);
        while !shared.failure.is_set() {
            // The next epoch may be being planned on these threads.
            runtime.yield_to_other_calls();
            let first = claimed.0.fetch_add(wanted, Relaxed);
            if first >= count {
                break;
            }
            let numbers = first..count.min(first + wanted);
            let operations = starts[first] as usize..starts[numbers.end] as usize;
            let planned = records[operations.clone()].iter().zip(&plan[operations.clone()]);
            steps.clear();
            // SAFETY: passed on to the caller.
            steps.extend(planned.map(|(&record, &versions)| unsafe { shared.store.locate(record, versions) }));
            (taken, wanted) = (taken + numbers.len() as u64, MOST_CLAIMED.min(2 * wanted));
            for number in numbers {
                let own = starts[number] as usize..starts[number + 1] as usize;
                let steps = &steps[own.start - operations.start..];
                // SAFETY: these are its steps, and nobody else has claimed it.
                if run_one(unsafe { Transaction::new(&shared, (number, own), steps, &mut stage) }, number)? {
                    wanted = 1;
                }
            }
        }
        Ok(taken)
    };
    runtime.on_cpus(cpus, |cpu| match catch_unwind(AssertUnwindSafe(work)) {
        Ok(count) => drop(taken[cpu].set(count.unwrap_or(0))),
        Err(panic) => shared.failure.set(Error::from_panic(&*panic)),
    })?;
    shared.failure.check().map(|()| taken.into_iter().filter_map(OnceLock::into_inner).collect())
}
