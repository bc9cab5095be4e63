//! Writes the folder that `--out` names. Earlier results stay as they are until there is a new one.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::inputs::Fingerprints;
use super::journal::Journal;
use super::stored::{self, TimelineLine, Timelines};
use super::written::Written;
use super::{CONFIG, FILES, FLAT, PROVENANCE, REPORT, RESULTS, Record, TIMELINES, WRITTEN, flat};
use crate::failure::{Failure, Result};
use crate::measure::Span;
use crate::plan::Plan;
use crate::whole_file::{self, Draft};

/// What to do with results that are already there.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Earlier {
    Refuse,
    Replace,
    Resume,
}

pub(crate) struct Folder {
    path: PathBuf,
    /// Locked for as long as the run lasts.
    results: Journal,
    timelines: Journal,
    written: Written,
    resolved: String,
    inputs: Fingerprints,
    /// Of the run that this one resumes.
    first_provenance: Option<Value>,
    /// When the CSV is next written anew. None before the first new result.
    flat_is_due: Option<Instant>,
}

impl Folder {
    /// Also gives what an earlier run has done of the plan.
    pub(crate) fn open(path: &Path, earlier: Earlier, plan: &Plan) -> Result<(Self, Vec<Record>, Timelines)> {
        let refuse = |cause: &dyn std::fmt::Display| Failure::BadInput(format!("--out {}: {cause}", path.display()));
        let open = |name| Journal::open(path.join(name)).map_err(|error| refuse(&error));
        std::fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path)).map_err(|error| refuse(&error))?;
        let results = open(RESULTS)?;
        if !results.try_lock() {
            return Err(refuse(&"another run is using it"));
        }
        let mut folder = Self {
            path: path.to_owned(),
            results,
            timelines: open(TIMELINES)?,
            written: Written::open(path.join(WRITTEN), earlier == Earlier::Resume)?,
            resolved: plan.resolved(),
            inputs: Fingerprints::of(plan)?,
            first_provenance: None,
            flat_is_due: None,
        };
        // A file is noted as written before there is any result, so that note alone is none.
        let is_filled = |&name: &&str| name != WRITTEN && path.join(name).metadata().is_ok_and(|file| file.len() > 0);
        match (FILES.into_iter().find(is_filled), earlier) {
            (Some(name), Earlier::Refuse) => Err(refuse(&format!(
                "it already holds {name}; pass --resume to go on from there, or --overwrite to replace it"
            ))),
            (Some(_), Earlier::Resume) => {
                folder.check_config().map_err(|cause| refuse(&format!("cannot resume, since {cause}")))?;
                let records = stored::checked(folder.results.resume()?, &folder.path)?;
                let points = plan.steps.iter().map(|step| step.point.label());
                if !records.iter().map(Record::label).eq(points.take(records.len())) {
                    return Err(refuse(&format!("cannot resume, since {RESULTS} has other points than {CONFIG}")));
                }
                let provenance = stored::provenance(path)?;
                if let Some(name) = folder.inputs.first_changed(&provenance, &plan.steps[..records.len()]) {
                    let remedy = "undo that, or use another folder";
                    return Err(refuse(&format!("cannot resume, since the input {name} has changed; {remedy}")));
                }
                let timelines = stored::by_point(folder.timelines.resume()?);
                folder.first_provenance = Some(provenance).filter(Value::is_object);
                folder.results.trim().and_then(|()| folder.write_flat(&records))?;
                Ok((folder, records, timelines))
            }
            _ => Ok((folder, Vec::new(), Timelines::new())),
        }
    }

    /// A project may have moved with its results, so its folder does not count.
    fn check_config(&self) -> Result<(), String> {
        let stored = std::fs::read_to_string(self.path.join(CONFIG))
            .map_err(|error| format!("{CONFIG} cannot be read: {error}"))?;
        let [before, now] = [&stored, &self.resolved].map(|text| {
            let mut keys: Value = toml::from_str(text).unwrap_or_default();
            keys.as_object_mut().map(|keys| keys.remove("folder"));
            keys
        });
        match first_difference(&before, &now) {
            Some(place) => Err(format!(
                "the config has changed at `{}`; undo that, or use another folder",
                place.trim_start_matches('.')
            )),
            None => Ok(()),
        }
    }

    /// Whether a file is an output or a trace of this run or of one that it resumes, and has not changed since.
    pub(crate) fn has_written(&self, path: &Path) -> bool {
        self.written.contains(path)
    }

    /// To be called just before an output or a trace is published.
    pub(crate) fn note_written(&mut self, draft: &Draft) -> Result<()> {
        self.written.note(draft)
    }

    /// Saves the last of the records. `provenance` is asked for once.
    pub(crate) fn save(
        &mut self,
        records: &[Record],
        spans: &[Span],
        provenance: impl FnOnce() -> Value,
    ) -> Result<()> {
        if self.flat_is_due.is_none() {
            self.begin(provenance())?;
        }
        self.timelines.append(&TimelineLine { point: records.len() - 1, spans })?;
        self.results.append(&records[records.len() - 1])?;
        if self.flat_is_due.is_none_or(|due| due <= Instant::now()) {
            // Its columns depend on all records. This keeps rewriting it to a small part of a long sweep.
            let start = Instant::now();
            self.write_flat(records)?;
            self.flat_is_due =
                Some(Instant::now() + Duration::from_micros(200) * records.len() as u32 + start.elapsed());
        }
        Ok(())
    }

    fn begin(&mut self, mut provenance: Value) -> Result<()> {
        provenance["inputs"] = self.inputs.to_json();
        let outdated: &[_] = if self.first_provenance.is_some() { &[REPORT] } else { &[REPORT, FLAT] };
        if let Some(mut first) = self.first_provenance.take() {
            let earlier = first["resumed"].as_array().cloned().unwrap_or_default();
            first["resumed"] = earlier.into_iter().chain([provenance]).collect();
            provenance = first;
        }
        let config = Draft::holding(&self.path.join(CONFIG), &self.resolved)?;
        let provenance = Draft::holding(&self.path.join(PROVENANCE), format!("{provenance:#}\n"))?;
        self.results.trim().and_then(|()| self.timelines.trim())?;
        outdated.iter().for_each(|name| drop(std::fs::remove_file(self.path.join(name))));
        config.publish(true).and_then(|()| provenance.publish(true))
    }

    pub(crate) fn close(self, records: &[Record]) -> Result<()> {
        self.flat_is_due.map_or(Ok(()), |_| self.write_flat(records))
    }

    fn write_flat(&self, records: &[Record]) -> Result<()> {
        whole_file::write(&self.path.join(FLAT), flat::as_csv(records))
    }
}

/// Such as `.experiment[0].left.rows`. The order of keys does not count.
fn first_difference(before: &Value, now: &Value) -> Option<String> {
    match (before, now) {
        (Value::Object(old), Value::Object(new)) => old
            .keys()
            .chain(new.keys())
            .find_map(|key| Some(format!(".{key}{}", first_difference(&before[key], &now[key])?))),
        (Value::Array(old), Value::Array(new)) => (0..old.len().max(new.len()))
            .find_map(|index| Some(format!("[{index}]{}", first_difference(&before[index], &now[index])?))),
        _ => (before != now).then(String::new),
    }
}
