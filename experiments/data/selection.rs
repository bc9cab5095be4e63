//! The columns that a source's `key` and `values` name.

use std::collections::HashMap;

use arrow_schema::DataType;
use crosslane_sql::files::{Column, Misnamed, Selection};
use crosslane_sql::names::fold;

use super::types;
use crate::config::Keys;
use crate::failure::{Failure, Result};

/// One column of a source, under the name that the experiment gives it.
#[derive(Clone, Debug)]
pub(crate) struct Attribute {
    pub(super) column: Column,
    /// Its place among all the columns of its file or table.
    pub(super) position: usize,
    /// What the operator can compute with, if it does not merely move the values.
    pub(super) aggregated: Option<Digits>,
}

/// How long a decimal's digits may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Digits {
    UpTo64Bits,
    UpTo128Bits,
}

impl Attribute {
    pub(crate) fn name(&self) -> &str {
        self.column.field.name()
    }

    pub(crate) fn data_type(&self) -> &DataType {
        self.column.field.data_type()
    }

    /// The type in which it moves as a value. A decimal's is that of its digits.
    pub(crate) fn moved_type(&self) -> DataType {
        match self.aggregated {
            Some(Digits::UpTo128Bits) if types::may_pass_64_bits(self.data_type()) => DataType::Decimal128(38, 0),
            _ => types::value_type(self.data_type()),
        }
    }
}

impl std::fmt::Display for Attribute {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.column.fmt(formatter)
    }
}

pub(super) fn parse(keys: &Keys) -> Result<Selection> {
    let (key, values): (Vec<String>, Vec<String>) = (keys.require("key")?, keys.get("values")?.unwrap_or_default());
    if key.is_empty() {
        return Err(keys.error("key", "the list is empty"));
    }
    Ok(Selection { key, values: Some(values).filter(|values| values != &["*"]) })
}

pub(super) fn misnamed(keys: &Keys, wrong: Misnamed) -> Failure {
    keys.error(if wrong.is_in_key { "key" } else { "values" }, wrong)
}

/// The key's columns, and then the values.
pub(super) fn attributes(keys: &Keys, selection: &Selection, columns: &[Column]) -> Result<Vec<Attribute>> {
    let positions = selection
        .among(columns.iter().map(|column| column.field.name().as_str()))
        .map_err(|wrong| misnamed(keys, wrong))?;
    let mut names = selection.key.iter().chain(selection.values.iter().flatten());
    let attribute = |position: usize| {
        let mut column = columns[position].clone();
        column.refusal.iter().try_for_each(|cause| Err(keys.error("file", cause)))?;
        column.field.set_name(names.next().unwrap_or(column.field.name()).trim().to_owned());
        Ok(Attribute { column, position, aggregated: None })
    };
    positions.into_iter().map(attribute).collect()
}

/// For each column of the left, its partner among as many of the right. Those of one name are partners, where an exact
/// name wins over one in another letter case, and the rest pair up in their order.
pub(super) fn pair_columns(left: &[Attribute], right: &[Attribute]) -> Vec<usize> {
    let (mut partners, mut is_taken) = (vec![None; left.len()], vec![false; right.len()]);
    for likeness in [str::to_owned, fold, |_: &str| String::new()] {
        let mut free = HashMap::<_, Vec<_>>::new();
        for index in (0..right.len()).rev().filter(|&index| !is_taken[index]) {
            free.entry(likeness(right[index].name())).or_default().push(index);
        }
        for (partner, column) in partners.iter_mut().zip(left).filter(|(partner, _)| partner.is_none()) {
            *partner =
                free.get_mut(&likeness(column.name())).and_then(Vec::pop).inspect(|&index| is_taken[index] = true);
        }
    }
    partners.into_iter().flatten().collect()
}
