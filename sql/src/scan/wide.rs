//! `SELECT *` from a table of thousands of columns.
//!
//! DataFusion's planner takes time quadratic in the columns of a select. So it sees each run of columns that a statement
//! does not name as one struct, a *bundle*, and the result's bundles are taken apart again.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::StreamExt;

use crate::plan::Plan;

/// The key of a field's metadata that marks a bundle.
const BUNDLE: &str = "crosslane.bundle";

#[derive(Debug)]
pub(crate) struct BundledTable {
    table: Arc<dyn TableProvider>,
    schema: SchemaRef,
    /// The table's columns that each field stands for.
    runs: Vec<Range<usize>>,
}

#[derive(Debug)]
pub(crate) struct BundleExec {
    pub(crate) input: Plan,
    properties: Arc<PlanProperties>,
}

impl BundledTable {
    pub(crate) fn new(table: Arc<dyn TableProvider>, is_named: impl Fn(&str) -> bool) -> Self {
        let (all, mut fields, mut runs) = (table.schema(), Vec::new(), Vec::<Range<usize>>::new());
        for run in all.fields().chunk_by(|a, b| !is_named(a.name()) && !is_named(b.name())) {
            let start = runs.last().map_or(0, |last| last.end);
            runs.push(start..start + run.len());
            fields.push(match run {
                [only] => only.clone(),
                [first, .., last] => {
                    let bundle =
                        Field::new(format!("{} to {}", first.name(), last.name()), DataType::Struct(run.into()), false);
                    Arc::new(bundle.with_metadata([(BUNDLE.to_owned(), String::new())].into()))
                }
                [] => unreachable!("no run is empty"),
            });
        }
        Self { table, schema: Arc::new(Schema::new(fields)), runs }
    }
}

/// The columns of a bundle.
fn members(field: &Field) -> Option<&[FieldRef]> {
    if let (DataType::Struct(members), true) = (field.data_type(), field.metadata().contains_key(BUNDLE)) {
        Some(members)
    } else {
        None
    }
}

pub(crate) fn unbundled_schema(schema: &Schema) -> Schema {
    Schema::new(Vec::from_iter(
        schema.fields().iter().flat_map(|field| members(field).unwrap_or(std::slice::from_ref(field))).cloned(),
    ))
}

pub(crate) fn unbundled_columns(batch: &RecordBatch) -> Vec<ArrayRef> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    columns
        .flat_map(|(field, column)| {
            members(field).map_or(std::slice::from_ref(column), |_| column.as_struct().columns())
        })
        .cloned()
        .collect()
}

#[async_trait]
impl TableProvider for BundledTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        fields: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let fields = fields.cloned().unwrap_or_else(|| (0..self.runs.len()).collect());
        let columns = fields.iter().flat_map(|&field| self.runs[field].clone()).collect();
        let input = self.table.scan(session, Some(&columns), &[], limit).await?;
        let properties =
            super::properties(Arc::new(self.schema.project(&fields)?), input.output_partitioning().partition_count());
        Ok(Arc::new(BundleExec { input, properties }))
    }
}

impl ExecutionPlan for BundleExec {
    fn name(&self) -> &str {
        "BundleExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    /// To the planner it is a scan, so that no rule looks at the columns within.
    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let bundle = move |batch: Result<RecordBatch>| {
            let mut columns = batch?.into_parts().1.into_iter();
            let column = |field: &FieldRef| match members(field) {
                Some(members) => {
                    Arc::new(StructArray::new(members.into(), columns.by_ref().take(members.len()).collect(), None))
                }
                None => columns.next().expect("the input has every column"),
            };
            Ok(RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect())?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), self.input.execute(partition, context)?.map(bundle))))
    }
}

impl DisplayAs for BundleExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "BundleExec: {} columns as {}",
            self.input.schema().fields().len(),
            self.schema().fields().len()
        )
    }
}
