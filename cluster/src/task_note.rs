//! Where a task ran, and what of it was not native. Ballista brings that to the client as counters among a stage's metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use ballista_core::serde::protobuf::JobStageMetrics;
use ballista_core::serde::protobuf::operator_metric::Metric as Message;
use crosslane::embed::{Stage, StageShare};
use crosslane_sql::NotNative;
use crosslane_sql::operators::runtime::schedule::Devices;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{Count, Metric, MetricValue};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};

use crate::Plan;
use crate::shared_scan::SharedScan;

const WRITTEN: &str = "bytes written by ";
const NOT_NATIVE: &str = "not native: ";

pub(crate) fn write(executor: &str, devices: Devices, bytes: u64, not_native: &[NotNative]) -> Vec<Arc<Metric>> {
    let counter = |name: String, value: usize| {
        let count = Count::new();
        count.add(value);
        // With a partition, the note of a task that is run again replaces the first.
        Arc::new(Metric::new(MetricValue::Count { name: name.into(), count }, Some(0)))
    };
    let reasons = not_native.iter().map(|operator| counter(format!("{NOT_NATIVE}{operator}"), 1));
    reasons.chain([counter(format!("{WRITTEN}{executor} on {devices}"), bytes as usize)]).collect()
}

/// The scheduler expects a set of metrics for each operator of its own plan that has any. It loses a task whose number of
/// sets is not that of the others, and two things make a task's plan differ from its own below a union.
pub(crate) fn metric_sets(plan: &Plan) -> usize {
    count_sets(plan, false)
}

fn count_sets(node: &Plan, is_below_union: bool) -> usize {
    // A task that has no share of a constant row gets an empty table for it.
    if is_below_union
        && node.downcast_ref::<DataSourceExec>().is_some_and(|it| it.data_source().is::<MemorySourceConfig>())
    {
        return 0;
    }
    let is_union = node.is::<UnionExec>() || node.is::<InterleaveExec>();
    let of_input = |input: &Plan| {
        // Decoding a union adds a projection wherever it had one that only made a column nullable.
        let is_added = is_union && input.downcast_ref().is_some_and(only_recasts);
        count_sets(input, (is_below_union || is_union) && !node.is::<SharedScan>()) - usize::from(is_added)
    };
    usize::from(node.metrics().is_some()) + node.children().into_iter().map(of_input).sum::<usize>()
}

fn only_recasts(projection: &ProjectionExec) -> bool {
    let types = |schema: SchemaRef| {
        Vec::from_iter(schema.fields().iter().map(|it| (it.name().clone(), it.data_type().clone())))
    };
    projection.input().is::<ProjectionExec>() && types(projection.schema()) == types(projection.input().schema())
}

/// The notes of all of a stage's tasks.
pub(crate) fn read(stage: &JobStageMetrics) -> Stage {
    let (mut shares, mut not_native) = (BTreeMap::<_, (u64, u64)>::new(), Vec::new());
    for metric in stage.operators.iter().flat_map(|operator| &operator.metrics) {
        let Some(Message::Count(counter)) = &metric.metric else { continue };
        if let Some(place) = counter.name.strip_prefix(WRITTEN).and_then(|rest| rest.split_once(" on ")) {
            let (tasks, bytes) = shares.entry(place).or_default();
            (*tasks, *bytes) = (*tasks + 1, *bytes + counter.value);
        } else if let Some((operator, reason)) =
            counter.name.strip_prefix(NOT_NATIVE).and_then(|rest| rest.split_once(": "))
        {
            not_native.push(NotNative::new(operator, reason));
        }
    }
    let share = |((executor, devices), (tasks, written_bytes)): ((&str, &str), _)| StageShare {
        executor: executor.to_owned(),
        devices: devices.to_owned(),
        tasks,
        written_bytes,
    };
    Stage { shares: shares.into_iter().map(share).collect(), not_native }
}
