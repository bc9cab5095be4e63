//! The file that `output` names.

mod parquet;
mod text;

use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};
use rayon::prelude::*;

use super::files::{Cause, Format};
use super::{Attribute, Table, types};
use crate::config::Keys;
use crate::failure::{Failure, Result};
use crate::whole_file;

/// Of a row group, and of what one thread encodes at a time.
const BATCH_ROWS: usize = 1 << 17;

#[derive(Clone, Debug)]
pub(crate) struct Output {
    pub(crate) path: PathBuf,
    format: Format,
    is_text_exact: bool,
}

impl Output {
    pub(crate) fn parse(keys: &Keys, folder: &Path) -> Result<Option<Self>> {
        let is_text_exact = keys.get("exact_text")?.unwrap_or(false);
        let Some(name) = keys.with_placeholders("output")? else { return Ok(None) };
        let path = folder.join(name);
        Ok(Some(Self { format: Format::of(&path).map_err(|cause| keys.error("output", cause))?, path, is_text_exact }))
    }

    /// Refuses a column that the file could not hold as what it is.
    pub(super) fn check(&self, column: &Attribute) -> Result<(), String> {
        let name = column.name();
        match (self.format, column.unwritable_type) {
            (Format::Text { .. }, _) if types::plain(column.data_type()).is_nested() => {
                Err(format!("{column}, which a file of text cannot; write .parquet or .arrow"))
            }
            (Format::Parquet | Format::Arrow, Some(kind)) => {
                Err(format!("`{name}` holds Parquet's {kind}, and would lose that type; leave it out of `values`"))
            }
            (Format::Parquet, _) if let Err(kind) = parquet::stored_type(column.data_type()) => {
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
    batch: &'a (dyn Fn(Range<usize>) -> Result<RecordBatch, ArrowError> + Sync),
}

impl Rows<'_> {
    /// Encodes batches in parallel, a few at a time, and writes them in their order.
    fn in_order<T: Send>(
        &self,
        encode: impl Fn(usize, RecordBatch) -> Result<T, Cause> + Sync,
        mut write: impl FnMut(T) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        let batch = |index| (self.batch)(index * BATCH_ROWS..self.count.min((index + 1) * BATCH_ROWS));
        for indices in Vec::from_iter(0..self.count.div_ceil(BATCH_ROWS)).chunks(rayon::current_num_threads()) {
            let encoded = indices.par_iter().map(|&index| encode(index, batch(index)?));
            encoded.collect::<Result<Vec<_>, _>>()?.into_iter().try_for_each(&mut write)?;
        }
        Ok(())
    }
}
