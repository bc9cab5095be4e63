//! `crosslane run`.

mod child;
mod folder;
mod record;
mod table;

use std::path::PathBuf;

use self::child::Child;
pub(crate) use self::child::serve;
use self::folder::Folder;
use self::record::{Record, Status};
use crate::cli::print;
use crate::failure::{Failure, Result};
use crate::{config, workloads};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The experiment file
    file: PathBuf,
    /// Set a key in every experiment, such as devices=cpu or right.rows=2^20
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Run only the experiment of this name
    #[arg(long, value_name = "NAME")]
    only: Option<String>,
    /// Print a line of JSON for each point, in place of the table
    #[arg(long)]
    json: bool,
    /// Keep the results in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace the results that are already in that folder
    #[arg(long)]
    overwrite: bool,
    /// Run each point once, with NVTX ranges, between profiler start and stop
    #[arg(long)]
    profile: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let text = config::read(&options.file)?;
    let points = config::points(&options.file, &text, &options.settings, options.only.as_deref())?;
    let timeouts = points.iter().map(|point| Ok(workloads::parse(point)?.0.timeout)).collect::<Result<Vec<_>>>()?;
    let mut folder = options
        .out
        .as_deref()
        .map(|path| Folder::create(path, options.overwrite, &text, &options.settings))
        .transpose()?;

    let (mut child, mut records) = (Child::new(options.profile), Vec::new());
    let finished: Result<()> = points.iter().zip(timeouts).enumerate().try_for_each(|(index, (point, timeout))| {
        eprintln!(
            "[{}/{}] {} {}",
            index + 1,
            points.len(),
            table::printable(&point.experiment),
            table::parameters(&point.parameters)
        );
        let record = Record::new(point, child.run(point, timeout))?;
        if let Some(reason) = &record.reason {
            eprintln!("{}: {reason}", record.status);
        }
        folder.iter_mut().try_for_each(|folder| folder.append(&record))?;
        if options.json {
            print(record.to_json())?;
        }
        records.push(record);
        Ok(())
    });
    if !options.json && !records.is_empty() {
        print(table::render(&records))?;
    }
    finished?;

    let count = |status| records.iter().filter(|record| record.status == status).count();
    match (count(Status::Ok), count(Status::Failed)) {
        (0, 0) => Err(Failure::Failed("every point was skipped".to_owned())),
        (_, 0) => Ok(()),
        (_, failed) => Err(Failure::Failed(format!("{failed} of {} points failed", records.len()))),
    }
}
