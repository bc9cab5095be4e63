//! [`Execute`], which runs epochs whose operations the host has declared.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::time::Duration;

use crosslane_runtime::schedule::{Execution, Outcome};
use crosslane_runtime::{Result, Runtime, require};

use super::cpu::{CpuProcedure, Erased, erase};
use super::executor::{Executor, Settings};
use super::gpu::GpuProcedure;
use super::planner::Planner;
use super::work::{Work, address};
use super::{Abort, CudaProcedure, Database, EXECUTE, Epoch, Executed, PLAN, Transaction};
use crate::{Tuning, Value};

/// Runs epochs of transactions in parallel, with the very results of running them one after another.
///
/// Each runs the same procedure on its own arguments, and on numbered records that its [`Epoch`] names. One that aborts
/// leaves its records as it found them. [`Procedures`](crate::Procedures) runs transactions that find their own records.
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
    procedure: Box<Erased<'a>>,
    on_gpu: Option<GpuProcedure>,
    settings: Settings,
    plans_ahead: bool,
    types: PhantomData<fn(A) -> O>,
}

impl<'a, A: Value, O: Value> Execute<'a, A, O> {
    /// With this procedure. Without its twin for the GPU, transactions run on CPUs only.
    pub fn new(
        procedure: impl Fn(&mut Transaction, &A) -> Result<O, Abort> + Send + Sync + 'a,
        on_gpu: Option<&CudaProcedure<A, O>>,
    ) -> Self {
        let (procedure, on_gpu) = (erase(procedure), on_gpu.map(|it| it.erased.clone()));
        Self { procedure, on_gpu, settings: Settings::default(), plans_ahead: true, types: PhantomData }
    }

    /// Fails an epoch if a transaction waits longer than this for a version. The default is 10 seconds.
    pub fn patience(self, patience: Duration) -> Self {
        Self { settings: Settings { patience, ..self.settings }, ..self }
    }

    /// Whether the next epoch is planned while this one runs, as it is by default.
    pub fn plan_ahead(self, plans_ahead: bool) -> Self {
        Self { plans_ahead, ..self }
    }

    /// Overrides the operator's own choices.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { settings: Settings { tuning, ..self.settings }, ..self }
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
        let [planning, executing] = execution.split([PLAN, EXECUTE])?;
        let on_cpus =
            CpuProcedure { run: &*self.procedure, argument_bytes: size_of::<A>(), output_bytes: size_of::<O>() };
        let mut executor =
            Executor::new(&database.placement, (on_cpus, self.on_gpu.as_ref()), (runtime, executing), &self.settings)?;
        let (mut report, planner) = (executor.report(), Planner::new(&executor, planning));
        planner.plan_each(epochs, database.records(), self.plans_ahead, |planned| {
            planned.add_to(&mut report);
            let (epoch, plan) = (planned.epoch()?, &planned.plan);
            require!(epoch.database == database.id, "the epoch was made for another database");
            let executed = Executed {
                commits: runtime.buffer(epoch.len(), &database.placement)?,
                outputs: runtime.buffer(epoch.len(), &database.placement)?,
                reasons: runtime.buffer(epoch.len(), &database.placement)?,
            };
            let work = Work {
                starts: address(&epoch.starts),
                records: address(epoch.records()),
                plan: address(&plan.versions),
                accesses: 0,
                arguments: address(&epoch.arguments),
                outputs: address(&executed.outputs),
                statuses: address(&executed.commits),
                reasons: address(&executed.reasons),
                transactions: epoch.len() as u64,
                patience_nanoseconds: 0,
            };
            let store = database.begin_epoch(plan.slots)?;
            // SAFETY: the planner has put the epoch and its plan near the executor, and the rest is in the database's memory.
            unsafe { executor.execute(database, store, work, &mut report) }?;
            database.end_epoch(plan.versions.len());
            each(executed)
        })?;
        Ok(Outcome::new((), report))
    }
}

impl<A, O> std::fmt::Debug for Execute<'_, A, O> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Execute").field("patience", &self.settings.patience).finish_non_exhaustive()
    }
}
