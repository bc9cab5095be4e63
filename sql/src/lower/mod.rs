//! From DataFusion's physical expressions and aggregates to Crosslane's.
//!
//! Lowering is tried on a table of no rows while a query is planned, and an error there is the reason why an operator is
//! not native. It is done again as the query runs, when the values of any scalar subqueries that DataFusion runs are known.

mod aggregate;
mod expression;
mod foreign;
mod function;
mod join;
mod literal;

use std::any::{Any, TypeId};
use std::collections::HashSet;
use std::sync::LazyLock;

use arrow_schema::{Schema, SchemaRef};
use crosslane_operators::query::{ArrowType, Expression, Field, OrderKey, Query, Table};
use crosslane_runtime::{Error, Result};
use datafusion::functions::all_default_functions;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::physical_planning_context::ScalarSubqueryResults;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef};

pub(crate) use self::aggregate::Grouping;
use self::expression::Lowering;
pub(crate) use self::join::Join;

/// The scalar subqueries that the engine runs, by the container in which DataFusion would have left their values.
pub(crate) type Subqueries = [(ScalarSubqueryResults, Vec<Expression>)];

/// One operator of a plan, apart from its input.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    Filter(PhysicalExprRef),
    Project(Vec<(String, PhysicalExprRef)>),
    Group(Grouping),
    Sort(LexOrdering),
    Limit { skip: usize, fetch: Option<usize> },
}

impl Step {
    /// The query must have the columns of `input`.
    pub(crate) fn apply(&self, query: Query, input: &SchemaRef, subqueries: &Subqueries) -> Result<Query> {
        let lowering = Lowering::new(input, subqueries);
        match self {
            Self::Filter(condition) => query.filter(lowering.lower(condition)?),
            Self::Project(columns) => query.project(lowering.lower_named(columns)?),
            Self::Group(grouping) => grouping.apply(query, &lowering),
            Self::Sort(keys) => {
                let key = |key: &datafusion::physical_expr::PhysicalSortExpr| {
                    let order = OrderKey::from(lowering.lower(&key.expr)?);
                    Ok(order.descending(key.options.descending).nulls_first(key.options.nulls_first))
                };
                query.sort(keys.iter().map(key).collect::<Result<Vec<_>>>()?)
            }
            &Self::Limit { skip, fetch } => {
                let rest = if skip > 0 { query.offset(skip as u64) } else { query };
                Ok(fetch.into_iter().fold(rest, |rest, fetch| rest.limit(fetch as u64)))
            }
        }
    }
}

/// A table of no rows with these columns.
pub(crate) fn empty(schema: &Schema) -> Table {
    Table::empty(schema.fields().iter().map(|field| Field::new(field.name(), field.data_type().column_type())))
}

fn column_of(schema: &Schema, position: usize) -> Expression {
    Expression::column_at(position, schema.field(position).name())
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(cause.to_string())
}

pub(crate) fn has_same_types(a: &Schema, b: &Schema) -> bool {
    let [a, b] = [a, b].map(|schema| schema.fields().iter().map(|field| field.data_type().column_type()));
    a.eq(b)
}

/// Whether a scalar or aggregate function is one of DataFusion's. One of the user's may have taken such a name.
fn is_built_in(function: &dyn Any) -> bool {
    static BUILT_IN: LazyLock<HashSet<TypeId>> = LazyLock::new(|| {
        let (scalars, aggregates) = (all_default_functions(), all_default_aggregate_functions());
        let scalars = scalars.iter().map(|function| function.inner().as_ref() as &dyn Any);
        let aggregates = aggregates.iter().map(|function| function.inner().as_ref() as &dyn Any);
        scalars.chain(aggregates).map(<dyn Any>::type_id).collect()
    });
    BUILT_IN.contains(&function.type_id())
}
