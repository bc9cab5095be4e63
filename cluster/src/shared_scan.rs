//! A scan of a file whose pieces Ballista deals out to tasks.
//!
//! Ballista can divide only the sources that it knows. So the scan's input is a table in memory with the numbers of its
//! pieces, of which each task gets its share. The executor then puts Crosslane's own scan of those pieces in its place.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use crosslane_sql::distributed::{FileScan, FileTable};
use crosslane_sql::files::File;
use datafusion::arrow::array::{AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{
    ColumnStatistics, DataFusionError, Result, Statistics, internal_datafusion_err, internal_err,
};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use crate::Plan;

/// A task holds what it makes of its partitions, so a larger table gets more of them and not larger ones.
const PARTITION_BYTES: u64 = 256 << 20;

/// A file as the scheduler plans with it.
#[derive(Debug)]
pub(crate) struct SharedTable(pub(crate) FileTable);

#[derive(Debug)]
pub(crate) struct SharedScan {
    pub(crate) file: Arc<File>,
    pub(crate) columns: Vec<usize>,
    /// The rows and the bytes of the whole scan, by which the scheduler chooses how to join.
    pub(crate) size: [u64; 2],
    /// Without the ranges of the keys, it would take a join to be no larger than its smaller side, and broadcast that.
    ranges: Vec<ColumnStatistics>,
    pieces: Plan,
    properties: Arc<PlanProperties>,
}

#[async_trait]
impl TableProvider for SharedTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        self.0.table_type()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.0.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let whole = self.0.pruned_scan(session, columns, filters, limit)?;
        let ((file, columns, wanted), size) = (whole.parts(), [whole.rows(), whole.bytes()]);
        let all = file.pieces();
        let numbers = Vec::from_iter(wanted.iter().map(|piece| all.partition_point(|it| it < piece) as u64));
        let count =
            session.config().target_partitions().max((size[1] / PARTITION_BYTES) as usize).min(numbers.len()).max(1);
        let schema = Arc::new(Schema::new([Field::new("piece", DataType::UInt64, false)].to_vec()));
        let partition = |index: usize| {
            let own = &numbers[index * numbers.len() / count..(index + 1) * numbers.len() / count];
            Ok(vec![RecordBatch::try_new(schema.clone(), vec![Arc::new(UInt64Array::from(own.to_vec()))])?])
        };
        let pieces =
            MemorySourceConfig::try_new_exec(&(0..count).map(partition).collect::<Result<Vec<_>>>()?, schema, None)?;
        let scan = SharedScan::new(file.clone(), columns.to_vec(), whole.schema(), size, pieces);
        Ok(Arc::new(SharedScan { ranges: whole.ranges(), ..scan }))
    }
}

impl SharedScan {
    /// `schema` is that of those columns.
    pub(crate) fn new(file: Arc<File>, columns: Vec<usize>, schema: SchemaRef, size: [u64; 2], pieces: Plan) -> Self {
        let ranges = Statistics::unknown_column(&schema);
        let properties =
            PlanProperties::clone(pieces.properties()).with_eq_properties(EquivalenceProperties::new(schema));
        Self { file, columns, size, ranges, pieces, properties: Arc::new(properties) }
    }

    /// A task's plan with scans that can run.
    pub(crate) fn replace_in(plan: Plan) -> Result<Plan> {
        let replace = |node: Plan| match node.downcast_ref::<Self>() {
            Some(shared) => shared.own_share().map(Transformed::yes),
            None => Ok(Transformed::no(node)),
        };
        Ok(plan.transform_down(replace)?.data)
    }

    fn own_share(&self) -> Result<Plan> {
        let source = self.pieces.downcast_ref::<DataSourceExec>().and_then(|exec| exec.data_source().downcast_ref());
        let source: &MemorySourceConfig =
            source.ok_or_else(|| internal_datafusion_err!("a scan has lost its pieces"))?;
        let (all, batches) = (self.file.pieces(), source.partitions().iter().flatten());
        let numbers = batches.flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>().values());
        let pieces = numbers.map(|&number| all[number as usize]).collect();
        let scan = FileScan::new(&self.file, self.columns.clone(), self.schema(), pieces, source.partitions().len());
        Ok(Arc::new(scan.map_err(|error| DataFusionError::External(error.into()))?))
    }
}

impl ExecutionPlan for SharedScan {
    fn name(&self) -> &str {
        "SharedScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.pieces]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut pieces: Vec<Plan>) -> Result<Plan> {
        let scan = Self::new(self.file.clone(), self.columns.clone(), self.schema(), self.size, pieces.remove(0));
        Ok(Arc::new(Self { ranges: self.ranges.clone(), ..scan }))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let [num_rows, total_byte_size] = self.size.map(|count| Precision::Inexact(count as usize));
        Ok(Arc::new(Statistics { num_rows, total_byte_size, column_statistics: self.ranges.clone() }))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("only a task's share of a scan can run")
    }
}

impl DisplayAs for SharedScan {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "SharedScan: {}, {} rows", self.file.listing().name, self.size[0])
    }
}
