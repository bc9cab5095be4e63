//! One call of an operator: its workers, its budgets and its report.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::transfer::Mover;
use super::turns::Turn;
use super::workers::{self, GpuLease};
use super::{Demand, Devices, Execution, Outcome, Phase, Report, SectionReport, run};
use crate::gpu::Gpu;
use crate::memory::{Buffer, Memory, Numa, Placement, View};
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
    pub(super) gpus: Arc<[GpuLease]>,
    /// Later jobs have greater ones, and none has 0.
    pub(super) number: u64,
    pub(super) turn: Arc<Mutex<Option<Turn>>>,
    report: Arc<Mutex<Report>>,
}

impl<'a> Job<'a> {
    /// Gives an operator a job on these devices.
    pub(super) fn attempt<R>(
        runtime: &'a Runtime,
        execution: &'a Execution,
        demand: &Demand,
        (devices, cpus): (Devices, &'a [Cpu]),
        operator: impl FnOnce(&Job) -> Result<R>,
    ) -> Result<Outcome<R>> {
        let job = Self::new(runtime, execution, demand, devices, cpus)?;
        let before = job.link_bytes();
        let value = operator(&job)?;
        let mut report = std::mem::take(&mut *lock(&job.report));
        report.peak_gpu_bytes = job.gpus.iter().map(|lease| lease.budget.peak()).max().unwrap_or(0);
        report.link_bytes = job.link_bytes() - before;
        if demand.places_itself && execution.devices == Devices::Auto && devices == Devices::CpuAndGpu {
            report.devices = report.busy_devices();
        }
        Ok(Outcome { value, report })
    }

    fn new(
        runtime: &'a Runtime,
        execution: &'a Execution,
        demand: &Demand,
        devices: Devices,
        cpus: &'a [Cpu],
    ) -> Result<Self> {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        let ((gpus, turn, report), number) = (Default::default(), NUMBERS.fetch_add(1, Relaxed));
        let mut job = Self { runtime, execution, devices, follows_placements: true, cpus, gpus, number, turn, report };
        let has_gpus = demand.phases.iter().any(|phase| job.devices(phase) != Devices::Cpu);
        let mut gpus = if has_gpus { workers::gpus(runtime, execution, demand)? } else { Vec::new() };
        let may_use_all_cpus = execution.devices != Devices::Gpu && cpus.len() == runtime.topology().cpus().len();
        if may_use_all_cpus && demand.phases.iter().all(|phase| job.devices(phase) == Devices::Gpu) {
            let host_bytes = demand.bytes_where(|memory| matches!(memory, Memory::Pageable | Memory::Pinned));
            gpus.iter_mut().for_each(|lease| lease.transfer = lease.transfer.with_spare_cpus(&lease.gpu, host_bytes));
        }
        job.gpus = gpus.into();
        let mut transfers = Vec::new();
        for (lease, (placement, _)) in
            job.gpus.iter().flat_map(|lease| demand.inputs.iter().map(move |input| (lease, input)))
        {
            let transfer = lease.transfer.resolve(&lease.gpu, placement);
            if placement.memory.is_host_accessible() && !transfers.contains(&transfer) {
                transfers.push(transfer);
            }
        }
        *lock(&job.report) = Report { devices, transfers, ..Report::default() };
        Ok(job)
    }

    fn devices(&self, phase: &str) -> Devices {
        self.execution.placed(phase).filter(|_| self.follows_placements).unwrap_or(self.devices)
    }

    /// The runtime.
    pub fn runtime(&self) -> &'a Runtime {
        self.runtime
    }

    /// Whether it has been cancelled. Its phases notice that by themselves.
    pub fn is_cancelled(&self) -> bool {
        self.execution.is_cancelled()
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

    /// As [`Job::run`], but on these devices alone if the caller has allowed both kinds and has not placed the phase.
    pub fn run_preferring<P: Phase>(&self, preferred: Devices, phase: &P) -> Result<P::Output> {
        let allows_both =
            self.follows_placements && matches!(self.execution.devices, Devices::Auto | Devices::CpuAndGpu);
        match preferred {
            _ if self.execution.places(phase.name()) => {}
            Devices::Cpu if allows_both => return self.run_with(self.cpus, &[], phase),
            Devices::Gpu if self.devices == Devices::CpuAndGpu => return self.run_with(&[], &self.gpus, phase),
            _ => {}
        }
        self.run_with(self.cpus(phase.name()), self.leases(phase.name()), phase)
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

    /// Runs some phases, and reports them as one of [`Report::sections`] too.
    pub fn section<R>(&self, description: String, phases: impl FnOnce() -> Result<R>) -> Result<R> {
        let (start, sent, earlier) =
            (Instant::now(), self.link_bytes(), std::mem::take(&mut lock(&self.report).phases));
        let outcome = phases();
        let mut report = lock(&self.report);
        let own = std::mem::replace(&mut report.phases, earlier);
        let rows = own.iter().map(|phase| &phase.rows).max_by_key(|rows| rows.values().sum::<u64>());
        let (rows, link_bytes) = (rows.cloned().unwrap_or_default(), self.link_bytes() - sent);
        report.sections.push(SectionReport { description, time: start.elapsed(), rows, link_bytes });
        own.into_iter().for_each(|phase| report.add_phase(phase.name, phase.time, phase.rows));
        outcome
    }

    /// Runs phases that have no code for a GPU on the allowed CPUs, whichever devices the job has.
    pub fn on_cpus<R>(&self, phases: impl FnOnce(&Job) -> Result<R>) -> Result<R> {
        self.out_of_turn(|| phases(&self.narrowed(Devices::Cpu, Arc::default())))
    }

    /// Runs phases on the GPUs alone. The job must have [some](Self::gpus).
    pub fn on_gpus<R>(&self, phases: impl FnOnce(&Job) -> Result<R>) -> Result<R> {
        require!(!self.gpus.is_empty(), "the job has no GPU");
        phases(&self.narrowed(Devices::Gpu, self.gpus.clone()))
    }

    fn narrowed(&self, devices: Devices, gpus: Arc<[GpuLease]>) -> Self {
        let (turn, report) = (self.turn.clone(), self.report.clone());
        Self { devices, follows_placements: false, gpus, turn, report, ..*self }
    }

    /// Whether the phases of this name have both kinds of device, and the caller has said nothing of how to share them out.
    /// The operator may then run them [on the CPUs](Self::on_cpus) or [on the GPUs](Self::on_gpus) alone.
    pub fn may_choose(&self, phase: &str) -> bool {
        self.devices == Devices::CpuAndGpu && !self.execution.places(phase) && self.execution.morsel_rows.is_none()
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

    /// Joins pieces end to end in a GPU's memory. The caller counts that toward a budget.
    pub(super) fn upload(&self, lease: &GpuLease, pieces: &[View<u8>]) -> Result<Buffer<u8>> {
        let (gpu, bytes) = (&lease.gpu, pieces.iter().map(View::len).sum());
        let (copy, _current) = (self.runtime.buffer(bytes, &Placement::device(gpu.ordinal()))?, gpu.context().enter()?);
        let (stream, mut mover) = (gpu.take_stream("copy in")?, Mover::new(self.runtime, gpu, lease.transfer));
        // SAFETY: the copy is new, and the stream is waited for below, even after an error.
        let queued = unsafe { mover.upload(&stream, pieces, copy.view()) };
        queued.and(stream.wait())?;
        gpu.return_stream("copy in", stream);
        Ok(copy)
    }

    fn link_bytes(&self) -> u64 {
        let is_used = |gpu: &&Gpu| self.gpus.iter().any(|lease| lease.gpu.ordinal() == gpu.ordinal());
        self.runtime.open_gpus().filter(is_used).map(|gpu| gpu.context().link_bytes()).sum()
    }
}
