//! What a run records of its input files, so that a resumed one can tell whether they have changed.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use rayon::prelude::*;
use serde_json::{Value, json};
use twox_hash::XxHash3_64;

use crate::data::Listing;
use crate::failure::{Failure, Result};
use crate::plan::{Plan, Step};

/// The `inputs` of the provenance: the experiment file, and then each file or folder that a point reads.
pub(super) struct Fingerprints(Vec<Value>);

impl Fingerprints {
    pub(super) fn of(plan: &Plan) -> Result<Self> {
        let of_input = |input: &Listing| {
            let mut fingerprint = dated(&input.path);
            let unreadable = |error| Failure::BadInput(format!("cannot read {}: {error}", input.path.display()));
            fingerprint["name"] = input.name.clone().into();
            fingerprint["checksum"] = format!("{:016x}", checksum(input).map_err(unreadable)?).into();
            Ok(fingerprint)
        };
        let inputs = read_by(&plan.steps).into_values().map(of_input);
        [Ok(dated(&plan.path))].into_iter().chain(inputs).collect::<Result<_>>().map(Self)
    }

    pub(super) fn to_json(&self) -> Value {
        self.0.clone().into()
    }

    /// The name of an input of these steps that is not what the latest run in the provenance found.
    pub(super) fn first_changed<'a>(&self, provenance: &Value, steps: &'a [Step]) -> Option<&'a str> {
        let latest = provenance["resumed"].as_array().and_then(|runs| runs.last()).unwrap_or(provenance);
        let earlier = latest["inputs"].as_array()?;
        read_by(steps).into_keys().find(|&name| {
            let now = self.0.iter().find(|now| now["name"] == name).expect("the steps are the plan's");
            if let Some(before) = earlier.iter().find(|before| before["name"] == name) {
                return before["checksum"] != now["checksum"];
            }
            // Format 1 has only paths, sizes and dates, and a date changes when a project is copied.
            let is_this = |before: &&Value| before["path"].as_str().is_some_and(|path| Path::new(path).ends_with(name));
            let mut candidates = earlier.iter().filter(is_this).peekable();
            candidates.peek().is_some() && candidates.all(|before| before["bytes"] != now["bytes"])
        })
    }
}

fn read_by(steps: &[Step]) -> BTreeMap<&str, &Listing> {
    steps.iter().flat_map(|step| &step.inputs).map(|input| (input.name.as_str(), &**input)).collect()
}

fn dated(path: &Path) -> Value {
    let file = path.metadata().ok();
    let modified = file.as_ref().and_then(|file| file.modified().ok());
    json!({
        "path": path.display().to_string(),
        "bytes": file.filter(|file| file.is_file()).map(|file| file.len()),
        "modified": modified.map(|time| chrono::DateTime::<chrono::Utc>::from(time).to_rfc3339()),
    })
}

/// Of the contents of all parts in their order, which is all that decides the rows.
fn checksum(input: &Listing) -> io::Result<u64> {
    const BLOCK_BYTES: usize = 16 << 20;
    let of_blocks = |part| -> io::Result<Vec<u64>> {
        // SAFETY: an input must not change while it is in use, and nothing here writes to one.
        let bytes = unsafe { memmap2::Mmap::map(&File::open(part)?) }?;
        Ok(bytes.par_chunks(BLOCK_BYTES).map(XxHash3_64::oneshot).collect())
    };
    let blocks = input.parts.par_iter().map(of_blocks).collect::<io::Result<Vec<_>>>()?.concat();
    Ok(XxHash3_64::oneshot(bytemuck::cast_slice(&blocks)))
}
