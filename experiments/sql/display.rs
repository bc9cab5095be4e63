//! A query's rows, as a table of text or of HTML.

use std::io::{BufWriter, IsTerminal, Write};

use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{FieldRef, Fields};
use crosslane_sql::{Rows, types};
use maud::html;
use unicode_width::UnicodeWidthStr;

use crate::failure::{Failure, Result};
use crate::text::printable;

/// A terminal gets no more rows than this. Elsewhere these settle the widths, so that the rest can stream.
const FIRST_ROWS: usize = 1000;
/// A longer cell does not widen its column.
const MOST_WIDTH: usize = 120;

pub(super) fn print_rows(rows: &Rows) -> Result<()> {
    let shown = if std::io::stdout().is_terminal() { rows.head(FIRST_ROWS)? } else { rows.clone() };
    let rest = Some(rows.count() - shown.count()).filter(|&rest| rest > 0);
    let rest = rest.map(|rest| format!("… and {rest} more rows; --output writes them all"));
    let (mut out, batches) = (BufWriter::new(std::io::stdout().lock()), shown.batches()?);
    let written = lines(rows.schema().fields(), &batches).chain(rest).try_for_each(|line| writeln!(out, "{line}"));
    written.and_then(|()| out.flush()).map_err(|error| Failure::Unwritable(format!("standard output: {error}")))
}

/// The first so many rows in aligned columns, as `crosslane sql` prints them, and then the size of the whole.
pub fn as_text(rows: &Rows, most_rows: usize) -> Result<String> {
    let batches = rows.head(most_rows)?.batches()?;
    Ok(Vec::from_iter(lines(rows.schema().fields(), &batches).chain([size(rows, most_rows)])).join("\n"))
}

/// The same as HTML, with each column's type under its name.
pub fn as_html(rows: &Rows, most_rows: usize) -> Result<String> {
    let (fields, batches) = (rows.schema().fields(), rows.head(most_rows)?.batches()?);
    let style =
        |field: &FieldRef| if field.data_type().is_numeric() { "text-align: right" } else { "text-align: left" };
    let table = html! {
        table {
            thead { tr { @for field in fields {
                th style=(style(field)) { (field.name()) br; small { (types::plain(field.data_type())) } }
            } } }
            tbody { @for line in batches.iter().flat_map(cells) {
                tr { @for (cell, field) in line.iter().zip(fields) { td style=(style(field)) { (cell) } } }
            } }
        }
        small { (size(rows, most_rows)) }
    };
    Ok(table.into_string())
}

fn size(rows: &Rows, most_rows: usize) -> String {
    match rows.count() {
        1 => "1 row".to_owned(),
        count if count > most_rows as u64 => format!("the first {most_rows} of {count} rows"),
        count => format!("{count} rows"),
    }
}

fn lines(fields: &Fields, batches: &[RecordBatch]) -> impl Iterator<Item = String> {
    let header = Vec::from_iter(fields.iter().map(|field| printable(field.name())));
    let mut rest = batches.iter().flat_map(cells);
    let first = Vec::from_iter([header].into_iter().chain(rest.by_ref().take(FIRST_ROWS)));
    let width = |column: usize| first.iter().map(|line| line[column].width().min(MOST_WIDTH)).max().unwrap_or(0);
    let widths = Vec::from_iter((0..fields.len()).map(width));
    first.into_iter().chain(rest).map(move |line| {
        let padded = line.iter().zip(fields).zip(&widths).map(|((cell, field), width)| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if field.data_type().is_numeric() { padding + cell } else { cell.clone() + &padding }
        });
        Vec::from_iter(padded).join("  ").trim_end().to_owned()
    })
}

fn cells(batch: &RecordBatch) -> impl Iterator<Item = Vec<String>> {
    const OPTIONS: FormatOptions = FormatOptions::new().with_null("NULL");
    let columns = Vec::from_iter(batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &OPTIONS)));
    let cell = |column: &Result<ArrayFormatter, _>, row| {
        column.as_ref().map_or_else(ToString::to_string, |it| printable(&it.value(row).to_string()))
    };
    (0..batch.num_rows()).map(move |row| columns.iter().map(|column| cell(column, row)).collect())
}
