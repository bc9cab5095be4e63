//! Gets epochs ready for their executor, one ahead of it.

use std::borrow::Borrow;
use std::time::{Duration, Instant};

use crosslane_runtime::memory::{Location, Placement};
use crosslane_runtime::schedule::{Devices, Execution, Outcome, Report};
use crosslane_runtime::{Result, Runtime, require};

use super::executor::Executor;
use super::{Epoch, PLAN};
use crate::{PlanVersions, Relation, Tuning, Value, VersionPlan};

pub(super) struct Planner<'a> {
    /// The GPU that executes, if one does.
    gpu: Option<usize>,
    runtime: &'a Runtime,
    execution: Execution,
    tuning: &'a Tuning,
}

pub(super) struct Planned<E, A> {
    given: E,
    epoch_id: u64,
    /// Near the executor, unless it was given there.
    copy: Option<Epoch<A>>,
    pub(super) plan: VersionPlan,
    report: Report,
    time: Duration,
}

impl<E: Borrow<Epoch<A>>, A> Planned<E, A> {
    /// The epoch that the plan is for. The executor's safety rests on that, and `borrow` is the caller's own code.
    pub(super) fn epoch(&self) -> Result<&Epoch<A>> {
        let epoch = self.copy.as_ref().unwrap_or_else(|| self.given.borrow());
        require!(epoch.id == self.epoch_id, "`borrow` gave one epoch to plan, and another to execute");
        Ok(epoch)
    }

    /// Its time includes that of the copy.
    pub(super) fn add_to(&self, report: &mut Report) {
        add_planning(report, &self.report, self.time);
    }
}

/// All of the planner's phases count as one.
pub(super) fn add_planning(report: &mut Report, planning: &Report, time: Duration) {
    report.add_phase(PLAN, time, planning.rows_by_processor());
    if report.devices != planning.devices {
        report.devices = Devices::CpuAndGpu;
    }
    report.peak_gpu_bytes = report.peak_gpu_bytes.max(planning.peak_gpu_bytes);
    report.fallback.clone_from(&planning.fallback);
    report.transfers.clone_from(&planning.transfers);
}

impl<'a> Planner<'a> {
    pub(super) fn new(executor: &Executor<'a>, execution: Execution) -> Self {
        let execution =
            if execution.devices() == Devices::CpuAndGpu { execution.phase(PLAN, Devices::Gpu) } else { execution };
        Self { gpu: executor.gpu(), runtime: executor.runtime, execution, tuning: &executor.settings.tuning }
    }

    /// Of operations on a database of so many records.
    pub(super) fn versions(
        &self,
        operations: &Relation<u32>,
        records: u64,
        near: Placement,
    ) -> Result<Outcome<VersionPlan>> {
        let planner = PlanVersions::new(operations, records).result_memory(near).tuning(self.tuning.clone());
        Ok(planner.run(self.runtime, &self.execution)?.map(|mut plans| plans.remove(0)))
    }

    /// Calls `execute` on this thread with each epoch in turn, until there is an error.
    pub(super) fn plan_each<A: Value, E: Borrow<Epoch<A>> + Send>(
        &self,
        epochs: impl IntoIterator<Item = E, IntoIter: Send>,
        records: u64,
        is_ahead: bool,
        mut execute: impl FnMut(Planned<E, A>) -> Result<()>,
    ) -> Result<()> {
        let mut plans = epochs.into_iter().map(|epoch| self.plan(epoch, records));
        if !is_ahead || plans.size_hint().1 == Some(1) {
            return plans.try_for_each(|planned| execute(planned?));
        }
        std::thread::scope(|scope| {
            let (sender, receiver) = std::sync::mpsc::sync_channel(0);
            scope.spawn(move || plans.all(|planned| sender.send(planned).is_ok()));
            receiver.into_iter().try_for_each(|planned| execute(planned?))
        })
    }

    fn plan<A: Value, E: Borrow<Epoch<A>>>(&self, given: E, records: u64) -> Result<Planned<E, A>> {
        let (start, epoch) = (Instant::now(), given.borrow());
        let (from, plans_on_cpus) = (epoch.starts.view(), self.execution.devices() == Devices::Cpu);
        let (is_near, near) = match self.gpu {
            Some(gpu) => (from.location() == Location::Gpu(gpu), Placement::device(gpu)),
            None if from.placement().memory.is_host_accessible() => (true, from.placement().clone()),
            None => (false, Placement::pinned().gpu(from.placement().gpu)),
        };
        let copy = (!is_near).then(|| epoch.copy_to(self.runtime, &near)).transpose()?;
        let input = copy.as_ref().filter(|_| plans_on_cpus == self.gpu.is_none()).unwrap_or(epoch);
        let Outcome { value: plan, report, .. } = self.versions(&input.operations, records, near)?;
        Ok(Planned { epoch_id: epoch.id, given, copy, plan, report, time: start.elapsed() })
    }
}
