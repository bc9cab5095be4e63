//! A task's share of one stage of a distributed plan.
//!
//! A task has only some of the partitions that its stage's rows were hashed to. So a fragment, which hashes its result by
//! the number of partitions that it sees, would give rows to other partitions than the stage has promised.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_expr::Distribution;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode, SortMergeJoinExec};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::streams::binds_rows;
use super::{CrosslaneExec, NotNative, Plan, RunNatively, not_native, operators, order};
use crate::{Engine, Mode};

/// What takes the rows of a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consumer {
    /// It hashes them anew, so neither their partitions nor their order matter.
    Shuffle,
    /// It takes each partition as it is.
    AsPartitioned,
}

impl Engine {
    /// Makes as much of a task's plan native as the engine's mode asks for. Its exchanges and merges stay as they are.
    ///
    /// There is none if rows would then leave partitions that they must stay in. A task of one partition has no such rows.
    pub fn rewrite_stage(
        &self,
        stage: &Arc<dyn ExecutionPlan>,
        consumer: Consumer,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if self.mode == Mode::DataFusion {
            return Ok(Some(stage.clone()));
        }
        let (rule, is_kept_as_it_is) = (RunNatively(self.clone()), consumer == Consumer::AsPartitioned);
        // One partition's order may be the query's, even if the columns of that order are gone.
        let needs_order = is_kept_as_it_is
            && (stage.output_ordering().is_some() || stage.output_partitioning().partition_count() == 1);
        let plan = rule.rewrite_stage(&without_merge_joins(stage, needs_order)?, needs_order)?;
        rule.allow(|| not_native_in_stage(&plan))?;
        Ok(Some(plan).filter(|plan| !moves_bound_rows(plan, is_kept_as_it_is)))
    }
}

/// As [`not_native`], where merging sorted partitions is a part of the shuffle.
pub fn not_native_in_stage(plan: &Arc<dyn ExecutionPlan>) -> Vec<NotNative> {
    not_native(plan).into_iter().filter(|it| it.operator != SortPreservingMergeExec::static_name()).collect()
}

/// `is_bound` says whether anything above the node relies on which partition a row is in.
fn moves_bound_rows(node: &Plan, is_bound: bool) -> bool {
    let is_whole = node.downcast_ref().and_then(CrosslaneExec::fragment).is_some();
    if is_whole && is_bound && binds_rows(node.output_partitioning()) {
        return true;
    }
    let mixes = is_whole
        || node.is::<CoalescePartitionsExec>()
        || node.is::<SortPreservingMergeExec>()
        || node.is::<RepartitionExec>();
    let required = node.input_distribution_requirements();
    let needs_keys = required
        .per_child_distributions()
        .any(|it| !matches!(it, Distribution::UnspecifiedDistribution | Distribution::SinglePartition));
    let is_bound = !mixes && (is_bound || needs_keys || operators::is_union(node));
    node.children().into_iter().any(|input| moves_bound_rows(input, is_bound))
}

/// Sort-merge joins become hash joins, and the sorts below them go.
fn without_merge_joins(node: &Plan, needs_order: bool) -> Result<Plan> {
    let (unordered, needs_order) =
        (|input: &Plan| without_merge_joins(input, false), needs_order || node.fetch().is_some());
    if let Some(sort) = node.downcast_ref::<SortExec>().filter(|sort| !needs_order && sort.preserve_partitioning()) {
        return unordered(sort.input());
    }
    if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
        let (left, right, on, filter) =
            (unordered(join.left())?, unordered(join.right())?, join.on().to_vec(), join.filter().clone());
        let (kind, mode, nulls) = (join.join_type(), PartitionMode::Partitioned, join.null_equality());
        let hashed = Arc::new(HashJoinExec::try_new(left, right, on, filter, &kind, None, mode, nulls, false)?);
        return Ok(match node.output_ordering().filter(|_| needs_order) {
            Some(ordering) => Arc::new(SortExec::new(ordering.clone(), hashed).with_preserve_partitioning(true)),
            None => hashed,
        });
    }
    let inputs = node.children().into_iter().zip(order::needed_of_inputs(node, needs_order));
    replace_children_if_necessary(
        node.clone(),
        inputs.map(|(input, needed)| without_merge_joins(input, needed)).collect::<Result<_>>()?,
    )
}
