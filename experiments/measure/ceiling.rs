//! Measures how fast an operator's input could merely be read.

use std::collections::HashMap;
use std::time::Instant;

use crosslane_runtime::memory::{Numa, Placement, View};
use crosslane_runtime::schedule::{Devices, Processor, Report};
use crosslane_runtime::{Result, Runtime};

use super::measurement::Ceiling;
use crate::config::Common;
use crate::workloads::read_on_cpus;

/// Several times any CPU's caches.
const BYTES: usize = 1 << 30;
/// A GPU's copy is so many times its L2 cache, which comes to 1 GiB on an H100.
const CACHES_PER_COPY: usize = 16;
const TRIES: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Path {
    /// Read plus written, in a copy within one GPU.
    DeviceMemory(usize),
    /// One large copy from pinned memory.
    Link(usize),
    /// All the point's CPUs reading.
    HostMemory(Vec<usize>),
}

/// Each ceiling is measured once in a run.
#[derive(Default)]
pub(crate) struct Ceilings(HashMap<Path, Option<f64>>);

impl Ceilings {
    /// `None` if there was no input, or no memory to measure with.
    pub(super) fn for_run(
        &mut self,
        runtime: &Runtime,
        common: &Common,
        inputs: &[View<u8>],
        report: &Report,
        seconds: f64,
    ) -> Option<Ceiling> {
        let bytes_in = |on_host| {
            inputs
                .iter()
                .filter(|input| input.placement().memory.is_host_accessible() == on_host)
                .map(View::len)
                .sum::<usize>()
        };
        let (on_host, on_gpu) = (bytes_in(true), bytes_in(false));
        let mut gpus = Vec::from_iter(report.rows_by_processor().into_keys().filter_map(|processor| match processor {
            Processor::Gpu { ordinal, .. } => Some(ordinal),
            _ => None,
        }));
        gpus.dedup();
        let (name, paths, bytes) = match report.devices {
            Devices::Gpu if on_host == 0 => {
                ("device memory", gpus.into_iter().map(Path::DeviceMemory).collect(), on_gpu)
            }
            Devices::Gpu => ("link", gpus.into_iter().map(Path::Link).collect(), on_host),
            _ => {
                ("host memory", vec![Path::HostMemory(common.execution.chosen_cpus(runtime.topology()).ok()?)], on_host)
            }
        };
        if bytes == 0 || paths.is_empty() {
            return None;
        }
        let rate = |path: Path| *self.0.entry(path).or_insert_with_key(|path| measure(runtime, path).ok());
        let bytes_per_second = paths.into_iter().map(rate).sum::<Option<f64>>()?;
        Some(Ceiling { name: name.to_owned(), bytes_per_second, share: bytes as f64 / seconds / bytes_per_second })
    }
}

fn measure(runtime: &Runtime, path: &Path) -> Result<f64> {
    let copy = |from: Placement, gpu: usize, crossings: usize| {
        let bytes = (CACHES_PER_COPY * runtime.gpu(gpu)?.properties().l2_bytes).next_power_of_two();
        let (mut source, mut target) =
            (runtime.buffer::<u32>(bytes / 4, &from)?, runtime.buffer(bytes / 4, &Placement::device(gpu))?);
        // Compute Sanitizer would report a copy of unwritten memory.
        runtime.gpu(gpu)?.scope(|scope| scope.queue("ceiling")?.fill(&scope.lend_mut(&mut source).launchable()?, 1))?;
        best_rate(crossings * bytes, || target.write(0, &source))
    };
    match path {
        Path::DeviceMemory(gpu) => copy(Placement::device(*gpu), *gpu, 2),
        Path::Link(gpu) => copy(Placement::pinned().gpu(*gpu), *gpu, 1),
        Path::HostMemory(cpus) => {
            let chosen = runtime.topology().cpus().iter().filter(|cpu| cpus.contains(&cpu.id));
            let mut shares = Vec::from_iter(chosen.map(|cpu| (cpu.node, 1)));
            shares.sort_unstable();
            let buffer = runtime.buffer(BYTES / 8, &Placement::pageable().numa(Numa::Shares(shares)))?;
            best_rate(BYTES, || read_on_cpus(runtime, cpus, &buffer))
        }
    }
}

fn best_rate(bytes: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..TRIES).try_fold(0.0, |best, _| {
        let start = Instant::now();
        work().map(|()| f64::max(best, bytes as f64 / start.elapsed().as_secs_f64()))
    })
}
