//! Prepares a query with joins or subqueries for a run, when its tables' statistics are at hand.

use std::collections::HashMap;
use std::sync::Arc;

use crosslane_runtime::Result;

use super::estimate::Estimated;
use super::join_order::Region;
use super::node::Shared;
use super::{Expression, Node, Operator};
use crate::join::Kind;

/// Gives the literal that is to stand for a scalar subquery, if any.
pub(super) type Resolve<'a> = &'a mut dyn FnMut(&Arc<Node>) -> Result<Option<Expression>>;

struct Optimiser<'a> {
    resolve: Resolve<'a>,
    scalars: HashMap<*const Node, Option<Expression>>,
    shared: Shared,
    done: HashMap<*const Node, Estimated>,
}

/// The same query with the values of its subqueries, an order for its joins, and a build side for each.
pub(super) fn optimise(root: &Arc<Node>, resolve: Resolve) -> Result<Arc<Node>> {
    if root.is_simple {
        return Ok(root.clone());
    }
    let mut optimiser =
        Optimiser { resolve, scalars: HashMap::new(), shared: Shared::below(root), done: HashMap::new() };
    Ok(optimiser.region(root)?.ordered().node)
}

impl Optimiser<'_> {
    fn region(&mut self, node: &Node) -> Result<Region> {
        if let Some(done) = self.done.get(&std::ptr::from_ref(node)) {
            return Ok(Region::of(done.clone()));
        }
        let mut inputs = Vec::new();
        for input in &node.inputs {
            inputs.push(self.region(input)?);
        }
        let region = extended(self.operator_of(node)?, inputs, node);
        Ok(if self.shared.has(node) { self.remember(node, region) } else { region })
    }

    fn remember(&mut self, node: &Node, region: Region) -> Region {
        Region::of(self.done.entry(node).or_insert(region.ordered()).clone())
    }

    fn operator_of(&mut self, node: &Node) -> Result<Operator> {
        node.resolved(&mut |subquery| {
            if !self.scalars.contains_key(&Arc::as_ptr(subquery)) {
                self.scalars.insert(Arc::as_ptr(subquery), (self.resolve)(subquery)?);
            }
            Ok(self.scalars[&Arc::as_ptr(subquery)].clone())
        })
    }
}

/// Adds an operator to the region of its inputs if it can move among their joins, and else begins a new region.
#[inline(never)]
fn extended(operator: Operator, mut inputs: Vec<Region>, node: &Node) -> Region {
    let selected = |columns: &[(Arc<str>, Expression)]| -> Option<Vec<usize>> {
        columns.iter().map(|(_, column)| column.as_column(&node.inputs[0].fields)).collect()
    };
    match operator {
        Operator::Filter(condition) if inputs[0].has_joins() && !condition.has_call() => inputs[0].filter(&condition),
        Operator::Project(columns)
            if inputs[0].has_joins()
                && let Some(columns) = selected(&columns) =>
        {
            inputs[0].select(&columns, &node.fields);
        }
        Operator::Join(join) => {
            let (right, mut left) = (inputs.remove(1), inputs.remove(0));
            // A caller's function must be called for the very pairs that the query says.
            if join.kind == Kind::INNER && !join.nulls_equal && !join.condition.iter().any(Expression::has_call) {
                return Region::join(left, right, &join);
            }
            let right = right.ordered();
            let is_pushed = join.kind == Kind::Semi && left.has_joins() && left.push_semi_join(&join, &right);
            return if is_pushed { left } else { Region::of(Estimated::join(join, [left.ordered(), right])) };
        }
        other => {
            let inputs = inputs.into_iter().map(Region::ordered).collect();
            return Region::of(Estimated::new(other, inputs, node.fields.clone()));
        }
    }
    inputs.remove(0)
}
