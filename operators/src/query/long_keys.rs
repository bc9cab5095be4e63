//! Groups by keys with much text, which would make every row of a grouping's tables as long as the longest.
//!
//! A join's table finds one row for each distinct text. The number of that row stands in for the text while the rows are
//! grouped, and leads back to it afterwards.

use std::sync::Arc;

use crosslane_runtime::Result;

use super::{Aggregate, Expression, Field, Type};
use crate::expression::{Class, Value};
use crate::group;
use crate::join::EquiJoin;
use crate::pipeline::{Context, Flow};
use crate::table::Codes;

/// Of all of a key's text together.
const MOST_PACKED_BYTES: i128 = 64;

/// The same as [`group::group`], for any keys.
pub(super) fn group(
    context: &Context,
    flow: Flow,
    keys: &[(Arc<str>, Expression)],
    aggregates: &[(Arc<str>, Aggregate)],
) -> Result<Flow> {
    let mut trial = flow.clone().project(keys)?;
    (0..keys.len()).for_each(|key| trial.decode_unless(key, Codes::Distinct));
    let (texts, others): (Vec<_>, Vec<_>) =
        (0..keys.len()).partition(|&key| trial.columns[key].data.class == Class::Text);
    if texts.iter().fold(0, |bytes, &key| trial.columns[key].data.bounds.max.saturating_add(bytes)) <= MOST_PACKED_BYTES
    {
        return group::group(context, flow, keys, aggregates);
    }

    let (mut read, fields) = (vec![false; flow.fields.len()], flow.fields.clone());
    let arguments = aggregates.iter().flat_map(|(_, aggregate)| aggregate.inputs());
    let expressions = Vec::from_iter(others.iter().map(|&key| keys[key].1.clone()).chain(arguments));
    expressions.iter().flat_map(|it| it.columns(&fields)).for_each(|column| read[column] = true);
    let long = Vec::from_iter(texts.iter().map(|&key| keys[key].1.clone()));
    let (mut flow, representative, rows) = EquiJoin::representatives(context, flow, &long, read)?;
    // No name that a query can give matches this one.
    let name = Arc::<str>::from("\0");
    flow.fields.push(Field::new(&name, Type::UInt32));
    flow.columns.push(Value::new(Type::UInt32, representative));
    let stand_in = (name.clone(), Expression::column_at(fields.len(), &name));
    let short = Vec::from_iter(others.iter().map(|&key| keys[key].clone()).chain([stand_in]));

    let mut groups = group::group(context, flow, &short, aggregates)?;
    let (mut columns, mut fields) = (std::mem::take(&mut groups.columns), groups.fields.clone());
    let (representative, _) = (columns.remove(others.len()).data, fields.remove(others.len()));
    for (key, text) in texts.into_iter().zip(rows.key_of(&mut groups.program, representative)) {
        columns.insert(key, text);
        fields.insert(key, trial.fields[key].clone());
    }
    Ok(groups.with_values(&fields, columns))
}
