//! A query's operators, which form a tree or share subtrees.

use std::collections::HashMap;
use std::sync::Arc;

use crosslane_runtime::Result;

use super::{Aggregate, Expression, Field, LazyTable, OrderKey, Table};
use crate::Side;
use crate::expression::Subquery;
use crate::join::{EquiJoin, Kind};

#[derive(Debug)]
pub(super) struct Node {
    pub(super) operator: Operator,
    pub(super) inputs: Vec<Arc<Node>>,
    pub(super) fields: Vec<Field>,
    /// Those in its own expressions.
    subqueries: Vec<Arc<Node>>,
    pub(super) depth: usize,
    /// Whether it has no join and no subquery at any depth, and so leaves the optimiser nothing to do.
    pub(super) is_simple: bool,
    /// Whether it scans a lazy table at any depth, apart from its subqueries.
    pub(super) is_lazy: bool,
}

pub(super) type Named<T> = Vec<(Arc<str>, T)>;

#[derive(Clone, Debug)]
pub(super) enum Operator {
    Scan(Table),
    Lazy(LazyTable),
    Filter(Expression),
    Project(Named<Expression>),
    Join(EquiJoin),
    Group {
        keys: Named<Expression>,
        aggregates: Named<Aggregate>,
    },
    Sort(Vec<OrderKey>),
    Limit {
        offset: u64,
        count: Option<u64>,
    },
    Union,
    /// It stands for a query that passed the limit, and that was dropped.
    TooDeep,
}

impl Operator {
    pub(super) fn expressions(&mut self) -> Vec<&mut Expression> {
        match self {
            Self::Filter(condition) => vec![condition],
            Self::Project(columns) => columns.iter_mut().map(|(_, column)| column).collect(),
            Self::Join(join) => join.keys.iter_mut().flatten().chain(&mut join.condition).collect(),
            Self::Group { keys, aggregates } => {
                let arguments = aggregates.iter_mut().flat_map(|(_, it)| it.arguments.iter_mut().chain(&mut it.filter));
                keys.iter_mut().map(|(_, key)| key).chain(arguments).collect()
            }
            Self::Sort(keys) => keys.iter_mut().map(|key| &mut key.expression).collect(),
            Self::Scan(_) | Self::Lazy(_) | Self::Limit { .. } | Self::Union | Self::TooDeep => Vec::new(),
        }
    }
}

pub(super) fn node_of(subquery: &Subquery) -> Arc<Node> {
    subquery.clone().downcast().expect("only `Query::scalar` makes a subquery")
}

impl Node {
    /// The operator's expressions must fit its inputs.
    pub(super) fn new(mut operator: Operator, inputs: Vec<Arc<Self>>, fields: Vec<Field>) -> Arc<Self> {
        /// Planning a join takes as much stack as so many other operators do.
        const JOIN_DEPTH: usize = 4;
        let subqueries = Vec::from_iter(operator.expressions().iter().flat_map(|it| it.subqueries().map(node_of)));
        let is_compound = matches!(operator, Operator::Join(_)) || !subqueries.is_empty();
        let below = inputs.iter().chain(&subqueries).map(|node| node.depth).max().unwrap_or(0);
        let is_simple = !is_compound && inputs.iter().all(|input| input.is_simple);
        let depth = below + if is_compound { JOIN_DEPTH } else { 1 };
        let is_lazy = matches!(operator, Operator::Lazy(_)) || inputs.iter().any(|input| input.is_lazy);
        Arc::new(Self { operator, inputs, fields, subqueries, depth, is_simple, is_lazy })
    }

    pub(super) fn join(join: EquiJoin, [left, right]: [Arc<Self>; 2]) -> Arc<Self> {
        let fields = match &join.kind {
            Kind::Pairs { .. } => [&left.fields[..], &right.fields].concat(),
            Kind::Semi | Kind::Anti => left.fields.clone(),
            Kind::Mark(name) => [&left.fields[..], &[Field::new(name, super::Type::Boolean)]].concat(),
        };
        Self::new(Operator::Join(join), vec![left, right], fields)
    }

    pub(super) fn side(&self, side: Side) -> &Self {
        &self.inputs[side as usize]
    }

    /// The columns of all its inputs, which a join's condition reads.
    pub(super) fn input_fields(&self) -> Vec<Field> {
        self.inputs.iter().flat_map(|input| input.fields.iter().cloned()).collect()
    }

    /// Every scan within it or its subqueries. Each comes once, and the leftmost first.
    pub(super) fn scans(&self) -> Vec<&Operator> {
        let (mut seen, mut unseen, mut scans) = (std::collections::HashSet::new(), vec![self], Vec::new());
        while let Some(node) = unseen.pop() {
            if seen.insert(std::ptr::from_ref(node)) {
                scans.extend(node.inputs.is_empty().then_some(&node.operator));
                unseen.extend(node.inputs.iter().chain(&node.subqueries).rev().map(Arc::as_ref));
            }
        }
        scans
    }

    /// Whether its readers had better each read a lazy table again than have all of its rows stored.
    fn is_read_again(&self) -> bool {
        match &self.operator {
            Operator::Filter(condition) => !condition.has_call() && self.inputs[0].is_read_again(),
            Operator::Project(all) => !all.iter().any(|(_, it)| it.has_call()) && self.inputs[0].is_read_again(),
            other => matches!(other, Operator::Lazy(_)),
        }
    }

    /// Its operator, with whatever `resolve` gives in the place of each subquery.
    pub(super) fn resolved(
        &self,
        resolve: &mut dyn FnMut(&Arc<Self>) -> Result<Option<Expression>>,
    ) -> Result<Operator> {
        let mut operator = self.operator.clone();
        for expression in operator.expressions().into_iter().filter(|_| !self.subqueries.is_empty()) {
            *expression =
                expression.rewritten(&mut |part| part.as_subquery().map_or(Ok(None), |it| resolve(&node_of(it))))?;
        }
        Ok(operator)
    }
}

/// The nodes that several operators read. Each is computed once.
pub(super) struct Shared(HashMap<*const Node, usize>);

impl Shared {
    pub(super) fn below(root: &Node) -> Self {
        let (mut counts, mut unseen) = (HashMap::new(), vec![root]);
        while let Some(node) = unseen.pop() {
            let readers = counts.entry(std::ptr::from_ref(node)).or_default();
            *readers += 1;
            unseen.extend(node.inputs.iter().filter(|_| *readers == 1).map(Arc::as_ref));
        }
        Self(counts)
    }

    pub(super) fn has(&self, node: &Node) -> bool {
        self.0[&std::ptr::from_ref(node)] > 1 && !matches!(node.operator, Operator::Scan(_)) && !node.is_read_again()
    }
}
