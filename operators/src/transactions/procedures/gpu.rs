//! Gets an epoch ready on a GPU. Each step is a kernel in which a thread has one transaction, access or key.

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::{
    APPLY_ADDITIONS, CHECK_GUESSES, DECLARE_EPOCH, FIND_LIVE_KEYS, File, LIST_NEW_KEYS, MOVE_RECORDS, NOTE_WRITERS,
    ORDER_ACCESSES, RESOLVE_ACCESSES,
};
use crosslane_runtime::gpu::{Argument, Grid, Kernel};
use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::{Result, require};

use super::Requests;
use super::declaration::Guess;
use super::steps::{Additions, Declared, Steps};
use crate::Versions;
use crate::gpu::{Launcher, MOST_ROWS, PrefixSums};
use crate::kernel::Instance;
use crate::transactions::gpu::{Arguments, Control, GpuExecutor, GpuProcedure};
use crate::transactions::index::Workshop;
use crate::transactions::store::{RawRun, RawTable, Store};
use crate::transactions::work::{Access, Status, address};

const THREADS: usize = 128;

/// Mirrors `Pass` in kernels/src/device/declaration.cuh.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Pass {
    requests: u64,
    given: u64,
    addition_counts: u64,
    operation_counts: u64,
    statuses: u64,
    reasons: u64,
    logs: [u64; 2],
    room: [u64; 2],
    transactions: u64,
}

/// `LoggedAccess` there.
type LoggedAccess = [u64; 3];

pub(super) struct GpuSteps<'a, 'gpu> {
    pub(super) executor: &'a mut GpuExecutor<'gpu>,
    pub(super) declaring: &'a Kernel,
    pub(super) shop: &'a Workshop<'a>,
}

fn instance(file: File) -> Instance {
    Instance::new(file, format_args!("{THREADS}"))
}

pub(super) fn declaring(procedure: &GpuProcedure) -> Instance {
    instance(DECLARE_EPOCH).with_user(Some(procedure.source.clone()))
}

fn grid(threads: usize) -> Grid {
    Grid::new(threads.div_ceil(THREADS), THREADS)
}

/// Its first so many elements.
fn first<T: Pod>(mut buffer: Buffer<T>, length: u64) -> Buffer<T> {
    buffer.keep(0..length as usize);
    buffer
}

impl GpuSteps<'_, '_> {
    /// # Safety
    /// It must meet the terms of [`Queue::launch`](crosslane_runtime::gpu::Queue::launch).
    unsafe fn launch(&self, file: File, threads: usize, arguments: Arguments) -> Result<()> {
        let GpuExecutor { gpu, stream, .. } = &*self.executor;
        let kernel = instance(file).load(gpu)?;
        gpu.scope(|scope| {
            let arguments = Vec::from_iter(arguments.iter().map(|&argument| argument as &dyn Argument));
            // SAFETY: passed on to the caller.
            unsafe { scope.queue_on(stream)?.launch(&kernel, grid(threads), &arguments) }
        })
    }

    /// # Safety
    /// The same, for a kernel that takes a [`Control`] after these arguments.
    unsafe fn launch_with_control(&mut self, file: File, threads: usize, arguments: Arguments) -> Result<Control> {
        // SAFETY: passed on to the caller.
        unsafe { self.executor.launch(&instance(file).load(self.executor.gpu)?, grid(threads), arguments) }
    }

    /// Runs a pass with two logs, and once more if those prove too short. In the first pass, they are as long.
    ///
    /// # Safety
    /// As for the steps. The logs must have the types that the pass writes.
    unsafe fn pass<A: Pod, B: Pod>(&mut self, store: Store, pass: Pass) -> Result<(Buffer<A>, Buffer<B>, Control)> {
        /// For each transaction. Room that is not used costs no time.
        const USUAL_ENTRIES: u64 = 80;
        let mut room = [(USUAL_ENTRIES * pass.transactions).min(pass.transactions + (1 << 23)); 2];
        loop {
            let logs = (self.shop.buffer::<A>(room[0] as usize)?, self.shop.buffer::<B>(room[1] as usize)?);
            let pass = Pass { logs: [address(&logs.0), address(&logs.1)], room, ..pass };
            // SAFETY: passed on to the caller, and to the procedures' author.
            let control =
                unsafe { self.executor.launch(self.declaring, grid(pass.transactions as usize), &[&store, &pass]) }?;
            let logged = if pass.statuses == 0 { [control.logged[0]; 2] } else { control.logged };
            if logged[0] <= room[0] && logged[1] <= room[1] {
                return Ok((first(logs.0, logged[0]), first(logs.1, logged[1]), control));
            }
            room = logged;
        }
    }

    /// The sum of the counts before each, and then of all.
    fn starts(&self, counts: &Buffer<u32>) -> Result<Buffer<u32>> {
        let (GpuExecutor { gpu, stream, .. }, sums) =
            (&*self.executor, PrefixSums { counts: counts.len(), sum_width: 4 });
        let mut scratch = self.shop.runtime.buffer(sums.scratch_bytes(), &Placement::device(gpu.ordinal()))?;
        let starts = self.shop.buffer(counts.len() + 1)?;
        gpu.scope(|scope| {
            let mut launcher = Launcher::on(scope.queue_on(stream)?, scope.lend_mut(&mut scratch).launchable()?);
            // SAFETY: there is room for one sum more than there are counts.
            unsafe { sums.launch(&mut launcher, address(counts), address(&starts)) }
        })?;
        Ok(starts)
    }
}

impl Pass {
    fn over(requests: &Requests, given: &Buffer<Status>) -> Self {
        Self {
            requests: address(&requests.bytes),
            given: address(given),
            transactions: given.len() as u64,
            ..Self::default()
        }
    }
}

impl Steps for GpuSteps<'_, '_> {
    unsafe fn find_additions(
        &mut self,
        store: Store,
        requests: &Requests,
        given: &Buffer<Status>,
    ) -> Result<Additions> {
        let counts = self.shop.buffer(given.len())?;
        let pass = Pass { addition_counts: address(&counts), ..Pass::over(requests, given) };
        // SAFETY: passed on to the caller.
        let (keys, amounts, _) = unsafe { self.pass(store, pass) }?;
        Ok(Additions { keys, amounts, counts })
    }

    unsafe fn declare(
        &mut self,
        store: Store,
        requests: &Requests,
        given: &Buffer<Status>,
        settled: Option<&Buffer<u32>>,
    ) -> Result<Declared> {
        let (shop, count) = (self.shop, given.len());
        let (counts, statuses, reasons) = (shop.buffer(count)?, shop.buffer(count)?, shop.buffer(count)?);
        let pass = Pass {
            addition_counts: settled.map_or(0, address),
            operation_counts: address(&counts),
            statuses: address(&statuses),
            reasons: address(&reasons),
            ..Pass::over(requests, given)
        };
        // SAFETY: passed on to the caller.
        let (log, guesses, control) = unsafe { self.pass::<LoggedAccess, Guess>(store, pass) }?;
        require!(log.len() <= MOST_ROWS, "an epoch has at most {MOST_ROWS} operations");
        let starts = self.starts(&counts)?;
        let accesses = shop.buffer(starts.view().slice(count..count + 1).to_vec()?[0] as usize)?;
        let (from, to) = ([address(&log), log.len() as u64], [address(&starts), address(&accesses)]);
        // SAFETY: the starts leave a place for each access that is kept.
        unsafe { self.launch(ORDER_ACCESSES, log.len(), &[&from[0], &from[1], &to[0], &to[1]]) }?;
        Ok(Declared { statuses, reasons, starts, accesses, guesses, spoiler: control.spoiler() })
    }

    unsafe fn new_keys(
        &mut self,
        store: Store,
        accesses: &Buffer<Access>,
        index: u32,
        first_row: u32,
    ) -> Result<(Buffer<u64>, Buffer<u32>)> {
        let (length, keys, rows) =
            (accesses.len(), self.shop.buffer(accesses.len())?, self.shop.buffer(accesses.len())?);
        let arguments: Arguments =
            &[&store, &address(accesses), &(length as u64), &index, &first_row, &address(&keys), &address(&rows)];
        // SAFETY: there is room for the key of every access, and the rest is passed on to the caller.
        let [listed, _] = unsafe { self.launch_with_control(LIST_NEW_KEYS, length, arguments) }?.logged;
        Ok((first(keys, listed), first(rows, listed)))
    }

    unsafe fn resolve(&mut self, store: Store, accesses: &Buffer<Access>) -> Result<(Buffer<u32>, Buffer<u8>)> {
        let (length, records, writes) =
            (accesses.len(), self.shop.buffer(accesses.len())?, self.shop.buffer(accesses.len())?);
        let arguments: Arguments =
            &[&store, &address(accesses), &(length as u64), &address(&records), &address(&writes)];
        // SAFETY: passed on to the caller.
        unsafe { self.launch(RESOLVE_ACCESSES, length, arguments) }.map(|()| (records, writes))
    }

    unsafe fn note_writers(
        &mut self,
        store: Store,
        records: &Buffer<u32>,
        plan: &Buffer<Versions>,
        slot_writers: Option<&mut Buffer<u64>>,
    ) -> Result<()> {
        let writers = slot_writers.map_or(0, |writers| address(writers));
        let arguments: Arguments = &[&store, &address(records), &address(plan), &(plan.len() as u64), &writers];
        // SAFETY: passed on to the caller.
        unsafe { self.launch(NOTE_WRITERS, plan.len(), arguments) }
    }

    unsafe fn check_guesses(&mut self, store: Store, declared: &mut Declared) -> Result<()> {
        let Declared { guesses, starts, statuses, .. } = &*declared;
        let arguments: Arguments =
            &[&store, &address(guesses), &(guesses.len() as u64), &address(starts), &address(statuses)];
        // SAFETY: passed on to the caller.
        declared.spoiler = unsafe { self.launch_with_control(CHECK_GUESSES, guesses.len(), arguments) }?.spoiler();
        Ok(())
    }

    unsafe fn apply_additions(&mut self, store: Store) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.launch(APPLY_ADDITIONS, store.additions.length as usize, &[&store]) }
    }

    unsafe fn count_live_keys(&mut self, store: Store, index: u32, run: RawRun) -> Result<Buffer<u32>> {
        let flags = self.shop.buffer(run.keys.length as usize)?;
        // SAFETY: passed on to the caller.
        unsafe { self.launch(FIND_LIVE_KEYS, flags.len(), &[&store, &index, &run, &address(&flags)]) }?;
        self.starts(&flags)
    }

    unsafe fn move_records(
        &mut self,
        store: Store,
        (table, run): (u32, RawRun),
        places: &Buffer<u32>,
        (target, keys, rows): (RawTable, &mut Buffer<u64>, &mut Buffer<u32>),
    ) -> Result<()> {
        let arguments: Arguments = &[&store, &table, &run, &address(places), &target, &address(keys), &address(rows)];
        // SAFETY: passed on to the caller.
        unsafe { self.launch(MOVE_RECORDS, run.keys.length as usize, arguments) }
    }

    fn zeros(&mut self, length: usize) -> Result<Buffer<u64>> {
        let (GpuExecutor { gpu, stream, .. }, mut zeros) = (&*self.executor, self.shop.buffer::<u64>(length)?);
        gpu.scope(|scope| scope.queue_on(stream)?.fill(&scope.lend_mut(&mut zeros).launchable()?.cast()?, 0))?;
        Ok(zeros)
    }
}

#[cfg(test)]
pub(crate) fn instances() -> Vec<Instance> {
    let files = [ORDER_ACCESSES, LIST_NEW_KEYS, RESOLVE_ACCESSES, NOTE_WRITERS, CHECK_GUESSES, APPLY_ADDITIONS];
    files.into_iter().chain([FIND_LIVE_KEYS, MOVE_RECORDS]).map(instance).collect()
}
