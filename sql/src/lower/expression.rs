//! Expressions. Each part gets a kernel if there is one that gives DataFusion's type, and else is left to DataFusion.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema, SchemaRef};
use crosslane_operators::query::{ArrowType, Expression, Field, Type};
use crosslane_runtime::{Result, require};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::*;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr, split_conjunction};

use super::literal::{interval, literal};
use super::{Subqueries, column_of, foreign, function, invalid};

const MOST_DEPTH: usize = 200;

/// How to make an expression from its lowered operands.
pub(super) struct Kernel<'a> {
    operands: Vec<&'a PhysicalExprRef>,
    build: Box<Build<'a>>,
}

type Build<'a> = dyn Fn(&[Expression]) -> Expression + 'a;

pub(super) fn kernel<'a>(
    operands: impl IntoIterator<Item = &'a PhysicalExprRef>,
    build: impl Fn(&[Expression]) -> Expression + 'a,
) -> Option<Kernel<'a>> {
    Some(Kernel { operands: operands.into_iter().collect(), build: Box::new(build) })
}

pub(super) fn unary<'a>(
    operand: &'a PhysicalExprRef,
    build: impl Fn(Expression) -> Expression + 'a,
) -> Option<Kernel<'a>> {
    kernel([operand], move |operands| build(operands[0].clone()))
}

pub(super) fn constant(expression: &PhysicalExprRef) -> Option<&ScalarValue> {
    expression.downcast_ref::<Literal>().map(Literal::value)
}

pub(super) struct Lowering<'a> {
    pub(super) input: &'a SchemaRef,
    subqueries: &'a Subqueries,
    depth: usize,
}

impl<'a> Lowering<'a> {
    pub(super) fn new(input: &'a SchemaRef, subqueries: &'a Subqueries) -> Self {
        Self { input, subqueries, depth: 0 }
    }

    /// If it is a scalar subquery that the engine runs.
    #[expect(deprecated, reason = "nothing else tells which subquery an expression stands for")]
    pub(super) fn own_subquery(&self, expression: &PhysicalExprRef) -> Option<Expression> {
        let subquery = expression.downcast_ref::<ScalarSubqueryExpr>()?;
        let (_, values) = self.subqueries.iter().find(|(results, _)| results == subquery.results())?;
        Some(values[subquery.index().as_usize()].clone())
    }

    pub(super) fn lower_named<'n>(
        &self,
        columns: &'n [(String, PhysicalExprRef)],
    ) -> Result<Vec<(&'n str, Expression)>> {
        columns.iter().map(|(name, expression)| Ok((name.as_str(), self.lower(expression)?))).collect()
    }

    pub(super) fn lower(&self, expression: &PhysicalExprRef) -> Result<Expression> {
        require!(self.depth < MOST_DEPTH, "an expression is more than {MOST_DEPTH} deep");
        if let Some(column) = expression.downcast_ref::<Column>() {
            return Ok(column_of(self.input, column.index()));
        }
        if let Some(subquery) = self.own_subquery(expression) {
            return Ok(subquery);
        }
        let wanted = self.type_of(expression)?;
        if let Some(value) = self.value_of(expression).as_ref().and_then(literal) {
            return Ok(value);
        }
        // An exact number may need a cast to DataFusion's width or places.
        let is_exact = |own: &Type| matches!(own, Type::Decimal { .. } | Type::Int32 | Type::Int64);
        if let Some(kernel) = kernel_of(expression)
            && let Some(own) =
                self.result_of(&kernel).filter(|own| *own == wanted || (is_exact(own) && is_exact(&wanted)))
        {
            let below = Self { depth: self.depth + 1, ..*self };
            let built = (kernel.build)(
                &kernel.operands.iter().map(|operand| below.lower(operand)).collect::<Result<Vec<_>>>()?,
            );
            return Ok(if own == wanted { built } else { built.cast(wanted) });
        }
        foreign::call(expression, self)
    }

    fn type_of(&self, expression: &PhysicalExprRef) -> Result<Type> {
        Ok(expression.data_type(self.input).map_err(invalid)?.column_type())
    }

    /// A scalar subquery that DataFusion runs is null until it has.
    fn value_of(&self, expression: &PhysicalExprRef) -> Option<ScalarValue> {
        if !expression.is::<ScalarSubqueryExpr>() {
            return constant(expression).cloned();
        }
        match expression.evaluate(&RecordBatch::new_empty(Arc::new(Schema::empty()))) {
            Ok(ColumnarValue::Scalar(value)) => Some(value),
            _ => ScalarValue::try_from(expression.data_type(self.input).ok()?).ok(),
        }
    }

    /// Columns stand in for the operands, so that checking a whole expression takes linear time.
    fn result_of(&self, Kernel { operands, build }: &Kernel) -> Option<Type> {
        let mut fields = Vec::new();
        let mut stand_in = |operand: &&PhysicalExprRef| {
            constant(operand).and_then(literal).or_else(|| {
                fields.push(Field::new("", self.type_of(operand).ok()?));
                Some(Expression::column_at(fields.len() - 1, ""))
            })
        };
        let stand_ins = operands.iter().map(&mut stand_in).collect::<Option<Vec<_>>>()?;
        build(&stand_ins).data_type(&fields).ok()
    }
}

fn kernel_of(expression: &PhysicalExprRef) -> Option<Kernel<'_>> {
    let negated = |is_negated: bool, test: Expression| if is_negated { !test } else { test };
    // Only Arrow would check the length of fixed bytes.
    let target = |to: &DataType| (!matches!(to, DataType::FixedSizeBinary(_))).then(|| to.column_type());
    if let Some(binary) = expression.downcast_ref::<BinaryExpr>() {
        match binary.op() {
            Operator::And => kernel(split_conjunction(expression), |all| Expression::all(all.to_vec())),
            Operator::Or => kernel(disjuncts(expression), |all| Expression::any(all.to_vec())),
            &operator => operation(binary.left(), operator, binary.right()),
        }
    } else if let Some(call) = expression.downcast_ref::<ScalarFunctionExpr>() {
        function::kernel_of(call)
    } else if let Some(cast) = expression.downcast_ref::<CastExpr>() {
        let (to, convert) =
            (target(cast.cast_type())?, if cast.cast_options().safe { Expression::try_cast } else { Expression::cast });
        unary(cast.expr(), move |value| convert(value, to.clone()))
    } else if let Some(cast) = expression.downcast_ref::<TryCastExpr>() {
        let to = target(cast.cast_type())?;
        unary(cast.expr(), move |value| value.try_cast(to.clone()))
    } else if let Some(case) = expression.downcast_ref::<CaseExpr>() {
        choice(case)
    } else if let Some(test) = expression.downcast_ref::<InListExpr>() {
        kernel([test.expr()].into_iter().chain(test.list()), move |all| {
            negated(test.negated(), all[0].clone().is_in(all[1..].to_vec()))
        })
    } else if let Some(test) = expression.downcast_ref::<LikeExpr>().filter(|test| !test.case_insensitive()) {
        kernel([test.expr(), test.pattern()], move |both| {
            negated(test.negated(), both[0].clone().like(both[1].clone()))
        })
    } else if let Some(test) = expression.downcast_ref::<IsNullExpr>() {
        unary(test.arg(), Expression::is_null)
    } else if let Some(test) = expression.downcast_ref::<IsNotNullExpr>() {
        unary(test.arg(), |value| !value.is_null())
    } else if let Some(not) = expression.downcast_ref::<NotExpr>() {
        unary(not.arg(), |test| !test)
    } else {
        unary(expression.downcast_ref::<NegativeExpr>()?.arg(), |number| -number)
    }
}

fn disjuncts(condition: &PhysicalExprRef) -> Vec<&PhysicalExprRef> {
    let (mut found, mut rest) = (Vec::new(), vec![condition]);
    while let Some(next) = rest.pop() {
        match next.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == Operator::Or) {
            Some(or) => rest.extend([or.right(), or.left()]),
            None => found.push(next),
        }
    }
    found
}

pub(super) fn operation<'a>(
    left: &'a PhysicalExprRef,
    operator: Operator,
    right: &'a PhysicalExprRef,
) -> Option<Kernel<'a>> {
    let step = match operator {
        Operator::Plus => constant(right).and_then(interval),
        Operator::Minus => constant(right).and_then(|step| interval(&step.arithmetic_negate().ok()?)),
        _ => None,
    };
    if let Some(step) = step {
        return unary(left, move |moment| moment.add_interval(step));
    }
    let build: fn(Expression, Expression) -> Expression = match operator {
        Operator::Plus => |a, b| a + b,
        Operator::Minus => |a, b| a - b,
        Operator::Multiply => |a, b| a * b,
        Operator::Divide => |a, b| a / b,
        Operator::Modulo => |a, b| a % b,
        Operator::Eq => Expression::equal,
        Operator::NotEq => Expression::not_equal,
        Operator::Lt => Expression::less,
        Operator::LtEq => Expression::less_or_equal,
        Operator::Gt => Expression::greater,
        Operator::GtEq => Expression::greater_or_equal,
        Operator::IsDistinctFrom => Expression::is_distinct_from,
        Operator::IsNotDistinctFrom => |a, b| !a.is_distinct_from(b),
        Operator::LikeMatch => Expression::like,
        Operator::NotLikeMatch => |text, pattern| !text.like(pattern),
        _ => return None,
    };
    kernel([left, right], move |both| build(both[0].clone(), both[1].clone()))
}

fn choice(case: &CaseExpr) -> Option<Kernel<'_>> {
    let branches = case.when_then_expr().iter().flat_map(|(when, then)| [when, then]);
    kernel(case.expr().into_iter().chain(branches).chain(case.else_expr()), |operands| {
        let (subject, rest) = operands.split_at(case.expr().is_some().into());
        let (branches, otherwise) = rest.as_chunks();
        let condition = |when: &Expression| {
            subject.first().map_or_else(|| when.clone(), |subject| subject.clone().equal(when.clone()))
        };
        let otherwise = otherwise.first().cloned().unwrap_or_else(|| Expression::null(Type::Null));
        Expression::case(branches.iter().map(|[when, then]| (condition(when), then.clone())), otherwise)
    })
}
