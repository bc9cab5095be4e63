//! Writes the folder that `--out` names. Earlier results stay as they are until there is a new one.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::journal::Journal;
use super::stored::{self, TimelineLine, Timelines};
use super::{CONFIG, FILES, FLAT, PROVENANCE, REPORT, RESULTS, Record, TIMELINES, flat};
use crate::failure::{Failure, Result};
use crate::measure::Span;
use crate::plan::Plan;
use crate::whole_file;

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
    resolved: String,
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
        let (path, timelines, resolved) = (path.to_owned(), open(TIMELINES)?, plan.resolved());
        let mut folder = Self { path, results, timelines, resolved, first_provenance: None, flat_is_due: None };
        let is_filled = |name: &&str| folder.path.join(name).metadata().is_ok_and(|file| file.len() > 0);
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
                let timelines = stored::by_point(folder.timelines.resume()?);
                folder.first_provenance = Some(stored::provenance(&folder.path)?).filter(Value::is_object);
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
        let outdated: &[_] = if self.first_provenance.is_some() { &[REPORT] } else { &[REPORT, FLAT] };
        if let Some(mut first) = self.first_provenance.take() {
            let earlier = first["resumed"].as_array().cloned().unwrap_or_default();
            first["resumed"] = earlier.into_iter().chain([provenance]).collect();
            provenance = first;
        }
        let files = [(CONFIG, self.resolved.clone()), (PROVENANCE, format!("{provenance:#}\n"))]
            .map(|(name, text)| (self.path.join(name), text));
        let drafted = files.iter().try_for_each(|(path, text)| whole_file::draft(path, text));
        drafted.inspect_err(|_| files.iter().for_each(|(path, _)| whole_file::discard(path)))?;
        self.results.trim().and_then(|()| self.timelines.trim())?;
        outdated.iter().for_each(|name| drop(std::fs::remove_file(self.path.join(name))));
        files.iter().try_for_each(|(path, _)| whole_file::publish(path))
    }

    pub(crate) fn close(self, records: &[Record]) -> Result<()> {
        self.flat_is_due.map_or(Ok(()), |_| self.write_flat(records))
    }

    fn write_flat(&self, records: &[Record]) -> Result<()> {
        whole_file::write(&self.path.join(FLAT), flat::render(records))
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
