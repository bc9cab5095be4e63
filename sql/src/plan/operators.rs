//! What each of DataFusion's operators comes to.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use crosslane_operators::query::Query;
use crosslane_runtime::{Error, Result, require};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::partial_sort::PartialSortExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};

use super::Plan;
use crate::lower::{Grouping, Join, Step, empty};

/// Each with the columns of its input.
pub(super) type Steps = Vec<(Step, SchemaRef)>;

pub(super) fn is_union(node: &Plan) -> bool {
    node.is::<UnionExec>() || node.is::<InterleaveExec>()
}

/// Whether it only moves batches between partitions or threads.
pub(super) fn is_exchange(node: &Plan) -> bool {
    node.is::<RepartitionExec>()
        || node.is::<CoalescePartitionsExec>()
        || node.is::<CooperativeExec>()
        || node.is::<BufferExec>()
}

fn is_limit(node: &Plan) -> bool {
    node.is::<GlobalLimitExec>() || node.is::<LocalLimitExec>()
}

/// Whether a node is a scan, or gives on the batches and columns that it gets.
pub(super) fn computes_nothing(node: &Plan) -> bool {
    let is_bare = |column: &PhysicalExprRef| column.is::<Column>() || column.is::<Literal>();
    node.children().is_empty()
        || is_exchange(node)
        || is_union(node)
        || is_limit(node)
        || node.is::<AnalyzeExec>()
        || node.is::<DataSinkExec>()
        || node
            .downcast_ref::<ProjectionExec>()
            .is_some_and(|projection| projection.expr().iter().all(|it| is_bare(&it.expr)))
}

/// What a node does to the rows of its input, or why Crosslane cannot do it. Merging sorted partitions is a sort.
/// Of a node with several inputs, these are the steps after it has brought them together.
pub(super) fn steps(node: &Plan) -> Result<Steps> {
    let inputs = node.children();
    require!(inputs.iter().all(|input| !input.boundedness().is_unbounded()), "its input has no end");
    let mut steps = if let Some(filter) = node.downcast_ref::<FilterExec>() {
        let input = filter.input().schema();
        let kept = |&position: &usize| {
            let name = input.field(position).name();
            (name.clone(), Arc::new(Column::new(name, position)) as PhysicalExprRef)
        };
        let projection = filter.projection().iter().map(|columns| Step::Project(columns.iter().map(kept).collect()));
        [Step::Filter(filter.predicate().clone())].into_iter().chain(projection).collect()
    } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        vec![Step::Project(
            projection.expr().iter().map(|column| (column.alias.clone(), column.expr.clone())).collect(),
        )]
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        vec![Step::Group(Grouping::new(aggregate, aggregate))]
    } else if let Some(sort) = node.downcast_ref::<SortExec>() {
        vec![Step::Sort(sort.expr().clone())]
    } else if let Some(sort) = node.downcast_ref::<PartialSortExec>() {
        vec![Step::Sort(sort.expr().clone())]
    } else if let Some(merge) = node.downcast_ref::<SortPreservingMergeExec>() {
        vec![Step::Sort(merge.expr().clone())]
    } else if let Some(join) = Join::of(node) {
        join.apply([0, 1].map(|side| Query::scan(&empty(&inputs[side].schema()))), &[])?;
        let limit = node.fetch().map(|fetch| (Step::Limit { skip: 0, fetch: Some(fetch) }, node.schema()));
        return Ok(limit.into_iter().collect());
    } else if node.is::<ScalarSubqueryExec>() {
        inputs[1..].iter().try_for_each(|subquery| Query::scan(&empty(&subquery.schema())).scalar().map(drop))?;
        Vec::new()
    } else if is_exchange(node) || is_union(node) || is_limit(node) {
        Vec::new()
    } else {
        return Err(Error::Invalid("Crosslane has no such operator".to_owned()));
    };
    // A limit on each partition is only ever a part of one on all of them, so it may apply to all.
    let (skip, fetch) = (node.downcast_ref().map_or(0, GlobalLimitExec::skip), node.fetch());
    steps.extend((skip > 0 || fetch.is_some()).then_some(Step::Limit { skip, fetch }));
    steps.into_iter().map(|step| checked(step, inputs[0].schema())).collect()
}

/// A partial aggregate and its final one, as one grouping.
pub(super) fn fused(partial: &AggregateExec, last: &AggregateExec) -> Result<(Step, SchemaRef)> {
    require!(!partial.input().boundedness().is_unbounded(), "its input has no end");
    checked(Step::Group(Grouping::new(partial, last)), partial.input().schema())
}

pub(super) fn checked(step: Step, input: SchemaRef) -> Result<(Step, SchemaRef)> {
    step.apply(Query::scan(&empty(&input)), &input, &[])?;
    Ok((step, input))
}
