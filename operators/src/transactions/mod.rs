//! Deterministic transactions by multi-versioning, after Epic (Qian and Goel, OSDI 2024).
//!
//! The order of an epoch's transactions is fixed beforehand, and its plan gives every read and write
//! its version. So a transaction needs no lock, and waits only for the very versions that it uses.

mod cpu;
mod database;
mod epoch;
mod fault;
pub(crate) mod gpu;
mod planner;
mod store;
mod tag;
mod transaction;
pub(crate) mod versions;

use std::borrow::Borrow;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Devices, Execution, Outcome, Processor, Report};
use crosslane_runtime::{Error, Result, Runtime, require};

pub use self::database::{Database, Table};
pub use self::epoch::{Epoch, Executed, Operation};
pub use self::gpu::CudaProcedure;
use self::gpu::GpuExecutor;
use self::planner::Planner;
pub use self::transaction::{Abort, Transaction};
use crate::cpu::Core;
use crate::{Tuning, Value, VersionPlan};

const PLAN: &str = "plan";
const EXECUTE: &str = "execute";

/// Runs epochs of transactions in parallel, with the very results of running them one after another.
///
/// Each runs the same procedure on its own arguments. One that aborts leaves its records as it found them.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, memory::Placement, schedule::Execution};
/// use crosslane_operators::{Abort, Database, Epoch, Execute, Transaction};
///
/// let runtime = Runtime::new()?;
/// let mut shop = Database::new(&runtime, &Placement::pageable())?;
/// let stock = shop.add_table(&[5u32, 1])?;
/// let orders = [(3, 0), (3, 0), (1, 1)].map(|(wanted, item)| (wanted, [stock.write(item)]));
/// let epoch = Epoch::new(&shop, orders)?;
/// let sell = |transaction: &mut Transaction, wanted: &u32| {
///     let left = transaction.write::<u32>()?;
///     *left = left.checked_sub(*wanted).ok_or(Abort)?;
///     Ok(*left)
/// };
/// let executed = Execute::new(sell, None).run(&mut shop, &epoch, &runtime, &Execution::default())?;
/// assert_eq!(executed.value.to_vec()?, [Some(2), None, Some(0)]);
/// assert_eq!(shop.to_vec(stock)?, [2, 0]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct Execute<'a, A, O> {
    procedure: Box<Procedure<'a, A, O>>,
    on_gpu: Option<CudaProcedure<A, O>>,
    patience: Duration,
    plans_ahead: bool,
    tuning: Tuning,
}

type Procedure<'a, A, O> = dyn Fn(&mut Transaction, &A) -> Result<O, Abort> + Send + Sync + 'a;

/// The transactions that each processor took.
type Taken = Vec<(Processor, u64)>;

enum Executor<'a> {
    Cpus(Vec<usize>),
    Gpu(Box<GpuExecutor<'a>>),
}

impl<'a, A: Value, O: Value> Execute<'a, A, O> {
    /// With this procedure. Without its twin for the GPU, transactions run on CPUs only.
    pub fn new(
        procedure: impl Fn(&mut Transaction, &A) -> Result<O, Abort> + Send + Sync + 'a,
        on_gpu: Option<&CudaProcedure<A, O>>,
    ) -> Self {
        let (procedure, patience) = (Box::new(procedure), Duration::from_secs(10));
        Self { procedure, on_gpu: on_gpu.cloned(), patience, plans_ahead: true, tuning: Tuning::default() }
    }

    /// Fails an epoch if a transaction waits longer than this for a version. The default is 10 seconds.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Whether the next epoch is planned while this one runs, as it is by default.
    pub fn plan_ahead(self, plans_ahead: bool) -> Self {
        Self { plans_ahead, ..self }
    }

    /// Overrides the operator's own choices.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// Runs one epoch. If that fails, the database stays as it was.
    ///
    /// Its phases are `plan` and `execute`. Unless the devices say otherwise, a GPU executes if the
    /// database is in its memory, and else the CPUs do. Under `cpu+gpu` a GPU plans.
    pub fn run(
        &self,
        database: &mut Database,
        epoch: &Epoch<A>,
        runtime: &Runtime,
        execution: &Execution,
    ) -> Result<Outcome<Executed<O>>> {
        let mut only = None;
        let outcome = self.epochs(database, [epoch], runtime, execution, |executed| {
            only = Some(executed);
            Ok(())
        })?;
        Ok(outcome.map(|()| only.expect("the epoch has run")))
    }

    /// Runs epochs in turn, and hands what came of each to a callback on this thread.
    ///
    /// After an error, the database is as the last complete epoch left it.
    pub fn epochs<E: Borrow<Epoch<A>> + Send>(
        &self,
        database: &mut Database,
        epochs: impl IntoIterator<Item = E, IntoIter: Send>,
        runtime: &Runtime,
        execution: &Execution,
        mut each: impl FnMut(Executed<O>) -> Result<()>,
    ) -> Result<Outcome<()>> {
        self.tuning.check()?;
        let [planning, executing] = execution.split([PLAN, EXECUTE])?;
        let (mut executor, mut report) = (self.executor(&database.placement, runtime, &executing)?, Report::default());
        let on_gpu = if let Executor::Gpu(executor) = &executor { Some(executor.gpu.ordinal()) } else { None };
        report.devices = if on_gpu.is_some() { Devices::Gpu } else { Devices::Cpu };
        Planner::new(database, on_gpu, runtime, planning, &self.tuning).plan_each(
            epochs,
            self.plans_ahead,
            |planned| {
                planned.add_to(&mut report);
                let (_span, start) = (tracing::info_span!("phase", name = EXECUTE).entered(), Instant::now());
                let epoch = planned.epoch()?;
                let execute = || self.execute(database, (epoch, &planned.plan), &mut executor, runtime, &executing);
                let (executed, taken) = runtime.activity("executor", EXECUTE, epoch.len() as u64, execute)?;
                report.add_phase(EXECUTE, start.elapsed(), taken);
                each(executed)
            },
        )?;
        Ok(Outcome::new((), report))
    }

    fn executor<'r>(&self, database: &Placement, runtime: &'r Runtime, execution: &Execution) -> Result<Executor<'r>> {
        let (memory, devices) = (database.memory, execution.devices());
        let out_of_reach = |whom| {
            let cause = format!("{whom} cannot run transactions on a database in {memory} memory");
            Error::unavailable(cause, "place the database with the devices that execute")
        };
        if devices == Devices::Cpu || devices != Devices::Gpu && memory.is_host_accessible() {
            let cpus = execution.chosen_cpus(runtime.topology())?;
            return memory.is_host_accessible().then_some(Executor::Cpus(cpus)).ok_or_else(|| out_of_reach("CPUs"));
        }
        let Some(procedure) = &self.on_gpu else {
            return Err(Error::Invalid("this procedure has no code for a GPU; give it a `CudaProcedure`".to_owned()));
        };
        let gpu = Some(runtime.gpu(database.gpu)?)
            .filter(|gpu| gpu.reaches(database))
            .ok_or_else(|| out_of_reach("this GPU"))?;
        Ok(Executor::Gpu(Box::new(GpuExecutor::new(runtime, gpu, procedure, &self.tuning)?)))
    }

    fn execute(
        &self,
        database: &mut Database,
        (epoch, planned): (&Epoch<A>, &VersionPlan),
        executor: &mut Executor,
        runtime: &Runtime,
        execution: &Execution,
    ) -> Result<(Executed<O>, Taken)> {
        let (plan, patience, record_types) = (&planned.versions, self.patience, &database.record_types.clone());
        require!(epoch.database == database.id, "the epoch was made for another database");
        if execution.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let (transactions, placement) = (epoch.len(), &database.placement);
        let mut executed = Executed {
            commits: runtime.buffer(transactions, placement)?,
            outputs: runtime.buffer(transactions, placement)?,
        };
        let taken = database.advance(transactions, planned.slots, |store| match executor {
            Executor::Gpu(executor) => {
                // SAFETY: the database is borrowed, has room for the plan, and is within this GPU's reach.
                unsafe { executor.execute((store, patience), (epoch, plan), &mut executed) }?;
                Ok(vec![(Processor::Gpu { ordinal: executor.gpu.ordinal(), worker: 0 }, transactions as u64)])
            }
            Executor::Cpus(cpus) => {
                let (topology, plan) = (runtime.topology(), plan.as_slice()?);
                let instructions = Core::new(topology, &self.tuning).instructions;
                let shared =
                    cpu::Shared { store, record_types, patience, instructions, execution, failure: Default::default() };
                // SAFETY: the database is borrowed, has room for the plan, and is in host memory.
                let taken =
                    unsafe { cpu::execute((runtime, cpus), shared, (epoch, plan), &*self.procedure, &mut executed) }?;
                let node = |id: &usize| topology.cpus().iter().find(|cpu| cpu.id == *id).map_or(0, |cpu| cpu.node);
                Ok(cpus.iter().map(|id| Processor::Cpu { node: node(id) }).zip(taken).collect())
            }
        })?;
        Ok((executed, taken))
    }
}

impl<A, O> std::fmt::Debug for Execute<'_, A, O> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Execute").field("patience", &self.patience).finish_non_exhaustive()
    }
}
