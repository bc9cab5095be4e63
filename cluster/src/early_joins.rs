//! Lets a join with a filtered table drop rows before they are shuffled for larger joins.
//!
//! DataFusion joins tables in the order in which a query names them. An executor chooses a better order, but only within
//! its stage. So a join moves down to the input that has all of its keys, past inner joins with no smaller tables.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, build_join_schema};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::shared_scan::SharedTable;

#[derive(Debug)]
pub(crate) struct EarlyJoins;

impl OptimizerRule for EarlyJoins {
    fn name(&self) -> &str {
        "early_joins"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(join) = &plan else { return Ok(Transformed::no(plan)) };
        // A condition could fail for a row that the other joins would have dropped.
        let is_plain = join.filter.is_none() && !join.on.is_empty();
        let is_selective = join.right.exists(|node| Ok(matches!(node, LogicalPlan::Filter(_))))?;
        let may_move = matches!(join.join_type, JoinType::Inner | JoinType::LeftSemi) && is_plain && is_selective;
        Ok(match may_move.then(|| below_another(join, &join.left)).flatten() {
            Some(moved) => {
                Transformed::yes(LogicalPlan::Projection(Projection::new_from_schema(moved, join.schema.clone())))
            }
            None => Transformed::no(plan),
        })
    }
}

/// The same rows as `join` would give with this left side, in some order of the columns and perhaps with more of them.
fn below_another(join: &Join, left: &LogicalPlan) -> Option<Arc<LogicalPlan>> {
    match left {
        LogicalPlan::Projection(it) if it.expr.iter().all(|column| matches!(column, Expr::Column(_))) => {
            below_another(join, &it.input)
        }
        LogicalPlan::Join(other) if other.join_type == JoinType::Inner => {
            // A key that is no plain column could fail for a row that `other` would have dropped.
            let has_keys = |side: &Arc<LogicalPlan>| {
                join.on.iter().all(|(key, _)| key.try_as_col().is_some_and(|key| side.schema().has_column(key)))
            };
            let mut sides = [other.left.clone(), other.right.clone()];
            let place = sides.iter().position(has_keys)?;
            if largest_scan(&join.right)? > largest_scan(&sides[1 - place])? {
                return None;
            }
            let own = &sides[place];
            sides[place] = below_another(join, own).or_else(|| with_sides(join, [own.clone(), join.right.clone()]))?;
            with_sides(other, sides)
        }
        _ => None,
    }
}

/// There is none if the names of their columns clash.
fn with_sides(join: &Join, [left, right]: [Arc<LogicalPlan>; 2]) -> Option<Arc<LogicalPlan>> {
    let schema = build_join_schema(left.schema(), right.schema(), &join.join_type).ok()?.into();
    Some(Arc::new(LogicalPlan::Join(Join { left, right, schema, ..join.clone() })))
}

/// In rows. It is not known for the tables of Ballista's own clients.
fn largest_scan(plan: &LogicalPlan) -> Option<u64> {
    let LogicalPlan::TableScan(scan) = plan else {
        return plan.inputs().into_iter().try_fold(0, |most, input| Some(largest_scan(input)?.max(most)));
    };
    Some(source_as_provider(&scan.source).ok()?.downcast_ref::<SharedTable>()?.0.last_rows())
}
