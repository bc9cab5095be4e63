//! Parquet files.

use std::fs::File;
use std::path::Path;

use arrow_array::ArrayRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use rayon::prelude::*;

use super::{Batch, Cause, Part, Projection, Selection, parquet_types};

const BATCH_ROWS: usize = 1 << 17;

pub(super) fn open(path: &Path, selection: &Selection) -> Result<Part, Cause> {
    let metadata = ArrowReaderMetadata::load(&File::open(path)?, Default::default())
        .map_err(|error| format!("it is not a whole Parquet file: {error}"))?;
    let mut attributes = selection.among(metadata.schema())?;
    let metadata = parquet_types::settle(path, metadata, &mut attributes)?;
    let (path, projection) = (path.to_owned(), Projection::new(&attributes));
    let rows = metadata.metadata().file_metadata().num_rows().try_into()?;
    let read = move || {
        let groups = (0..metadata.metadata().num_row_groups()).into_par_iter();
        Ok(groups.map(|group| row_group(&path, &metadata, &projection, group)).collect::<Result<Vec<_>, _>>()?.concat())
    };
    Ok(Part { attributes, rows, read: Box::new(read) })
}

/// Its columns are read in parallel too, since some writers make few row groups.
fn row_group(
    path: &Path,
    metadata: &ArrowReaderMetadata,
    projection: &Projection,
    group: usize,
) -> Result<Vec<Batch>, Cause> {
    let rows = metadata.metadata().row_group(group).num_rows() as usize;
    let read = |&column: &usize| -> Result<Vec<ArrayRef>, Cause> {
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(path)?, metadata.clone())
            .with_projection(ProjectionMask::roots(metadata.parquet_schema(), [column]))
            .with_row_groups(vec![group])
            .with_batch_size(BATCH_ROWS.min(rows.max(1)))
            .build()?;
        let parts = reader.map(|batch| Ok(batch?.remove_column(0))).collect::<Result<Vec<_>, Cause>>()?;
        match parts.iter().map(|part| part.len()).sum::<usize>() {
            found if found == rows => Ok(parts),
            found => Err(format!("a column has {found} of its row group's {rows} rows").into()),
        }
    };
    let columns: Vec<_> = projection.stored.par_iter().map(read).collect::<Result<_, _>>()?;
    let batch = |index: usize| projection.arrange(&Vec::from_iter(columns.iter().map(|parts| parts[index].clone())));
    Ok((0..columns[0].len()).map(batch).collect())
}
