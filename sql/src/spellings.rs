//! Lets names match in any letter case.
//!
//! DataFusion puts unquoted names in lower case. So a session gives it every table and column under its folded name,
//! folds a quoted name that spells one of them, and gives the result's columns their own spellings back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow_schema::{Field, Schema, SchemaRef};
use crosslane_runtime::Error;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::Statement;
use crate::names::{Names, fold};
use crate::scan::{AMBIGUITY, NOTE, unbundled_schema};

/// Those of some tables. If two spell a column differently, the first decides.
#[derive(Clone, Default)]
pub(crate) struct Spellings(Vec<Arc<OfTable>>);

#[derive(Default)]
struct OfTable {
    /// The table's own, and those of the columns that DataFusion has under their folded names.
    known: HashSet<String>,
    /// The spelling of each column, by its folded name.
    shown: HashMap<String, String>,
    /// Why some columns of a CSV file are text, by their folded names.
    notes: BTreeMap<String, String>,
}

impl OfTable {
    /// Names that differ only in case stay as they are, and one that is repeated gets a number.
    fn add_columns(&mut self, schema: &Schema) -> SchemaRef {
        let (names, mut taken) =
            (Names::from_iter(schema.fields().iter().map(|field| field.name().as_str())), HashSet::new());
        let mut rename = |field: &Field| {
            let (own, mut name) = (field.name(), fold(field.name()));
            if names.alike(own).len() == 1 {
                self.known.insert(own.clone());
                self.shown.insert(name.clone(), own.trim().to_owned());
            } else {
                let numbered =
                    (2..).map(|number| format!("{name}_{number}")).filter(|other| names.alike(other).is_empty());
                name = [own.clone()]
                    .into_iter()
                    .chain(numbered)
                    .find(|free| taken.insert(free.clone()))
                    .expect("numbers are endless");
            }
            let mut field = field.clone().with_name(&name);
            self.notes.extend(field.metadata_mut().remove(NOTE).map(|note| (name, note)));
            field
        };
        Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(|field| rename(field)))))
    }
}

impl<'a> FromIterator<&'a Spellings> for Spellings {
    fn from_iter<I: IntoIterator<Item = &'a Spellings>>(all: I) -> Self {
        let (tables, mut seen) = (all.into_iter().flat_map(|spellings| &spellings.0), HashSet::new());
        Self(tables.filter(|table| seen.insert(Arc::as_ptr(table))).cloned().collect())
    }
}

impl Spellings {
    /// Those of one table, and its columns as DataFusion is to have them.
    pub(crate) fn of_table(name: &str, schema: &Schema) -> (Self, SchemaRef) {
        let mut table = OfTable { known: [name.to_owned()].into(), ..OfTable::default() };
        let folded = table.add_columns(schema);
        (Self(vec![Arc::new(table)]), folded)
    }

    pub(crate) fn fold_words(&self, statement: &mut Statement) {
        let is_known = |name: &String| self.0.iter().any(|table| table.known.contains(name));
        for token in &mut statement.tokens {
            // DataFusion itself folds only ASCII.
            if let Token::Word(word) = &mut token.token
                && if word.quote_style.is_some() { is_known(&word.value) } else { !word.value.is_ascii() }
            {
                word.value = fold(&word.value);
            }
        }
    }

    /// One stray cell makes a column of numbers text. So an error about text names those cells.
    pub(crate) fn explain(&self, error: Error, statement: &Statement) -> Error {
        const MOST_NOTES: usize = 4;
        let (Error::Invalid(cause), is_named) = (&error, statement.names()) else { return error };
        let notes = self
            .0
            .iter()
            .flat_map(|table| &table.notes)
            .filter(|(name, _)| cause.contains("Utf8View") && is_named(name))
            .take(MOST_NOTES);
        Error::Invalid(notes.fold(cause.clone(), |text, (name, note)| format!("{text}\n`{name}` holds text ({note})")))
    }

    /// A result's columns, under the names that the user knows.
    pub(crate) fn restore(&self, schema: &Schema) -> SchemaRef {
        let restore = |field: &Field| {
            let shown = self.0.iter().find_map(|table| table.shown.get(field.name()));
            let mut field = field.clone().with_name(shown.unwrap_or(field.name()));
            field.metadata_mut().remove(AMBIGUITY);
            field
        };
        Arc::new(Schema::new(Vec::from_iter(unbundled_schema(schema).fields().iter().map(|field| restore(field)))))
    }
}
