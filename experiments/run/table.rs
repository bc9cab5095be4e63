//! Results as a table for people.

use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Map, Value};

use super::record::{Record, Status};

pub(super) fn render(records: &[Record]) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header([
        "experiment",
        "parameters",
        "on",
        "median",
        "rows/s",
        "GB/s",
        "of ceiling",
        "phases",
        "result",
        "status",
    ]);
    table.add_rows(records.iter().map(row));
    table.column_iter_mut().skip(3).take(3).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

fn row(record: &Record) -> Vec<String> {
    let status = match (record.status, record.verified) {
        (Status::Ok, Some(true)) => "verified".to_owned(),
        (status, _) => status.to_string(),
    };
    let measured = record.measurement.as_ref().map(|measured| {
        let seconds = measured.seconds.median;
        let phases = measured.phases.iter().map(|phase| format!("{} {}", phase.name, time(phase.seconds)));
        [
            format!("{}{}", measured.devices, if measured.fallback.is_some() { " (fallback)" } else { "" }),
            time(seconds),
            scaled(measured.input_rows as f64 / seconds, &[(1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, " ")]),
            format!("{:.1}", measured.input_bytes as f64 / seconds / 1e9),
            measured
                .ceiling
                .as_ref()
                .map(|ceiling| format!("{:.0}% {}", 100.0 * ceiling.share, ceiling.name))
                .unwrap_or_default(),
            Vec::from_iter(phases).join(", "),
            measured.result.as_object().map(parameters).unwrap_or_default(),
        ]
    });
    let named = [printable(&record.experiment), parameters(&record.parameters)];
    named.into_iter().chain(measured.unwrap_or_default()).chain([status]).collect()
}

/// Such as `devices=gpu right.theta=0.5`.
pub(super) fn parameters(values: &Map<String, Value>) -> String {
    let pair = |(key, value): (&String, &Value)| {
        format!("{key}={}", value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    printable(&Vec::from_iter(values.iter().map(pair)).join(" "))
}

/// Keeps a name from moving the terminal's cursor.
pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn time(seconds: f64) -> String {
    scaled(seconds, &[(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")])
}

/// Three significant digits in the largest unit that fits, or else in the last.
fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (size, name) = units.iter().find(|(size, _)| value >= *size).unwrap_or(&units[units.len() - 1]);
    let value = value / size;
    format!(
        "{value:.*} {name}",
        if value >= 100.0 {
            0
        } else if value >= 10.0 {
            1
        } else {
            2
        }
    )
}
