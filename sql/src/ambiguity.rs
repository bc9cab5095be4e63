//! Refuses what DataFusion would answer by a guess at the meaning of a column.

use std::sync::Arc;

use arrow_schema::{DataType, Field};
use crosslane_runtime::Error;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Between, BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use crate::failure::to_datafusion;
use crate::scan::AMBIGUITY;

/// The plan must be bound, but not yet have the casts that make its types agree.
pub(crate) fn refuse(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|node| refuse_ambiguous_columns(node).and_then(|_| refuse_numbers_as_dates(node)))
        .map(drop)
}

/// Text that might have been dates or numbers would compare wrongly, so a query may only pass such a column on.
fn refuse_ambiguous_columns(node: &LogicalPlan) -> Result<TreeNodeRecursion> {
    let is_passed_on =
        |value: &Expr| matches!(node, LogicalPlan::Projection(_)) && matches!(value.clone().unalias(), Expr::Column(_));
    let is_ambiguous = |field: &Arc<Field>| field.metadata().contains_key(AMBIGUITY);
    let inputs =
        Vec::from_iter(node.inputs().into_iter().filter(|input| input.schema().fields().iter().any(is_ambiguous)));
    node.apply_expressions(|value| {
        let columns = if inputs.is_empty() || is_passed_on(value) { Default::default() } else { value.column_refs() };
        let fields = columns
            .into_iter()
            .flat_map(|column| inputs.iter().flat_map(|input| input.schema().qualified_field_from_column(column)));
        match fields.map(|(_, field)| field).find(|field| is_ambiguous(field)) {
            Some(field) => Err(to_datafusion(Error::Invalid(format!(
                "in the column `{}`, {}, or make it text in `types`",
                field.name(),
                field.metadata()[AMBIGUITY]
            )))),
            None => Ok(TreeNodeRecursion::Continue),
        }
    })
}

/// DataFusion would take the number as days since 1970. In a file it is more likely a spreadsheet's count of days since
/// 1900, or digits such as 20240131.
fn refuse_numbers_as_dates(node: &LogicalPlan) -> Result<TreeNodeRecursion> {
    let schema = std::cell::LazyCell::new(|| merge_schema(&node.inputs()));
    let typed = |value: &Expr| Some((value.clone(), value.get_type(&*schema).ok()?));
    let check = |typed: Vec<(Expr, DataType)>| {
        let find = |is_kind: fn(&DataType) -> bool| typed.iter().find(|(_, own)| is_kind(own)).map(|(value, _)| value);
        let is_date = |own: &DataType| matches!(own, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..));
        let Some((number, date)) = find(DataType::is_numeric).zip(find(is_date)) else {
            return Ok(TreeNodeRecursion::Continue);
        };
        let (number, date) = (number.human_display(), date.human_display());
        Err(to_datafusion(Error::Invalid(format!(
            "`{number}` is a number, and cannot be compared with the date `{date}`; convert it first, which for a \
             spreadsheet's count of days is `date '1899-12-30' + {number}`"
        ))))
    };
    if let LogicalPlan::Join(join) = node {
        join.on
            .iter()
            .try_for_each(|(left, right)| check([left, right].into_iter().filter_map(typed).collect()).map(drop))?;
    }
    let check_part = |part: &Expr| match part {
        Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
            let (table, field) = subquery.subquery.schema().qualified_field(0);
            let listed = (Expr::from(Column::from((table, field))), field.data_type().clone());
            check(typed(expr).into_iter().chain([listed]).collect())
        }
        _ => check(compared(part).into_iter().filter_map(typed).collect()),
    };
    node.apply_expressions(|whole| whole.apply(check_part))
}

/// The values that an expression compares with each other.
fn compared(expression: &Expr) -> Vec<&Expr> {
    use Operator::*;
    match expression {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => vec![left, right],
        Expr::Between(Between { expr, low, high, .. }) => vec![expr, low, high],
        Expr::InList(list) => std::iter::once(&*list.expr).chain(&list.list).collect(),
        Expr::Case(case) if let Some(value) = &case.expr => {
            std::iter::once(&**value).chain(case.when_then_expr.iter().map(|(when, _)| &**when)).collect()
        }
        Expr::ScalarFunction(call) if matches!(call.name(), "greatest" | "least" | "nullif") => {
            call.args.iter().collect()
        }
        _ => Vec::new(),
    }
}
