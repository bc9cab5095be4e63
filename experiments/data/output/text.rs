//! Writes rows as CSV or TSV. A null is an empty cell, and empty text is `""`.

use std::fmt::Write as _;
use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field};

use super::{Cause, Rows};
use crate::data::columns;
use crate::text::is_formula;

#[derive(Clone, Copy)]
pub(super) struct Style {
    pub(super) delimiter: u8,
    /// Whether text that a spreadsheet would run gets a `'` before it.
    pub(super) guards: bool,
}

/// Some lines of the file.
#[derive(Default)]
struct Lines {
    text: String,
    guarded_cells: u64,
}

/// Says how many cells it guarded.
pub(super) fn write(rows: &Rows, style: Style, file: &mut impl Write) -> Result<u64, Cause> {
    let fields = rows.schema.fields();
    let mut header = Lines::default();
    for (index, field) in fields.iter().enumerate() {
        header.add(field.name(), true, style);
        header.end_cell(index + 1 == fields.len(), style);
    }
    // Most readers skip an empty line, so a null that is a whole row is `""` too, unless empty text needs that. Where
    // it could be taken for empty text, needless quotes around the column's name tell a reader otherwise.
    let [has_nulls, has_empty_text] = if fields.len() == 1 { blanks_in_text(rows)? } else { [false, true] };
    let null = if has_empty_text || has_nulls && header.text.starts_with('"') { "" } else { "\"\"" };
    if has_nulls && !null.is_empty() {
        header.text = format!("\"{}\"\n", header.text.trim_end_matches('\n'));
    }
    let mut guarded_cells = 0;
    let mut write = |lines: Lines| {
        guarded_cells += lines.guarded_cells;
        Ok(file.write_all(lines.text.as_bytes())?)
    };
    write(header)?;
    rows.in_order(|_, batch| encode(&batch, null, style), write)?;
    Ok(guarded_cells)
}

/// Whether the first column is text with nulls, and whether it has empty text.
fn blanks_in_text(rows: &Rows) -> Result<[bool; 2], Cause> {
    use DataType::*;
    let mut has = [false; 2];
    if matches!(rows.schema.field(0).data_type(), Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView) {
        let search = |_, batch: RecordBatch| {
            let bytes = columns::cast(batch.column(0), &LargeBinary)?;
            Ok([bytes.null_count() > 0, bytes.as_binary::<i64>().iter().flatten().any(<[u8]>::is_empty)])
        };
        rows.in_order(search, |[nulls, empty_text]| {
            has = [has[0] || nulls, has[1] || empty_text];
            Ok(())
        })?;
    }
    Ok(has)
}

fn encode(batch: &RecordBatch, null: &str, style: Style) -> Result<Lines, Cause> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, column)| Cells::new(field, column)).collect::<Result<Vec<_>, _>>()?;
    let (mut lines, mut cell) = (Lines::default(), String::new());
    for row in 0..batch.num_rows() {
        for (index, column) in columns.iter().enumerate() {
            if column.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                lines.text += null;
            } else {
                cell.clear();
                let unwritable = |cause| {
                    format!(
                        "`{}` has a value with no spelling ({cause}); write .parquet or .arrow",
                        column.field.name()
                    )
                };
                column.spell(row, &mut cell).map_err(unwritable)?;
                lines.add(&cell, column.field.data_type().is_string(), style);
            }
            lines.end_cell(index + 1 == columns.len(), style);
        }
    }
    Ok(lines)
}

impl Lines {
    fn add(&mut self, cell: &str, is_text: bool, style: Style) {
        let guard = if is_text && style.guards && is_formula(cell) { "'" } else { "" };
        self.guarded_cells += guard.len() as u64;
        if cell.is_empty() || cell.bytes().any(|byte| matches!(byte, b'"' | b'\r' | b'\n') || byte == style.delimiter) {
            self.text.extend(["\"", guard, &cell.replace('"', "\"\""), "\""]);
        } else {
            self.text.extend([guard, cell]);
        }
    }

    fn end_cell(&mut self, is_last: bool, style: Style) {
        self.text.push(if is_last { '\n' } else { style.delimiter.into() });
    }
}

/// One column of a batch.
struct Cells<'a> {
    field: &'a Field,
    nulls: Option<NullBuffer>,
    formatter: ArrayFormatter<'a>,
    uuids: Option<&'a arrow_array::FixedSizeBinaryArray>,
    /// The counts of dates or timestamps, and the count that DuckDB and PostgreSQL take for infinity.
    moments: Option<(Int64Array, i64)>,
}

impl<'a> Cells<'a> {
    fn new(field: &'a Field, column: &'a ArrayRef) -> Result<Self, Cause> {
        const OPTIONS: FormatOptions = FormatOptions::new().with_display_error(false);
        let counts =
            || columns::cast(column, &DataType::Int64).map(|counts| counts.as_primitive::<Int64Type>().clone());
        let moments = match field.data_type() {
            DataType::Date32 => Some((counts()?, i32::MAX.into())),
            DataType::Timestamp(..) => Some((counts()?, i64::MAX)),
            _ => None,
        };
        let uuids = column.as_fixed_size_binary_opt().filter(|_| field.extension_type_name() == Some("arrow.uuid"));
        let formatter = ArrayFormatter::try_new(column, &OPTIONS)?;
        Ok(Self { field, nulls: column.logical_nulls(), formatter, uuids, moments })
    }

    fn spell(&self, row: usize, cell: &mut String) -> Result<(), Cause> {
        match (self.uuids, &self.moments) {
            (Some(uuids), _) => {
                write!(cell, "{}", uuid::Uuid::from_slice(uuids.value(row)).map_err(|error| error.to_string())?)?
            }
            (_, Some((counts, infinity))) if counts.value(row) == *infinity => *cell += "infinity",
            (_, Some((counts, infinity))) if counts.value(row) == -infinity => *cell += "-infinity",
            _ => self.formatter.value(row).write(cell)?,
        }
        // This is what arrow-rs gives for a duration that is too long for it, in place of an error.
        if matches!(self.field.data_type(), DataType::Duration(_)) && cell == "<invalid>" {
            return Err("the duration is too long".into());
        }
        Ok(())
    }
}
