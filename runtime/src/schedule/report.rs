//! What the scheduler did.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Devices, Transfer};

/// Some of the workers, counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Processor {
    /// The CPU workers of one node.
    Cpu {
        /// The node.
        node: usize,
    },
    /// One GPU worker.
    Gpu {
        /// Its GPU.
        ordinal: usize,
        /// Its place in the list of GPUs, which tells two workers on one GPU apart.
        worker: usize,
    },
}

impl std::fmt::Display for Processor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cpu { node } => write!(formatter, "cpu:{node}"),
            Self::Gpu { ordinal, .. } => write!(formatter, "gpu:{ordinal}"),
        }
    }
}

/// An operator's result, with how it ran.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// The result.
    pub value: T,
    /// How it ran.
    pub report: Report,
}

impl<T> Outcome<T> {
    /// A result with its report.
    pub fn new(value: T, report: Report) -> Self {
        Self { value, report }
    }

    /// The same report with another result.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Outcome<U> {
        Outcome { value: convert(self.value), report: self.report }
    }
}

/// How one call of an operator ran.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The devices that it ran on. Never [`Devices::Auto`].
    pub devices: Devices,
    /// Why it ran on the CPUs, if the machine has a GPU that it wanted and could not use.
    pub fallback: Option<String>,
    /// How host inputs reached the GPUs.
    pub transfers: Vec<Transfer>,
    /// What the operator decided, by name, such as `radix_bits`.
    pub decisions: BTreeMap<&'static str, String>,
    /// Its phases in order. Phases of one name count as one.
    pub phases: Vec<PhaseReport>,
    /// The parts of it that the operator has described, such as a query's pipelines.
    pub sections: Vec<SectionReport>,
    /// The most device memory that any one GPU worker held, with that of the queries which shared its budget.
    pub peak_gpu_bytes: u64,
    /// The bytes that crossed its GPUs' links while it ran, in both directions. What kernels read of a column in the
    /// host's memory is estimated, and what they read of a join's table there is left out.
    pub link_bytes: u64,
}

/// How one phase ran.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PhaseReport {
    /// Its name.
    pub name: &'static str,
    /// Its wall time.
    pub time: Duration,
    /// The rows that each processor took.
    pub rows: BTreeMap<Processor, u64>,
}

/// How some phases ran that belong together. See [`Job::section`](super::Job::section).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SectionReport {
    /// What it did.
    pub description: String,
    /// Its wall time, with that between its phases.
    pub time: Duration,
    /// The rows that each processor took, in the phase that had most.
    pub rows: BTreeMap<Processor, u64>,
    /// Its part of [`Report::link_bytes`].
    pub link_bytes: u64,
}

impl Report {
    /// The rows that each processor took, in the phase where it took most.
    pub fn rows_by_processor(&self) -> BTreeMap<Processor, u64> {
        let mut most = BTreeMap::new();
        for (&processor, &rows) in self.phases.iter().flat_map(|phase| &phase.rows) {
            most.entry(processor).and_modify(|most: &mut u64| *most = rows.max(*most)).or_insert(rows);
        }
        most
    }

    /// The kinds of processor that took any rows.
    pub(super) fn busy_devices(&self) -> Devices {
        let has = |is_gpu: bool| {
            let mut all = self.phases.iter().flat_map(|phase| &phase.rows);
            all.any(|(processor, &rows)| rows > 0 && matches!(processor, Processor::Gpu { .. }) == is_gpu)
        };
        match (has(false), has(true)) {
            (true, true) => Devices::CpuAndGpu,
            (false, true) => Devices::Gpu,
            (_, false) => Devices::Cpu,
        }
    }

    /// Adds to the phase of this name. [`Job::run`](super::Job::run) does so by itself.
    pub fn add_phase(&mut self, name: &'static str, time: Duration, rows: impl IntoIterator<Item = (Processor, u64)>) {
        let index = self.phases.iter().position(|phase| phase.name == name).unwrap_or_else(|| {
            self.phases.push(PhaseReport { name, ..PhaseReport::default() });
            self.phases.len() - 1
        });
        self.phases[index].time += time;
        for (processor, rows) in rows {
            *self.phases[index].rows.entry(processor).or_default() += rows;
        }
    }
}
