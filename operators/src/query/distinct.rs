//! Aggregates of distinct values, as groupings that have no such aggregate.
//!
//! Each distinct argument is first grouped together with the keys. Those groups are put below the input's own rows, with
//! nulls in every column that is not theirs. Aggregates skip nulls, so one last grouping then gives them all.

use std::sync::Arc;

use crosslane_runtime::Result;

use super::{Aggregate, Expression, Named, Query};
use crate::group::Function;

pub(super) fn needs_own_grouping(aggregate: &Aggregate) -> bool {
    aggregate.is_distinct && !matches!(aggregate.function, Function::Min | Function::Max)
}

pub(super) fn group(input: Query, keys: Named<Expression>, aggregates: Named<Aggregate>) -> Result<Query> {
    // The arguments of all aggregates follow the keys. Each belongs to a branch: 0 for the plain rows, or else its own.
    let (mut columns, mut branches, mut outer) = (keys.clone(), vec![None; keys.len()], Named::new());
    for (index, (name, aggregate)) in aggregates.iter().enumerate() {
        let (first, branch) = (columns.len(), if needs_own_grouping(aggregate) { index + 1 } else { 0 });
        columns.extend(aggregate.inputs().map(|argument| (argument.name(), argument)));
        branches.resize(columns.len(), Some(branch));
        let arguments = (first..columns.len()).map(|at| Expression::column_at(at, &columns[at].0)).collect();
        outer.push((
            name.clone(),
            Aggregate { function: aggregate.function, arguments, is_distinct: false, filter: None },
        ));
    }
    let input = input.project(columns.iter().map(|(name, expression)| (&**name, expression.clone())))?;
    let at = |position: usize, name: &Arc<str>| (name.clone(), Expression::column_at(position, name));

    let branch = |branch: usize| {
        let own = Vec::from_iter((0..columns.len()).filter(|&column| branches[column].is_none_or(|own| own == branch)));
        let rows = match branch {
            0 => input.clone(),
            _ => {
                input.clone().grouped(own.iter().map(|&column| at(column, &columns[column].0)).collect(), Vec::new())?
            }
        };
        rows.project(input.fields().iter().enumerate().map(|(column, field)| {
            let expression = match own.iter().position(|&own| own == column) {
                Some(place) => at(if branch == 0 { column } else { place }, &field.name).1,
                None => Expression::null(field.data_type.clone()),
            };
            (field.name(), expression)
        }))
    };
    let all = std::collections::BTreeSet::from_iter(branches.iter().flatten().copied());
    let mut queries = all.into_iter().map(branch).collect::<Result<Vec<_>>>()?;
    let united = if queries.len() == 1 { queries.remove(0) } else { Query::union_all(queries)? };
    united.grouped(keys.iter().enumerate().map(|(position, (name, _))| at(position, name)).collect(), outer)
}
