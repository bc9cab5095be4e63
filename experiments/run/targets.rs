//! Checks the files that a run will write, before it runs anything.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use crate::data::{Format, Listing};
use crate::failure::{Failure, Result};
use crate::plan::Plan;
use crate::whole_file;

pub(crate) struct Targets {
    /// Of the chosen points.
    inputs: Places,
    /// Of every point in the file. One that was left out may read what a chosen one writes, so these may be created.
    all_inputs: Places,
    /// With what writes each.
    taken: HashMap<PathBuf, String>,
}

/// Where some inputs really are.
#[derive(Default)]
struct Places {
    files: HashSet<PathBuf>,
    folders: HashSet<PathBuf>,
}

impl Places {
    fn of<'a>(inputs: impl Iterator<Item = &'a Listing>) -> Self {
        let (mut places, mut seen) = (Self::default(), HashSet::new());
        for input in inputs.filter(|input| seen.insert(&input.path)) {
            places.files.extend(input.parts.iter().chain([&input.path]).map(|path| real(path)));
            places.folders.extend(input.folders.iter().cloned());
        }
        places
    }

    /// Whether a file is one of the inputs, or would become a part of one.
    fn include(&self, real: &Path) -> bool {
        let is_in_folder = real.ancestors().any(|folder| self.folders.contains(folder));
        self.files.contains(real) || (is_in_folder && Format::of(real) == Ok(Format::Parquet))
    }
}

impl Targets {
    /// With the plan's outputs.
    pub(crate) fn of(plan: &Plan) -> Result<Self> {
        let mut inputs = Places::of(plan.steps.iter().flat_map(|step| &step.inputs).map(|input| &**input));
        inputs.files.insert(real(&plan.path));
        let mut targets = Self { inputs, all_inputs: Places::of(plan.all_inputs()?.iter()), taken: HashMap::new() };
        for step in &plan.steps {
            step.output
                .iter()
                .try_for_each(|path| targets.add(&format!("the `output` of `{}`", step.point.label()), path))?;
        }
        Ok(targets)
    }

    /// With no outputs yet.
    pub(crate) fn sparing(inputs: &[std::sync::Arc<Listing>]) -> Self {
        Self {
            inputs: Places::of(inputs.iter().map(|input| &**input)),
            all_inputs: Places::default(),
            taken: HashMap::new(),
        }
    }

    pub(crate) fn add(&mut self, writer: &str, path: &Path) -> Result<()> {
        let (real, refuse) =
            (real(path), |cause: &str| Err(Failure::BadInput(format!("{writer} is {}, {cause}", path.display()))));
        if self.inputs.include(&real) || (self.all_inputs.include(&real) && real.exists()) {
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
    pub(crate) fn prepare<'a>(files: impl Iterator<Item = (&'a PathBuf, bool)>) -> Result<()> {
        let mut tried = HashSet::new();
        for (path, may_replace) in files {
            let refuse =
                |cause: &dyn std::fmt::Display| Failure::BadInput(format!("cannot write {}: {cause}", path.display()));
            if path.metadata().is_ok_and(|existing| !existing.is_file()) {
                return Err(refuse(&"it exists, and is no plain file"));
            }
            if !may_replace && path.symlink_metadata().is_ok() {
                return Err(whole_file::exists_already(path));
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
