//! `IN` with a subquery, whose value may be null.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{disjunction, merge_schema};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, exists, lit, not,
};
use datafusion::optimizer::AnalyzerRule;

/// DataFusion runs most `IN`s as joins that say true or false, though the answer is null where nothing matches and
/// either side has a null. This spells out that case wherever it could show.
#[derive(Debug)]
pub(super) struct ThreeValuedIn;

/// Where an expression stands.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    /// It is a whole condition, or has only `AND`s above it.
    Conjunct,
    /// It has only `AND`s and `OR`s above it in a condition, so null has the effect of false.
    Alternative,
    Value,
}

impl AnalyzerRule for ThreeValuedIn {
    fn name(&self) -> &str {
        "three_valued_in"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(rewrite_node).map(|plan| plan.data)
    }
}

fn rewrite_node(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let has_in = |whole: &Expr| whole.exists(|part| Ok(matches!(part, Expr::InSubquery(_)))).is_ok_and(|it| it);
    if !node.expressions().iter().any(has_in) {
        return Ok(Transformed::no(node));
    }
    let is_condition = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
    let position = if is_condition { Position::Conjunct } else { Position::Value };
    let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
    node.map_expressions(|whole| {
        let name = names.save(&whole);
        Ok(rewrite(whole, position, &schema)?.update_data(|whole| name.restore(whole)))
    })
}

fn rewrite(part: Expr, position: Position, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let below = match &part {
        Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => position,
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) if position != Position::Value => Position::Alternative,
        _ => Position::Value,
    };
    part.map_children(|child| rewrite(child, below, schema))?.transform_parent(|part| match part {
        Expr::InSubquery(test) if !is_right_as_a_join(&test, position) => with_null_case(test, schema),
        part => Ok(Transformed::no(part)),
    })
}

fn is_right_as_a_join(test: &InSubquery, position: Position) -> bool {
    let value = if let Expr::Cast(cast) = &*test.expr { &cast.expr } else { &test.expr };
    match position {
        // A `NOT IN` becomes a null-aware anti join here, which is right only for a column and one list for all rows.
        Position::Conjunct => {
            !test.negated || (matches!(**value, Expr::Column(_)) && test.subquery.outer_ref_columns.is_empty())
        }
        Position::Alternative => !test.negated,
        Position::Value => false,
    }
}

fn with_null_case(test: InSubquery, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let list = || LogicalPlanBuilder::from(test.subquery.subquery.clone());
    let has_a_row = |rows: LogicalPlanBuilder| rows.limit(0, Some(1))?.build().map(Arc::new).map(exists);
    let (table, field) = test.subquery.subquery.schema().qualified_field(0);
    let mut causes = Vec::new();
    if field.is_nullable() {
        causes.push(has_a_row(list().filter(Expr::from(Column::from((table, field))).is_null())?)?);
    }
    if test.expr.nullable(schema).unwrap_or(true) {
        causes.push(test.expr.clone().is_null().and(has_a_row(list())?));
    }
    let (negated, is_unknown) = (test.negated, disjunction(causes).unwrap_or(lit(false)));
    // `IS TRUE` keeps the optimiser from making a `NOT IN` of it again.
    let has_match = Expr::InSubquery(InSubquery { negated: false, ..test }).is_true();
    let is_in = has_match.or(is_unknown.and(lit(ScalarValue::Boolean(None))));
    Ok(Transformed::yes(if negated { not(is_in) } else { is_in }))
}
