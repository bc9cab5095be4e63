//! Reads a folder of results, which a run may still be adding to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::shards::{self, Shard};
use super::{PROVENANCE, RESULTS, Record, SCHEMA, TIMELINES, journal};
use crate::config::ExperimentFile;
use crate::failure::{Failure, Result};
use crate::measure::Span;

/// By the index of each point's record.
pub(crate) type Timelines = BTreeMap<usize, Vec<Span>>;

#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct TimelineLine<Spans> {
    pub(super) point: usize,
    pub(super) spans: Spans,
}

pub(crate) struct Stored {
    pub(crate) records: Vec<Record>,
    /// Null where there is none, as beside lines that were saved from `--json`.
    pub(crate) provenance: Value,
    /// The folders of its shards.
    folders: Vec<PathBuf>,
    /// For each record, its place in its shard's folder, and that shard.
    origins: Vec<(usize, usize)>,
}

impl Stored {
    /// The folder may instead hold those of a sweep's shards, whose points then come in the sweep's order.
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let (shards, mut all) = (shards::within(folder)?, BTreeMap::new());
        for (shard, Shard { folder, .. }) in shards.iter().enumerate() {
            let records = checked(journal::read(&folder.join(RESULTS))?.0, folder)?;
            all.extend(records.into_iter().enumerate().map(|(place, record)| ((place, shard), record)));
        }
        if all.is_empty() {
            return Err(Failure::BadInput(format!("{} holds no results", folder.display())));
        }
        let ((origins, records), provenance) = (all.into_iter().unzip(), shards::provenance(&shards));
        Ok(Self { records, provenance, folders: shards.into_iter().map(|shard| shard.folder).collect(), origins })
    }

    pub(crate) fn timelines(&self) -> Result<Timelines> {
        let read = |path: PathBuf| Ok(by_point(if path.exists() { journal::read(&path)?.0 } else { Vec::new() }));
        let mut of_shards =
            self.folders.iter().map(|folder| read(folder.join(TIMELINES))).collect::<Result<Vec<_>>>()?;
        let origins = self.origins.iter().enumerate();
        Ok(origins.filter_map(|(index, (place, shard))| Some((index, of_shards[*shard].remove(place)?))).collect())
    }

    /// The experiment file of the latest run, if the folder has its provenance.
    pub(crate) fn config(&self) -> Result<Option<ExperimentFile>> {
        let latest = self.provenance["resumed"].as_array().and_then(|runs| runs.last()).unwrap_or(&self.provenance);
        let settings = Vec::from_iter(latest["set"].as_array().into_iter().flatten().map(crate::text::value));
        let parse = |text: &str| ExperimentFile::parse("the stored config".as_ref(), text.to_owned(), &settings);
        latest["config"].as_str().map(parse).transpose()
    }

    /// Whether `--set` gave a key, which then is no axis.
    pub(crate) fn was_set(&self, key: &str) -> bool {
        let mut settings = self.provenance["set"].as_array().into_iter().flatten().filter_map(Value::as_str);
        settings.any(|setting| setting.split('=').next().map(str::trim) == Some(key))
    }
}

/// A point that was begun again has two lines, of which the later counts.
pub(super) fn by_point(lines: Vec<TimelineLine<Vec<Span>>>) -> Timelines {
    lines.into_iter().map(|line| (line.point, line.spans)).collect()
}

pub(super) fn checked(records: Vec<Record>, folder: &Path) -> Result<Vec<Record>> {
    if let Some(Record { schema, .. }) = records.iter().find(|record| record.schema > SCHEMA) {
        let cause = format!("{} has results of schema {schema}, which needs a newer Crosslane", folder.display());
        return Err(Failure::BadInput(cause));
    }
    Ok(records.into_iter().map(Record::tidied).collect())
}

pub(super) fn provenance(folder: &Path) -> Result<Value> {
    let path = folder.join(PROVENANCE);
    let damaged = |error: &dyn std::fmt::Display| Failure::BadInput(format!("cannot read {}: {error}", path.display()));
    let text =
        if path.exists() { std::fs::read(&path).map_err(|error| damaged(&error))? } else { return Ok(Value::Null) };
    serde_json::from_slice(&text).map(Value::Object).map_err(|error| damaged(&error))
}
