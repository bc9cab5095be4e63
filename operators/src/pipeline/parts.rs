//! One flow from several that have the same columns, as the rounds of a join and the portions of a file give.

use crosslane_runtime::Result;

use super::{Context, Flow};
use crate::expression::Value;
use crate::table::{Field, Table};

/// Columns past the end of the list are kept too.
fn is_kept(kept: &[bool], column: usize) -> bool {
    kept.get(column).is_none_or(|&is_kept| is_kept)
}

impl Flow {
    /// Runs it into a table of only some of its columns.
    pub(crate) fn into_part(self, context: &Context, kept: &[bool]) -> Result<Table> {
        let named = self.fields.iter().map(|field| field.name.clone()).zip(self.columns.clone());
        let named = Vec::from_iter(named.enumerate().filter(|(column, _)| is_kept(kept, *column)).map(|(_, it)| it));
        self.with_columns(named).materialize(context)
    }

    /// The rows of such tables, one after another, with nulls for the columns that were left out.
    pub(crate) fn of_parts(parts: Vec<Table>, fields: &[Field], kept: &[bool]) -> Result<Self> {
        let mut all = Self::derived(Table::concatenate(parts)?);
        let mut stored = std::mem::take(&mut all.columns).into_iter();
        let value = |(column, field): (usize, &Field)| {
            let own = is_kept(kept, column).then(|| stored.next()).flatten();
            own.unwrap_or_else(|| Value::null(&mut all.program, &field.data_type))
        };
        let columns = fields.iter().enumerate().map(value).collect();
        Ok(all.with_values(fields, columns))
    }
}
