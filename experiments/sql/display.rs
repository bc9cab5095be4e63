//! A query's rows, as a table of text.

use std::io::{BufWriter, IsTerminal, Write};

use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use crosslane_sql::Rows;
use unicode_width::UnicodeWidthStr;

use crate::failure::{Failure, Result};
use crate::text::printable;

/// A terminal gets no more rows than this. Elsewhere these settle the widths, so that the rest can stream.
const FIRST_ROWS: usize = 1000;
/// A longer cell does not widen its column.
const MOST_WIDTH: usize = 120;

pub(super) fn print_rows(rows: &Rows) -> Result<()> {
    let (fields, batches) = (rows.schema().fields(), rows.batches()?);
    let header = Vec::from_iter(fields.iter().map(|field| printable(field.name())));
    let mut lines = batches.iter().flat_map(cells);
    let first = Vec::from_iter([header].into_iter().chain(lines.by_ref().take(FIRST_ROWS)));
    let widths = Vec::from_iter(
        (0..fields.len())
            .map(|column| first.iter().map(|line| line[column].width().min(MOST_WIDTH)).max().unwrap_or(0)),
    );

    let (mut out, shown) =
        (BufWriter::new(std::io::stdout().lock()), if std::io::stdout().is_terminal() { 0 } else { usize::MAX });
    let write_line = |line: Vec<String>| {
        let padded = line.iter().zip(fields).zip(&widths).map(|((cell, field), width)| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if field.data_type().is_numeric() { padding + cell } else { cell.clone() + &padding }
        });
        writeln!(out, "{}", Vec::from_iter(padded).join("  ").trim_end())
    };
    let mut written = first.into_iter().chain(lines.take(shown)).try_for_each(write_line);
    if shown == 0 && rows.count() > FIRST_ROWS as u64 {
        written = written.and_then(|()| {
            writeln!(out, "… and {} more rows; --output writes them all", rows.count() - FIRST_ROWS as u64)
        });
    }
    written.and_then(|()| out.flush()).map_err(|error| Failure::Unwritable(format!("standard output: {error}")))
}

fn cells(batch: &RecordBatch) -> impl Iterator<Item = Vec<String>> {
    const OPTIONS: FormatOptions = FormatOptions::new().with_null("NULL");
    let columns = Vec::from_iter(batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &OPTIONS)));
    let cell = |column: &Result<ArrayFormatter, _>, row| {
        column.as_ref().map_or_else(ToString::to_string, |it| printable(&it.value(row).to_string()))
    };
    (0..batch.num_rows()).map(move |row| columns.iter().map(|column| cell(column, row)).collect())
}
