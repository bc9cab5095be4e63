//! Gives each outer, semi, anti or mark join a key, which is a constant if it has no other.
//!
//! Without a key it is a nested-loop join, of which Ballista gives each task all of one side and a share of the other. Each
//! task would then give the rows that found no partner in its own share. Ballista divides a hash join rightly.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::{Join, LogicalPlan, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(crate) struct ConstantKey;

impl OptimizerRule for ConstantKey {
    fn name(&self) -> &str {
        "constant_key"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        Ok(match plan {
            LogicalPlan::Join(join) if join.on.is_empty() && join.join_type != JoinType::Inner => {
                Transformed::yes(LogicalPlan::Join(Join { on: vec![(lit(0), lit(0))], ..join }))
            }
            other => Transformed::no(other),
        })
    }
}
