//! Tables and files, as DataFusion sees them.

mod file;
mod pruning;
mod table;
mod wide;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, DataType, Schema, SchemaRef};
use crosslane_operators::query::Table;
use crosslane_runtime::{Error, Result};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::{Partitioning, PlanProperties};

pub(crate) use self::file::{AMBIGUITY, NOTE, UNWRITABLE_TYPE};
pub use self::file::{FileScan, FileTable};
pub use self::table::{Data, Scan};
pub(crate) use self::table::{Scans, StoredTable};
use self::wide::BundleExec;
pub(crate) use self::wide::{BundledTable, unbundled_columns, unbundled_schema};
use crate::plan::Plan;
use crate::types;

fn properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let (equivalences, partitioning) =
        (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
    let properties = PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

/// Whether a node is one of this module's scans. Those have no more rows than their files, and keep nothing from one run
/// to the next.
pub(crate) fn is_own_scan(node: &Plan) -> bool {
    node.is::<FileScan>() || node.is::<BundleExec>()
}

/// The rows that a plan decodes from files, after pruning.
pub(crate) fn rows_in_files(plan: &Plan) -> u64 {
    let bundled = plan.downcast_ref().map(|bundle: &BundleExec| &bundle.input);
    let below = plan.children().into_iter().chain(bundled).map(rows_in_files);
    plan.downcast_ref().map_or(0, FileScan::rows) + below.sum::<u64>()
}

/// A table's rows in a schema of its types, which may have dictionaries.
pub(crate) fn to_batches(table: &Table, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let plain = schema.fields().iter().zip(table.fields()).map(|(field, own)| match field.data_type() {
        DataType::Dictionary(_, values) if !matches!(own.data_type(), crosslane_operators::query::Type::Carried(_)) => {
            Arc::new(field.as_ref().clone().with_data_type(types::plain(values)))
        }
        _ => field.clone(),
    });
    let in_schema = |batch: RecordBatch| {
        let columns =
            batch.columns().iter().zip(schema.fields()).map(|(column, field)| encoded(column, field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)
    };
    let batches = table.to_arrow(&Schema::new(Vec::from_iter(plain)))?.into_iter().map(in_schema);
    batches.collect::<Result<_, _>>().map_err(|error| Error::Evaluation(error.to_string()))
}

/// Arrow makes a dictionary of a dictionary only from the inner one.
fn encoded(plain: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    match to {
        _ if plain.data_type() == to => Ok(plain.clone()),
        DataType::Dictionary(_, values) => types::cast(&encoded(plain, values)?, to),
        _ => types::cast(plain, to),
    }
}
