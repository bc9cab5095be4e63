//! Gathers the reports of a run's fragments.

use std::sync::Mutex;

use crosslane_runtime::schedule::{Devices, Report};

/// How the fragments of one run went. They report to it if it is among the extensions of the run's config.
#[derive(Debug, Default)]
pub struct Reports(Mutex<Option<Report>>);

impl Reports {
    pub(super) fn add(&self, next: Report) {
        let mut all = self.0.lock().expect("no holder panics");
        *all = all.take().into_iter().chain([next]).reduce(combine);
    }

    /// One report for all so far. Without any fragment, the run was on the CPUs.
    pub fn take(&self) -> Report {
        self.0.lock().expect("no holder panics").take().unwrap_or_else(|| {
            let mut report = Report::default();
            report.devices = Devices::Cpu;
            report
        })
    }
}

/// One report for two fragments.
fn combine(mut all: Report, next: Report) -> Report {
    all.devices = if all.devices == next.devices { all.devices } else { Devices::CpuAndGpu };
    all.fallback = all.fallback.or(next.fallback);
    all.peak_gpu_bytes = all.peak_gpu_bytes.max(next.peak_gpu_bytes);
    all.link_bytes += next.link_bytes;
    all.decisions.extend(next.decisions);
    all.sections.extend(next.sections);
    all.transfers
        .extend(Vec::from_iter(next.transfers.into_iter().filter(|transfer| !all.transfers.contains(transfer))));
    next.phases.into_iter().for_each(|phase| all.add_phase(phase.name, phase.time, phase.rows));
    all
}
