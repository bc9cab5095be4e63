//! What is recorded of a point that ran. The field names are those of `results.jsonl`.

use std::collections::BTreeMap;
use std::time::Duration;

use crosslane_runtime::memory::{Location, Residence};
use crosslane_runtime::schedule::{Processor, Report, SectionReport};
use serde::{Deserialize, Serialize};

use super::Seconds;

/// A field that a line lacks takes its default, so that adding one leaves stored results readable.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Measurement {
    pub(crate) input_rows: u64,
    pub(crate) input_bytes: u64,
    pub(crate) result: serde_json::Map<String, serde_json::Value>,
    /// Only a query has this and the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) native: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) not_native: Option<Vec<serde_json::Value>>,
    /// Those of a query on a cluster.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) stages: Vec<serde_json::Value>,
    pub(crate) seconds: Seconds,
    /// These and the next seven are those of the median sample.
    pub(crate) phases: Vec<Phase>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) pipelines: Vec<Pipeline>,
    pub(crate) workers: Vec<Worker>,
    pub(crate) devices: String,
    pub(crate) fallback: Option<String>,
    pub(crate) transfers: Vec<String>,
    /// Stored results may lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) link_bytes: Option<u64>,
    pub(crate) decisions: BTreeMap<String, String>,
    pub(crate) placement: BTreeMap<String, Obtained>,
    pub(crate) scratch_bytes: Scratch,
    pub(crate) ceiling: Option<Ceiling>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) energy: Option<Energy>,
    #[serde(rename = "setup_seconds")]
    pub(crate) setup: Setup,
    pub(crate) flushed_l2: bool,
    pub(crate) warnings: Vec<String>,
    pub(crate) output: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Phase {
    pub(crate) name: String,
    pub(crate) seconds: f64,
    #[serde(default)]
    pub(crate) workers: Vec<Worker>,
}

/// One of a query's, with the phases that its sink needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pipeline {
    pub(crate) name: String,
    pub(crate) steps: Vec<String>,
    pub(crate) seconds: f64,
    pub(crate) workers: Vec<Worker>,
    pub(crate) link_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Worker {
    pub(crate) device: String,
    pub(crate) rows: u64,
}

/// Where a relation's keys really are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Obtained {
    pub(crate) memory: String,
    pub(crate) bound: bool,
    pub(crate) bytes: BTreeMap<String, u64>,
    pub(crate) huge_page_share: f64,
}

/// The most memory that the operator held at once, its result included.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Scratch {
    pub(crate) host: u64,
    pub(crate) gpu: u64,
}

/// The measured rate at which the input could merely be read, and the share of it that was reached.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ceiling {
    pub(crate) name: String,
    pub(crate) bytes_per_second: f64,
    pub(crate) share: f64,
    /// Why the share is over 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
}

/// What the GPUs drew while the operator ran, and what that comes to in the median sample.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Energy {
    pub(crate) watts: f64,
    pub(crate) joules: f64,
}

/// Seconds that are in no sample.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Setup {
    pub(crate) load: f64,
    pub(crate) encode: f64,
    /// Only a query has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) plan: Option<f64>,
    pub(crate) compile: f64,
    pub(crate) pool_growth: f64,
    pub(crate) verify: f64,
    pub(crate) output: f64,
}

impl Measurement {
    /// Fills in the times, and returns the report of the median sample.
    pub(super) fn summarise(&mut self, mut samples: Vec<(Duration, Report)>) -> Report {
        self.seconds = Seconds::of(samples.iter().map(|sample| sample.0.as_secs_f64()).collect());
        samples.sort_by_key(|sample| sample.0);
        let report = samples.swap_remove((samples.len() - 1) / 2).1;
        let phases = report.phases.iter().filter(|phase| !phase.time.is_zero());
        self.phases = phases
            .map(|phase| Phase {
                name: phase.name.to_owned(),
                seconds: phase.time.as_secs_f64(),
                workers: workers(&phase.rows),
            })
            .collect();
        self.pipelines = report.sections.iter().map(Pipeline::from).collect();
        self.workers = workers(&report.rows_by_processor());
        self.devices = report.devices.to_string();
        self.fallback = report.fallback.clone();
        self.transfers = report.transfers.iter().map(ToString::to_string).collect();
        self.link_bytes = Some(report.link_bytes);
        self.decisions = report.decisions.iter().map(|(name, value)| ((*name).to_owned(), value.clone())).collect();
        report
    }

    pub(crate) fn rows_per_second(&self) -> f64 {
        self.input_rows as f64 / self.seconds.median
    }

    pub(crate) fn bytes_per_second(&self) -> f64 {
        self.input_bytes as f64 / self.seconds.median
    }

    /// The bytes of transactions are not counted, and nor are those of the rows that DataFusion reads.
    pub(crate) fn counts_bytes(&self) -> bool {
        self.input_bytes > 0 || self.input_rows == 0
    }

    /// Two workers on one GPU count together.
    pub(crate) fn rows_by_device(&self) -> BTreeMap<&str, u64> {
        let mut rows = BTreeMap::new();
        self.workers.iter().for_each(|worker| *rows.entry(worker.device.as_str()).or_default() += worker.rows);
        rows
    }

    /// Counts other bytes than those of the input toward the rate.
    pub(crate) fn set_bytes(&mut self, bytes: u64) {
        if let Some(ceiling) = &mut self.ceiling {
            ceiling.share *= bytes as f64 / self.input_bytes as f64;
        }
        self.input_bytes = bytes;
    }

    pub(crate) fn note_placement(&mut self, name: &str, chunks: impl Iterator<Item = Residence>) {
        let chunks = Vec::from_iter(
            chunks
                .filter(|chunk| !chunk.bytes.is_empty() || chunk.memory == crosslane_runtime::memory::Memory::Unified),
        );
        let Some(first) = chunks.first() else { return };
        let mut obtained = Obtained {
            memory: first.memory.to_string(),
            bound: chunks.iter().all(|chunk| chunk.bound),
            huge_page_share: chunks.iter().map(|chunk| chunk.huge_page_share).sum::<f64>() / chunks.len() as f64,
            bytes: BTreeMap::new(),
        };
        for (location, bytes) in chunks.iter().flat_map(|chunk| &chunk.bytes) {
            let label = match location {
                Location::Node(node) => format!("node:{node}"),
                Location::Gpu(gpu) => format!("gpu:{gpu}"),
                _ => "host".to_owned(),
            };
            *obtained.bytes.entry(label).or_default() += bytes;
        }
        self.placement.insert(name.to_owned(), obtained);
    }
}

impl From<&SectionReport> for Pipeline {
    fn from(section: &SectionReport) -> Self {
        let mut lines = section.description.lines().map(|line| line.trim().to_owned());
        Self {
            name: lines.next().unwrap_or_default(),
            steps: lines.collect(),
            seconds: section.time.as_secs_f64(),
            workers: workers(&section.rows),
            link_bytes: section.link_bytes,
        }
    }
}

fn workers(rows: &BTreeMap<Processor, u64>) -> Vec<Worker> {
    rows.iter().map(|(processor, &rows)| Worker { device: processor.to_string(), rows }).collect()
}
