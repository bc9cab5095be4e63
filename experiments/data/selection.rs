//! The columns that a source's `key` and `values` name.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, Schema};

use super::types;
use crate::config::Keys;
use crate::failure::{Result, suggestion};

/// One column of a source.
#[derive(Clone, Debug)]
pub(crate) struct Attribute {
    /// Under the name that the experiment gives it.
    pub(super) field: Field,
    /// Its place among all the columns of its file or table.
    pub(super) position: usize,
    /// Why it has its type, where that was inferred and may come as a surprise.
    pub(super) note: Option<String>,
    /// What the operator can compute with, if it does not merely move the values.
    pub(super) aggregated: Option<Digits>,
    /// The name of a type that its file gives it, and that no output could.
    pub(super) unwritable_type: Option<&'static str>,
}

/// How long a decimal's digits may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Digits {
    UpTo64Bits,
    UpTo128Bits,
}

impl Attribute {
    pub(super) fn new(field: Field, position: usize) -> Self {
        Self { field, position, note: None, aggregated: None, unwritable_type: None }
    }

    pub(crate) fn name(&self) -> &str {
        self.field.name()
    }

    pub(crate) fn data_type(&self) -> &DataType {
        self.field.data_type()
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
        write!(formatter, "`{}` holds {}", self.name(), types::describe(self.data_type()))?;
        self.note.iter().try_for_each(|note| write!(formatter, " ({note})"))
    }
}

pub(super) struct Selection<'a> {
    keys: &'a Keys<'a>,
    pub(super) key: Vec<String>,
    /// None for all the others.
    pub(super) values: Option<Vec<String>>,
}

impl<'a> Selection<'a> {
    pub(super) fn parse(keys: &'a Keys) -> Result<Self> {
        let (key, values): (Vec<String>, Vec<String>) = (keys.require("key")?, keys.get("values")?.unwrap_or_default());
        if key.is_empty() {
            return Err(keys.error("key", "the list is empty"));
        }
        Ok(Self { keys, key, values: Some(values).filter(|values| values != &["*"]) })
    }

    /// The key's columns, and then the values.
    pub(super) fn among(&self, schema: &Schema) -> Result<Vec<Attribute>> {
        let names = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str()));
        let named =
            |position, name: &str| Attribute::new(schema.field(position).clone().with_name(name.trim()), position);
        let find = |key, wanted: &[String]| -> Result<Vec<_>> {
            let found = wanted.iter().map(|name| find_column(name, &names).map(|position| named(position, name)));
            found.collect::<Result<_, _>>().map_err(|error| self.keys.error(key, error))
        };
        let key = find("key", &self.key)?;
        let others = (0..names.len()).filter(|&position| key.iter().all(|key| key.position != position));
        let values = match &self.values {
            Some(wanted) => find("values", wanted)?,
            None => others.map(|position| named(position, names[position])).collect(),
        };
        Ok([key, values].concat())
    }
}

/// Letter case and spaces around a name do not count.
pub(super) fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

/// An exact name wins over one that is the same when folded.
pub(crate) fn find_column(wanted: &str, names: &[&str]) -> Result<usize, String> {
    let matching =
        |fold: fn(&str) -> String| Vec::from_iter((0..names.len()).filter(|&index| fold(names[index]) == fold(wanted)));
    let exact = matching(str::to_owned);
    match if exact.is_empty() { matching(fold) } else { exact }[..] {
        [only] => Ok(only),
        [] => Err(format!("there is no column `{wanted}`; {}", suggestion(wanted, names.iter().copied()))),
        [first, second, ..] => Err(format!("`{wanted}` could be the column `{}` or `{}`", names[first], names[second])),
    }
}

/// For each column of the left, its partner among as many of the right. Those of one name are partners, where an exact
/// name wins as in [`find_column`], and the rest pair up in their order.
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
