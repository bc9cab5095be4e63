//! The node that runs a fragment within DataFusion's plan.

use std::fmt;
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use crosslane_operators::query::Query;
use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::Cancel;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use super::streams::{blocking, portions, read_whole, split};
use super::{Fragment, Plan, Reports};
use crate::failure::to_datafusion;
use crate::lower::empty;
use crate::scan::{FileScan, to_batches};
use crate::{Engine, pool};

type Partitions = Shared<BoxFuture<'static, Result<Arc<Vec<Mutex<Vec<RecordBatch>>>>, Arc<DataFusionError>>>>;

#[derive(Debug)]
pub(crate) struct CrosslaneExec {
    work: Work,
    is_streamed: bool,
    /// One run gives all partitions. This has it for each of them that has not yet been asked for.
    pending: Mutex<Vec<Option<Partitions>>>,
}

#[derive(Clone, Debug)]
struct Work {
    engine: Engine,
    fragment: Arc<Fragment>,
    properties: Arc<PlanProperties>,
}

/// DataFusion stops a query by dropping its futures, which a blocking thread does not notice by itself.
struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl CrosslaneExec {
    /// It reads all of its inputs, and runs once.
    pub(crate) fn whole(engine: &Engine, fragment: Fragment, properties: &Arc<PlanProperties>) -> Self {
        let work = Work { engine: engine.clone(), fragment: Arc::new(fragment), properties: properties.clone() };
        Self { work, is_streamed: false, pending: Mutex::default() }
    }

    /// It runs for each portion of each partition of its one input.
    pub(super) fn streamed(engine: &Engine, fragment: Fragment, properties: &Arc<PlanProperties>) -> Self {
        Self { is_streamed: true, ..Self::whole(engine, fragment, properties) }
    }

    pub(super) fn fragment(&self) -> Option<&Fragment> {
        (!self.is_streamed).then_some(&self.work.fragment)
    }

    pub(super) fn streamed_fragment(&self) -> Option<&Fragment> {
        self.is_streamed.then_some(&self.work.fragment)
    }

    /// Its query, if that needs nothing from DataFusion.
    pub(crate) fn standalone(&self) -> Option<crosslane_runtime::Result<Query>> {
        self.children().is_empty().then(|| self.work.fragment.query(&mut std::iter::empty()))
    }

    /// Its pipelines.
    pub(crate) fn explain(&self) -> crosslane_runtime::Result<String> {
        let unread = |input: &Plan| match input.downcast_ref::<FileScan>() {
            Some(file) => Query::scan_lazily(&file.lazy_table()),
            None => Query::scan(&empty(&input.schema())),
        };
        self.work.fragment.query(&mut self.children().into_iter().map(unread))?.explain()
    }

    fn take_partition(&self, partition: usize, context: Arc<TaskContext>) -> Partitions {
        let mut pending = self.pending.lock().expect("no holder panics");
        if pending.get(partition).is_none_or(Option::is_none) {
            let run = self.work.clone().run_whole(context).map_err(Arc::new).boxed().shared();
            *pending = vec![Some(run); self.work.properties.partitioning.partition_count()];
        }
        pending[partition].take().expect("it was just put there")
    }
}

impl Work {
    async fn run_whole(self, context: Arc<TaskContext>) -> Result<Arc<Vec<Mutex<Vec<RecordBatch>>>>> {
        let held = Arc::new(pool::reservation(context.memory_pool()));
        let read = async |input: Plan| match input.downcast_ref::<FileScan>() {
            Some(file) => Ok(Query::scan_lazily(&pool::within(context.memory_pool(), file.lazy_table()))),
            None => read_whole(input, context.clone(), held.clone()).await.map(|table| Query::scan(&table)),
        };
        let inputs = Vec::from_iter(self.fragment.inputs().into_iter().cloned().map(read));
        let inputs = futures::future::try_join_all(inputs).await?;
        let batches = self.clone().run(inputs, context).await?;
        let partitions = blocking(move || split(batches, &self.properties.partitioning)).await?;
        Ok(Arc::new(partitions.into_iter().map(Mutex::new).collect()))
    }

    async fn run(mut self, inputs: Vec<Query>, context: Arc<TaskContext>) -> Result<Vec<RecordBatch>> {
        let guard = CancelOnDrop(Cancel::default());
        self.engine.execution = self.engine.execution.also_cancel_with(guard.0.clone());
        self.engine.runtime = pool::accounted(&self.engine.runtime, context.memory_pool());
        let run = move || {
            let outcome =
                self.engine.run(self.fragment.query(&mut inputs.into_iter())?, Some(Placement::pageable()))?;
            if let Some(reports) = context.session_config().get_extension::<Reports>() {
                reports.add(outcome.report);
            }
            let (batches, most) = (
                to_batches(&outcome.value, self.properties.eq_properties.schema())?,
                context.session_config().batch_size(),
            );
            let slices = |batch: RecordBatch| {
                (0..batch.num_rows())
                    .step_by(most)
                    .map(move |start| batch.slice(start, most.min(batch.num_rows() - start)))
            };
            Ok(batches.into_iter().flat_map(slices).collect())
        };
        blocking(move || run().map_err(to_datafusion)).await
    }
}

impl ExecutionPlan for CrosslaneExec {
    fn name(&self) -> &str {
        "CrosslaneExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.work.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.work.fragment.inputs()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let (Work { engine, properties, .. }, mut fragment) = (&self.work, Fragment::clone(&self.work.fragment));
        fragment.replace_inputs(&mut children.into_iter());
        Ok(Arc::new(Self { is_streamed: self.is_streamed, ..Self::whole(engine, fragment, properties) }))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        // An exact count would let DataFusion answer for the table, and no sample would then read it.
        let rows = self.work.fragment.rows().map_or(Precision::Absent, |rows| Precision::Inexact(rows as usize));
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let results = if self.is_streamed {
            let (work, input) = (self.work.clone(), self.children()[0].execute(partition, context.clone())?);
            portions(input, 0)
                .and_then(move |portion| work.clone().run(vec![Query::scan(&portion)], context.clone()))
                .boxed()
        } else {
            let own =
                move |all: Arc<Vec<Mutex<_>>>| std::mem::take(&mut *all[partition].lock().expect("no holder panics"));
            stream::once(self.take_partition(partition, context).map_ok(own).map_err(DataFusionError::Shared)).boxed()
        };
        let batches = results.map_ok(|batches: Vec<RecordBatch>| stream::iter(batches).map(Ok)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for CrosslaneExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        let pipelines = self.explain().unwrap_or_else(|error| error.to_string());
        write!(formatter, "CrosslaneExec: {}", pipelines.trim_end().replace("\n  ", " | ").replace('\n', "; "))
    }
}
