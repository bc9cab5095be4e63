//! Parquet files.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow_array::ArrayRef;
use arrow_schema::DataType::*;
use arrow_schema::{FieldRef, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::file::metadata::RowGroupMetaData;
use rayon::prelude::*;

use super::{Batch, Cause, Part, Reader, parquet_types};

pub(super) const BATCH_ROWS: usize = 1 << 17;

/// Each reader goes through the whole schema, so a wide file must not have one for each column.
pub(super) const MOST_READERS: usize = 64;

struct Parquet {
    path: PathBuf,
    metadata: ArrowReaderMetadata,
    /// For each column the first of its stored columns, and then the number of those.
    first_leaves: Vec<usize>,
    for_engine: OnceLock<Result<ArrowReaderMetadata, String>>,
}

pub(super) fn open(path: &Path, is_wanted: &impl Fn(&str) -> bool) -> Result<Part, Cause> {
    let metadata = ArrowReaderMetadata::load(&File::open(path)?, Default::default())
        .map_err(|error| format!("it is not a whole Parquet file: {error}"))?;
    let (columns, metadata) = parquet_types::settle(path, metadata, is_wanted)?;
    let stored = metadata.parquet_schema();
    let roots = Vec::from_iter((0..stored.num_columns()).map(|leaf| stored.get_column_root_idx(leaf)));
    let first_leaves = (0..=columns.len()).map(|column| roots.partition_point(|&root| root < column)).collect();
    let reader = Box::new(Parquet { path: path.to_owned(), metadata, first_leaves, for_engine: OnceLock::new() });
    Ok(Part { path: path.to_owned(), columns, reader })
}

impl Reader for Parquet {
    fn pieces(&self) -> Vec<u64> {
        self.metadata.metadata().row_groups().iter().map(|group| group.num_rows().max(0) as u64).collect()
    }

    fn read(&self, group: usize, columns: &[usize]) -> Result<Vec<Batch>, Cause> {
        self.read_with(&self.metadata, group, columns)
    }

    fn read_for_engine(&self, group: usize, columns: &[usize]) -> Result<Vec<Batch>, Cause> {
        let metadata = self.for_engine.get_or_init(|| self.with_stored_types().map_err(|error| error.to_string()));
        self.read_with(metadata.as_ref().map_err(String::clone)?, group, columns)
    }

    fn heap_bytes(&self, group: usize, column: usize) -> Option<u64> {
        let bytes = |leaf| {
            let chunk = self.metadata.metadata().row_group(group).column(leaf);
            chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size()).max(0) as u64
        };
        Some((self.first_leaves[column]..self.first_leaves[column + 1]).map(bytes).sum())
    }

    fn bounds(&self, column: usize) -> Option<[ArrayRef; 2]> {
        let (schema, stored) = (self.metadata.schema(), self.metadata.parquet_schema());
        let converter = StatisticsConverter::try_new(schema.field(column).name(), schema, stored).ok()?;
        let (leaf, groups) = (converter.parquet_column_index()?, self.metadata.metadata().row_groups());
        // The bounds of floats leave out NaN, and those of old writers took every byte as signed.
        let is_sound = stored.get_column_root_idx(leaf) == column
            && !schema.field(column).data_type().is_floating()
            && stored.column(leaf).physical_type() != PhysicalType::INT96
            && groups.iter().filter_map(|group| group.column(leaf).statistics()).all(|it| !it.is_min_max_deprecated());
        is_sound.then(|| Some([converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?]))?
    }
}

impl Parquet {
    /// A row group's columns are read in parallel too, since some writers make few row groups.
    fn read_with(&self, metadata: &ArrowReaderMetadata, group: usize, columns: &[usize]) -> Result<Vec<Batch>, Cause> {
        let rows = metadata.metadata().row_group(group).num_rows() as usize;
        let read = |columns: &[usize]| -> Result<Vec<Batch>, Cause> {
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(&self.path)?, metadata.clone())
                .with_projection(ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied()))
                .with_row_groups(vec![group])
                .with_batch_size(BATCH_ROWS.min(rows.max(1)))
                .build()?;
            let batches = reader.map(|batch| Ok(batch?.into_parts().1)).collect::<Result<Vec<_>, Cause>>()?;
            match batches.iter().map(|batch| batch[0].len()).sum::<usize>() {
                found if found == rows => Ok(batches),
                found => Err(format!("a column has {found} of its row group's {rows} rows").into()),
            }
        };
        let read: Vec<_> =
            columns.par_chunks(columns.len().div_ceil(MOST_READERS)).map(read).collect::<Result<_, _>>()?;
        Ok((0..read[0].len()).map(|batch| read.iter().flat_map(|batches| batches[batch].clone()).collect()).collect())
    }

    /// Decimals keep the width that they are stored in, text needs no views, and a small dictionary stays one.
    fn with_stored_types(&self) -> Result<ArrowReaderMetadata, Cause> {
        /// A writer gives up on a dictionary at about 1 MiB, and arrow-rs would then make one anew for each batch.
        const MOST_DICTIONARY_BYTES: i64 = 16 << 10;
        let field = |(field, &leaf): (&FieldRef, &usize)| {
            let Some(stored) = self.metadata.parquet_schema().columns().get(leaf) else { return field.clone() };
            let has_small_dictionary = |group: &RowGroupMetaData| {
                let (start, end) = (group.column(leaf).dictionary_page_offset(), group.column(leaf).data_page_offset());
                start.is_some_and(|start| (1..=MOST_DICTIONARY_BYTES).contains(&(end - start)))
            };
            let data_type = match (field.data_type(), stored.physical_type(), stored.converted_type()) {
                (&Decimal128(digits @ ..=9, places), PhysicalType::INT32, _) => Decimal32(digits, places),
                (&Decimal128(digits @ ..=18, places), PhysicalType::INT64, _) => Decimal64(digits, places),
                (Utf8View, _, ConvertedType::UTF8)
                    if self.metadata.metadata().row_groups().iter().all(has_small_dictionary) =>
                {
                    Dictionary(Int32.into(), LargeUtf8.into())
                }
                (Utf8View, _, ConvertedType::UTF8) => LargeUtf8,
                _ => return field.clone(),
            };
            Arc::new(field.as_ref().clone().with_data_type(data_type))
        };
        let fields = Vec::from_iter(self.metadata.schema().fields().iter().zip(&self.first_leaves).map(field));
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        Ok(ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)?)
    }
}
