//! One call of an operator: its workers, its budgets and its report.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Instant;

use super::choose::Call;
use super::workers::{self, GpuLease};
use super::{Demand, Devices, Execution, Outcome, Phase, Report, run};
use crate::gpu::Gpu;
use crate::memory::{Memory, Numa, Placement};
use crate::topology::Cpu;
use crate::{Error, Result, Runtime, lock, require};

/// Runs the phases of one call of an operator. See [`Runtime::execute`].
pub struct Job<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) execution: &'a Execution,
    devices: Devices,
    /// Whether phases go where the caller has placed them, as they do outside [`Job::on_cpus`].
    follows_placements: bool,
    pub(super) cpus: &'a [Cpu],
    gpus: Vec<GpuLease>,
    report: Mutex<Report>,
}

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
        let attempt = |devices| {
            let job = Job::new(self, execution, demand, devices, &cpus)?;
            Ok(Outcome { value: operator(&job)?, report: job.into_report() })
        };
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

        let on_cpus_after = |error: Error| {
            let mut outcome = attempt(Devices::Cpu)?;
            outcome.report.fallback = Some(error.to_string());
            Ok(outcome)
        };
        let ordinals = match workers::gpu_ordinals(self, execution) {
            Err(error @ Error::Unavailable { .. }) if is_auto => return on_cpus_after(error),
            ordinals => ordinals?,
        };
        let free_gpu_bytes = || {
            BTreeSet::from_iter(&ordinals)
                .into_iter()
                .filter_map(|&ordinal| self.gpu(ordinal).ok()?.recently_free_memory().ok())
                .sum()
        };
        let call = Call::new(demand, execution, cpus.len(), ordinals.len(), free_gpu_bytes);
        let devices =
            if !is_auto && call.is_shareable { execution.devices } else { self.timings().fastest(demand, call) };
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

impl<'a> Job<'a> {
    fn new(
        runtime: &'a Runtime,
        execution: &'a Execution,
        demand: &Demand,
        devices: Devices,
        cpus: &'a [Cpu],
    ) -> Result<Self> {
        let (gpus, report) = (Vec::new(), Mutex::default());
        let mut job = Self { runtime, execution, devices, follows_placements: true, cpus, gpus, report };
        if demand.phases.iter().any(|phase| job.devices(phase) != Devices::Cpu) {
            job.gpus = workers::gpus(runtime, execution, demand)?;
        }
        let may_use_all_cpus = execution.devices != Devices::Gpu && cpus.len() == runtime.topology().cpus().len();
        if may_use_all_cpus && demand.phases.iter().all(|phase| job.devices(phase) == Devices::Gpu) {
            let host_bytes = demand.bytes_where(|memory| matches!(memory, Memory::Pageable | Memory::Pinned));
            job.gpus
                .iter_mut()
                .for_each(|lease| lease.transfer = lease.transfer.with_spare_cpus(&lease.gpu, host_bytes));
        }
        let mut transfers = Vec::new();
        for (lease, (placement, _)) in
            job.gpus.iter().flat_map(|lease| demand.inputs.iter().map(move |input| (lease, input)))
        {
            let transfer = lease.transfer.resolve(&lease.gpu, placement);
            if placement.memory.is_host_accessible() && !transfers.contains(&transfer) {
                transfers.push(transfer);
            }
        }
        job.report = Mutex::new(Report { devices, transfers, ..Report::default() });
        Ok(job)
    }

    fn devices(&self, phase: &str) -> Devices {
        self.execution.placed(phase).filter(|_| self.follows_placements).unwrap_or(self.devices)
    }

    /// The runtime.
    pub fn runtime(&self) -> &'a Runtime {
        self.runtime
    }

    /// The CPUs that run the phases of this name.
    pub fn cpus(&self, phase: &str) -> &[Cpu] {
        if self.devices(phase) == Devices::Gpu { &[] } else { self.cpus }
    }

    /// The GPU workers that run the phases of this name, each with its budget in bytes.
    pub fn gpus(&self, phase: &str) -> impl ExactSizeIterator<Item = (&Gpu, u64)> + Clone {
        self.leases(phase).iter().map(|lease| (&lease.gpu, lease.budget.limit()))
    }

    pub(super) fn leases(&self, phase: &str) -> &[GpuLease] {
        if self.devices(phase) == Devices::Cpu { &[] } else { &self.gpus }
    }

    /// Records a decision of the operator in the report.
    pub fn note(&self, name: &'static str, value: impl ToString) {
        lock(&self.report).decisions.insert(name, value.to_string());
    }

    /// The least that any GPU worker of these phases has left of its budget.
    pub fn unused_gpu_bytes(&self, phases: &[&str]) -> Option<u64> {
        let leases = phases.iter().flat_map(|phase| self.leases(phase));
        leases.map(|lease| lease.budget.limit() - lease.budget.current()).min()
    }

    /// Refuses at once if the host cannot provide so many more bytes.
    pub fn expect_host_bytes(&self, bytes: u64) -> Result<()> {
        self.expect_bytes(bytes, &self.host_placement(self.cpus[0].node))
    }

    /// The same for any memory.
    pub fn expect_bytes(&self, bytes: u64, placement: &Placement) -> Result<()> {
        // Asking the system takes longer than a small operator does.
        const ALWAYS_TRIED: u64 = 64 << 20;
        let pool = self.runtime.pool(placement)?;
        let free = match placement.memory {
            _ if bytes <= ALWAYS_TRIED || bytes <= pool.usage().idle() => u64::MAX,
            Memory::Device | Memory::Unified => self.runtime.gpu(placement.gpu)?.free_memory()?,
            _ => self.runtime.free_host_memory(),
        };
        let free = free.min(pool.headroom());
        if bytes <= free { Ok(()) } else { Err(Error::out_of_memory(placement.memory, bytes, free)) }
    }

    /// Runs all morsels of a phase, and combines their outputs.
    ///
    /// The first error or panic in any worker stops the others, and is the one returned.
    pub fn run<P: Phase>(&self, phase: &P) -> Result<P::Output> {
        self.run_preferring(Devices::CpuAndGpu, phase)
    }

    /// As [`Job::run`], but on these devices alone if the job has both kinds and the caller has
    /// not placed the phase.
    pub fn run_preferring<P: Phase>(&self, preferred: Devices, phase: &P) -> Result<P::Output> {
        let is_free = self.devices == Devices::CpuAndGpu && !self.execution.places(phase.name());
        let cpus = if is_free && preferred == Devices::Gpu { &[] } else { self.cpus(phase.name()) };
        let gpus = if is_free && preferred == Devices::Cpu { &[] } else { self.leases(phase.name()) };
        self.run_with(cpus, gpus, phase)
    }

    /// Runs a phase that has no code for a CPU. The job must have [GPUs](Self::gpus) for it.
    pub fn run_on_gpus<P: Phase>(&self, phase: &P) -> Result<P::Output> {
        let gpus = self.leases(phase.name());
        require!(!gpus.is_empty(), "the phase `{}` needs a GPU, and has none", phase.name());
        self.run_with(&[], gpus, phase)
    }

    fn run_with<P: Phase>(&self, cpus: &[Cpu], gpus: &[GpuLease], phase: &P) -> Result<P::Output> {
        let (_span, start) = (tracing::info_span!("phase", name = phase.name()).entered(), Instant::now());
        let (finished, rows) = run::all_morsels(self, phase, cpus, gpus)?;
        let output = phase.combine(finished)?;
        lock(&self.report).add_phase(phase.name(), start.elapsed(), rows);
        Ok(output)
    }

    /// Runs phases that have no code for a GPU on the allowed CPUs, whichever devices the job has.
    pub fn on_cpus<R>(&self, phases: impl FnOnce(&Job) -> Result<R>) -> Result<R> {
        let (gpus, report) = (Vec::new(), Mutex::default());
        let job = Job { devices: Devices::Cpu, follows_placements: false, gpus, report, ..*self };
        let (result, own) = (phases(&job)?, job.into_report());
        let mut report = lock(&self.report);
        own.phases.into_iter().for_each(|phase| report.add_phase(phase.name, phase.time, phase.rows));
        report.decisions.extend(own.decisions);
        Ok(result)
    }

    /// Whether the caller left it to the scheduler to choose the devices for the phases of this name.
    pub fn is_auto(&self, phase: &str) -> bool {
        self.execution.devices == Devices::Auto && !self.execution.places(phase)
    }

    /// Host memory on a node. It is pinned if a GPU may come to read it.
    pub(super) fn host_placement(&self, node: usize) -> Placement {
        let nearest = self.gpus.iter().min_by_key(|lease| self.runtime.topology().distance(node, lease.gpu.node()));
        nearest
            .map_or_else(Placement::pageable, |lease| Placement::pinned().gpu(lease.gpu.ordinal()))
            .numa(Numa::Node(node))
    }

    fn into_report(self) -> Report {
        let peak_gpu_bytes = self.gpus.iter().map(|lease| lease.budget.peak()).max().unwrap_or(0);
        Report { peak_gpu_bytes, ..std::mem::take(&mut lock(&self.report)) }
    }
}
