//! Goes through a parsed statement once, before it is bound.

use std::ops::ControlFlow;

use crosslane_runtime::{Error, Result};
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast::{
    self, Expr, GroupByExpr, Ident, ObjectName, OrderByKind, Query, Select, SelectItem, SetExpr, TableFactor, Visit,
    Visitor,
};

use crate::files::Format;
use crate::names::fold;

const MOST_DEPTH: usize = 500;
const MOST_SELECTS: usize = 1000;
/// DataFusion plans a select in time quadratic in its columns.
pub(crate) const MOST_COLUMNS: usize = 4096;
const MOST_TABLES: usize = 1000;

/// Counts what has a limit, and notes what a session must know before a statement is bound.
#[derive(Default)]
pub(crate) struct Census {
    depth: usize,
    selects: usize,
    /// As DataFusion has them.
    pub(crate) tables: Vec<String>,
    /// Those of them that are files or folders.
    pub(crate) paths: Vec<String>,
    pub(crate) has_wildcard: bool,
    /// Whether it only filters, orders and limits the rows of one table, and never counts or compares whole rows' columns.
    pub(crate) is_plain: bool,
}

impl Census {
    pub(super) fn of(statement: &parser::Statement) -> Result<Self> {
        let mut census = Self::default();
        census.take(statement)?;
        census.is_plain &= census.selects == 1 && census.tables.len() == 1;
        Ok(census)
    }

    fn take(&mut self, statement: &parser::Statement) -> Result<()> {
        let refusal = match statement {
            parser::Statement::Statement(inner) => {
                self.is_plain = matches!(&**inner, ast::Statement::Query(query) if is_plain(query));
                inner.visit(self).break_value()
            }
            parser::Statement::Explain(explain) => return self.take(&explain.statement),
            parser::Statement::CopyTo(_) => {
                Some("`COPY TO` is not supported; write a query's rows with `--output`".to_owned())
            }
            parser::Statement::CreateExternalTable(_) => Some(
                "`CREATE EXTERNAL TABLE` is not supported; select from 'FILE', or name it with `--table`".to_owned(),
            ),
            parser::Statement::Reset(_) => None,
        };
        refusal.map(Error::Invalid).map_or(Ok(()), Err)
    }
}

fn is_plain(query: &Query) -> bool {
    let SetExpr::Select(select) = &*query.body else { return false };
    let is_by_name = |order: &OrderByKind| matches!(order, OrderByKind::Expressions(keys) if !keys.iter().any(|key| matches!(key.expr, Expr::Value(_))));
    let keeps_names = |table: &TableFactor| matches!(table, TableFactor::Table { alias, .. } if alias.iter().all(|alias| alias.columns.is_empty()));
    let has_pattern = |item: &SelectItem| matches!(item, SelectItem::Wildcard(it) | SelectItem::QualifiedWildcard(_, it) if it.opt_ilike.is_some());
    query.pipe_operators.is_empty()
        && query.order_by.iter().all(|order| is_by_name(&order.kind))
        && select.distinct.is_none()
        && select.into.is_none()
        && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
        && select.from.iter().all(|from| from.joins.is_empty() && keeps_names(&from.relation))
        && !select.projection.iter().any(has_pattern)
}

fn within(count: usize, most: usize, limit: impl Fn() -> String) -> ControlFlow<String> {
    if count > most { ControlFlow::Break(limit()) } else { ControlFlow::Continue(()) }
}

impl Visitor for Census {
    type Break = String;

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.depth += 1;
        within(self.depth, MOST_DEPTH, || format!("an expression may be {MOST_DEPTH} operators deep"))
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        self.selects += 1;
        self.has_wildcard |= select
            .projection
            .iter()
            .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
        within(select.projection.len(), MOST_COLUMNS, || format!("a select may name {MOST_COLUMNS} columns"))?;
        within(self.selects, MOST_SELECTS, || format!("a statement may have {MOST_SELECTS} selects"))
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<String> {
        // A name in single quotes is a path, and so is one in double quotes that ends as a file's does.
        let is_path = |name: &&Ident| {
            name.quote_style.is_some_and(|quote| quote == '\'' || Format::of(name.value.as_ref()).is_ok())
        };
        let name = name.0.last().and_then(|part| part.as_ident());
        self.paths.extend(name.filter(is_path).map(|name| name.value.clone()));
        self.tables
            .extend(name.map(|name| if name.quote_style.is_some() { name.value.clone() } else { fold(&name.value) }));
        within(self.tables.len(), MOST_TABLES, || format!("a statement may name {MOST_TABLES} tables"))
    }
}
