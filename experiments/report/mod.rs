//! `crosslane report`: one page that needs no network and no script.

mod axes;
mod breakdown;
mod figure;
mod throughput;
mod timeline;

use std::path::Path;

use base64::prelude::*;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

use self::figure::Figure;
use crate::failure::{Failure, Result};
use crate::results::{REPORT, Record, Stored, Timelines};
use crate::{text, whole_file};

/// Of each kind for one experiment, so that a browser can open the page of any sweep.
const MOST_FIGURES: usize = 24;
const MOST_TABLE_ROWS: usize = 1000;

/// The points of one experiment, each with its place in the folder.
struct Experiment<'a> {
    name: &'a str,
    points: Vec<(usize, &'a Record)>,
    /// The parameters that are not the same in all.
    axes: Vec<&'a String>,
}

pub(crate) fn report(folder: &Path) -> Result<()> {
    let path = folder.join(REPORT);
    whole_file::write(&path, page(folder, &format!("Crosslane: {}", folder.display()))?)?;
    text::print(path.display())
}

/// The HTML of the report on a folder of results.
pub fn page(folder: &Path, title: &str) -> Result<String> {
    let stored = Stored::read(folder)?;
    let timelines = stored.timelines()?;
    let sections = experiments(&stored.records).into_iter().map(|experiment| experiment.section(&timelines));
    let sections = sections
        .collect::<figure::Result<Vec<_>>>()
        .map_err(|error| Failure::Failed(format!("cannot plot: {error}")))?;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                (provenance(&stored.provenance))
                @for section in sections { (section) }
            }
        }
    };
    Ok(page.into_string())
}

fn experiments(records: &[Record]) -> Vec<Experiment<'_>> {
    let groups = group(records.iter().enumerate(), |(_, record)| record.experiment.clone());
    Vec::from_iter(groups.into_iter().map(|(_, points)| {
        let (first, keys) = (points[0].1, points.iter().flat_map(|(_, record)| record.parameters.keys()));
        let mut axes = Vec::from_iter(group(keys, |key| (*key).clone()).into_iter().map(|(_, same)| same[0]));
        axes.retain(|&key| points.iter().any(|(_, record)| record.parameters.get(key) != first.parameters.get(key)));
        Experiment { name: &first.experiment, points, axes }
    }))
}

/// In the order in which the names first come.
fn group<T>(items: impl IntoIterator<Item = T>, name: impl Fn(&T) -> String) -> Vec<(String, Vec<T>)> {
    let (mut places, mut groups) = (std::collections::HashMap::new(), Vec::new());
    for item in items {
        let place = *places
            .entry(name(&item))
            .or_insert_with_key(|name| (groups.len(), groups.push((name.clone(), Vec::new()))).0);
        groups[place].1.push(item);
    }
    groups
}

impl Experiment<'_> {
    /// What tells a point from the others, but for one axis.
    fn label(&self, record: &Record, without: Option<&String>) -> String {
        text::pairs(record.parameters.iter().filter(|(key, _)| self.axes.contains(key) && Some(*key) != without))
    }

    fn label_or_name(&self, record: &Record) -> String {
        Some(self.label(record, None)).filter(|label| !label.is_empty()).unwrap_or_else(|| text::printable(self.name))
    }

    fn section(&self, timelines: &Timelines) -> figure::Result<Markup> {
        let mut timelines = self.points.iter().filter_map(|(index, record)| {
            let spans = timelines.get(index).filter(|spans| !spans.is_empty() && record.trusted().is_some())?;
            Some((self.label_or_name(record), spans))
        });
        let drawn =
            timelines.by_ref().take(MOST_FIGURES).map(|(label, spans)| Ok((timeline::draw(&label, spans)?, label)));
        let drawn = drawn.collect::<figure::Result<Vec<_>>>()?;
        Ok(html! {
            section {
                h2 { (self.name) }
                (self.figures("Throughput", throughput::figures(self))?)
                (self.figures("Phases", breakdown::phases(self))?)
                (self.figures("Workers", breakdown::workers(self))?)
                @if !drawn.is_empty() { h3 { "Timelines" } }
                @for (index, (figure, label)) in drawn.iter().enumerate() {
                    details open[index == 0] { summary { (label) } (self.embed(figure, "timeline", index)) }
                }
                @if timelines.next().is_some() {
                    p { "The other points' timelines are in " code { "timelines.jsonl" } "." }
                }
                (self.table())
            }
        })
    }

    fn figures(&self, kind: &str, mut figures: impl Iterator<Item = figure::Result<Figure>>) -> figure::Result<Markup> {
        let shown = figures.by_ref().take(MOST_FIGURES).collect::<figure::Result<Vec<_>>>()?;
        Ok(html! {
            @if !shown.is_empty() { h3 { (kind) } }
            @for (index, figure) in shown.iter().enumerate() { (self.embed(figure, kind, index)) }
            @if figures.next().is_some() {
                p { "More plots than these are left out. " code { "results.csv" } " has every point." }
            }
        })
    }

    fn embed(&self, Figure { svg, caption }: &Figure, kind: &str, index: usize) -> Markup {
        let name =
            format!("{}-{kind}-{}.svg", self.name.replace(|letter: char| !letter.is_alphanumeric(), "-"), index + 1);
        let link = format!("data:image/svg+xml;base64,{}", BASE64_STANDARD.encode(svg));
        html! {
            figure {
                (PreEscaped(svg))
                figcaption { (caption) " " a download=(name.to_lowercase()) href=(link) { "Save as SVG" } }
            }
        }
    }

    fn table(&self) -> Markup {
        const HEADINGS: [&str; 8] = ["parameters", "on", "median", "spread", "rows/s", "ceiling", "result", "status"];
        let figures = |record: &Record| {
            record.measurement.as_ref().map(|measured| {
                let ceiling = measured
                    .ceiling
                    .as_ref()
                    .map(|ceiling| format!("{} of {}", text::percent(ceiling.share), ceiling.name));
                let [time, spread] = [text::time(measured.seconds.median), text::percent(measured.seconds.spread)];
                [
                    measured.devices.clone(),
                    time,
                    spread,
                    text::count(measured.rows_per_second()),
                    ceiling.unwrap_or_default(),
                ]
            })
        };
        html! {
            h3 { "Points" }
            table {
                tr { @for name in HEADINGS { th { (name) } } }
                @for (_, record) in self.points.iter().take(MOST_TABLE_ROWS) {
                    @let warnings = record.measurement.iter().flat_map(|measured| &measured.warnings);
                    tr class=(record.status) {
                        td { (text::pairs(&record.parameters)) }
                        @for cell in figures(record).unwrap_or_default() { td.figure { (cell) } }
                        td { @if let Some(measured) = &record.measurement { (text::pairs(&measured.result)) } }
                        td {
                            @if record.verified == Some(true) { "verified" } @else { (record.status) }
                            @for note in record.reason.iter().chain(warnings) { small { (note) } }
                        }
                    }
                }
            }
            @if self.points.len() > MOST_TABLE_ROWS { p { code { "results.csv" } " has the rest." } }
        }
    }
}

fn provenance(all: &Value) -> Markup {
    let known = |value: &Value| (!value.is_null()).then(|| text::value(value));
    let count = |list: &Value| list.as_array().map(|list| list.len().to_string());
    let gpus =
        all["gpus"].as_array().map(|gpus| Vec::from_iter(gpus.iter().map(|gpu| text::value(&gpu["name"]))).join(", "));
    let facts = [
        ("date", known(&all["date"])),
        ("revision", known(&all["revision"])),
        ("host", known(&all["host"])),
        ("CPU", known(&all["cpu"])),
        ("threads", count(&all["topology"]["workers"])),
        ("nodes", count(&all["topology"]["nodes"])),
        ("GPUs", gpus.filter(|names| !names.is_empty())),
        ("driver", known(&all["driver"]["version"])),
        ("NVRTC", known(&all["nvrtc"])),
        ("transparent huge pages", known(&all["huge_pages"]["transparent"])),
    ];
    html! { dl { @for (name, fact) in facts { @if let Some(fact) = fact { div { dt { (name) } dd { (fact) } } } } } }
}
