//! The keys that every operator has: where it runs, how it is tuned and how it is measured.

use std::path::PathBuf;
use std::time::Duration;

use crosslane_operators::{InstructionSet, Tuning};
use crosslane_runtime::schedule::{Devices, Execution, Transfer};

use super::quantity::Share;
use super::{Bytes, Keys, Point};
use crate::data::Output;
use crate::failure::Result;

pub(crate) const KEYS: &[&str] = &[
    "name",
    "operator",
    "sweep",
    "devices",
    "threads",
    "cpus",
    "gpus",
    "phases",
    "tuning",
    "gpu_memory",
    "transfer",
    "verify",
    "repetitions",
    "warmup",
    "noise",
    "time_limit",
    "flush_l2",
    "energy",
    "timeout",
    "output",
    "exact_text",
];

const DEVICES: &[(&str, Devices)] =
    &[("auto", Devices::Auto), ("cpu", Devices::Cpu), ("gpu", Devices::Gpu), ("cpu+gpu", Devices::CpuAndGpu)];

const TRANSFERS: &[(&str, Transfer)] = &[
    ("auto", Transfer::Auto),
    ("pageable", Transfer::Pageable),
    ("staged", Transfer::Staged),
    ("register", Transfer::Register),
    ("copy", Transfer::Copy),
    ("zero-copy", Transfer::ZeroCopy),
    ("prefetch", Transfer::Prefetch),
    ("packed", Transfer::Packed),
];

const INSTRUCTION_SETS: &[(&str, InstructionSet)] =
    &[("portable", InstructionSet::Portable), ("avx2", InstructionSet::Avx2), ("avx512", InstructionSet::Avx512)];

/// What the keys that every operator has come to.
pub struct Common {
    /// Where and how the operator is to run.
    pub execution: Execution,
    /// What `tuning` overrides.
    pub tuning: Tuning,
    pub(crate) folder: PathBuf,
    /// Whether it is one of many points, and not a session whose files may change while it lasts.
    pub(crate) is_sweep: bool,
    pub(crate) gpu_memory: Option<u64>,
    pub(crate) devices: Devices,
    pub(crate) transfer: Transfer,
    pub(crate) first_gpu: usize,
    pub(crate) verify: bool,
    pub(crate) repetitions: u64,
    pub(crate) warmup: u64,
    pub(crate) noise: Option<f64>,
    pub(crate) time_limit: Duration,
    pub(crate) flushes_l2: bool,
    pub(crate) measures_energy: bool,
    pub(crate) timeout: Option<Duration>,
    pub(crate) output: Option<Output>,
}

impl Common {
    /// `phases` are the operator's own, and `all_phases` those of any operator.
    pub(crate) fn parse(point: &Point, phases: &[&str], all_phases: &[&[&str]]) -> Result<Self> {
        let keys = &point.keys();
        let devices = keys.choice("devices", DEVICES)?.unwrap_or_default();
        let transfer = keys.choice("transfer", TRANSFERS)?.unwrap_or_default();
        let [cpus, gpus] = ["cpus", "gpus"].map(|key| match keys.get::<Vec<usize>>(key)? {
            Some(list) if list.is_empty() => Err(keys.error(key, "the list is empty")),
            list => Ok(list),
        });
        let first_gpu = gpus.clone()?.map_or(0, |gpus| gpus[0]);

        let mut execution = Execution::on(devices).transfer(transfer);
        execution = cpus?.into_iter().fold(execution, Execution::cpus);
        execution = gpus?.into_iter().fold(execution, Execution::gpus);
        execution =
            keys.positive("threads")?.map(|threads| threads as usize).into_iter().fold(execution, Execution::threads);
        let gpu_memory = keys.get("gpu_memory")?.map(|Bytes(bytes)| bytes);
        execution = gpu_memory.into_iter().fold(execution, Execution::gpu_memory);
        if let Some(placed) = keys.table("phases")? {
            let own = [phases];
            placed.allow(if keys.varies("operator") { all_phases } else { &own }, all_phases)?;
            for phase in phases {
                if let Some(devices) = placed.choice(phase, DEVICES)? {
                    execution = execution.phase(phase, devices);
                }
            }
        }
        let mut tuning = Tuning::default();
        if let Some(keys) = keys.table("tuning")? {
            tuning = parse_tuning(&keys)?;
            execution = keys.positive("morsel_rows")?.into_iter().fold(execution, Execution::morsel_rows);
        }
        Ok(Self {
            execution,
            folder: point.folder.clone(),
            is_sweep: true,
            gpu_memory,
            devices,
            transfer,
            first_gpu,
            tuning,
            verify: keys.get("verify")?.unwrap_or(true),
            repetitions: keys.positive("repetitions")?.unwrap_or(5),
            warmup: keys.get("warmup")?.unwrap_or(1),
            noise: keys.get("noise")?.map(|Share(share)| share),
            time_limit: keys.get("time_limit")?.unwrap_or(Duration::from_secs(10)),
            flushes_l2: keys.get("flush_l2")?.unwrap_or(true),
            measures_energy: keys.get("energy")?.unwrap_or(true),
            output: Output::parse(keys, &point.folder)?,
            timeout: keys.get("timeout")?,
        })
    }
}

fn parse_tuning(keys: &Keys) -> Result<Tuning> {
    keys.allow(&[&["radix_bits", "morsel_rows", "instruction_set"], &Vec::from_iter(Tuning::names())], &[])?;
    let mut tuning =
        keys.choice("instruction_set", INSTRUCTION_SETS)?.into_iter().fold(Tuning::default(), Tuning::instruction_set);
    tuning = keys.get::<Vec<u32>>("radix_bits")?.into_iter().fold(tuning, Tuning::radix_bits);
    tuning.check().map_err(|error| keys.error("radix_bits", error))?;
    for name in Tuning::names() {
        if let Some(value) = keys.get(name)? {
            tuning = tuning.set(name, value).map_err(|error| keys.error(name, error))?;
        }
    }
    Ok(tuning)
}
