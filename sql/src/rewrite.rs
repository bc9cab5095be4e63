//! Replaces the expressions of a logical plan, and leaves its columns their names.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

/// `rewrite` gets each part of each expression, from the inside out, with the columns that it can read. Subqueries count too.
pub fn rewrite_expressions(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    let rewrite_node = |node: LogicalPlan| {
        let (mut schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        if let LogicalPlan::TableScan(scan) = &node {
            schema.merge(&DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?);
        }
        let rewritten = node.map_expressions(|expression| {
            let name = names.save(&expression);
            Ok(expression.transform_up(|part| rewrite(part, &schema))?.update_data(|exact| name.restore(exact)))
        })?;
        if rewritten.transformed { rewritten.map_data(LogicalPlan::recompute_schema) } else { Ok(rewritten) }
    };
    Ok(plan.transform_up_with_subqueries(rewrite_node)?.data)
}
