//! Parquet files.

use std::fs::File;
use std::path::{Path, PathBuf};

use arrow_array::ArrayRef;
use arrow_schema::SchemaRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use rayon::prelude::*;

use crate::failure::{Failure, Result};

const BATCH_ROWS: usize = 1 << 16;

/// A file whose footer has been read.
#[derive(Clone, Debug)]
pub(super) struct ParquetFile {
    path: PathBuf,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    /// The error says what is wrong with the file, and leaves it to the caller to say who named it.
    pub(super) fn open(path: &Path) -> Result<Self, String> {
        let file = File::open(path)
            .map_err(|error| format!("cannot open {}: {error}{}", path.display(), nearest_file(path)))?;
        let metadata = ArrowReaderMetadata::load(&file, Default::default())
            .map_err(|error| format!("{} is not a whole Parquet file: {error}", path.display()))?;
        Ok(Self { path: path.to_owned(), metadata })
    }

    pub(super) fn schema(&self) -> SchemaRef {
        self.metadata.schema().clone()
    }

    pub(super) fn rows(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows() as u64
    }

    /// Batches of the columns with these indices. Row groups are read in parallel.
    pub(super) fn batches(&self, columns: &[usize]) -> Result<Vec<Vec<ArrayRef>>> {
        // The reader gives each column once, in the file's order.
        let stored = Vec::from_iter(std::collections::BTreeSet::from_iter(columns.iter().copied()));
        let read = |row_group| -> Result<Vec<_>, Box<dyn std::error::Error>> {
            let reader =
                ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(&self.path)?, self.metadata.clone())
                    .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), stored.iter().copied()))
                    .with_row_groups(vec![row_group])
                    .with_batch_size(BATCH_ROWS)
                    .build()?;
            let place = |column: &usize| stored.partition_point(|other| other < column);
            reader
                .map(|batch| {
                    Ok(batch.map(|batch| columns.iter().map(|column| batch.column(place(column)).clone()).collect())?)
                })
                .collect()
        };
        let damaged = |error| Failure::BadInput(format!("cannot read {}: {error}", self.path.display()));
        let row_groups = (0..self.metadata.metadata().num_row_groups()).into_par_iter();
        Ok(row_groups.map(|row_group| read(row_group).map_err(damaged)).collect::<Result<Vec<_>>>()?.concat())
    }
}

/// A hint at the most similar Parquet file beside a missing one.
fn nearest_file(path: &Path) -> String {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let names =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    let names: Vec<_> = names.filter(|name| name.to_lowercase().ends_with(".parquet")).collect();
    match path.file_name().filter(|_| !names.is_empty() && !path.exists()) {
        Some(wanted) => {
            format!("; {}", crate::failure::suggestion(&wanted.to_string_lossy(), names.iter().map(String::as_str)))
        }
        None => String::new(),
    }
}
