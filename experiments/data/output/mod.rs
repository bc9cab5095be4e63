//! The file that `output` names.

mod parquet;
mod text;

use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::{ArrowError, SchemaRef};
use crosslane_sql::files::Column;
use rayon::prelude::*;

use super::{Batch, Cause, Format, Table, types};
use crate::config::Keys;
use crate::failure::{Failure, Result};
use crate::whole_file;

/// Of a row group, and of what one thread encodes at a time.
const BATCH_ROWS: usize = 1 << 17;
/// A batch with more text than this is cut, so that it stays far within 32-bit offsets.
const BATCH_TEXT_BYTES: usize = 1 << 26;

#[derive(Clone, Debug)]
pub(crate) struct Output {
    pub(crate) path: PathBuf,
    format: Format,
    is_text_exact: bool,
}

impl Output {
    pub(crate) fn parse(keys: &Keys, folder: &Path) -> Result<Option<Self>> {
        let is_text_exact = keys.get("exact_text")?.unwrap_or(false);
        let output = |name| Self::new(folder.join(name), is_text_exact).map_err(|cause| keys.error("output", cause));
        keys.with_placeholders("output")?.map(output).transpose()
    }

    pub(crate) fn new(path: PathBuf, is_text_exact: bool) -> Result<Self, String> {
        Ok(Self { format: Format::of(&path)?, path, is_text_exact })
    }

    /// Refuses a column that the file could not hold as what it is.
    pub(crate) fn check(&self, column: &Column) -> Result<(), String> {
        let (name, data_type) = (column.field.name(), column.field.data_type());
        match (self.format, &column.unwritable_type) {
            (Format::Text { .. }, _) if types::plain(data_type).is_nested() => {
                Err(format!("{column}, which a file of text cannot; write .parquet or .arrow"))
            }
            (Format::Parquet | Format::Arrow, Some(kind)) => {
                Err(format!("`{name}` holds Parquet's {kind}, and would lose that type; select the other columns"))
            }
            (Format::Parquet, _) if let Err(kind) = parquet::stored_type(data_type) => {
                Err(format!("`{name}` holds {kind}, which Parquet cannot; write .arrow"))
            }
            _ => Ok(()),
        }
    }

    /// Writes the file's draft, which the run publishes when it saves the point. It may give a warning.
    pub(crate) fn write(&self, table: Table) -> Result<Option<String>> {
        let guarded = self.encode(table).map_err(|cause| Failure::unwritable(&self.path, cause))?;
        let (cells, path) = (if guarded == 1 { "cell" } else { "cells" }, self.path.display());
        let remedy = "so that a spreadsheet does not run them; `exact_text = true` turns that off";
        Ok((guarded > 0).then(|| format!("guarded {guarded} {cells} of {path} with a leading ', {remedy}")))
    }

    /// Says how many cells it guarded.
    fn encode(&self, table: Table) -> Result<u64, Cause> {
        let rows = &Rows { count: table.rows(), schema: table.schema(), batch: &table.batches()? };
        let (mut file, mut guarded) = (BufWriter::new(whole_file::open_draft(&self.path)?), 0);
        match self.format {
            Format::Parquet => parquet::write(rows, &mut file)?,
            Format::Arrow => {
                let mut writer = arrow_ipc::writer::FileWriter::try_new(&mut file, &rows.schema)?;
                rows.in_order(|_, batch| Ok(batch), |batch| Ok(writer.write(&batch)?))?;
                writer.finish()?;
            }
            Format::Text { delimiter } => {
                guarded = text::write(rows, text::Style { delimiter, guards: !self.is_text_exact }, &mut file)?;
            }
        }
        file.flush().and_then(|()| file.get_ref().sync_all())?;
        Ok(guarded)
    }
}

/// A table's rows, which are put together a batch at a time.
struct Rows<'a> {
    count: usize,
    schema: SchemaRef,
    batch: &'a (dyn Fn(Range<usize>) -> Result<Batch, ArrowError> + Sync),
}

impl Rows<'_> {
    /// Encodes batches in parallel, a few at a time, and writes them in their order.
    fn in_order<T: Send>(
        &self,
        encode: impl Fn(usize, RecordBatch) -> Result<T, Cause> + Sync,
        mut write: impl FnMut(T) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        let batch = |&start: &usize| (self.batch)(start..self.count.min(start + BATCH_ROWS)).map(cut_by_text);
        let (threads, mut written) = (rayon::current_num_threads(), 0);
        for starts in Vec::from_iter((0..self.count).step_by(BATCH_ROWS)).chunks(threads) {
            for batches in starts.par_iter().map(batch).collect::<Result<Vec<_>, _>>()?.concat().chunks(threads) {
                let encoded = batches
                    .par_iter()
                    .enumerate()
                    .map(|(index, batch)| encode(written + index, self.in_schema(batch)?));
                encoded.collect::<Result<Vec<_>, _>>()?.into_iter().try_for_each(&mut write)?;
                written += batches.len();
            }
        }
        Ok(())
    }

    fn in_schema(&self, batch: &Batch) -> Result<RecordBatch, ArrowError> {
        let columns =
            batch.iter().zip(self.schema.fields()).map(|(column, field)| types::cast(column, field.data_type()));
        RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)
    }
}

fn cut_by_text(batch: Batch) -> Vec<Batch> {
    let views = batch.iter().filter_map(|column| {
        column.as_string_view_opt().map(|text| text.views()).or(column.as_binary_view_opt().map(|bytes| bytes.views()))
    });
    // A view begins with its value's length.
    let (rows, bytes) = (batch[0].len(), views.flatten().map(|&view| view as u32 as usize).sum::<usize>());
    if bytes <= BATCH_TEXT_BYTES || rows == 1 {
        return vec![batch];
    }
    let half = |(start, rows)| cut_by_text(batch.iter().map(|column| column.slice(start, rows)).collect());
    [(0, rows / 2), (rows / 2, rows - rows / 2)].into_iter().flat_map(half).collect()
}
