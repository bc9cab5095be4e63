//! Results as a table for people.

use crate::results::{Record, Status};
use crate::text;

const HEADER: &[&str] = &[
    "experiment",
    "parameters",
    "on",
    "median",
    "spread",
    "rows/s",
    "GB/s",
    "of ceiling",
    "phases",
    "result",
    "status",
];

pub(super) fn render(records: &[Record]) -> String {
    text::table(HEADER, 3..7, records.iter().map(row))
}

fn row(record: &Record) -> Vec<String> {
    let status = match (record.status, record.verified) {
        (Status::Ok, Some(true)) => "verified".to_owned(),
        (status, _) => status.to_string(),
    };
    let measured = record.measurement.as_ref().map(|measured| {
        let phases = measured.phases.iter().map(|phase| format!("{} {}", phase.name, text::time(phase.seconds)));
        let ceiling =
            measured.ceiling.as_ref().map(|ceiling| format!("{:.0}% {}", 100.0 * ceiling.share, ceiling.name));
        [
            format!("{}{}", measured.devices, if measured.fallback.is_some() { " (fallback)" } else { "" }),
            text::time(measured.seconds.median),
            text::percent(measured.seconds.spread),
            text::count(measured.rows_per_second()),
            format!("{:.1}", measured.bytes_per_second() / 1e9),
            ceiling.unwrap_or_default(),
            Vec::from_iter(phases).join(", "),
            text::pairs(&measured.result),
        ]
    });
    let named = [text::printable(&record.experiment), text::pairs(&record.parameters)];
    named.into_iter().chain(measured.unwrap_or_default()).chain([status]).collect()
}
