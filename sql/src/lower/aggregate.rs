//! Groupings, from rows or from DataFusion's state columns, and to results or to those columns.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use crosslane_operators::query::{Aggregate, ArrowType, Expression, Query, Type};
use crosslane_runtime::{Result, require};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, AggregateOutputMode};

use super::expression::Lowering;
use super::{column_of, invalid};
use crate::exact::Widened;

#[derive(Clone, Debug)]
pub(crate) struct Grouping {
    keys: Vec<(String, PhysicalExprRef)>,
    has_sets: bool,
    calls: Vec<(Arc<AggregateFunctionExpr>, Option<PhysicalExprRef>)>,
    reads_states: bool,
    writes_states: bool,
    output: SchemaRef,
}

/// DataFusion's state for each is in its comment.
#[derive(Clone, Copy)]
enum Function {
    /// The count.
    Count,
    /// The sum.
    Sum,
    /// The least or greatest value.
    Extreme(fn(Expression) -> Aggregate),
    /// The count and the sum.
    Avg,
    /// The count, the mean, and the sum of the squared distances from that.
    Spread(fn(Expression) -> Aggregate),
}

/// The aggregates of a grouping, and the columns that are then computed from its keys and their results.
struct Outputs<'a> {
    schema: &'a SchemaRef,
    has_states: bool,
    keys: usize,
    aggregates: Vec<(String, Aggregate)>,
    columns: Vec<Expression>,
}

impl Grouping {
    /// What lies between the input of `first` and the output of `last`, which may be the same.
    pub(crate) fn new(first: &AggregateExec, last: &AggregateExec) -> Self {
        Self {
            keys: first.group_expr().expr().iter().map(|(key, name)| (name.clone(), key.clone())).collect(),
            has_sets: first.group_expr().has_grouping_set(),
            calls: first.aggr_expr().iter().cloned().zip(first.filter_expr().iter().cloned()).collect(),
            reads_states: first.mode().input_mode() == AggregateInputMode::Partial,
            writes_states: last.mode().output_mode() == AggregateOutputMode::Partial,
            output: last.schema(),
        }
    }

    pub(super) fn apply(&self, query: Query, lowering: &Lowering) -> Result<Query> {
        require!(!self.has_sets, "grouping sets have no kernel");
        require!(!(self.reads_states && self.writes_states), "it merges states into states");
        let (keys, has_states) = (lowering.lower_named(&self.keys)?, self.reads_states || self.writes_states);
        let columns = Vec::from_iter((0..keys.len()).map(|key| column_of(&self.output, key)));
        let mut outputs =
            Outputs { schema: &self.output, has_states, keys: keys.len(), aggregates: Vec::new(), columns };
        let mut states = (keys.len()..lowering.input.fields().len()).map(|state| column_of(lowering.input, state));
        for (call, filter) in &self.calls {
            let (function, name) = (function_of(call)?, call.name());
            require!(!call.is_distinct() || !has_states, "the state of `{name}` is a list");
            if self.reads_states {
                outputs.merge(function, &mut || states.next().expect("the input has every state"));
                continue;
            }
            let [argument] = &call.expressions()[..] else {
                return Err(invalid(format!("`{name}` has several arguments")));
            };
            let (value, filter) =
                (lowering.lower(argument)?, filter.as_ref().map(|it| lowering.lower(it)).transpose()?);
            let qualify = |aggregate: Aggregate| {
                filter
                    .iter()
                    .cloned()
                    .fold(if call.is_distinct() { aggregate.distinct() } else { aggregate }, Aggregate::filter)
            };
            if self.writes_states {
                outputs.states(function, value, &qualify)
            } else {
                outputs.result(function, value, &qualify)
            }
        }
        outputs.finish(query, keys)
    }
}

impl Outputs<'_> {
    fn compute(&mut self, aggregate: Aggregate) -> Expression {
        let name = aggregate.to_string();
        let column = Expression::column_at(self.keys + self.aggregates.len(), &name);
        self.aggregates.push((name, aggregate));
        column
    }

    fn add(&mut self, aggregate: Aggregate) {
        let column = self.compute(aggregate);
        self.columns.push(column);
    }

    fn next_type(&self) -> Type {
        self.schema.field(self.columns.len()).data_type().column_type()
    }

    fn result(&mut self, function: Function, value: Expression, qualify: &dyn Fn(Aggregate) -> Aggregate) {
        self.add(qualify(match function {
            Function::Count => Aggregate::count(value),
            Function::Sum => Aggregate::sum(value),
            Function::Avg => Aggregate::avg(value),
            Function::Extreme(of) | Function::Spread(of) => of(value),
        }));
    }

    fn states(&mut self, function: Function, value: Expression, qualify: &dyn Fn(Aggregate) -> Aggregate) {
        match function {
            Function::Count | Function::Extreme(_) => self.result(function, value, qualify),
            Function::Sum => self.result(function, value.cast(self.next_type()), qualify),
            Function::Avg => {
                // DataFusion takes a group with any count as one with values, and would divide by a count of 0.
                let count = self.compute(qualify(Aggregate::count(value.clone())));
                self.columns.push(count.null_if(0));
                self.states(Function::Sum, value, qualify);
            }
            Function::Spread(_) => {
                let parts = [Aggregate::count, Aggregate::avg, Aggregate::population_variance];
                let [count, mean, variance] = parts.map(|of| self.compute(qualify(of(value.clone()))));
                let or_zero = |float| Expression::coalesce([float, 0.0.into()]);
                self.columns.extend([count.clone(), or_zero(mean), or_zero(variance * count)]);
            }
        }
    }

    fn merge(&mut self, function: Function, state: &mut dyn FnMut() -> Expression) {
        let column = match function {
            Function::Count => Expression::coalesce([self.compute(Aggregate::sum(state())), 0.into()]),
            Function::Sum => self.compute(Aggregate::sum(state())),
            Function::Extreme(of) => self.compute(of(state())),
            Function::Avg => {
                let [count, sum] = [state(), state()].map(|part| self.compute(Aggregate::sum(part)));
                sum / count.null_if(0u64)
            }
            Function::Spread(of) => {
                let (count, mean, squares) = (state(), state(), state());
                self.compute(of(mean).pooled(count, squares))
            }
        };
        self.columns.push(column);
    }

    fn finish(self, query: Query, keys: Vec<(&str, Expression)>) -> Result<Query> {
        let grouped =
            query.group(keys, self.aggregates.iter().map(|(name, aggregate)| (name.as_str(), aggregate.clone())))?;
        let fields = self.schema.fields().iter();
        let types = Vec::from_iter(fields.clone().map(|field| field.data_type().column_type()));
        if !self.has_states && grouped.fields().iter().map(|own| own.data_type()).eq(&types) {
            return Ok(grouped);
        }
        let columns = self.columns.into_iter().zip(types).map(|(column, to)| column.cast(to));
        grouped.project(fields.map(|field| field.name().as_str()).zip(columns))
    }
}

fn function_of(call: &AggregateFunctionExpr) -> Result<Function> {
    let function = call.fun().inner().downcast_ref().map_or(call.fun(), |Widened { stock, .. }| stock);
    require!(call.order_bys().is_empty(), "`{}` takes its values in order", function.name());
    Ok(match Some(function.name()).filter(|_| super::is_built_in(function.inner().as_ref())) {
        Some("count") => Function::Count,
        Some("sum") => Function::Sum,
        Some("avg") => Function::Avg,
        Some("min" | "bool_and") => Function::Extreme(Aggregate::min),
        Some("max" | "bool_or") => Function::Extreme(Aggregate::max),
        Some("var") => Function::Spread(Aggregate::variance),
        Some("var_pop") => Function::Spread(Aggregate::population_variance),
        Some("stddev") => Function::Spread(Aggregate::deviation),
        Some("stddev_pop") => Function::Spread(Aggregate::population_deviation),
        _ => return Err(invalid(format!("the aggregate `{}` has no kernel", function.name()))),
    })
}
