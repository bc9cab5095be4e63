//! The caller's choice of where and how an operator runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Transfer;
use super::turns::Sharers;
use crate::memory::{GpuCache, Placement};
use crate::topology::Topology;
use crate::{Error, Result};

/// Which kinds of processor take part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Devices {
    /// Whichever should be fastest. Only this choice falls back to the CPUs where a GPU is missing or fails.
    #[default]
    Auto,
    /// The CPUs.
    Cpu,
    /// The GPUs.
    Gpu,
    /// Both at once, wherever that can be faster than one kind alone.
    CpuAndGpu,
}

impl std::fmt::Display for Devices {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::CpuAndGpu => "cpu+gpu",
        })
    }
}

/// Stops work from another thread, at the next morsel. Clones are the same switch.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// Makes every operator that was given this switch return [`Error::Cancelled`](crate::Error).
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether [`Cancel::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Where and how an operator runs. By default it may use the whole machine.
///
/// ```
/// use crosslane_runtime::schedule::{Devices, Execution};
///
/// let execution = Execution::on(Devices::Gpu).gpu_memory(2 << 30).phase("partition", Devices::Cpu);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Execution {
    pub(super) devices: Devices,
    pub(super) threads: Option<usize>,
    pub(super) cpus: Option<Vec<usize>>,
    pub(super) gpus: Option<Vec<usize>>,
    pub(super) phases: BTreeMap<String, Devices>,
    pub(super) gpu_memory: Option<u64>,
    pub(super) sharers: Arc<Sharers>,
    pub(super) cache: Option<GpuCache>,
    pub(super) spill: Option<Placement>,
    pub(super) transfer: Transfer,
    pub(super) morsel_rows: Option<u64>,
    cancels: Vec<Cancel>,
}

impl Execution {
    /// On these devices, with defaults for the rest.
    pub fn on(devices: Devices) -> Self {
        Self { devices, ..Self::default() }
    }

    /// Uses only so many CPU threads, spread over the nodes, on separate cores where possible.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Uses only these CPUs.
    pub fn cpus(self, cpus: impl Into<Vec<usize>>) -> Self {
        Self { cpus: Some(cpus.into()), ..self }
    }

    /// Uses only these GPUs. Naming one twice makes two workers on it, with a budget each.
    pub fn gpus(self, gpus: impl Into<Vec<usize>>) -> Self {
        Self { gpus: Some(gpus.into()), ..self }
    }

    /// Runs the phases of this name on other devices than the rest.
    pub fn phase(mut self, name: &str, devices: Devices) -> Self {
        self.phases.insert(name.to_owned(), devices);
        self
    }

    /// Limits the device memory that the operator allocates for each GPU worker. The default is
    /// what is free. Queries that run at once under this execution or its clones share it.
    pub fn gpu_memory(self, bytes: u64) -> Self {
        Self { gpu_memory: Some(bytes), sharers: Arc::default(), ..self }
    }

    /// Lets queries keep the host's columns that they read often on the GPUs, within their budget.
    pub fn cache(self, cache: GpuCache) -> Self {
        Self { cache: Some(cache), ..self }
    }

    /// Sets where a GPU puts what a later phase needs, when its budget has no room. The default is
    /// pinned memory on its node.
    pub fn spill(self, placement: Placement) -> Self {
        Self { spill: Some(placement), ..self }
    }

    /// Sets how host inputs reach a GPU.
    pub fn transfer(self, transfer: Transfer) -> Self {
        Self { transfer, ..self }
    }

    /// Fixes the size of morsels, which otherwise follows each worker's rate.
    pub fn morsel_rows(self, rows: u64) -> Self {
        Self { morsel_rows: Some(rows), ..self }
    }

    /// Whether [`Execution::phase`] has placed the phases of this name.
    pub fn places(&self, phase: &str) -> bool {
        self.placed(phase).is_some()
    }

    pub(super) fn placed(&self, phase: &str) -> Option<Devices> {
        self.phases.get(phase).copied().filter(|&devices| devices != Devices::Auto)
    }

    /// The devices of every phase that is not placed.
    pub fn devices(&self) -> Devices {
        self.devices
    }

    /// For an operator whose phases are calls of their own: one execution for each, on that phase's devices.
    pub fn split<const N: usize>(&self, phases: [&str; N]) -> Result<[Self; N]> {
        self.check_phases(&phases)?;
        let unplaced = Self { phases: BTreeMap::new(), ..self.clone() };
        Ok(phases.map(|phase| Self { devices: self.placed(phase).unwrap_or(self.devices), ..unplaced.clone() }))
    }

    pub(super) fn check_phases(&self, phases: &[&str]) -> Result<()> {
        match self.phases.keys().find(|name| !phases.contains(&name.as_str())) {
            Some(name) => Err(Error::Invalid(format!("there is no phase `{name}`; the phases are {phases:?}"))),
            None => Ok(()),
        }
    }

    /// The CPUs that it allows on a machine.
    pub fn chosen_cpus(&self, topology: &Topology) -> Result<Vec<usize>> {
        Ok(super::workers::cpus(topology, self)?.iter().map(|cpu| cpu.id).collect())
    }

    /// Lets this switch stop the work.
    pub fn cancel_with(self, cancel: Cancel) -> Self {
        Self { cancels: vec![cancel], ..self }
    }

    /// Lets this switch stop the work too, beside any that it has.
    pub fn also_cancel_with(mut self, cancel: Cancel) -> Self {
        self.cancels.push(cancel);
        self
    }

    /// Whether any of its switches has been thrown.
    pub fn is_cancelled(&self) -> bool {
        self.cancels.iter().any(Cancel::is_cancelled)
    }
}
