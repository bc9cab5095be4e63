//! The file that `output` names.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::compute_leaves;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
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
}

impl Output {
    pub(crate) fn parse(keys: &Keys, folder: &Path) -> Result<Option<Self>> {
        let Some(name) = keys.with_placeholders("output")? else { return Ok(None) };
        let path = folder.join(name);
        Ok(Some(Self { format: Format::of(&path).map_err(|cause| keys.error("output", cause))?, path }))
    }

    pub(super) fn check(&self, column: &Attribute) -> Result<(), String> {
        match self.format {
            Format::Text { .. } if types::plain(column.data_type()).is_nested() => {
                Err(format!("{column}, which a file of text cannot; write .parquet or .arrow"))
            }
            _ => Ok(()),
        }
    }

    /// Writes the file's draft, which the run publishes when it saves the point.
    pub(crate) fn write(&self, table: Table) -> Result<()> {
        let written = whole_file::write_draft(&self.path, |file| self.encode(table, file));
        written.map_err(|cause| Failure::unwritable(&self.path, cause))
    }

    fn encode(&self, table: Table, file: &File) -> Result<(), Cause> {
        let (rows, schema, batch) = (table.rows(), table.schema(), table.batches()?);
        let mut file = BufWriter::new(file);
        match self.format {
            Format::Parquet => {
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                let writer = ArrowWriter::try_new(&mut file, schema.clone(), Some(properties))?;
                let (mut writer, factory) = writer.into_serialized_writer()?;
                let encode = |index, batch: RecordBatch| {
                    let columns = schema.fields().iter().zip(batch.columns());
                    let leaves =
                        columns.map(|(field, column)| compute_leaves(field, column)).collect::<Result<Vec<_>, _>>()?;
                    let writers = factory.create_column_writers(index)?.into_iter().zip(leaves.iter().flatten());
                    Ok(writers
                        .map(|(mut writer, leaf)| writer.write(leaf).and_then(|()| writer.close()))
                        .collect::<Result<Vec<_>, _>>()?)
                };
                in_order(rows, batch, encode, |chunks| {
                    let mut group = writer.next_row_group()?;
                    chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
                    Ok(group.close().map(drop)?)
                })?;
                writer.close()?;
            }
            Format::Arrow => {
                let mut writer = arrow_ipc::writer::FileWriter::try_new(&mut file, &schema)?;
                in_order(rows, batch, |_, batch| Ok(batch), |batch| Ok(writer.write(&batch)?))?;
                writer.finish()?;
            }
            Format::Text { delimiter } => {
                let encode = |has_header, batch: RecordBatch| -> Result<_, Cause> {
                    let builder = arrow_csv::WriterBuilder::new().with_header(has_header).with_delimiter(delimiter);
                    let mut writer = builder.build(Vec::new());
                    writer.write(&batch)?;
                    Ok(writer.into_inner())
                };
                file.write_all(&encode(true, RecordBatch::new_empty(schema))?)?;
                in_order(rows, batch, |_, batch| encode(false, batch), |text| Ok(file.write_all(&text)?))?;
            }
        }
        Ok(file.flush()?)
    }
}

/// Encodes batches in parallel, a few at a time, and writes them in their order.
fn in_order<T: Send>(
    rows: usize,
    batch: impl Fn(Range<usize>) -> Result<RecordBatch, ArrowError> + Sync,
    encode: impl Fn(usize, RecordBatch) -> Result<T, Cause> + Sync,
    mut write: impl FnMut(T) -> Result<(), Cause>,
) -> Result<(), Cause> {
    for indices in Vec::from_iter(0..rows.div_ceil(BATCH_ROWS)).chunks(rayon::current_num_threads()) {
        let encode = |&index: &usize| encode(index, batch(index * BATCH_ROWS..rows.min((index + 1) * BATCH_ROWS))?);
        indices.par_iter().map(encode).collect::<Result<Vec<_>, _>>()?.into_iter().try_for_each(&mut write)?;
    }
    Ok(())
}
