//! Checks the files that a run will write, before it runs anything.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::data::{Format, Listing};
use crate::failure::{Failure, Result};
use crate::plan::Plan;
use crate::whole_file::{self, real_path};

#[derive(Default)]
pub(crate) struct Targets {
    /// Of the chosen points.
    inputs: Places,
    /// Of every point in the file. One that was left out may read what a chosen one writes, so these may be created.
    all_inputs: Places,
    /// What chosen points write for later ones, and so may replace.
    handed_on: HashSet<PathBuf>,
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
            places.files.extend(input.parts.iter().chain([&input.path]).map(|path| real_path(path)));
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
        inputs.files.insert(real_path(&plan.path));
        let (all_inputs, handed_on) = (Places::of(plan.all_inputs()?.iter()), plan.handed_on().map(|it| real_path(it)));
        let mut targets = Self { inputs, all_inputs, handed_on: handed_on.collect(), taken: HashMap::new() };
        for step in &plan.steps {
            step.output
                .iter()
                .try_for_each(|path| targets.add(&format!("the `output` of `{}`", step.point.label()), path))?;
        }
        Ok(targets)
    }

    /// With no outputs yet.
    pub(crate) fn sparing(inputs: &[std::sync::Arc<Listing>]) -> Self {
        Self { inputs: Places::of(inputs.iter().map(|input| &**input)), ..Self::default() }
    }

    pub(crate) fn add(&mut self, writer: &str, path: &Path) -> Result<()> {
        let (real, refuse) =
            (real_path(path), |cause: &str| Err(Failure::BadInput(format!("{writer} is {}, {cause}", path.display()))));
        let is_of_another = self.all_inputs.include(&real) && real.exists() && !self.handed_on.contains(&real);
        if self.inputs.include(&real) || is_of_another {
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
