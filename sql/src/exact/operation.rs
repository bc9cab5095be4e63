//! `+`, `-` and `*` as functions that fail where the operators would wrap.

use std::sync::Arc;

use arrow_array::Datum;
use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_schema::{ArrowError, DataType, Field, FieldRef};
use crosslane_runtime::Error;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::interval_arithmetic::{Interval, apply_operator};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, lit};
use datafusion::physical_expr_common::datum::apply;

use crate::failure::to_datafusion;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Checked {
    pub(crate) operator: Operator,
    signature: Signature,
}

impl Checked {
    pub(super) fn new(operator: Operator) -> Self {
        Self { operator, signature: Signature::any(2, Volatility::Immutable) }
    }

    fn overflow(&self, arguments: &ScalarFunctionArgs) -> DataFusionError {
        let [left, right] = [0, 1].map(|side| match &arguments.args[side] {
            ColumnarValue::Scalar(value) => value.to_string(),
            ColumnarValue::Array(_) => arguments.arg_fields[side].name().clone(),
        });
        to_datafusion(Error::Overflow(format!(
            "`{left} {} {right}` overflows {}",
            self.operator,
            arguments.return_type()
        )))
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "checked_add",
            Operator::Minus => "checked_subtract",
            _ => "checked_multiply",
        }
    }

    /// A column keeps the name that the operator gave it.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(format!("{} {} {}", arguments[0].schema_name(), self.operator, arguments[1].schema_name()))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        BinaryTypeCoercer::new(&types[0], &self.operator, &types[1]).get_result_type()
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        let fields = arguments.arg_fields;
        let result = self.return_type(&Vec::from_iter(fields.iter().map(|field| field.data_type().clone())))?;
        Ok(Arc::new(Field::new(self.name(), result, fields.iter().any(|field| field.is_nullable()))))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn simplify(&self, operands: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        if !operands.iter().any(|operand| operand.as_literal().is_some_and(ScalarValue::is_null)) {
            return Ok(ExprSimplifyResult::Original(operands));
        }
        let result = self.return_type(&[context.get_data_type(&operands[0])?, context.get_data_type(&operands[1])?])?;
        Ok(ExprSimplifyResult::Simplified(Expr::Literal(ScalarValue::try_from(result)?, None)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            _ => numeric::mul,
        };
        let within_precision = |left: &dyn Datum, right: &dyn Datum| {
            let result = kernel(left, right)?;
            // Arrow checks a decimal against its 128 bits, which hold a little more than 38 digits.
            let is_too_long = |digits: i128| digits.unsigned_abs() >= 10u128.pow(38);
            if result.as_primitive_opt::<Decimal128Type>().into_iter().flatten().flatten().any(is_too_long) {
                return Err(ArrowError::ArithmeticOverflow(String::new()));
            }
            Ok(result)
        };
        apply(&arguments.args[0], &arguments.args[1], within_precision).map_err(|error| match &error {
            DataFusionError::ArrowError(cause, _) if matches!(**cause, ArrowError::ArithmeticOverflow(_)) => {
                self.overflow(&arguments)
            }
            _ => error,
        })
    }

    fn evaluate_bounds(&self, operands: &[&Interval]) -> Result<Interval> {
        apply_operator(&self.operator, operands[0], operands[1]).or_else(|_| Interval::make_unbounded(&DataType::Null))
    }

    fn output_ordering(&self, operands: &[ExprProperties]) -> Result<SortProperties> {
        let operator =
            BinaryExpr::new(lit(ScalarValue::Null), self.operator, lit(ScalarValue::Null)).with_fail_on_overflow(true);
        Ok(operator.get_properties(operands).map_or(SortProperties::Unordered, |result| result.sort_properties))
    }
}
