//! Keeps the orders that operators need.
//!
//! DataFusion drops a sort, or moves it down, where a join or a repartition would keep the order. But Ballista makes that
//! repartition a shuffle, and may swap the sides of that join once it knows their sizes.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::{LexOrdering, OrderingRequirements};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::Plan;

/// On the scheduler, it takes the place of DataFusion's rule of this name, and puts such sorts back.
#[derive(Debug, Default)]
pub(crate) struct StatedSorts(EnsureRequirements);

impl PhysicalOptimizerRule for StatedSorts {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        let if_fragile = |input: &Plan, _| Ok(input.output_ordering().filter(|_| has_fragile_order(input)).cloned());
        sort_inputs(self.0.optimize(plan, options)?, if_fragile)
    }
}

fn has_fragile_order(node: &Plan) -> bool {
    let is_join = node.children().len() == 2 && node.name().contains("Join");
    is_join
        || node.is::<RepartitionExec>()
        || !node.is::<SortExec>() && node.children().into_iter().any(has_fragile_order)
}

/// On an executor, it sorts whatever has lost its order since, as Ballista optimised the stage again.
pub(crate) fn with_missing_sorts(stage: Plan) -> Result<Plan> {
    sort_inputs(stage, |input, required| {
        let OrderingRequirements::Hard(choices) = required else { return Ok(None) };
        for choice in &choices {
            if input.equivalence_properties().ordering_satisfy_requirement(choice.clone())? {
                return Ok(None);
            }
        }
        Ok(choices.into_iter().next().map(LexOrdering::from))
    })
}

/// `wanted` gets each input of which an order is required, and says how to sort it, if at all.
fn sort_inputs(
    plan: Plan,
    wanted: impl Fn(&Plan, OrderingRequirements) -> Result<Option<LexOrdering>>,
) -> Result<Plan> {
    let sort = |(input, required): (&Plan, Option<_>)| {
        Ok(match required.map(|required| wanted(input, required)).transpose()?.flatten() {
            Some(order) => Arc::new(SortExec::new(order, input.clone()).with_preserve_partitioning(true)),
            None => input.clone(),
        })
    };
    let rewrite = |node: Plan| {
        let inputs =
            node.children().into_iter().zip(node.required_input_ordering()).map(sort).collect::<Result<_>>()?;
        replace_children_if_necessary(node, inputs).map(Transformed::yes)
    };
    Ok(plan.transform_up(rewrite)?.data)
}
