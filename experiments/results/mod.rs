//! Results, and the folder that keeps them.

mod flat;
mod folder;
mod inputs;
mod journal;
mod record;
mod shards;
mod stored;
mod trace;
mod written;

pub(crate) use self::flat::{as_batch, cells};
pub(crate) use self::folder::{Earlier, Folder};
pub(crate) use self::record::{Record, Status, label};
pub(crate) use self::stored::{Stored, Timelines};
pub(crate) use self::trace::render_trace;

/// The version of the format of a result folder and its lines.
pub(crate) const SCHEMA: u32 = 1;

const RESULTS: &str = "results.jsonl";
const TIMELINES: &str = "timelines.jsonl";
const FLAT: &str = "results.csv";
const CONFIG: &str = "resolved.toml";
const PROVENANCE: &str = "provenance.json";
const WRITTEN: &str = "written.jsonl";
pub(crate) const REPORT: &str = "report.html";
/// A folder, whose name is unlike any that a user's own figures would have.
pub(crate) const FIGURES: &str = "report-figures";

/// All that a run writes, or outdates.
pub(crate) const FILES: [&str; 7] = [RESULTS, TIMELINES, FLAT, CONFIG, PROVENANCE, REPORT, WRITTEN];
