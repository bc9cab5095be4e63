//! The rule that takes a count or a sum straight from an inner join, which then lists no pair.

use std::sync::Arc;

use crosslane_runtime::Result;

use super::node::Shared;
use super::{Aggregate, Field, Node, Operator};
use crate::expression::{Binder, Value};
use crate::group::Function;
use crate::join::{EquiJoin, Kind, Side, Summed, Used};
use crate::pipeline::{Context, Flow};

/// A grouping without keys, each of whose aggregates counts the rows of a join or sums the same column of it.
pub(super) struct Totals<'a> {
    pub(super) aggregates: &'a [(Arc<str>, Aggregate)],
    fields: &'a [Field],
    pub(super) node: &'a Node,
    pub(super) join: &'a EquiJoin,
    summed: Option<Summed>,
}

impl<'a> Totals<'a> {
    pub(super) fn of(group: &'a Node, shared: &Shared) -> Option<Self> {
        let (Operator::Group { keys, aggregates }, mut node) = (&group.operator, &*group.inputs[0]) else {
            return None;
        };
        let mut summed = None;
        for (_, Aggregate { function, arguments, is_distinct, filter }) in aggregates {
            match (function, &arguments[..], is_distinct, filter) {
                (Function::Count, [argument], false, None) if argument.is_number() => {}
                (Function::Sum, [argument], false, None) => {
                    let column = argument.as_widened_column(&node.fields)?;
                    summed.replace(column).is_none_or(|earlier| earlier == column).then_some(())?;
                }
                _ => return None,
            }
        }
        while let (Operator::Project(columns), false) = (&node.operator, shared.has(node)) {
            node = &node.inputs[0];
            summed = summed.map_or(Some(None), |column| columns[column].1.as_widened_column(&node.fields).map(Some))?;
        }
        let (Operator::Join(join), false) = (&node.operator, shared.has(node)) else { return None };
        let is_word = |Field { data_type, .. }: &Field| data_type.digits().is_some() && data_type.bounds().is_narrow();
        // A selective join gains more from passing its filter to the probe side's scan.
        let is_plain = join.kind == Kind::INNER && join.condition.is_none() && !join.is_selective;
        // The shortcut takes both sides whole.
        let applies =
            keys.is_empty() && is_plain && !node.is_lazy && summed.is_none_or(|column| is_word(&node.fields[column]));
        let summed = summed.map(|column| match column.checked_sub(node.inputs[0].fields.len()) {
            None => Summed { side: Side::Left, column },
            Some(column) => Summed { side: Side::Right, column },
        });
        applies.then_some(Self { aggregates, fields: &group.fields, node, join, summed })
    }

    pub(super) fn used(&self, side: Side) -> Used {
        self.join.used_to_sum(side, &self.node.side(side).fields, self.summed)
    }

    /// Gives the grouping's one row, from a join like its own.
    pub(super) fn run(&self, context: &Context, join: &EquiJoin, sides: &[Flow; 2]) -> Result<Flow> {
        let (total, mut flow) = (join.total(context, sides, self.summed, [None; 2])?, Flow::counting(1));
        let value = |((_, aggregate), field): (&(_, Aggregate), &Field)| {
            let number = if aggregate.function == Function::Sum { total.sum } else { Some(total.rows.into()) };
            let Some(number) = number else { return Value::null(&mut flow.program, &field.data_type) };
            let number = flow.program.literal(number);
            Binder::blaming(&mut flow.program, Arc::new(aggregate.clone()))
                .fitted(Value::new(field.data_type.clone(), number))
        };
        let values = self.aggregates.iter().zip(self.fields).map(value).collect();
        Ok(flow.with_values(self.fields, values))
    }
}
