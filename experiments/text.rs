//! Numbers and names, as people read them.

use std::fmt::Display;
use std::io::Write;

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use serde_json::Value;

use crate::failure::{Failure, Result};

/// Prints a result. Unlike `println!`, it does not panic when a pipe has closed.
pub fn print(text: impl Display) -> Result<()> {
    writeln!(std::io::stdout(), "{text}").map_err(|error| Failure::Unwritable(format!("standard output: {error}")))
}

/// Says something on standard error. Unlike `eprintln!`, it goes on if that is closed or full.
pub(crate) fn say(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// Whether a spreadsheet would run a cell with this text. A number with a sign is no formula.
pub(crate) fn is_formula(cell: &str) -> bool {
    let begins_as_one = cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']);
    begins_as_one && !cell.parse().is_ok_and(f64::is_finite)
}

/// Lines of cells as a CSV file, in which text that a spreadsheet would run has a `'` before it.
pub(crate) fn csv(lines: impl IntoIterator<Item = Vec<String>>) -> Vec<u8> {
    let (mut writer, inert) =
        (
            csv::Writer::from_writer(Vec::new()),
            |cell: String| if is_formula(&cell) { format!("'{cell}") } else { cell },
        );
    for line in lines {
        writer.write_record(line.into_iter().map(inert)).expect("a vector takes every line");
    }
    writer.into_inner().expect("a vector takes every line")
}

/// The columns of the terminal that shows the results, or as many as `COLUMNS` says.
pub(crate) fn terminal_width() -> Option<u16> {
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    asked.or_else(|| Some(console::Term::stdout().size_checked()?.1)).filter(|&columns| columns > 0)
}

/// Breaks text into lines that fit. It breaks at spaces, and within a word only if that fits no line.
pub(crate) fn wrap(text: &str, fits: impl Fn(&str) -> bool) -> Vec<String> {
    wrap_words(text.split_whitespace(), fits)
}

/// The same for words that may have spaces of their own.
pub(crate) fn wrap_words<'a>(words: impl Iterator<Item = &'a str>, fits: impl Fn(&str) -> bool) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), String::new());
    for word in words {
        if !line.is_empty() && fits(&format!("{line} {word}")) {
            line.push(' ');
        } else if !line.is_empty() {
            lines.push(std::mem::take(&mut line));
        }
        for letter in word.chars() {
            if !line.is_empty() && !fits(&format!("{line}{letter}")) {
                lines.push(std::mem::take(&mut line));
            }
            line.push(letter);
        }
    }
    lines.extend(Some(line).filter(|line| !line.is_empty()));
    lines
}

/// The columns of `numbers` go to the right.
pub(crate) fn table(
    header: &[&str],
    numbers: std::ops::Range<usize>,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    if let Some(width) = terminal_width() {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
    }
    table
        .column_iter_mut()
        .take(numbers.end)
        .skip(numbers.start)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt()
}

/// Keeps a name from moving the terminal's cursor.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub(crate) fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(printable)).join("\n")
}

/// Text goes without its quotes.
pub(crate) fn value(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Such as `devices=gpu right.theta=0.5`.
pub(crate) fn pairs<'a>(values: impl IntoIterator<Item = (&'a String, &'a Value)>) -> String {
    printable(&Vec::from_iter(values.into_iter().map(|(key, given)| format!("{key}={}", value(given)))).join(" "))
}

const TIME_UNITS: &[(f64, &str)] = &[(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
const COUNT_UNITS: &[(f64, &str)] = &[(1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, " ")];

pub(crate) fn time(seconds: f64) -> String {
    scaled(seconds, TIME_UNITS)
}

pub(crate) fn count(count: f64) -> String {
    scaled(count, COUNT_UNITS)
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// The largest that fits, or else the last.
pub(crate) fn unit<'a>(value: f64, units: &[(f64, &'a str)]) -> (f64, &'a str) {
    *units.iter().find(|(size, _)| value >= *size).unwrap_or(&units[units.len() - 1])
}

/// With three significant digits.
fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (size, name) = unit(value, units);
    let places = [100.0, 10.0].iter().filter(|&&bound| value / size < bound).count();
    format!("{:.places$} {name}", value / size)
}
