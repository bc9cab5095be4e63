//! Runs a task of a stage on Crosslane, beneath Ballista's own shuffle writer.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::execution_plans::SortShuffleWriterExec;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::{ShuffleWritePartition, TaskColumnStats};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use ballista_scheduler::state::task_builder::restrict_plan_to_partitions;
use crosslane_sql::distributed::{Consumer, Reports, not_native_in_stage};
use crosslane_sql::{Engine, NotNative};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, exec_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, cast};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::{replace_children_if_necessary, reset_plan_states};
use datafusion::physical_plan::metrics::{Metric, MetricsSet};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::prelude::SessionConfig;

use crate::shared_scan::SharedScan;
use crate::sorts::with_missing_sorts;
use crate::{Plan, causes, task_note};

/// All tasks share its engine, and so one runtime and one budget on each GPU.
pub(crate) struct StageEngine {
    engine: Engine,
    /// The address that others know this executor by.
    executor: String,
    stock: DefaultExecutionEngine,
}

#[derive(Debug)]
struct Task {
    writer: Arc<dyn QueryStageExecutor>,
    executor: String,
    not_native: Vec<NotNative>,
    metric_sets: usize,
    note: OnceLock<Vec<Arc<Metric>>>,
}

impl StageEngine {
    pub(crate) fn new(engine: Engine, executor: String) -> Self {
        Self { engine, executor, stock: DefaultExecutionEngine::new() }
    }

    fn rewrite(&self, stage: &Plan, consumer: Consumer) -> Result<Plan> {
        let stage = &with_missing_sorts(stage.clone())?;
        let runnable = SharedScan::replace_in(stage.clone())?;
        Ok(match self.engine.rewrite_stage(&runnable, consumer)? {
            Some(whole) => whole,
            None => self.rewrite_each_partition(stage, consumer)?.unwrap_or(runnable),
        })
    }

    /// Where rows must stay in their partitions, each partition runs as it would in a task of its own.
    fn rewrite_each_partition(&self, stage: &Plan, consumer: Consumer) -> Result<Option<Plan>> {
        if stage.exists(|node| Ok(node.is::<RepartitionExec>()))? {
            return Ok(None);
        }
        let rewrite = |partition| {
            let own = reset_plan_states(restrict_plan_to_partitions(stage.clone(), &[partition])?)?;
            let rewritten = self.engine.rewrite_stage(&SharedScan::replace_in(own)?, consumer)?;
            Ok(rewritten.filter(|plan| plan.output_partitioning().partition_count() == 1))
        };
        let all: Result<Option<Vec<_>>> = (0..stage.output_partitioning().partition_count()).map(rewrite).collect();
        all?.map(UnionExec::try_new).transpose()
    }
}

impl ExecutionEngine for StageEngine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        output_partitions: Vec<usize>,
        writer: Plan,
        folder: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let create =
            |writer| self.stock.create_query_stage_exec(job, stage, task, output_partitions, writer, folder, config);
        // Those windows report to the scheduler from operators that it must find in their places.
        if config.ballista_config().parallel_window_enabled() {
            return create(SharedScan::replace_in(writer)?);
        }
        let consumer = if writer.is::<SortShuffleWriterExec>() { Consumer::Shuffle } else { Consumer::AsPartitioned };
        // Ballista catches a panic only while a task runs, and would wait for this one for ever.
        let plan = catch_unwind(AssertUnwindSafe(|| self.rewrite(writer.children()[0], consumer)));
        let plan = plan
            .unwrap_or_else(|_| exec_err!("{} panicked as it planned stage {stage}", self.executor))
            .map_err(causes::mark)?;
        let (not_native, metric_sets) = (not_native_in_stage(&plan), task_note::metric_sets(&writer));
        let plan = if consumer == Consumer::Shuffle { plan } else { with_compact_views(plan)? };
        let writer = create(replace_children_if_necessary(writer, vec![plan])?)?;
        Ok(Arc::new(Task { writer, executor: self.executor.clone(), not_native, metric_sets, note: OnceLock::new() }))
    }
}

/// A batch of views is written with all the text that its buffers hold, and only the hashing writer leaves out the rest.
fn with_compact_views(plan: Plan) -> Result<Plan> {
    let schema = plan.schema();
    let column = |position: usize| {
        let field = schema.field(position);
        let own: PhysicalExprRef = Arc::new(Column::new(field.name(), position));
        let there_and_back = |plain| cast(cast(own.clone(), &schema, plain)?, &schema, field.data_type().clone());
        let compact = match field.data_type() {
            DataType::Utf8View => there_and_back(DataType::LargeUtf8)?,
            DataType::BinaryView => there_and_back(DataType::LargeBinary)?,
            _ => own,
        };
        Ok((compact, field.name().clone()))
    };
    Ok(Arc::new(ProjectionExec::try_new((0..schema.fields().len()).map(column).collect::<Result<Vec<_>>>()?, plan)?))
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(&self, task: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        let reports = Arc::new(Reports::default());
        let noting = TaskContext::new(
            context.task_id(),
            context.session_id(),
            context.session_config().clone().with_extension(reports.clone()),
            context.scalar_functions().clone(),
            context.higher_order_functions().clone(),
            context.aggregate_functions().clone(),
            context.window_functions().clone(),
            context.runtime_env(),
        );
        let written = self.writer.execute_query_stage(task, Arc::new(noting)).await.map_err(causes::mark)?;
        let bytes = written.iter().map(|partition| partition.num_bytes).sum();
        self.note.get_or_init(|| task_note::write(&self.executor, reports.take().devices, bytes, &self.not_native));
        Ok(written)
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        let mut of_writer = self.writer.collect_plan_metrics().into_iter().next().unwrap_or_default();
        self.note.get().into_iter().flatten().for_each(|counter| of_writer.push(counter.clone()));
        std::iter::once(of_writer).chain(std::iter::repeat_with(MetricsSet::new)).take(self.metric_sets).collect()
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.writer.collect_column_stats()
    }
}

impl fmt::Display for Task {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.writer.fmt(formatter)
    }
}
