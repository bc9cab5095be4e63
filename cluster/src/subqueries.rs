//! Makes a scalar subquery of several rows an error. Ballista plans it as a join, which would repeat the outer rows.

use std::sync::Arc;

use crosslane_sql::distributed::rewrite_expressions;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, exec_err};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::expr_fn::{count, first_value, min};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Subquery, Volatility, col, lit,
};
use datafusion::optimizer::AnalyzerRule;

#[derive(Debug)]
pub(crate) struct OneRowAtMost;

/// It takes a number of rows and a value, and gives the value unless there were several rows.
#[derive(Debug, PartialEq, Eq, Hash)]
struct OnlyValue(Signature);

pub(crate) fn only_value() -> ScalarUDF {
    OnlyValue(Signature::any(2, Volatility::Immutable)).into()
}

impl AnalyzerRule for OneRowAtMost {
    fn name(&self) -> &str {
        "one_row_at_most"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |expression, _| guard(expression))
    }
}

/// DataFusion itself refuses a correlated subquery that could have several rows.
fn guard(expression: Expr) -> Result<Transformed<Expr>> {
    match expression {
        Expr::ScalarSubquery(own)
            if own.outer_ref_columns.is_empty() && own.subquery.max_rows().is_none_or(|most| most > 1) =>
        {
            let (qualifier, field) = own.subquery.schema().qualified_field(0);
            let (value, name, data_type) = (Expr::from((qualifier, field)), field.name().clone(), field.data_type());
            // Any aggregate would do that keeps the type, and `min` is one that runs natively.
            let any = if data_type.is_primitive() || data_type.is_string() {
                min(value)
            } else {
                first_value(value, Vec::new())
            };
            let one_row = LogicalPlanBuilder::from(own.subquery.clone())
                .aggregate(Vec::<Expr>::new(), [count(lit(1i64)).alias("rows"), any.alias("value")])?
                .project([only_value().call(vec![col("rows"), col("value")]).alias(name)])?;
            Ok(Transformed::yes(Expr::ScalarSubquery(Subquery { subquery: Arc::new(one_row.build()?), ..own })))
        }
        other => Ok(Transformed::no(other)),
    }
}

impl ScalarUDFImpl for OnlyValue {
    fn name(&self) -> &str {
        "only_value"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[1].clone())
    }

    fn invoke_with_args(&self, ScalarFunctionArgs { mut args, .. }: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let counts = ColumnarValue::values_to_arrays(&args[..1])?;
        match counts[0].as_primitive::<Int64Type>().iter().flatten().max() {
            Some(rows @ 2..) => exec_err!("a scalar subquery gives more than one row: it has {rows}"),
            _ => Ok(args.remove(1)),
        }
    }
}
