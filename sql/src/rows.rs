//! The result of a statement.

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::SchemaRef;
use crosslane_operators::query::Table;
use crosslane_runtime::{Error, Result};

use crate::Data;
use crate::scan::{to_batches, unbundled_columns};

/// The result of a statement.
#[derive(Clone, Debug)]
pub struct Rows {
    pub(crate) schema: SchemaRef,
    pub(crate) data: Data,
}

impl Rows {
    /// Its columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The number of rows.
    pub fn count(&self) -> u64 {
        match &self.data {
            Data::Table(table) => table.rows(),
            Data::Batches(batches) => batches.iter().map(|batch| batch.num_rows() as u64).sum(),
        }
    }

    /// As a table, where the query left it.
    pub fn table(&self) -> Result<Table> {
        match &self.data {
            Data::Table(table) => table.clone().renamed(self.schema.fields().iter().map(|field| field.name().as_str())),
            Data::Batches(_) => Table::from_arrow(&*self.schema, &self.batches()?),
        }
    }

    /// As Arrow's batches, on the host.
    pub fn batches(&self) -> Result<Vec<RecordBatch>> {
        match &self.data {
            Data::Table(table) => to_batches(table, &self.schema),
            Data::Batches(batches) => batches.iter().map(|batch| renamed(batch, &self.schema)).collect(),
        }
    }
}

pub(crate) fn renamed(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), unbundled_columns(batch), &options)
        .map_err(|error| Error::Invalid(error.to_string()))
}
