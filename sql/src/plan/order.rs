//! Keeps what a node promises about the order of its rows.
//!
//! DataFusion's promises hold within each partition, and a fragment has one sequence of rows. If that whole sequence
//! keeps them, it is *in order*, and then so is every part of it.

use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::{Fragment, Plan, operators};
use crate::lower::Step;

/// Whether a column is constant within each partition, and yet may differ between them.
pub(super) fn has_local_constants(node: &Plan) -> bool {
    let constants = node.equivalence_properties().constants();
    node.output_partitioning().partition_count() > 1
        && constants.iter().any(|it| it.across_partitions == AcrossPartitions::Heterogeneous)
}

pub(super) fn promises_nothing(node: &Plan) -> bool {
    node.output_ordering().is_none() && !has_local_constants(node)
}

/// The rows of a node in order, unless one sort cannot do that.
pub(super) fn restored(fragment: &Fragment, node: &Plan) -> Option<Fragment> {
    if fragment.is_in_order {
        return Some(fragment.clone());
    }
    let [ordering] = &node.equivalence_properties().oeq_class()[..] else { return None };
    let sort =
        operators::checked(Step::Sort(ordering.clone()), node.schema()).ok().filter(|_| !has_local_constants(node))?;
    Some(fragment.clone().then([sort]).in_order(true))
}

/// For each input of a node, whether the order of its rows can matter, given whether that of the node's own does.
pub(super) fn needed_of_inputs(node: &Plan, is_needed: bool) -> Vec<bool> {
    let is_needed = is_needed || node.fetch().is_some();
    match node.downcast_ref::<AggregateExec>() {
        Some(grouping) => vec![is_needed || grouping.aggr_expr().iter().any(|call| !call.order_bys().is_empty())],
        None if node.is::<SortExec>() => vec![false],
        None => {
            let inputs = node.required_input_ordering().into_iter().zip(node.maintains_input_order());
            inputs.map(|(required, is_kept)| required.is_some() || is_needed && is_kept).collect()
        }
    }
}
