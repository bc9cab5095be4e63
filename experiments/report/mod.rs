//! `crosslane report`: one page that needs no network and no script, and each of its figures as files.
//!
//! ```text
//! Plot + Points ── figure ──> Chart ── chart ──> Drawing ── drawing ──> SVG, PDF
//! ```

mod chart;
mod dimension;
mod drawing;
mod figure;
mod metric;
mod page;
mod points;
mod queries;
mod tables;
mod timeline;
mod usual;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::Value;

use self::page::{Content, Page};
use self::points::Point;
use crate::config::ExperimentFile;
use crate::config::plot::Plot;
use crate::failure::{Failure, Result};
use crate::results::{FIGURES, REPORT, Stored};
use crate::{text, whole_file};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folder of results
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Draw the plots of this file, in place of those that the experiments had when they ran
    #[arg(long, value_name = "FILE.toml")]
    plots: Option<PathBuf>,
}

pub(crate) fn report(Options { folder, plots }: &Options) -> Result<()> {
    let (mut page, plots) = (Page::new(true), plots.as_deref().map(ExperimentFile::read_plots).transpose()?);
    let html = render(&mut page, folder, &format!("Crosslane: {}", folder.display()), plots)?;
    page.warnings.iter().for_each(|warning| text::say(format_args!("warning: {}", text::printable(warning))));
    let figures = folder.join(FIGURES);
    for figure in page.figures {
        std::fs::create_dir_all(&figures).map_err(|error| Failure::unwritable(&figures, error))?;
        let write = |format, content| whole_file::write(&figures.join(&figure.name).with_extension(format), content);
        write("svg", figure.drawing.to_svg().into_string().into_bytes())?;
        write("pdf", figure.drawing.to_pdf())?;
        write("csv", text::csv(figure.numbers))?;
    }
    whole_file::write(&folder.join(REPORT), html)?;
    text::print(folder.join(REPORT).display())
}

/// The HTML of the report on a folder of results.
pub fn page(folder: &Path, title: &str) -> Result<String> {
    render(&mut Page::new(false), folder, title, None)
}

fn render(page: &mut Page, folder: &Path, title: &str, asked: Option<Vec<Plot>>) -> Result<String> {
    let stored = Stored::read(folder)?;
    let (config, records) = (stored.config()?, &stored.records);
    let unswept = HashMap::<_, _>::from_iter(config.iter().flat_map(ExperimentFile::unswept_keys));
    let points = Vec::from_iter(records.iter().enumerate().filter_map(|(index, record)| {
        let unswept = unswept.get(&record.experiment).unwrap_or(&Value::Null);
        Some(Point { index, record, measured: record.trusted()?, unswept })
    }));

    let ran = Vec::from_iter(records.iter().map(|it| it.experiment.as_str()).unique());
    let names =
        Vec::from_iter(ran.iter().copied().chain(unswept.keys().map(String::as_str).filter(|it| !ran.contains(it))));
    let keys_of = |name: &str| {
        let swept = records.iter().filter(|it| it.experiment == name).flat_map(|it| it.parameters.keys().cloned());
        swept.chain(config.iter().flat_map(|config| config.keys_set_in(name))).collect()
    };
    asked.iter().flatten().try_for_each(|plot| plot.check(&names, keys_of))?;
    let mut plots = asked.or(config.map(|config| config.plots)).unwrap_or_default();
    plots.retain(|plot| ran.iter().any(|name| plot.covers(name)));
    let (provenance, timelines) = (&stored.provenance, &stored.timelines()?);
    page.render(&Content { title, provenance, records, points: &points, timelines, plots: &plots })
}
