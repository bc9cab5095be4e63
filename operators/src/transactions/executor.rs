//! The processors that run an epoch's transactions.

use std::time::{Duration, Instant};

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Devices, Execution, Processor, Report};
use crosslane_runtime::{Error, Result, Runtime};

use super::cpu::{self, CpuProcedure};
use super::fault::Failure;
use super::gpu::{GpuExecutor, GpuProcedure};
use super::store::{HostStore, Store};
use super::work::Work;
use super::{Database, EXECUTE};
use crate::Tuning;
use crate::cpu::Core;

/// The options of [`Execute`](super::Execute) and of [`Procedures`](super::Procedures).
pub(super) struct Settings {
    pub(super) patience: Duration,
    pub(super) tuning: Tuning,
}

impl Default for Settings {
    fn default() -> Self {
        Self { patience: Duration::from_secs(10), tuning: Tuning::default() }
    }
}

pub(super) struct Executor<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) execution: Execution,
    pub(super) settings: &'a Settings,
    pub(super) processors: Processors<'a>,
}

pub(super) enum Processors<'a> {
    Cpus(Vec<usize>, CpuProcedure<'a>),
    Gpu(Box<GpuExecutor<'a>>),
}

impl<'a> Executor<'a> {
    /// Unless the execution says otherwise, those that the database's memory belongs to.
    pub(super) fn new(
        database: &Placement,
        (on_cpus, on_gpu): (CpuProcedure<'a>, Option<&GpuProcedure>),
        (runtime, execution): (&'a Runtime, Execution),
        settings: &'a Settings,
    ) -> Result<Self> {
        settings.tuning.check()?;
        let (memory, devices) = (database.memory, execution.devices());
        let out_of_reach = |whom| {
            let cause = format!("{whom} cannot run transactions on a database in {memory} memory");
            Error::unavailable(cause, "place the database with the devices that execute")
        };
        let processors = if devices == Devices::Cpu || devices != Devices::Gpu && memory.is_host_accessible() {
            let cpus = execution.chosen_cpus(runtime.topology())?;
            memory
                .is_host_accessible()
                .then_some(Processors::Cpus(cpus, on_cpus))
                .ok_or_else(|| out_of_reach("CPUs"))?
        } else {
            let lacking = || Error::Invalid("this procedure has no code for a GPU; give it its CUDA source".to_owned());
            let procedure = on_gpu.ok_or_else(lacking)?;
            let gpu = Some(runtime.gpu(database.gpu)?).filter(|gpu| gpu.reaches(database));
            let gpu = gpu.ok_or_else(|| out_of_reach("this GPU"))?;
            Processors::Gpu(Box::new(GpuExecutor::new((runtime, gpu), procedure, &settings.tuning, settings.patience)?))
        };
        Ok(Self { runtime, execution, settings, processors })
    }

    pub(super) fn gpu(&self) -> Option<usize> {
        if let Processors::Gpu(executor) = &self.processors { Some(executor.gpu.ordinal()) } else { None }
    }

    /// A report with no phases yet.
    pub(super) fn report(&self) -> Report {
        let mut report = Report::default();
        report.devices = if self.gpu().is_some() { Devices::Gpu } else { Devices::Cpu };
        report
    }

    /// # Safety
    /// The store must be this database's, with room for the plan. The work must be within the processors' reach and theirs
    /// alone, with the procedure's types and with its own plan.
    pub(super) unsafe fn execute(
        &mut self,
        database: &Database,
        store: Store,
        work: Work,
        report: &mut Report,
    ) -> Result<()> {
        let (_span, start) = (tracing::info_span!("phase", name = EXECUTE).entered(), Instant::now());
        let (Self { runtime, execution, settings, processors }, transactions) = (self, work.transactions);
        if execution.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let work = Work { patience_nanoseconds: settings.patience.as_nanos().try_into().unwrap_or(u64::MAX), ..work };
        let taken = runtime.activity("executor", EXECUTE, transactions, || match processors {
            Processors::Gpu(executor) => {
                // SAFETY: passed on to the caller.
                unsafe { executor.execute(store, work) }?;
                Ok(vec![(Processor::Gpu { ordinal: executor.gpu.ordinal(), worker: 0 }, transactions)])
            }
            Processors::Cpus(cpus, procedure) => {
                let shared = cpu::Shared {
                    // SAFETY: CPUs execute only on a database in the host's memory, and it is borrowed.
                    store: unsafe { HostStore::new(store, database.id) },
                    record_types: &database.record_types(),
                    accesses: None,
                    instructions: Core::new(runtime.topology(), &settings.tuning).instructions,
                    failure: Failure::new(execution, settings.patience),
                    sleepers: Default::default(),
                };
                // SAFETY: passed on to the caller.
                let taken = unsafe { cpu::execute((runtime, cpus), shared, work, *procedure) }?;
                let known = runtime.topology().cpus();
                let node = |id: &usize| known.iter().find(|cpu| cpu.id == *id).map_or(0, |cpu| cpu.node);
                Ok::<_, Error>(cpus.iter().map(|id| Processor::Cpu { node: node(id) }).zip(taken).collect())
            }
        })?;
        report.add_phase(EXECUTE, start.elapsed(), taken);
        Ok(())
    }
}
