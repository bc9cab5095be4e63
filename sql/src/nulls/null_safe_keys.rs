//! Joins on `IS NOT DISTINCT FROM`.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// DataFusion has one flag for all the keys of a join, and its rules move keys between joins without it. So nulls would
/// match under `=`, or fail to under `IS NOT DISTINCT FROM`. A condition keeps its meaning wherever it goes.
#[derive(Debug)]
pub(super) struct NullSafeKeysAsConditions;

impl OptimizerRule for NullSafeKeysAsConditions {
    fn name(&self) -> &str {
        "null_safe_keys_as_conditions"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, node: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        use JoinType::*;
        match node {
            // Keys move only between inner joins, which outer ones can become.
            LogicalPlan::Join(mut join)
                if join.null_equality == NullEquality::NullEqualsNull
                    && matches!(join.join_type, Inner | Left | Right | Full) =>
            {
                let keys = join.on.drain(..).map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
                join.filter = conjunction(keys.chain(join.filter.take()));
                join.null_equality = NullEquality::NullEqualsNothing;
                Ok(Transformed::yes(LogicalPlan::Join(join)))
            }
            node => Ok(Transformed::no(node)),
        }
    }
}
