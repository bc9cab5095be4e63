//! Parquet files.

use std::fs::File;
use std::path::{Path, PathBuf};

use arrow_array::ArrayRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use rayon::prelude::*;

use super::{Batch, Cause, Part, Reader, parquet_types};

const BATCH_ROWS: usize = 1 << 17;

struct Parquet {
    path: PathBuf,
    metadata: ArrowReaderMetadata,
}

pub(super) fn open(path: &Path, is_wanted: &impl Fn(&str) -> bool) -> Result<Part, Cause> {
    let metadata = ArrowReaderMetadata::load(&File::open(path)?, Default::default())
        .map_err(|error| format!("it is not a whole Parquet file: {error}"))?;
    let (columns, metadata) = parquet_types::settle(path, metadata, is_wanted)?;
    Ok(Part { path: path.to_owned(), columns, reader: Box::new(Parquet { path: path.to_owned(), metadata }) })
}

impl Reader for Parquet {
    fn pieces(&self) -> Vec<u64> {
        self.metadata.metadata().row_groups().iter().map(|group| group.num_rows().max(0) as u64).collect()
    }

    /// A row group's columns are read in parallel too, since some writers make few row groups.
    fn read(&self, group: usize, columns: &[usize]) -> Result<Vec<Batch>, Cause> {
        // Each reader goes through the whole schema, so a wide file must not have one for each column.
        const MOST_READERS: usize = 64;
        let rows = self.metadata.metadata().row_group(group).num_rows() as usize;
        let read = |columns: &[usize]| -> Result<Vec<Batch>, Cause> {
            let reader =
                ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(&self.path)?, self.metadata.clone())
                    .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied()))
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
