//! Decides what [`Devices::Auto`] means for one call.
//!
//! Each choice has an estimate from the inputs' placement and size. Once a choice has been timed
//! on calls like this one, the measurement takes the estimate's place.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use super::{Devices, Transfer};
use crate::lock;
use crate::memory::{Memory, Placement, View};

/// What an operator says about one call before it starts.
#[derive(Clone, Debug)]
pub struct Demand {
    operation: &'static str,
    pub(super) phases: &'static [&'static str],
    pub(super) inputs: Vec<(Placement, u64)>,
    later_bytes: u64,
    pub(super) smallest_gpu_bytes: u64,
    cpu_bytes_per_second: f64,
    exchanges_data: bool,
    pub(super) is_cpu_only: bool,
    pub(super) places_itself: bool,
}

impl Demand {
    /// A call of this operation, whose phases have these names. Calls of one operation on inputs
    /// of like size are expected to take like times.
    pub fn new(operation: &'static str, phases: &'static [&'static str]) -> Self {
        Self {
            operation,
            phases,
            inputs: Vec::new(),
            later_bytes: 0,
            smallest_gpu_bytes: 0,
            cpu_bytes_per_second: 5e9,
            exchanges_data: false,
            is_cpu_only: false,
            places_itself: false,
        }
    }

    /// Adds memory that the call reads.
    pub fn inputs<'a>(mut self, views: impl IntoIterator<Item = View<'a, u8>>) -> Self {
        for view in views.into_iter().filter(|view| !view.is_empty()) {
            match self.inputs.iter_mut().find(|(placement, _)| placement == view.placement()) {
                Some((_, bytes)) => *bytes += view.len() as u64,
                None => self.inputs.push((view.placement().clone(), view.len() as u64)),
            }
        }
        self
    }

    /// Adds so many bytes that the call will read into the host's memory, as from a file.
    pub fn later_input(self, bytes: u64) -> Self {
        Self { later_bytes: self.later_bytes + bytes, ..self }
    }

    /// Sets the smallest GPU budget that the call can work in.
    pub fn smallest_gpu_bytes(self, smallest_gpu_bytes: u64) -> Self {
        Self { smallest_gpu_bytes, ..self }
    }

    /// Sets a first guess at the input bytes that one CPU thread gets through in a second.
    pub fn cpu_bytes_per_second(self, cpu_bytes_per_second: f64) -> Self {
        Self { cpu_bytes_per_second, ..self }
    }

    /// Says that every row must be brought together with others, as in a partitioned join.
    ///
    /// Rows that CPUs prepare for a GPU still have to cross its link. So if the GPUs can hold the
    /// whole input, sharing the work gains nothing, and [`Devices::CpuAndGpu`] gives all of it to
    /// the faster kind, unless the caller has placed a phase.
    pub fn exchanges_data(self) -> Self {
        Self { exchanges_data: true, ..self }
    }

    /// Says that the phases have no code for a GPU.
    pub fn cpu_only(self) -> Self {
        Self { is_cpu_only: true, ..self }
    }

    /// Says that the operator [chooses](super::Job::may_choose) the devices for each phase. So under [`Devices::Auto`]
    /// it gets both kinds, unless the call is too short to repay the start of a GPU.
    pub fn places_itself(self) -> Self {
        Self { places_itself: true, ..self }
    }

    /// Seconds on so many CPU threads.
    pub(super) fn estimate_on_cpus(&self, threads: usize) -> f64 {
        const HOST_RATE_PER_THREAD: f64 = 7e9;
        // Waking the workers takes as long as one thread needs for about this much.
        const BYTES_PER_THREAD: f64 = 128e3;
        let bytes = self.bytes_where(|_| true).max(1) as f64;
        let threads = (bytes / BYTES_PER_THREAD).clamp(1.0, threads as f64);
        bytes / (threads * self.cpu_bytes_per_second.min(HOST_RATE_PER_THREAD))
    }

    pub(super) fn bytes_where(&self, chosen: impl Fn(Memory) -> bool) -> u64 {
        let inputs = self.inputs.iter().map(|(placement, bytes)| (placement.memory, *bytes));
        inputs.chain([(Memory::Pinned, self.later_bytes)]).filter(|it| chosen(it.0)).map(|(_, bytes)| bytes).sum()
    }

    pub(super) fn is_on_host(&self) -> bool {
        self.bytes_where(|memory| !memory.is_host_accessible()) == 0
    }

    /// Seconds, from rates that are typical of a server with PCIe 5.
    fn estimate(&self, devices: Devices, call: &Call) -> f64 {
        const GPU_START_SECONDS: f64 = 100e-6;
        const SHARING_SECONDS: f64 = 1e-3;
        const LINK_RATE: f64 = 55e9;
        const STAGED_RATE: f64 = 35e9;
        let (bytes, cpu) = (self.bytes_where(|_| true).max(1) as f64, self.estimate_on_cpus(call.threads));
        let gpu = bytes / if call.pageable { STAGED_RATE } else { LINK_RATE * call.gpus as f64 };
        // What a GPU cannot hold goes out and comes in again, partly at the same time.
        let gpu = if self.exchanges_data && call.is_shareable { 2.3 * gpu } else { gpu };
        match devices {
            Devices::Gpu => GPU_START_SECONDS + gpu,
            Devices::CpuAndGpu if call.is_shareable => SHARING_SECONDS + 1.0 / (1.0 / cpu + 1.0 / gpu),
            Devices::CpuAndGpu => f64::INFINITY,
            Devices::Cpu | Devices::Auto => cpu,
        }
    }
}

/// All that is expected to decide a call's time, apart from its devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Call {
    operation: &'static str,
    size_class: u32,
    pageable: bool,
    threads: usize,
    gpus: usize,
    gpu_memory: Option<u64>,
    transfer: Transfer,
    /// Whether CPUs and GPUs together could be faster than either alone.
    pub(super) is_shareable: bool,
}

impl Call {
    pub(super) fn new(
        demand: &Demand,
        execution: &super::Execution,
        threads: usize,
        gpus: usize,
        free_gpu_bytes: impl FnOnce() -> u64,
    ) -> Self {
        /// Asking a GPU what it has free takes longer than a small call does.
        const ALWAYS_FREE: u64 = 256 << 20;
        let to_hold = 2 * demand.bytes_where(|_| true);
        let budget = execution.gpu_memory.unwrap_or(u64::MAX).saturating_mul(gpus as u64);
        let is_held = || to_hold <= budget && (to_hold <= ALWAYS_FREE || to_hold <= free_gpu_bytes());
        Self {
            operation: demand.operation,
            size_class: demand.bytes_where(|_| true).max(1).ilog2(),
            pageable: demand.bytes_where(|memory| memory == Memory::Pageable) > 0,
            threads,
            gpus,
            gpu_memory: execution.gpu_memory,
            transfer: execution.transfer,
            is_shareable: !demand.exchanges_data || !is_held(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Timings {
    /// The seconds for each byte that earlier calls took, most recent last.
    recent: Mutex<HashMap<(Call, Devices), Vec<f64>>>,
    /// The time of the calls that ran on the CPUs because no GPU had been started.
    without_gpus: Mutex<Duration>,
}

impl Timings {
    /// The first call pays for warming up, so one alone says little.
    const TRUSTED_CALLS: usize = 2;
    const KEPT_CALLS: usize = 4;

    pub(super) fn record(&self, demand: &Demand, call: Call, devices: Devices, time: Duration) {
        let mut all = lock(&self.recent);
        let recent = all.entry((call, devices)).or_default();
        recent.push(time.as_secs_f64() / demand.bytes_where(|_| true).max(1) as f64);
        recent.drain(..recent.len().saturating_sub(Self::KEPT_CALLS));
    }

    /// Whether a call that should take the CPUs so many seconds had better have a GPU too.
    pub(super) fn repays_gpu(&self, seconds: f64, has_started: bool) -> bool {
        const LAUNCH_SECONDS: f64 = 30e-6;
        /// Starting CUDA takes most of this. Doing so once as much has been spent without it at most doubles any wait.
        const START_SECONDS: f64 = 1.0;
        seconds > LAUNCH_SECONDS && (has_started || lock(&self.without_gpus).as_secs_f64() + seconds > START_SECONDS)
    }

    pub(super) fn record_without_gpus(&self, time: Duration) {
        *lock(&self.without_gpus) += time;
    }

    /// The devices that should finish first.
    pub(super) fn fastest(&self, demand: &Demand, call: Call) -> Devices {
        if !demand.is_on_host() {
            return Devices::Gpu;
        }
        let all = lock(&self.recent);
        let seconds = |devices| match all.get(&(call, devices)).filter(|recent| recent.len() >= Self::TRUSTED_CALLS) {
            Some(recent) => recent.iter().copied().fold(f64::INFINITY, f64::min) * demand.bytes_where(|_| true) as f64,
            None => demand.estimate(devices, &call),
        };
        let choices = [Devices::Cpu, Devices::Gpu, Devices::CpuAndGpu];
        choices.into_iter().min_by(|&a, &b| seconds(a).total_cmp(&seconds(b))).unwrap_or(Devices::Cpu)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::Execution;

    fn demand(placement: Placement, bytes: u64) -> (Demand, Call) {
        let demand = Demand { inputs: vec![(placement, bytes)], ..Demand::new("test", &["only"]) };
        let call = Call::new(&demand, &Execution::default(), 16, 1, || u64::MAX);
        (demand, call)
    }

    #[test]
    fn placement_and_size_decide_at_first() {
        let choice = |placement, bytes| {
            let (demand, call) = demand(placement, bytes);
            Timings::default().fastest(&demand, call)
        };
        assert_eq!(choice(Placement::device(0), 8), Devices::Gpu);
        assert_eq!(choice(Placement::pinned(), 1 << 12), Devices::Cpu);
        assert_eq!(choice(Placement::pinned(), 1 << 33), Devices::CpuAndGpu);
    }

    #[test]
    fn a_gpu_is_started_once_the_cpus_have_spent_as_long_as_that_takes() {
        let timings = Timings::default();
        let verdicts = || {
            [(1e-6, true), (0.3, true), (0.3, false), (5.0, false)]
                .map(|(seconds, has_started)| timings.repays_gpu(seconds, has_started))
        };
        assert_eq!(verdicts(), [false, true, false, true]);
        timings.record_without_gpus(Duration::from_millis(800));
        assert_eq!(verdicts(), [false, true, true, true]);
    }

    #[test]
    fn measured_times_overrule_the_estimate() {
        let (timings, (demand, call)) = (Timings::default(), demand(Placement::pinned(), 1 << 33));
        for _ in 0..8 {
            let choice = timings.fastest(&demand, call);
            let seconds = if choice == Devices::Gpu { 1 } else { 5 };
            timings.record(&demand, call, choice, Duration::from_secs(seconds));
        }
        assert_eq!(timings.fastest(&demand, call), Devices::Gpu);
    }
}
