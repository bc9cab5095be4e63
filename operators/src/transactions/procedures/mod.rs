//! Transactions that find their own records.
//!
//! ```text
//! declare ─▶ settle additions ─▶ declare again ─▶ index new keys ─▶ plan ─▶ check guesses ─▶ execute
//!    ▲                                │                                          │
//!    └─── if a transaction whose additions were settled is deferred ◀────────────┘
//! ```

mod cpu;
mod declaration;
mod epoch;
mod gpu;
mod requests;
mod source;
mod steps;

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crosslane_runtime::schedule::{Execution, Outcome};
use crosslane_runtime::{Error, Result, Runtime, require};

pub use self::declaration::Declaration;
use self::epoch::Epochs;
#[cfg(test)]
pub(super) use self::gpu::instances;
pub use self::requests::{Finished, Procedure, Request, Requests};
use super::cpu::{CpuProcedure, Erased, erase};
use super::executor::{Executor, Settings};
use super::{Abort, Database, EXECUTE, PLAN, Transaction};
use crate::{Tuning, Value};

/// The first half of a procedure, which takes its arguments as bytes.
type Declare<'a> = dyn Fn(&mut Declaration, &[u8]) -> Result<(), Abort> + Send + Sync + 'a;

/// Runs transactions of several procedures in parallel, with the very results of running them one after another.
///
/// A procedure has two halves. The first gets a [`Declaration`], through which it adds to counters, looks at the database
/// and declares its operations. The second gets the [`Transaction`], and performs them.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, memory::Placement, schedule::Execution};
/// use crosslane_operators::{Database, Procedures, Requests};
///
/// let runtime = Runtime::new()?;
/// let mut shop = Database::new(&runtime, &Placement::pageable())?;
/// let (orders, next_order) = (shop.add_keyed_table::<u32>(&[])?, shop.add_counters(&[100])?);
///
/// let mut procedures = Procedures::new();
/// let order = procedures.add(
///     "order",
///     |declaration, _item: &u32| {
///         let number = declaration.add(next_order, 0, 1)?;
///         declaration.write(orders, number as u64)
///     },
///     |transaction, item| transaction.insert(*item),
/// );
/// let count = procedures.add("count", |_, (): &()| Ok(()), |transaction, ()| {
///     Ok(transaction.range(orders, 0..=u64::MAX).count() as u64)
/// });
///
/// let requests = Requests::new(&procedures, [order.call(7), count.call(()), order.call(9)])?;
/// let mut counts = Vec::new();
/// procedures.run(&mut shop, [requests], &runtime, &Execution::default(), |finished| {
///     finished.outcomes(count).map(|outcomes| counts.extend(outcomes))
/// })?;
/// assert_eq!(counts, [(1, Ok(1))]);
/// assert_eq!(shop.entries(orders)?, [(100, 7), (101, 9)]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct Procedures<'a> {
    id: u64,
    all: Vec<Halves<'a>>,
    /// Their CUDA source, and the threads that run each transaction.
    on_gpu: Option<(String, usize)>,
    settings: Settings,
}

struct Halves<'a> {
    name: String,
    declare: Box<Declare<'a>>,
    execute: Box<Erased<'a>>,
    argument_bytes: usize,
    output_bytes: usize,
}

impl<'a> Procedures<'a> {
    /// There are none yet.
    pub fn new() -> Self {
        static SETS: AtomicU64 = AtomicU64::new(0);
        Self { id: SETS.fetch_add(1, Relaxed), all: Vec::new(), on_gpu: None, settings: Settings::default() }
    }

    /// Adds a procedure. Its first half is called more than once for a transaction, and must do the same whenever it
    /// finds the same. Its name is that of its namespace in the CUDA source.
    ///
    /// # Panics
    /// If there are 256 already.
    pub fn add<A: Value, O: Value>(
        &mut self,
        name: &str,
        declare: impl Fn(&mut Declaration, &A) -> Result<(), Abort> + Send + Sync + 'a,
        execute: impl Fn(&mut Transaction, &A) -> Result<O, Abort> + Send + Sync + 'a,
    ) -> Procedure<A, O> {
        let number = u8::try_from(self.all.len()).expect("there are at most 256 procedures");
        self.all.push(Halves {
            name: name.to_owned(),
            declare: Box::new(move |it, bytes| declare(it, &bytemuck::pod_read_unaligned(&bytes[..size_of::<A>()]))),
            execute: erase(execute),
            argument_bytes: size_of::<A>(),
            output_bytes: size_of::<O>(),
        });
        Procedure { set: self.id, number, types: PhantomData }
    }

    /// Gives them their twins for a GPU, where one thread runs each transaction. `docs/transactions.md` has their form.
    ///
    /// # Safety
    /// The functions must return, and touch no memory but their own, their arguments and the records that they are given.
    pub unsafe fn for_threads(self, source: &str) -> Self {
        Self { on_gpu: Some((source.to_owned(), 1)), ..self }
    }

    /// The same where the 32 threads of a warp execute each transaction together. One thread still declares it.
    ///
    /// # Safety
    /// As for [`Procedures::for_threads`]. Outside of parts, all lanes must also perform each operation together.
    pub unsafe fn for_warps(self, source: &str) -> Self {
        Self { on_gpu: Some((source.to_owned(), 32)), ..self }
    }

    /// Finds the mistakes in that source, for an architecture such as 90. It needs NVRTC, but no GPU.
    pub fn check(&self, architecture: u32) -> Result<()> {
        let procedure = self.on_gpu().ok_or_else(|| Error::Invalid("the procedures have no CUDA source".to_owned()))?;
        let both = [gpu::declaring(&procedure), procedure.usual_instance()];
        both.iter().try_for_each(|instance| instance.compile(architecture).map(drop))
    }

    /// Fails an epoch if a transaction waits longer than this for a version. The default is 10 seconds.
    pub fn patience(self, patience: Duration) -> Self {
        Self { settings: Settings { patience, ..self.settings }, ..self }
    }

    /// Overrides the operator's own choices.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { settings: Settings { tuning, ..self.settings }, ..self }
    }

    /// Runs some batches of requests in turn, and hands what finished in each epoch to a callback on this thread.
    ///
    /// A batch takes one epoch, and more if any transactions are deferred because their guesses were stale. So the serial
    /// order is that of the epochs, and within each that of the batch. After an error, the database is as the last complete
    /// epoch left it. The phases are `declare`, `index`, `plan` and `execute`, of which the last two can be placed.
    pub fn run(
        &self,
        database: &mut Database,
        batches: impl IntoIterator<Item = impl Borrow<Requests>>,
        runtime: &Runtime,
        execution: &Execution,
        mut each: impl FnMut(Finished) -> Result<()>,
    ) -> Result<Outcome<()>> {
        let ([planning, executing], on_gpu) = (execution.split([PLAN, EXECUTE])?, self.on_gpu());
        let run: &Erased = &|transaction, request, reply| (self.of(request).execute)(transaction, request, reply);
        let on_cpus = CpuProcedure { run, argument_bytes: self.request_bytes(), output_bytes: self.reply_bytes() };
        let executor =
            Executor::new(&database.placement, (on_cpus, on_gpu.as_ref()), (runtime, executing), &self.settings)?;
        let mut epochs = Epochs::new(self, database, executor, planning)?;
        for (number, batch) in batches.into_iter().enumerate() {
            let batch = batch.borrow();
            let is_own = (batch.set, batch.request_bytes) == (self.id, self.request_bytes());
            require!(is_own, "the requests were made for other procedures, or before the last was added");
            epochs.run_batch(number, batch, &mut each)?;
        }
        Ok(Outcome::new((), epochs.report))
    }

    /// A request has its arguments at its start, and its procedure's number in its last byte.
    fn request_bytes(&self) -> usize {
        (self.all.iter().map(|it| it.argument_bytes).max().unwrap_or(0) + 1).next_multiple_of(16)
    }

    fn reply_bytes(&self) -> usize {
        self.all.iter().map(|it| it.output_bytes).fold(1, usize::max).next_multiple_of(16)
    }

    fn of(&self, request: &[u8]) -> &Halves<'a> {
        &self.all[usize::from(request[request.len() - 1])]
    }
}

impl Default for Procedures<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Procedures<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.all.iter().map(|procedure| &procedure.name)).finish()
    }
}
