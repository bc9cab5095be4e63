//! An expression that has no kernel. DataFusion computes it on the CPUs, inside the pipeline.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{Field, Schema};
use crosslane_operators::query::{ArrowType, Expression, Function, Table, Type};
use crosslane_runtime::{Result, require};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, LambdaExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::expression::Lowering;
use super::{column_of, invalid};
use crate::failure::of_running;
use crate::scan::to_batches;

pub(super) fn call(expression: &PhysicalExprRef, lowering: &Lowering) -> Result<Expression> {
    let input = lowering.input;
    let (name, result) = (name_of(expression), expression.data_type(input).map_err(invalid)?);
    require!(
        !matches!(result.column_type(), Type::Carried(_)),
        "`{name}` gives {result}, which Crosslane only carries"
    );
    // A lambda's variables are found by their places after the columns.
    require!(!expression.exists(|part| Ok(part.is::<LambdaExpr>())).map_err(invalid)?, "`{name}` takes a lambda");

    let mut columns = Vec::from_iter(collect_columns(expression).iter().map(Column::index));
    columns.sort_unstable();
    let mut fields = Vec::from_iter(columns.iter().map(|&column| input.field(column).clone().with_nullable(true)));
    let mut operands = Vec::from_iter(columns.iter().map(|&column| column_of(input, column)));
    let renumber = |part: PhysicalExprRef| {
        let position = match (part.downcast_ref::<Column>(), lowering.own_subquery(&part)) {
            (Some(column), _) => columns.partition_point(|&other| other < column.index()),
            // DataFusion never learns the value of such a subquery, so that comes as one more column.
            (_, Some(subquery)) => {
                fields.push(Field::new("subquery", part.data_type(input)?, true));
                operands.push(subquery);
                fields.len() - 1
            }
            _ => return Ok(Transformed::no(part)),
        };
        Ok(Transformed::yes(Arc::new(Column::new(fields[position].name(), position)) as PhysicalExprRef))
    };
    let expression = expression.clone().transform_up(renumber).map_err(invalid)?.data;
    let (arguments, results) =
        (Arc::new(Schema::new(fields)), Arc::new(Schema::new(vec![Field::new("", result.clone(), true)])));

    let evaluate = move |table: &Table| {
        let of_batch = |batch: RecordBatch| {
            let values = expression.evaluate(&batch)?.into_array(batch.num_rows())?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(results.clone(), vec![values], &options)?)
        };
        let batches = to_batches(&table.select(0..arguments.fields().len()), &arguments)?.into_iter().map(of_batch);
        Table::from_arrow(&*results, &batches.collect::<Result<Vec<_>, _>>().map_err(of_running)?)
    };
    // A call needs an argument to have rows, even where it is one of `random()`.
    operands.extend(operands.is_empty().then(|| true.into()));
    Ok(Expression::call(&Function::on_batches(&name, result.column_type(), evaluate), operands))
}

fn name_of(expression: &PhysicalExprRef) -> String {
    if let Some(call) = expression.downcast_ref::<ScalarFunctionExpr>() {
        call.name().to_owned()
    } else if let Some(cast) = expression.downcast_ref::<CastExpr>() {
        format!("cast to {}", cast.cast_type())
    } else if let Some(binary) = expression.downcast_ref::<BinaryExpr>() {
        format!("operator {}", binary.op())
    } else {
        expression.to_string()
    }
}
