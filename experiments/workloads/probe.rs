//! What `bandwidth` and `latency` share: one processor, against one buffer.

use crosslane_runtime::memory::Buffer;
use crosslane_runtime::schedule::{Devices, Processor, Report};
use crosslane_runtime::{Error, Runtime};
use rayon::prelude::*;

use crate::config::{Bytes, Common, Keys, PlacementKeys};
use crate::data::Footprint;
use crate::failure::Result;
use crate::measure::Bench;

pub(super) struct Probe {
    placement: PlacementKeys,
    pub(super) words: usize,
    node: Option<usize>,
}

impl Probe {
    pub(super) fn parse(keys: &Keys, common: &Common) -> Result<Self> {
        if common.devices == Devices::CpuAndGpu {
            return Err(keys.error("devices", "this operator measures one kind of processor at a time"));
        }
        let Bytes(bytes) = keys.get("bytes")?.unwrap_or(Bytes(1 << 30));
        if bytes == 0 || !bytes.is_multiple_of(16) {
            return Err(keys.error("bytes", "must be a multiple of 16, above zero"));
        }
        let placement = PlacementKeys::parse_table(keys, "buffer", common)?.unwrap_or_default();
        Ok(Self { placement, words: bytes as usize / 8, node: keys.get("node")? })
    }

    pub(super) fn footprint(&self, buffers: u64) -> Footprint {
        Footprint::default().and((self.words as u64).saturating_mul(8 * buffers), self.placement.memory())
    }

    /// A buffer whose word at each index is `word(index)`.
    pub(super) fn buffer(&self, bench: &mut Bench, word: impl Fn(u64) -> u64 + Sync) -> Result<Buffer<u64>> {
        const BLOCK_WORDS: usize = 1 << 24;
        let runtime = bench.runtime;
        let buffer = bench.load_alone(|| {
            let mut buffer = runtime.buffer(self.words, &self.placement.resolve(runtime))?;
            let mut block = Vec::new();
            for start in (0..self.words).step_by(BLOCK_WORDS) {
                (start..self.words.min(start + BLOCK_WORDS))
                    .into_par_iter()
                    .map(|index| word(index as u64))
                    .collect_into_vec(&mut block);
                buffer.write(start, &block[..])?;
            }
            Ok(buffer)
        })?;
        bench.note_placement("buffer", buffer.residence());
        Ok(buffer)
    }

    /// The CPUs that do the work, or `None` for the first GPU.
    pub(super) fn cpus(&self, runtime: &Runtime, common: &Common) -> Result<Option<Vec<usize>>> {
        let memory = self.placement.resolve(runtime).memory;
        match (common.devices, memory.is_host_accessible()) {
            (Devices::Gpu, _) | (Devices::Auto, false) => return Ok(None),
            (_, false) => {
                return Err(Error::unavailable(format!("a CPU cannot reach {memory} memory"), "use the GPU").into());
            }
            _ => {}
        }
        let mut execution = common.execution.clone();
        if let Some(node) = self.node {
            let on_node = runtime.topology().cpus().iter().filter(|cpu| cpu.node == node);
            let cpus = Vec::from_iter(on_node.map(|cpu| cpu.id));
            if cpus.is_empty() {
                let remedy = format!("the nodes with CPUs are {:?}", runtime.topology().worker_nodes());
                return Err(Error::unavailable(format!("node {node} has no allowed CPU"), remedy).into());
            }
            execution = execution.cpus(cpus);
        }
        Ok(Some(execution.chosen_cpus(runtime.topology())?))
    }
}

/// The report of work that was not run by the scheduler.
pub(super) fn report(runtime: &Runtime, common: &Common, cpus: Option<&[usize]>, rows: u64) -> Report {
    let mut report = Report::default();
    let Some(cpus) = cpus else {
        report.devices = Devices::Gpu;
        report.add_phase(
            "access",
            Default::default(),
            [(Processor::Gpu { ordinal: common.first_gpu, worker: 0 }, rows)],
        );
        return report;
    };
    report.devices = Devices::Cpu;
    let chosen = runtime.topology().cpus().iter().filter(|cpu| cpus.contains(&cpu.id));
    report.add_phase(
        "access",
        Default::default(),
        chosen.map(|cpu| (Processor::Cpu { node: cpu.node }, rows / cpus.len() as u64)),
    );
    report
}
