//! A flow's rows, put aside for later pipelines to scan or to read at random.

use std::sync::Arc;

use crosslane_runtime::Result;

use super::fetch::fetch;
use super::{Context, Flow};
use crate::expression::{Program, Register, Value};
use crate::table::{Field, Table};

/// Only the columns that something will read are kept, and nulls stand for the others. After those come some *extras*,
/// which are values of the operator's own.
#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) fields: Vec<Field>,
    is_kept: Vec<bool>,
    pub(crate) table: Table,
}

impl Stored {
    pub(crate) fn new(context: &Context, flow: Flow, is_kept: &[bool], extras: Vec<Value>) -> Result<Self> {
        let (fields, name) = (flow.fields.clone(), Arc::<str>::from("stored"));
        let kept = flow.columns.iter().zip(is_kept).filter(|(_, is_kept)| **is_kept).map(|(value, _)| value.clone());
        let named = Vec::from_iter(kept.chain(extras).map(|value| (name.clone(), value)));
        Ok(Self { fields, is_kept: is_kept.to_vec(), table: flow.with_columns(named).materialize(context)? })
    }

    /// The columns of its table that come before the extras.
    pub(crate) fn kept(&self) -> std::ops::Range<usize> {
        0..self.is_kept.iter().filter(|&&is_kept| is_kept).count()
    }

    /// The same columns, with the rows of another table.
    pub(crate) fn with_table(&self, table: Table) -> Self {
        Self { fields: self.fields.clone(), is_kept: self.is_kept.clone(), table }
    }

    /// A flow of its rows, and their extras.
    pub(crate) fn scan(&self) -> (Flow, Vec<Value>) {
        let mut flow = Flow::derived(self.table.clone());
        let (columns, extras) = self.spread(&mut flow.program, std::mem::take(&mut flow.columns));
        (flow.with_values(&self.fields, columns), extras)
    }

    /// The columns and the extras of one row. Its table must be [contiguous](Table::contiguous).
    pub(crate) fn fetch(&self, program: &mut Program, row: Register) -> (Vec<Value>, Vec<Value>) {
        let value = |(column, field): (usize, &Field)| match &self.table.chunks[..] {
            [] => Value::null(program, &field.data_type),
            [only] => fetch(program, field, &only.columns[column], row),
            _ => unreachable!("the table was made contiguous"),
        };
        let values = self.table.fields.iter().enumerate().map(value).collect();
        self.spread(program, values)
    }

    fn spread(&self, program: &mut Program, values: Vec<Value>) -> (Vec<Value>, Vec<Value>) {
        let mut values = values.into_iter();
        let column = |(field, &is_kept): (&Field, &bool)| match is_kept {
            true => values.next().expect("the table has each column that is kept"),
            false => Value::null(program, &field.data_type),
        };
        (self.fields.iter().zip(&self.is_kept).map(column).collect(), values.collect())
    }
}
