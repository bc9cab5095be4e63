//! The report's table of an experiment's points, and its list of facts about the machine.

use maud::{Markup, html};
use serde_json::Value;

use crate::measure::Measurement;
use crate::results::Record;
use crate::text;

const MOST_ROWS: usize = 1000;
const FIGURES: [&str; 6] = ["on", "median", "spread", "rows/s", "ceiling", "GPU energy"];

pub(super) fn points(records: &[&Record]) -> Markup {
    let rows = Vec::from_iter(
        records.iter().take(MOST_ROWS).map(|it| (it, it.measurement.as_ref().map(figures).unwrap_or_default())),
    );
    let filled = Vec::from_iter((0..FIGURES.len()).filter(|&column| rows.iter().any(|row| !row.1[column].is_empty())));
    html! {
        table {
            tr { th { "parameters" } @for &column in &filled { th.figure { (FIGURES[column]) } } th { "result" } th { "status" } }
            @for (record, figures) in &rows {
                tr class=(record.status) {
                    td { (text::pairs(&record.parameters)) }
                    @for &column in &filled { td.figure { (figures[column]) } }
                    td { @if let Some(measured) = &record.measurement { (text::pairs(&measured.result)) } }
                    td { span.name { (record.outcome()) } @for note in notes(record) { small { (note) } } }
                }
            }
        }
        @if records.len() > MOST_ROWS { p { code { "results.csv" } " has the rest." } }
    }
}

fn figures(measured: &Measurement) -> [String; FIGURES.len()] {
    let ceiling =
        measured.ceiling.as_ref().map(|ceiling| format!("{} of {}", text::percent(ceiling.share), ceiling.name));
    [
        measured.devices.clone(),
        text::time(measured.seconds.median),
        measured.seconds.spread.filter(|_| measured.seconds.samples.len() > 1).map(text::percent).unwrap_or_default(),
        text::count(measured.rows_per_second()),
        ceiling.unwrap_or_default(),
        measured.energy.map(|energy| format!("{} J", super::chart::number(energy.joules))).unwrap_or_default(),
    ]
}

fn notes(record: &Record) -> Vec<String> {
    let measured = record.measurement.iter();
    let reasons = measured.clone().filter_map(|measured| measured.ceiling.as_ref()?.reason.as_ref());
    let warnings = record.reason.iter().chain(measured.flat_map(|measured| &measured.warnings)).cloned();
    warnings.chain(reasons.map(|reason| format!("over the ceiling, since {reason}"))).collect()
}

pub(super) fn provenance(all: &Value) -> Markup {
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
