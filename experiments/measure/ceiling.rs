//! Measures how fast an operator's input could merely be read.

use std::collections::HashMap;
use std::time::Instant;

use crosslane_runtime::memory::{Numa, Placement, View};
use crosslane_runtime::schedule::{Devices, Processor, Report};
use crosslane_runtime::{Result, Runtime};

use super::measurement::{Ceiling, Measurement};
use crate::config::Common;
use crate::workloads::read_on_cpus;

/// Host memory is measured on about as much as the input takes, within these bounds. The least keeps all cores or a link busy,
/// and the most is several times any CPU's caches.
const LEAST_BYTES: usize = 16 << 20;
const MOST_BYTES: usize = 1 << 30;
/// A GPU's copy is so many times its L2 cache, which comes to 1 GiB on an H100.
const CACHES_PER_COPY: usize = 16;
const TRIES: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Path {
    /// Read plus written, in a copy within one GPU.
    DeviceMemory(usize),
    /// One large copy from pinned memory.
    Link { gpu: usize, bytes: usize },
    /// All the point's CPUs reading.
    HostMemory { cpus: Vec<usize>, bytes: usize },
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
        let bytes = on_host.next_power_of_two().clamp(LEAST_BYTES, MOST_BYTES);
        let (name, paths, bytes) = match report.devices {
            Devices::Gpu if on_host == 0 => {
                ("device memory", gpus.into_iter().map(Path::DeviceMemory).collect(), on_gpu)
            }
            Devices::Gpu => ("link", gpus.into_iter().map(|gpu| Path::Link { gpu, bytes }).collect(), on_host),
            _ => {
                let cpus = common.execution.chosen_cpus(runtime.topology()).ok()?;
                ("host memory", vec![Path::HostMemory { cpus, bytes }], on_host)
            }
        };
        if bytes == 0 || paths.is_empty() {
            return None;
        }
        let rate = |path: Path| *self.0.entry(path).or_insert_with_key(|path| measure(runtime, path).ok());
        let bytes_per_second = paths.into_iter().map(rate).sum::<Option<f64>>()?;
        let share = bytes as f64 / seconds / bytes_per_second;
        Some(Ceiling { name: name.to_owned(), bytes_per_second, share, reason: None })
    }
}

/// Gives a share of over 100% its reason.
pub(super) fn explain(measured: &mut Measurement) {
    let Some(ceiling) = measured.ceiling.as_mut().filter(|ceiling| ceiling.share > 1.0) else { return };
    let sent = measured.link_bytes.unwrap_or(0) as f64 / measured.input_bytes as f64;
    ceiling.reason = Some(match () {
        _ if ceiling.name == "link" && sent * ceiling.share <= 1.0 => {
            format!("only {} of the input's bytes crossed the link", crate::text::percent(sent))
        }
        _ if measured.devices == "cpu+gpu" => {
            "the GPUs read beside the CPUs, whose rate alone is the ceiling".to_owned()
        }
        _ if measured.native.is_some() => "a query reads a column only for the rows that need it".to_owned(),
        _ if measured.input_bytes < LEAST_BYTES as u64 => "so small an input stays in the caches".to_owned(),
        _ if ceiling.name == "device memory" => {
            "the ceiling is a copy's, and reading alone is a little faster".to_owned()
        }
        _ => "the ceiling was measured at another moment, and its rate varies with the host's load".to_owned(),
    });
}

fn measure(runtime: &Runtime, path: &Path) -> Result<f64> {
    let copy = |from: Placement, gpu: usize, bytes: usize| {
        let (mut source, mut target) =
            (runtime.buffer::<u32>(bytes / 4, &from)?, runtime.buffer(bytes / 4, &Placement::device(gpu))?);
        // Compute Sanitizer would report a copy of unwritten memory.
        runtime.gpu(gpu)?.scope(|scope| scope.queue("ceiling")?.fill(&scope.lend_mut(&mut source).launchable()?, 1))?;
        best_rate(bytes, || target.write(0, &source))
    };
    match *path {
        Path::DeviceMemory(gpu) => {
            let bytes = (CACHES_PER_COPY * runtime.gpu(gpu)?.properties().l2_bytes).next_power_of_two();
            Ok(2.0 * copy(Placement::device(gpu), gpu, bytes)?)
        }
        Path::Link { gpu, bytes } => copy(Placement::pinned().gpu(gpu), gpu, bytes),
        Path::HostMemory { ref cpus, bytes } => {
            let chosen = runtime.topology().cpus().iter().filter(|cpu| cpus.contains(&cpu.id));
            let mut shares = Vec::from_iter(chosen.map(|cpu| (cpu.node, 1)));
            shares.sort_unstable();
            let buffer = runtime.buffer(bytes / 8, &Placement::pageable().numa(Numa::Shares(shares)))?;
            best_rate(bytes, || read_on_cpus(runtime, cpus, &buffer))
        }
    }
}

fn best_rate(bytes: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    (0..TRIES).try_fold(0.0, |best, _| {
        let start = Instant::now();
        work().map(|()| f64::max(best, bytes as f64 / start.elapsed().as_secs_f64()))
    })
}
