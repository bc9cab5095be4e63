//! Settles the devices for one call of an operator, and starts it again on the CPUs if a GPU fails it.

use std::collections::BTreeSet;
use std::time::Instant;

use super::choose::Call;
use super::{Demand, Devices, Execution, Job, Outcome, workers};
use crate::memory::Memory;
use crate::{Error, Result, Runtime, require};

impl Runtime {
    /// Gives an operator its workers, and reports what they did.
    ///
    /// Under [`Devices::Auto`], if the inputs are on the host and a GPU runs out of memory, faults or
    /// cannot compile one of Crosslane's kernels, `operator` is called again with the CPUs alone. It
    /// must therefore hand over no output before it returns.
    pub fn execute<R>(
        &self,
        execution: &Execution,
        demand: &Demand,
        operator: impl Fn(&Job) -> Result<R>,
    ) -> Result<Outcome<R>> {
        execution.check_phases(demand.phases)?;
        require!(execution.morsel_rows != Some(0), "a morsel needs at least one row");
        let cpus = workers::cpus(self.topology(), execution)?;
        let attempt = |devices| Job::attempt(self, execution, demand, (devices, &cpus), &operator);
        if demand.is_cpu_only {
            let allows_cpus = |devices: &Devices| matches!(devices, Devices::Auto | Devices::Cpu);
            require!(
                execution.phases.values().chain([&execution.devices]).all(allows_cpus),
                "this operator has no code for a GPU"
            );
            return attempt(Devices::Cpu);
        }
        let is_auto = execution.devices == Devices::Auto;
        let is_placed = demand.phases.iter().any(|phase| execution.places(phase));
        if !is_auto && (execution.devices != Devices::CpuAndGpu || is_placed) {
            return attempt(execution.devices);
        }

        let has_started = self.open_gpus().next().is_some();
        let repays_gpu = || self.timings().repays_gpu(demand.estimate_on_cpus(cpus.len()), has_started);
        let start = Instant::now();
        if is_auto && demand.places_itself && demand.is_on_host() && !repays_gpu() {
            return attempt(Devices::Cpu).inspect(|_| self.timings().record_without_gpus(start.elapsed()));
        }

        let on_cpus_after = |error: Error| {
            let mut outcome = attempt(Devices::Cpu)?;
            outcome.report.fallback = Some(error.to_string());
            Ok(outcome)
        };
        let ordinals = match workers::gpu_ordinals(self, execution) {
            Err(error @ Error::Unavailable { .. }) if is_auto => {
                // Some virtual machines show a GPU only to its driver.
                let has_gpu = !self.topology().gpus().is_empty() || self.gpu_count().is_ok_and(|count| count > 0);
                return if has_gpu { on_cpus_after(error) } else { attempt(Devices::Cpu) };
            }
            ordinals => ordinals?,
        };
        let free_gpu_bytes = || {
            BTreeSet::from_iter(&ordinals)
                .into_iter()
                .filter_map(|&ordinal| self.gpu(ordinal).ok()?.recently_free_memory().ok())
                .sum()
        };
        let call = Call::new(demand, execution, cpus.len(), ordinals.len(), free_gpu_bytes);
        let has_host_input = demand.bytes_where(Memory::is_host_accessible) > 0;
        let is_shared = if is_auto { demand.places_itself && has_host_input } else { call.is_shareable };
        let devices = if is_shared { Devices::CpuAndGpu } else { self.timings().fastest(demand, call) };
        if !is_auto && devices == Devices::Cpu {
            // What the caller asked of the GPUs must hold even when they turn out to have no work.
            workers::gpus(self, execution, demand)?;
        }
        let start = Instant::now();
        match attempt(devices) {
            Err(error) if is_auto && devices != Devices::Cpu && demand.is_on_host() && blames_gpu(&error) => {
                tracing::warn!("starting again on the CPUs: {error}");
                on_cpus_after(error)
            }
            outcome => outcome.inspect(|_| self.timings().record(demand, call, devices, start.elapsed())),
        }
    }
}

fn blames_gpu(error: &Error) -> bool {
    match error {
        Error::OutOfMemory { memory, .. } => *memory != Memory::Pageable,
        Error::Compile { is_built_in, .. } => *is_built_in,
        other => matches!(other, Error::Cuda { .. } | Error::BudgetTooSmall { .. } | Error::Unavailable { .. }),
    }
}
