//! A file's columns, and those of them that a reader wants.

use std::collections::HashSet;
use std::fmt;

use arrow_schema::Field;

use crate::names::{Names, fold};
use crate::types;

/// One column of a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Column {
    /// Its name, and the type that the file gives it.
    pub field: Field,
    /// Why it has its type, where that was inferred and may come as a surprise.
    pub note: Option<String>,
    /// Whether it is text only because its cells could be read in two ways, which the note names.
    pub is_ambiguous: bool,
    /// Why it cannot be read, if so. The file's other columns still can.
    pub refusal: Option<String>,
    /// The name of a type that its file gives it, and that no output could.
    pub unwritable_type: Option<String>,
}

impl From<Field> for Column {
    fn from(mut field: Field) -> Self {
        let unwritable_type = field.metadata_mut().remove(crate::scan::UNWRITABLE_TYPE);
        Self { field, note: None, is_ambiguous: false, refusal: None, unwritable_type }
    }
}

impl fmt::Display for Column {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}` holds {}", self.field.name(), types::describe(self.field.data_type()))?;
        self.note.iter().try_for_each(|note| write!(formatter, " ({note})"))
    }
}

/// The columns that are wanted. By default all are.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// A key is never guessed to be text where it could be read in two ways, and a key of `1.0` is an integer.
    pub key: Vec<String>,
    /// None stands for all the others.
    pub values: Option<Vec<String>>,
}

/// A selected name that fits no column, or several.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Misnamed {
    /// Whether it is in the key, and not among the values.
    pub is_in_key: bool,
    /// What is wrong with it.
    pub cause: String,
}

impl Selection {
    /// The positions of the key's columns among these, and then those of the values.
    pub fn among<'a>(&self, names: impl ExactSizeIterator<Item = &'a str>) -> Result<Vec<usize>, Misnamed> {
        let (count, names) = (names.len(), Names::from_iter(names));
        let find = |wanted: &[String], is_in_key| -> Result<Vec<_>, _> {
            wanted.iter().map(|name| names.find(name).map_err(|cause| Misnamed { is_in_key, cause })).collect()
        };
        let key = find(&self.key, true)?;
        let values = match &self.values {
            Some(wanted) => find(wanted, false)?,
            None => Vec::from_iter((0..count).filter(|position| !key.contains(position))),
        };
        Ok([key, values].concat())
    }

    pub(super) fn folded_names(&self) -> HashSet<String> {
        self.key.iter().chain(self.values.iter().flatten()).map(|name| fold(name)).collect()
    }

    /// Says of a name whether it may be selected.
    pub(super) fn wanted(&self) -> impl Fn(&str) -> bool + Sync {
        let names = self.folded_names();
        move |name| self.values.is_none() || names.contains(&fold(name))
    }
}
