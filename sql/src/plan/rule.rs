//! Goes up a plan, and grows each fragment until it meets an operator that Crosslane cannot run.

use std::sync::Arc;

use crosslane_runtime::Error;
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::operators::{self, Steps};
use super::{CrosslaneExec, Fragment, NotNative, Plan, not_native, order};
use crate::failure::to_datafusion;
use crate::lower::{Join, Step};
use crate::{Engine, Mode};

#[derive(Debug)]
pub(crate) struct RunNatively(pub(crate) Engine);

/// The two ways to a node's rows. Its parent takes the one that it can use.
struct Rewritten {
    /// For a parent that DataFusion runs.
    plan: Plan,
    /// For one that Crosslane runs.
    fragment: Fragment,
    /// A partial aggregate at or just below the node, with the fragment that it reads.
    partial: Option<(Plan, Fragment)>,
}

impl PhysicalOptimizerRule for RunNatively {
    fn name(&self) -> &str {
        "crosslane"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let plan = self.rewrite(&plan, Origin::Optimised)?.plan;
        self.allow(|| not_native(&plan)).map(|()| plan)
    }
}

/// What has been done to a plan before.
#[derive(Clone, Copy)]
enum Origin {
    /// It states all of its sorts.
    Fresh,
    /// DataFusion's rules drop a sort where the operators below it happen to keep an order.
    Optimised,
    /// It has also been cut into stages. Their writers number partitions by the exchanges that they find, so those must stay.
    Stage { needs_order: bool },
}

impl Origin {
    fn of_input(self, node: &Plan, side: usize) -> Self {
        match self {
            Self::Stage { needs_order } => {
                Self::Stage { needs_order: order::needed_of_inputs(node, needs_order)[side] }
            }
            other => other,
        }
    }

    /// Whether something may rely on an order of the node's rows that no sort would restore.
    fn may_hide_order(self, node: &Plan) -> bool {
        match self {
            Self::Fresh => false,
            Self::Optimised => true,
            Self::Stage { needs_order } => needs_order && node.output_ordering().is_none(),
        }
    }
}

impl RunNatively {
    /// For a plan that no other rule has seen.
    pub(super) fn rewrite_first(&self, plan: &Plan) -> Result<Plan> {
        Ok(self.rewrite(plan, Origin::Fresh)?.plan)
    }

    pub(super) fn rewrite_stage(&self, stage: &Plan, needs_order: bool) -> Result<Plan> {
        Ok(self.rewrite(stage, Origin::Stage { needs_order })?.plan)
    }

    /// Refuses what is left to DataFusion, if the engine is to run only native queries.
    pub(super) fn allow(&self, left: impl FnOnce() -> Vec<NotNative>) -> Result<()> {
        match (self.0.mode == Mode::Crosslane).then(left).as_deref() {
            Some([first, ..]) => {
                Err(to_datafusion(Error::Invalid(format!("the query is not native, for want of {first}"))))
            }
            _ => Ok(()),
        }
    }

    fn rewrite(&self, node: &Plan, origin: Origin) -> Result<Rewritten> {
        if let Some(scan) = node.downcast_ref::<CrosslaneExec>() {
            let fragment = scan.fragment().cloned().unwrap_or_else(|| Fragment::read(node));
            return Ok(Rewritten { plan: node.clone(), fragment, partial: None });
        }
        let rewrite = |(side, input)| self.rewrite(input, origin.of_input(node, side));
        let inputs = node.children().into_iter().enumerate().map(rewrite).collect::<Result<Vec<_>>>()?;
        let kept =
            replace_children_if_necessary(node.clone(), inputs.iter().map(|input| input.plan.clone()).collect())?;
        if matches!(origin, Origin::Stage { .. })
            && (node.is::<RepartitionExec>() || node.is::<SortPreservingMergeExec>())
        {
            return Ok(Rewritten { fragment: Fragment::read(&kept), plan: kept, partial: None });
        }
        let partial = match node.downcast_ref::<AggregateExec>().map(AggregateExec::mode) {
            Some(AggregateMode::Partial) => Some((node.clone(), inputs[0].fragment.clone())),
            _ if operators::is_exchange(node) && node.fetch().is_none() => inputs[0].partial.clone(),
            _ => None,
        };
        let steps = operators::steps(node).ok();
        let fragment = fused(node, &inputs).or_else(|| extended(node, steps.clone()?, &inputs, origin));
        let replacement = match &fragment {
            Some(fragment) if fragment.is_incremental() => self.streamed(&kept, steps),
            // An exchange at the top is for what lies above, which may be a shuffle between machines.
            Some(fragment) if !fragment.is_idle() && !node.is::<RepartitionExec>() => order::restored(fragment, node)
                .map(|whole| Arc::new(CrosslaneExec::whole(&self.0, whole, node.properties())) as Plan),
            _ => None,
        };
        let plan = replacement.unwrap_or(kept);
        let stops_early = |fragment: &Fragment| fragment.is_incremental() && node.fetch().is_some();
        let fragment = fragment.filter(|fragment| !stops_early(fragment)).unwrap_or_else(|| Fragment::read(&plan));
        Ok(Rewritten { plan, fragment, partial })
    }

    /// A filter or a projection that takes each partition of its input a portion at a time.
    fn streamed(&self, node: &Plan, steps: Option<Steps>) -> Option<Plan> {
        let mut steps = steps.filter(|_| !operators::computes_nothing(node) && node.children().len() == 1)?;
        steps.retain(|(step, _)| !matches!(step, Step::Limit { .. }));
        let input = node.children()[0];
        let below = input.downcast_ref().and_then(CrosslaneExec::streamed_fragment).cloned();
        let fragment = below.unwrap_or_else(|| Fragment::read(input)).then(steps);
        let exec = Arc::new(CrosslaneExec::streamed(&self.0, fragment, node.properties()));
        Some(match node.downcast_ref().and_then(FilterExec::fetch) {
            Some(fetch) => Arc::new(LocalLimitExec::new(exec, fetch)),
            None => exec,
        })
    }
}

fn fused(node: &Plan, inputs: &[Rewritten]) -> Option<Fragment> {
    let is_final =
        |last: &&AggregateExec| matches!(last.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned);
    let (last, (partial, fragment)) = (node.downcast_ref().filter(is_final)?, inputs[0].partial.as_ref()?);
    let step = operators::fused(partial.downcast_ref()?, last).ok()?;
    Some(fragment.clone().then([step]).in_order(is_always_in_order(node)))
}

fn extended(node: &Plan, mut steps: Steps, inputs: &[Rewritten], origin: Origin) -> Option<Fragment> {
    if let Some(join) = Join::of(node) {
        return joined(node, join, inputs, origin).map(|joined| joined.then(steps).in_order(is_always_in_order(node)));
    }
    if let Some(node) = node.downcast_ref() {
        return with_subqueries(node, inputs);
    }
    if operators::is_union(node) {
        let union = Fragment::union(inputs.iter().map(|input| input.fragment.clone()).collect());
        let is_one_table =
            node.children().iter().all(|input| crate::lower::has_same_types(&input.schema(), &node.schema()));
        return is_one_table.then(|| union.then(steps).in_order(is_always_in_order(node)));
    }
    // DataFusion leaves such a constant out of a partition's sort, and so only the partition knows its first rows.
    if node.fetch().is_some() && order::has_local_constants(node) {
        return None;
    }
    let (mut fragment, input) = (inputs[0].fragment.clone(), node.children()[0]);
    if node.is::<SortPreservingMergeExec>() && fragment.is_in_order && !fragment.is_incremental() {
        steps.remove(0);
    }
    let has_limit = steps.iter().any(|(step, _)| matches!(step, Step::Limit { .. }));
    let is_in_order = match steps.first() {
        Some((Step::Sort(_), _)) => !order::has_local_constants(node),
        Some((Step::Group(_), _)) => false,
        // A limit takes the first rows. And one partition's order may be the query's, even where a projection then drops
        // its columns and so promises nothing.
        _ if input.output_ordering().is_some() && (has_limit || input.output_partitioning().partition_count() == 1) => {
            fragment = order::restored(&fragment, input)?;
            true
        }
        _ => fragment.is_in_order && (!order::has_local_constants(node) || order::has_local_constants(input)),
    };
    Some(fragment.then(steps).in_order(is_in_order || is_always_in_order(node)))
}

/// The engine's join keeps no order, and reads both sides to their ends.
fn joined(node: &Plan, join: Join, inputs: &[Rewritten], origin: Origin) -> Option<Fragment> {
    let has_order = |input: &Plan| input.exists(|part| Ok(part.output_ordering().is_some())).unwrap_or(true);
    let keeps_order =
        node.children().into_iter().zip(node.maintains_input_order()).any(|(input, keeps)| keeps && has_order(input));
    let stops_early = node.fetch().is_some() && inputs.iter().any(|input| input.fragment.is_incremental());
    let is_free = !(stops_early || origin.may_hide_order(node) && keeps_order);
    is_free.then(|| Fragment::join(join, inputs.iter().map(|input| input.fragment.clone()).collect()))
}

/// The values stay within the engine, so nothing that DataFusion runs below the node may need one.
fn with_subqueries(node: &ScalarSubqueryExec, inputs: &[Rewritten]) -> Option<Fragment> {
    let needs_a_value = |input: &&Plan| {
        let mut is_needed = !input.children().is_empty() || input.is::<CrosslaneExec>();
        let seen = input.apply_expressions(&mut |expression| {
            is_needed |= expression.exists(|part| Ok(part.is::<ScalarSubqueryExpr>()))?;
            Ok(TreeNodeRecursion::Continue)
        });
        is_needed || seen.is_err()
    };
    let is_in_place = node.subqueries().iter().enumerate().all(|(place, link)| link.index.as_usize() == place);
    if !is_in_place || inputs.iter().any(|input| input.fragment.inputs().iter().any(needs_a_value)) {
        return None;
    }
    let subqueries = inputs[1..].iter().map(|input| input.fragment.clone()).collect();
    Some(order::restored(&inputs[0].fragment, node.input())?.with_subqueries(node.results(), subqueries))
}

fn is_always_in_order(node: &Plan) -> bool {
    order::promises_nothing(node)
        || node.downcast_ref::<AggregateExec>().is_some_and(|one_row| one_row.group_expr().is_true_no_grouping())
}
