//! A table in memory, whose columns may be loaded only when a query first needs them.

use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use async_trait::async_trait;
use crosslane_operators::query::Table;
use crosslane_runtime::{Error, require};
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableType};

use crate::Engine;
use crate::failure::to_datafusion;
use crate::lower::has_same_types;
use crate::plan::{CrosslaneExec, Fragment, Plan};
use crate::rows::renamed;

/// Rows in memory.
#[derive(Clone, Debug)]
pub enum Data {
    /// Crosslane reads them where they are.
    Table(Table),
    /// DataFusion scans them, as it should for a baseline or a reference.
    Batches(Vec<RecordBatch>),
}

/// What a query reads of a table in memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scan {
    /// The name under which it was registered.
    pub table: String,
    /// Their positions in the table.
    pub columns: Vec<usize>,
    /// The rows of those columns.
    pub data: Data,
}

/// Those of one plan. A session puts it among the extensions of the config under which that is made.
#[derive(Debug, Default)]
pub(crate) struct Scans(Mutex<Vec<Scan>>);

impl Scans {
    pub(crate) fn take(&self) -> Vec<Scan> {
        std::mem::take(&mut self.0.lock().expect("no holder panics"))
    }
}

type Loader = dyn Fn(&[usize]) -> Result<Data, Error> + Send + Sync;

pub(crate) struct StoredTable {
    pub(crate) name: String,
    pub(crate) engine: Engine,
    pub(crate) schema: SchemaRef,
    pub(crate) load: Box<Loader>,
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let columns = columns.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let schema = Arc::new(self.schema.project(&columns)?);
        let data = (self.load)(&columns).map_err(to_datafusion)?;
        if let Some(scans) = session.config().get_extension::<Scans>() {
            let scan = Scan { table: self.name.clone(), columns, data: data.clone() };
            scans.0.lock().expect("no holder panics").push(scan);
        }
        match data {
            Data::Table(table) => self.scan_table(table, schema).map_err(to_datafusion),
            Data::Batches(batches) => {
                let batches = batches
                    .iter()
                    .map(|batch| renamed(batch, &schema))
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(to_datafusion)?;
                let count = session.config().target_partitions();
                let partitions = (0..count)
                    .map(|index| batches[index * batches.len() / count..(index + 1) * batches.len() / count].to_vec());
                MemTable::try_new(schema, partitions.collect())?.scan(session, None, &[], None).await
            }
        }
    }
}

impl StoredTable {
    fn scan_table(&self, table: Table, schema: SchemaRef) -> Result<Plan, Error> {
        require!(
            has_same_types(&table.arrow_schema()?, &schema),
            "a table was loaded with other types than it declared"
        );
        Ok(Arc::new(CrosslaneExec::whole(&self.engine, Fragment::scan(table), &super::properties(schema, 1))))
    }
}

impl std::fmt::Debug for StoredTable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("StoredTable").field(&self.schema).finish()
    }
}
