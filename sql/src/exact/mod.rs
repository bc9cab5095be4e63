//! DataFusion's integers wrap. This rule makes what it folds or runs for us exact or an error, as Crosslane is.

mod distinct_sum;
mod operation;
mod sum;

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::{
    AggregateUDF, BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, ScalarUDF, WindowFunctionDefinition, lit,
};
use datafusion::optimizer::AnalyzerRule;

pub(crate) use self::operation::Checked;
pub(crate) use self::sum::Widened;
use crate::rewrite::rewrite_expressions;

#[derive(Debug)]
pub(crate) struct ExactArithmetic;

/// The functions that stand for `+`, `-` and `*` in a session's plans, and fail where those would wrap.
pub fn exact_operators() -> [ScalarUDF; 3] {
    [Operator::Plus, Operator::Minus, Operator::Multiply].map(|operator| Checked::new(operator).into())
}

/// The same for `sum`, in the form for a plan whose stages either engine may run. Its partial sums have at most 38 digits.
pub fn exact_sum() -> AggregateUDF {
    Widened { stock: AggregateUDF::clone(&sum_udaf()), shares_states: true }.into()
}

/// Whether a function is that sum, in any form.
pub fn is_exact_sum(function: &AggregateUDF) -> bool {
    function.inner().is::<Widened>()
}

impl AnalyzerRule for ExactArithmetic {
    fn name(&self) -> &str {
        "exact_arithmetic"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, rewrite)
    }
}

fn rewrite(mut expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let checked = |operator, operands| Ok(Transformed::yes(ScalarUDF::from(Checked::new(operator)).call(operands)));
    let exact_type = |value: &Expr| value.get_type(schema).ok().filter(|own| own.is_integer() || own.is_decimal());
    let function = match &mut expression {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) if exact_type(left).and(exact_type(right)).is_some() => {
            return checked(*op, vec![std::mem::take(&mut **left), std::mem::take(&mut **right)]);
        }
        Expr::Negative(value) if let Some(integer) = exact_type(value).filter(|own| own.is_integer()) => {
            return checked(Operator::Minus, vec![lit(ScalarValue::new_zero(&integer)?), std::mem::take(&mut **value)]);
        }
        Expr::AggregateFunction(call) => Some(&mut call.func),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => Some(function),
            WindowFunctionDefinition::WindowUDF(_) => None,
        },
        _ => None,
    };
    let is_changed = function.and_then(|function| Widened::of(function).map(|wide| *function = Arc::new(wide.into())));
    Ok(Transformed::new_transformed(expression, is_changed.is_some()))
}
