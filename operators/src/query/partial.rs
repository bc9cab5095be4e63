//! Groups rows that come a portion at a time. Each portion gives a state for each of its groups, and those are merged.
//!
//! | aggregate | its state |
//! |---|---|
//! | count, min, max | itself |
//! | sum | the sum, in 38 digits unless it is of floats |
//! | avg | that sum, and the count |
//! | variance, deviation | the count, the least value, the sum, and the variance of the population |

use std::sync::Arc;

use crosslane_runtime::Result;

use super::{Aggregate, Expression, Field, Named, Type, long_keys};
use crate::expression::{Binder, Value};
use crate::group::{self, Function};
use crate::pipeline::{Context, Flow};

pub(super) struct Partial<'a> {
    keys: &'a [(Arc<str>, Expression)],
    aggregates: &'a [(Arc<str>, Aggregate)],
    /// Of the result.
    fields: Vec<Field>,
    /// From rows to states, from states to states, and from states to what the results are computed from.
    stages: [Named<Aggregate>; 3],
    results: Vec<Expression>,
}

impl<'a> Partial<'a> {
    /// There is none if an aggregate takes summaries already, and so has no state of its own.
    pub(super) fn new(
        input: &[Field],
        keys: &'a [(Arc<str>, Expression)],
        aggregates: &'a [(Arc<str>, Aggregate)],
    ) -> Result<Option<Self>> {
        let fields = group::fields(input, keys, aggregates)?;
        let (mut stages, mut results) = (<[Named<Aggregate>; 3]>::default(), Vec::new());
        for ((name, aggregate), result) in aggregates.iter().zip(&fields[keys.len()..]) {
            let [value] = &aggregate.arguments[..] else { return Ok(None) };
            let [a, b, c, d] = [0, 1, 2, 3].map(|at| Expression::column_at(keys.len() + stages[0].len() + at, name));
            let (float, places) = (|it: &Expression| it.clone().cast(Type::Float64), value.data_type(input)?.digits());
            let wide =
                places.map_or_else(|| value.clone(), |(_, places)| value.clone().cast(Type::decimal(38, places)));
            let (of_rows, of_states) = match aggregate.function {
                Function::Count => (vec![Aggregate::count(value.clone())], vec![Aggregate::sum(a.clone())]),
                Function::Min => (vec![Aggregate::min(value.clone())], vec![Aggregate::min(a.clone())]),
                Function::Max => (vec![Aggregate::max(value.clone())], vec![Aggregate::max(a.clone())]),
                Function::Sum => (vec![Aggregate::sum(wide)], vec![Aggregate::sum(a.clone())]),
                Function::Avg => (
                    vec![Aggregate::sum(wide), Aggregate::count(value.clone())],
                    vec![Aggregate::sum(a.clone()), Aggregate::sum(b.clone())],
                ),
                Function::Variance { .. } => {
                    // A sum of equal values need not divide back to that value, and their variance must stay 0.
                    let mean = Expression::case([(d.clone().equal(0.0), b.clone())], c.clone() / float(&a));
                    let pooled = Aggregate::population_variance(mean).pooled(a.clone(), d.clone() * float(&a));
                    let of_values = [Aggregate::count, Aggregate::min, Aggregate::sum, Aggregate::population_variance];
                    let merged = vec![Aggregate::sum(a.clone()), Aggregate::min(b.clone()), Aggregate::sum(c), pooled];
                    (of_values.map(|of| of(float(value))).into(), merged)
                }
            };
            let mut finishing = of_states.clone();
            results.push(match aggregate.function {
                Function::Avg if result.data_type.is_float() => float(&a) / float(&b),
                Function::Avg => a / b.null_if(0),
                function @ Function::Variance { .. } => {
                    finishing[3].function = function;
                    d
                }
                _ => a,
            });
            let of_rows =
                Vec::from_iter(of_rows.into_iter().map(|it| Aggregate { filter: aggregate.filter.clone(), ..it }));
            for (stage, own) in stages.iter_mut().zip([of_rows, of_states, finishing]) {
                stage.extend(own.into_iter().map(|aggregate| (name.clone(), aggregate)));
            }
        }
        Ok(Some(Self { keys, aggregates, fields, stages, results }))
    }

    pub(super) fn states(&self, context: &Context, rows: Flow) -> Result<Flow> {
        long_keys::group(context, rows, self.keys, &self.stages[0])
    }

    /// Gives one state for each group.
    pub(super) fn merge(&self, context: &Context, states: Flow) -> Result<Flow> {
        long_keys::group(context, states, &self.stored_keys(), &self.stages[1])
    }

    pub(super) fn finish(&self, context: &Context, states: Flow) -> Result<Flow> {
        let mut flow = long_keys::group(context, states, &self.stored_keys(), &self.stages[2])?;
        let mut columns = flow.columns[..self.keys.len()].to_vec();
        for ((result, (_, aggregate)), field) in
            self.results.iter().zip(self.aggregates).zip(&self.fields[self.keys.len()..])
        {
            let value = flow.bind(result)?;
            columns.push(match value.data_type == field.data_type {
                true => value,
                false => Binder::blaming(&mut flow.program, Arc::new(aggregate.clone()))
                    .fitted(Value { data_type: field.data_type.clone(), ..value }),
            });
        }
        Ok(flow.with_values(&self.fields, columns))
    }

    fn stored_keys(&self) -> Named<Expression> {
        self.keys.iter().enumerate().map(|(at, (name, _))| (name.clone(), Expression::column_at(at, name))).collect()
    }
}
