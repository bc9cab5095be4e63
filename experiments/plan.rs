//! The points that a command line chooses from a file, each checked.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{ExperimentFile, Point};
use crate::data::{Footprint, Listing};
use crate::failure::{Failure, Result};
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
    /// Or why the point is bound to be skipped.
    pub(crate) footprint: Result<Footprint, String>,
}

impl Plan {
    pub(crate) fn new(choice: &Choice, operators: &Operators) -> Result<Self> {
        let (file, (index, count)) =
            (ExperimentFile::read(&choice.file, &choice.settings)?, choice.shard.unwrap_or((1, 1)));
        let points = file.points(choice.only.as_deref())?;
        let mut plan = Self { path: choice.file.clone(), file, steps: Vec::new() };
        for point in points.into_iter().skip(index - 1).step_by(count) {
            plan.steps.push(match operators.parse(&point) {
                Ok((common, workload)) => {
                    let inputs = workload.files();
                    let footprint = Ok(workload.footprint(&common));
                    Step {
                        point,
                        timeout: common.timeout,
                        inputs,
                        output: common.output.map(|output| output.path),
                        footprint,
                    }
                }
                Err(Failure::Skipped(reason) | Failure::OutOfMemory(reason)) => {
                    Step { point, timeout: None, inputs: Vec::new(), output: None, footprint: Err(reason) }
                }
                Err(failure) => return Err(failure),
            });
        }
        Ok(plan)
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
