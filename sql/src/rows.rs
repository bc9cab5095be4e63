//! Rows with their Arrow schema: the result of a statement, or what a program gives a session.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, DataType, FieldRef, Schema, SchemaRef};
use crosslane_operators::query::{ArrowType, Table, Type};
use crosslane_runtime::{Error, Result};

use crate::scan::{to_batches, unbundled_columns};
use crate::{Data, types};

/// The result of a statement, or other rows in memory. Clones share that memory.
#[derive(Clone, Debug)]
pub struct Rows {
    pub(crate) schema: SchemaRef,
    pub(crate) data: Data,
}

impl Rows {
    /// Of Arrow's batches, which must have the schema's types.
    pub fn from_batches(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, data: Data::Batches(batches) }
    }

    /// Of a table in any memory.
    pub fn from_table(table: Table) -> Result<Self> {
        Ok(Self { schema: Arc::new(table.arrow_schema()?), data: Data::Table(table) })
    }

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

    /// The columns at these positions. Nothing is copied.
    pub fn select(&self, columns: &[usize]) -> Result<Self> {
        let schema = Arc::new(self.schema.project(columns).map_err(invalid)?);
        let data = match &self.data {
            Data::Table(table) => Data::Table(table.select(columns.iter().copied())),
            Data::Batches(_) => {
                let project = |batch: &RecordBatch| batch.project(columns).map_err(invalid);
                Data::Batches(self.batches()?.iter().map(project).collect::<Result<_>>()?)
            }
        };
        Ok(Self { schema, data })
    }

    /// The first so many. Nothing is copied.
    pub fn head(&self, mut count: usize) -> Result<Self> {
        let data = match &self.data {
            Data::Table(table) => Data::Table(table.slice(0..count as u64)?),
            Data::Batches(batches) => {
                let part = |batch: &RecordBatch| {
                    let taken = batch.num_rows().min(count);
                    count -= taken;
                    (taken > 0).then(|| batch.slice(0, taken))
                };
                Data::Batches(batches.iter().filter_map(part).collect())
            }
        };
        Ok(Self { schema: self.schema.clone(), data })
    }

    /// The GPU in whose memory they are, if any.
    pub fn gpu(&self) -> Option<usize> {
        let Data::Table(table) = &self.data else { return None };
        table.views().map(|view| view.placement()).find(|it| !it.memory.is_host_accessible()).map(|it| it.gpu)
    }

    /// Its columns as a query has them, which is without dictionaries or runs.
    pub fn plain_schema(&self) -> Schema {
        let plain = |field: &FieldRef| match field.data_type() {
            coded @ (DataType::Dictionary(..) | DataType::RunEndEncoded(..)) => {
                // Its metadata may describe the dictionary.
                Arc::new(arrow_schema::Field::new(field.name(), types::held(coded), true))
            }
            _ => field.clone(),
        };
        Schema::new(Vec::from_iter(self.schema.fields().iter().map(plain)))
    }

    /// As batches of that schema.
    pub fn plain_batches(&self) -> Result<Vec<RecordBatch>> {
        self.cast(|own, plain| own == plain)
    }

    /// As a table of that schema, whose statistics hold for the rows as they are now.
    pub(crate) fn measured(&self) -> Result<Table> {
        if self.gpu().is_some() {
            return self.table();
        }
        let is_taken = |own: &DataType, plain: &DataType| match own.column_type() {
            Type::Carried(_) => own == plain,
            column_type => column_type == plain.column_type(),
        };
        Table::from_arrow(&self.plain_schema(), &self.cast(is_taken)?)
    }

    /// Casts each column to its plain type, unless its own type will do.
    fn cast(&self, will_do: impl Fn(&DataType, &DataType) -> bool) -> Result<Vec<RecordBatch>> {
        let (plain, mut batches) = (self.plain_schema(), self.batches()?);
        let types =
            Vec::from_iter(self.schema.fields().iter().zip(plain.fields()).map(|(own, plain)| {
                if will_do(own.data_type(), plain.data_type()) { own.clone() } else { plain.clone() }
            }));
        let schema = Arc::new(Schema::new(types));
        for batch in &mut batches {
            let columns = batch.columns().iter().zip(schema.fields()).map(|(it, to)| types::cast(it, to.data_type()));
            *batch = with_columns(batch, &schema, columns.collect::<Result<_, _>>().map_err(invalid)?)?;
        }
        Ok(batches)
    }
}

pub(crate) fn renamed(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    with_columns(batch, schema, unbundled_columns(batch))
}

fn with_columns(batch: &RecordBatch, schema: &SchemaRef, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(invalid)
}

fn invalid(error: ArrowError) -> Error {
    Error::Invalid(error.to_string())
}
