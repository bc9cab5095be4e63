//! Whole queries on tables of any types: filters, computed columns, joins, `GROUP BY`, `ORDER BY` and `LIMIT`.
//!
//! A [`Query`] is cut into pipelines, and each runs as one phase: over vectors of rows on a CPU, and as one generated
//! kernel on a GPU. The crate `crosslane-sql` makes such queries from SQL.

mod arrays;
mod distinct;
mod estimate;
mod explain;
mod join;
mod join_order;
mod keys;
mod lazy;
mod long_keys;
mod node;
mod optimiser;
mod partial;
mod pipelines;
mod plan;
mod portions;
mod run;
mod totals;

use std::sync::Arc;

use crosslane_runtime::{Error, Result, require};

pub use self::join::On;
pub use self::keys::{codes, ranks, split_by_null_keys};
pub use self::lazy::{LazyTable, Piece};
use self::node::{Named, Node, Operator};
pub use crate::expression::{DatePart, Expression, Function, Interval, Math, Number, column, literal};
pub use crate::group::Aggregate;
use crate::pipeline::Flow;
pub use crate::sort::OrderKey;
#[cfg(any(feature = "arrow", feature = "arrow-59"))]
pub use crate::table::{ArrowSchema, ArrowType};
pub use crate::table::{Carried, Column, Element, Field, OwnedElement, Statistics, Storage, Table, TimeUnit, Type};
pub use crate::{JoinAlgorithm, JoinKind};
use crate::{Tuning, group};

/// Planning a query recurses, and this much fits the stack of any thread.
const MOST_DEPTH: usize = 512;

/// A computation from tables to a table. Each step checks its names and types at once, and nothing runs before
/// [`Query::run`]. Clones share everything.
///
/// ```
/// use crosslane_operators::query::{Aggregate, Column, Query, Table, column};
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
///
/// let flights = Table::new([
///     ("carrier", Column::new(["UA", "AA", "UA", "B6"])),
///     ("delay", Column::nullable([Some(11), Some(33), Some(20), None])),
/// ])?;
/// let worst = Query::scan(&flights)
///     .filter(column("delay").greater(0))?
///     .group([column("carrier")], [("mean", Aggregate::avg(column("delay")))])?
///     .sort([column("mean").descending()])?
///     .limit(10);
/// let result = worst.run(&Runtime::new()?, &Execution::default())?.value;
/// assert_eq!(result.to_vec::<String>("carrier")?, [Some("AA".into()), Some("UA".into())]);
/// assert_eq!(result.to_vec::<f64>("mean")?, [Some(33.0), Some(15.5)]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Query {
    node: Arc<Node>,
    placement: Option<crosslane_runtime::memory::Placement>,
    tuning: Tuning,
    join_algorithm: JoinAlgorithm,
}

/// A column of a result. A bare expression is named by its text, and a pair gives its name first.
#[derive(Clone, Debug)]
pub struct Alias(Arc<str>, Expression);

impl From<Expression> for Alias {
    fn from(expression: Expression) -> Self {
        Self(expression.name(), expression)
    }
}

impl From<(&str, Expression)> for Alias {
    fn from((name, expression): (&str, Expression)) -> Self {
        Self(name.into(), expression)
    }
}

fn named(columns: impl IntoIterator<Item = impl Into<Alias>>) -> Named<Expression> {
    columns.into_iter().map(Into::into).map(|Alias(name, expression)| (name, expression)).collect()
}

impl Query {
    /// All the rows of a table.
    pub fn scan(table: &Table) -> Self {
        Self::of_scan(Operator::Scan(table.clone()), &table.fields)
    }

    /// All the rows of a table that is read as the query runs.
    pub fn scan_lazily(table: &LazyTable) -> Self {
        Self::of_scan(Operator::Lazy(table.clone()), &table.sample.fields)
    }

    fn of_scan(scan: Operator, fields: &[Field]) -> Self {
        let node = Node::new(scan, Vec::new(), Table::empty(fields.iter().cloned()).fields);
        Self { node, placement: None, tuning: Tuning::default(), join_algorithm: JoinAlgorithm::Auto }
    }

    /// The columns of its result.
    pub fn fields(&self) -> &[Field] {
        &self.node.fields
    }

    /// A flow of no rows, in which expressions can be tried.
    fn dry_run(&self) -> Flow {
        Flow::scan(Table::empty(self.fields().iter().cloned()))
    }

    fn with_root(self, root: Arc<Node>) -> Self {
        let dropped = || {
            let mut node = Node::new(Operator::TooDeep, Vec::new(), root.fields.clone());
            Arc::get_mut(&mut node).expect("it is new").depth = MOST_DEPTH;
            node
        };
        Self { node: if root.depth <= MOST_DEPTH { root } else { dropped() }, ..self }
    }

    fn then(self, operator: Operator, fields: Vec<Field>) -> Self {
        let input = self.node.clone();
        self.with_root(Node::new(operator, vec![input], fields))
    }

    fn then_same_columns(self, operator: Operator) -> Self {
        let fields = self.fields().to_vec();
        self.then(operator, fields)
    }

    /// Keeps the rows in which a condition is true, in their order.
    pub fn filter(self, condition: Expression) -> Result<Self> {
        self.dry_run().filter(&condition)?;
        Ok(self.then_same_columns(Operator::Filter(condition)))
    }

    /// Computes these columns, in place of those that it has.
    pub fn project(self, columns: impl IntoIterator<Item = impl Into<Alias>>) -> Result<Self> {
        let columns = named(columns);
        let fields = self.dry_run().project(&columns)?.fields;
        Ok(self.then(Operator::Project(columns), fields))
    }

    /// A row for each distinct key, in no order, with the key and then the aggregates.
    ///
    /// Nulls form one group. So do the two zeros of a float, and all of its NaNs.
    pub fn group<'a>(
        self,
        keys: impl IntoIterator<Item = impl Into<Alias>>,
        aggregates: impl IntoIterator<Item = (&'a str, Aggregate)>,
    ) -> Result<Self> {
        self.grouped(named(keys), aggregates.into_iter().map(|(name, aggregate)| (name.into(), aggregate)).collect())
    }

    fn grouped(self, keys: Named<Expression>, aggregates: Named<Aggregate>) -> Result<Self> {
        let fields = group::fields(self.fields(), &keys, &aggregates)?;
        match aggregates.iter().any(|(_, aggregate)| distinct::needs_own_grouping(aggregate)) {
            true => distinct::group(self, keys, aggregates),
            false => Ok(self.then(Operator::Group { keys, aggregates }, fields)),
        }
    }

    /// One row with the aggregates of all rows, even if there are none.
    pub fn aggregate<'a>(self, aggregates: impl IntoIterator<Item = (&'a str, Aggregate)>) -> Result<Self> {
        self.group(Vec::<Alias>::new(), aggregates)
    }

    /// Each different row once, in no order.
    pub fn distinct(self) -> Result<Self> {
        let keys = self
            .fields()
            .iter()
            .enumerate()
            .map(|(at, Field { name, .. })| (name.clone(), Expression::column_at(at, name)));
        let keys = keys.collect();
        self.grouped(keys, Vec::new())
    }

    /// Orders the rows. Ties keep their order. Followed by a [`limit`](Self::limit), it sorts little more than that many.
    pub fn sort(self, keys: impl IntoIterator<Item = impl Into<OrderKey>>) -> Result<Self> {
        let (keys, mut flow) = (Vec::from_iter(keys.into_iter().map(Into::into)), self.dry_run());
        for OrderKey { expression, .. } in &keys {
            if let carried @ Type::Carried(_) = flow.bind(expression)?.data_type {
                return Err(Error::Invalid(format!("`{expression}` is {carried}, which has no order")));
            }
        }
        Ok(self.then_same_columns(Operator::Sort(keys)))
    }

    /// Keeps the first so many rows.
    pub fn limit(self, count: u64) -> Self {
        self.then_same_columns(Operator::Limit { offset: 0, count: Some(count) })
    }

    /// Drops the first so many rows.
    pub fn offset(self, offset: u64) -> Self {
        self.then_same_columns(Operator::Limit { offset, count: None })
    }

    /// The rows of some queries with columns of the same types, one query after another, under the names of the first.
    pub fn union_all(queries: impl IntoIterator<Item = Self>) -> Result<Self> {
        let queries = Vec::from_iter(queries);
        require!(!queries.is_empty(), "a union needs at least one query");
        let fields =
            Table::concatenate(queries.iter().map(|query| Table::empty(query.fields().iter().cloned())))?.fields;
        let inputs = queries.iter().map(|query| query.node.clone()).collect();
        Ok(queries[0].clone().with_root(Node::new(Operator::Union, inputs, fields)))
    }

    /// The value of its one column, for use in another query's expressions. It is null if there is no row, and an error
    /// if there are several. It runs once, before that query, whose kernels take it as an argument.
    pub fn scalar(self) -> Result<Expression> {
        let [Field { data_type, .. }] = self.fields() else {
            return Err(Error::Invalid(format!("a scalar subquery has one column, and not {}", self.fields().len())));
        };
        require!(!matches!(data_type, Type::Carried(_)), "a scalar subquery cannot give {data_type}");
        Ok(Expression::subquery(data_type.clone(), self.limit(2).node))
    }

    /// Puts the result of `run` here, and not where the first table is.
    pub fn result_memory(self, placement: crosslane_runtime::memory::Placement) -> Self {
        Self { placement: Some(placement), ..self }
    }

    /// Runs all of its joins by this algorithm, and not by the one that suits each.
    pub fn join_algorithm(self, join_algorithm: JoinAlgorithm) -> Self {
        Self { join_algorithm, ..self }
    }

    /// Overrides the engine's own choices.
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }
}
