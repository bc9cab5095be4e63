//! Results as a table for people. Each point has a row of figures, and its details below that.

use unicode_width::UnicodeWidthStr;

use crate::results::Record;
use crate::text;

const HEADER: [&str; 7] = ["on", "median", "spread", "rows/s", "GB/s", "ceiling", "status"];
/// Of a table that goes to no terminal.
const USUAL_WIDTH: u16 = 100;
const GAP: &str = "  ";
const INDENT: &str = "    ";

type Figures = [String; HEADER.len()];

pub(super) fn render(records: &[Record]) -> String {
    let width = usize::from(text::terminal_width().unwrap_or(USUAL_WIDTH));
    let rows = records.iter().map(|record| (record.label(), figures(record), details(record)));
    let rows = Vec::from_iter([("point".to_owned(), HEADER.map(str::to_owned), Vec::new())].into_iter().chain(rows));
    let widths: [_; HEADER.len()] =
        std::array::from_fn(|column| rows.iter().map(|row| row.1[column].width()).max().unwrap_or(0));
    let room = width.saturating_sub(widths.iter().map(|width| GAP.len() + width).sum());
    let label_width = rows.iter().map(|row| row.0.width()).max().unwrap_or(0).min(room);

    let mut lines = Vec::new();
    for (label, figures, details) in &rows {
        // A label that is too long for its column has lines of its own.
        let label = if label.width() <= label_width {
            label.as_str()
        } else {
            lines.extend(text::wrap(label, |line| line.width() <= width));
            ""
        };
        let cells = figures.iter().zip(widths).map(|(figure, width)| format!("{GAP}{figure:>width$}"));
        lines.push(format!("{label}{}{}", " ".repeat(label_width - label.width()), String::from_iter(cells)));
        let fits = |line: &str| INDENT.len() + line.width() <= width;
        let details = details.iter().flat_map(|words| text::wrap_words(words.iter().map(String::as_str), fits));
        lines.extend(details.map(|line| format!("{INDENT}{line}")));
    }
    lines.join("\n")
}

fn figures(record: &Record) -> Figures {
    let Some(measured) = &record.measurement else {
        return ["", "", "", "", "", "", record.outcome()].map(str::to_owned);
    };
    [
        measured.devices.clone(),
        text::time(measured.seconds.median),
        measured.seconds.spread.map(text::percent).unwrap_or_default(),
        text::count(measured.rows_per_second()),
        if measured.counts_bytes() { format!("{:.1}", measured.bytes_per_second() / 1e9) } else { String::new() },
        measured.ceiling.as_ref().map(|ceiling| format!("{:.0}%", 100.0 * ceiling.share)).unwrap_or_default(),
        record.outcome().to_owned(),
    ]
}

/// Each is a list of what should not be broken between lines.
fn details(record: &Record) -> Vec<Vec<String>> {
    let Some(measured) = &record.measurement else { return Vec::new() };
    let phases = measured.phases.iter().map(|phase| format!("{} {}", phase.name, text::time(phase.seconds)));
    let details = [
        ("result:", Some(text::pairs(&measured.result)), " "),
        ("phases:", Some(Vec::from_iter(phases).join(", ")).filter(|_| measured.phases.len() > 1), ", "),
        ("fallback:", measured.fallback.clone(), " "),
        ("over the ceiling:", measured.ceiling.as_ref().and_then(|ceiling| ceiling.reason.clone()), " "),
    ];
    let words = |(name, detail, separator): (&str, Option<String>, &str)| {
        let detail = text::printable(&detail.filter(|it| !it.is_empty())?);
        Some([name].into_iter().chain(detail.split_inclusive(separator)).map(|word| word.trim().to_owned()).collect())
    };
    details.into_iter().filter_map(words).collect()
}
