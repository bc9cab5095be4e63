//! Checks the files that a run will write, before it runs anything.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use crate::failure::{Failure, Result};
use crate::plan::Plan;

pub(crate) struct Targets {
    inputs: HashSet<PathBuf>,
    /// With what writes each.
    taken: HashMap<PathBuf, String>,
}

impl Targets {
    /// With the plan's outputs.
    pub(crate) fn of(plan: &Plan) -> Result<Self> {
        let mut targets = Self { inputs: plan.inputs.iter().map(|input| real(input)).collect(), taken: HashMap::new() };
        for step in &plan.steps {
            step.output
                .iter()
                .try_for_each(|path| targets.add(&format!("the `output` of `{}`", step.point.label()), path))?;
        }
        Ok(targets)
    }

    pub(super) fn add(&mut self, writer: &str, path: &Path) -> Result<()> {
        let (real, refuse) =
            (real(path), |cause: &str| Err(Failure::BadInput(format!("{writer} is {}, {cause}", path.display()))));
        let is_part = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("parquet"));
        if real.ancestors().take(if is_part { usize::MAX } else { 1 }).any(|place| self.inputs.contains(place)) {
            return refuse("which is an input");
        }
        match self.taken.insert(real, writer.to_owned()) {
            Some(other) => {
                refuse(&format!("and so is {other}; under a sweep, name an axis in it, as in \"rows-{{devices}}.csv\""))
            }
            None => Ok(()),
        }
    }

    /// Makes the folders of some files, each of which may be allowed to replace an earlier one.
    pub(super) fn prepare<'a>(files: impl Iterator<Item = (&'a PathBuf, bool)>) -> Result<()> {
        let mut tried = HashSet::new();
        for (path, may_replace) in files {
            let refuse =
                |cause: &dyn std::fmt::Display| Failure::BadInput(format!("cannot write {}: {cause}", path.display()));
            if path.metadata().is_ok_and(|existing| !existing.is_file()) {
                return Err(refuse(&"it exists, and is no plain file"));
            }
            if !may_replace && path.symlink_metadata().is_ok() {
                return Err(refuse(&"it exists; pass --overwrite to replace it"));
            }
            let folder = Path::new(".").join(path.parent().unwrap_or(path));
            if tried.insert(folder.clone()) {
                std::fs::create_dir_all(&folder)
                    .and_then(|()| tempfile::tempfile_in(&folder))
                    .map_err(|error| refuse(&error))?;
            }
        }
        Ok(())
    }
}

/// With its links and its dots resolved, whether or not it exists yet.
fn real(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_default().components().fold(PathBuf::new(), |mut place, component| {
        match component {
            Component::ParentDir => _ = place.pop(),
            name => place.push(name),
        }
        place.canonicalize().unwrap_or(place)
    })
}
