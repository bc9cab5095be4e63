//! The points that a command line chooses from a file, each checked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{ExperimentFile, Point};
use crate::data::{Footprint, Listing};
use crate::failure::{Failure, Result};
use crate::whole_file::real_path;
use crate::workloads::Operators;

#[derive(clap::Args)]
pub(crate) struct Choice {
    /// The experiment file
    pub(crate) file: PathBuf,
    /// Set a key in every experiment, such as devices=cpu or right.rows=2^20
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub(crate) settings: Vec<String>,
    /// Take only the experiment of this name
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
    /// Take only every N-th point, starting with the I-th, such as 1/4
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<(usize, usize)>,
}

pub(crate) fn parse_shard(text: &str) -> Result<(usize, usize), &'static str> {
    let numbers =
        text.split_once('/').and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
    numbers.filter(|(index, count)| (1..=*count).contains(index)).ok_or("expected I/N, with I from 1 to N")
}

pub(crate) struct Plan {
    pub(crate) path: PathBuf,
    pub(crate) file: ExperimentFile,
    pub(crate) steps: Vec<Step>,
}

pub(crate) struct Step {
    pub(crate) point: Point,
    pub(crate) timeout: Option<Duration>,
    pub(crate) inputs: Vec<Arc<Listing>>,
    pub(crate) output: Option<PathBuf>,
    /// The earlier steps whose outputs it reads. Its operator's keys can be checked only once those have run.
    pub(crate) writers: Vec<usize>,
    /// It is not known while an input has yet to be written. An error says why the point is bound to be skipped.
    pub(crate) footprint: Result<Option<Footprint>, String>,
}

impl Step {
    /// `outputs` has the real path of each earlier step's output, with that step's number.
    fn new(point: Point, outputs: &BTreeMap<PathBuf, usize>, operators: &Operators) -> Result<Self> {
        let writers_of = |name: &str| {
            let input = real_path(&point.folder.join(name));
            let within = outputs.range(input.clone()..).take_while(|(output, _)| output.starts_with(&input));
            Vec::from_iter(within.map(|(_, &writer)| writer))
        };
        let (mut writers, mut others) = (Vec::new(), Vec::new());
        for name in point.file_names() {
            match writers_of(&name) {
                own if own.is_empty() => others.push(name),
                own => writers.extend(own),
            }
        }
        let checked = if writers.is_empty() {
            operators
                .parse(&point)
                .map(|(common, workload)| (workload.files(), Some(workload.footprint(&common)), common))
        } else {
            let inputs = others.iter().map(|name| Arc::new(Listing::leniently(&point.folder, name))).collect();
            operators.choose(&point).map(|(common, _)| (inputs, None, common))
        };
        match checked {
            Ok((inputs, footprint, common)) => {
                let (timeout, output) = (common.timeout, common.output.map(|output| output.path));
                Ok(Self { point, timeout, inputs, output, writers, footprint: Ok(footprint) })
            }
            Err(Failure::Skipped(reason) | Failure::OutOfMemory(reason)) => {
                Ok(Self { point, timeout: None, inputs: Vec::new(), output: None, writers, footprint: Err(reason) })
            }
            Err(failure) => Err(failure),
        }
    }
}

impl Plan {
    pub(crate) fn new(choice: &Choice, operators: &Operators) -> Result<Self> {
        let (file, (index, count)) =
            (ExperimentFile::read(&choice.file, &choice.settings)?, choice.shard.unwrap_or((1, 1)));
        let points = file.points(choice.only.as_deref())?;
        let mut plan = Self { path: choice.file.clone(), file, steps: Vec::new() };
        let mut outputs = BTreeMap::new();
        for point in points.into_iter().skip(index - 1).step_by(count) {
            let step = Step::new(point, &outputs, operators)?;
            outputs.extend(step.output.iter().map(|path| (real_path(path), plan.steps.len())));
            plan.steps.push(step);
        }
        Ok(plan)
    }

    /// The outputs that later steps read.
    pub(crate) fn handed_on(&self) -> impl Iterator<Item = &PathBuf> {
        self.steps.iter().flat_map(|step| &step.writers).flat_map(|&writer| &self.steps[writer].output)
    }

    /// What any point of the file reads, be it chosen or not.
    pub(crate) fn all_inputs(&self) -> Result<Vec<Listing>> {
        let points = self.file.points(None)?;
        let names =
            BTreeSet::from_iter(points.iter().flat_map(|point| point.file_names().map(|name| (&point.folder, name))));
        Ok(names.into_iter().map(|(folder, name)| Listing::leniently(folder, &name)).collect())
    }

    /// An experiment file that has just these points.
    pub(crate) fn resolved(&self) -> String {
        self.file.resolved(&Vec::from_iter(self.steps.iter().map(|step| &step.point)))
    }
}
