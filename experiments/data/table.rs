//! A result's rows as named columns, which are put together only as they are written.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::new_null_array;
use arrow_array::{Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, UInt64Array};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use crosslane_operators::{Relation, Value, query};
use rayon::prelude::*;
use serde_json::Value as Json;

use super::{Batch, columns, locate, slices, starts, types};
use crate::failure::{Failure, Result};

#[derive(Default)]
pub(crate) struct Table(Vec<Column>);

struct Column {
    /// The source that it comes from, which tells it apart from another of its name.
    source: Option<&'static str>,
    field: Field,
    parts: Vec<ArrayRef>,
    /// Which rows of the parts it has, if not simply all.
    rows: Option<UInt64Array>,
}

impl Table {
    /// Of some JSON objects with the same fields.
    pub(crate) fn of_records(names: &[&str], records: &[Json]) -> Self {
        let column = |name: &str| json_array(records.iter().map(|record| &record[name]));
        names.iter().fold(Self::default(), |table, &name| table.with(name, column(name)))
    }

    /// A name that comes again gets a number, since other programs refuse a file that has one twice.
    pub(crate) fn of_batches(schema: &Schema, batches: &[RecordBatch]) -> Self {
        let (names, mut taken) =
            (HashSet::<_>::from_iter(schema.fields().iter().map(|field| field.name())), HashSet::new());
        let column = |(index, field): (usize, &Arc<Field>)| {
            let numbered =
                (2..).map(|number| format!("{}_{number}", field.name())).filter(|name| !names.contains(name));
            let name = [field.name().clone()].into_iter().chain(numbered).find(|name| taken.insert(name.clone()));
            let field = Field::clone(field)
                .with_name(name.expect("numbers are endless"))
                .with_data_type(types::plain(field.data_type()));
            Column {
                source: None,
                field: field.with_nullable(true),
                parts: batches.iter().map(|batch| batch.column(index).clone()).collect(),
                rows: None,
            }
        };
        Self(schema.fields().iter().enumerate().map(column).collect())
    }

    pub(crate) fn with(mut self, name: &str, array: ArrayRef) -> Self {
        let field = Field::new(name, array.data_type().clone(), true);
        self.0.push(Column { source: None, field, parts: vec![array], rows: None });
        self
    }

    pub(super) fn add_picked(&mut self, source: &'static str, field: Field, parts: Vec<ArrayRef>, rows: UInt64Array) {
        let plain = types::plain(field.data_type());
        let mut field = field.with_data_type(plain).with_nullable(true);
        // A column that shares its type with another source's plain bytes holds UUIDs no longer.
        if field.extension_type_name() == Some("arrow.uuid") && field.data_type() != &DataType::FixedSizeBinary(16) {
            field.set_metadata(HashMap::new());
        }
        self.0.push(Column { source: Some(source), field, parts, rows: Some(rows) });
    }

    /// With only its first so many columns.
    pub(crate) fn truncated(mut self, columns: usize) -> Self {
        self.0.truncate(columns);
        self
    }

    pub(super) fn rows(&self) -> usize {
        self.0.first().map_or(0, |first| {
            first.rows.as_ref().map_or_else(|| first.parts.iter().map(|part| part.len()).sum(), Array::len)
        })
    }

    pub(super) fn schema(&self) -> SchemaRef {
        let mut sources = HashMap::<_, HashSet<_>>::new();
        self.0.iter().for_each(|column| _ = sources.entry(column.field.name()).or_default().insert(column.source));
        let fields = self.0.iter().map(|Column { source, field, .. }| {
            match source.filter(|_| sources[field.name()].len() > 1) {
                Some(source) => field.clone().with_name(format!("{source}.{}", field.name())),
                None => field.clone(),
            }
        });
        Arc::new(Schema::new(Vec::from_iter(fields)))
    }

    /// Gives a function that puts a range of the rows together, in the types in which they are held.
    pub(super) fn batches(mut self) -> Result<impl Fn(Range<usize>) -> Result<Batch, ArrowError> + Sync, ArrowError> {
        for Column { field, parts, .. } in &mut self.0 {
            *parts = parts
                .par_iter()
                .map(|part| columns::cast(part, &types::held(field.data_type())))
                .collect::<Result<_, _>>()?;
        }
        Ok(move |rows: Range<usize>| self.0.iter().map(|column| column.slice(&rows)).collect())
    }
}

impl Column {
    fn slice(&self, range: &Range<usize>) -> Result<ArrayRef, ArrowError> {
        let starts = starts(self.parts.iter().map(|part| part.len()));
        let Some(rows) = &self.rows else {
            let slices = Vec::from_iter(slices(self.parts.iter(), &starts, range.clone()));
            return arrow_select::concat::concat(&Vec::from_iter(slices.iter().map(AsRef::as_ref)));
        };
        let null = new_null_array(&types::held(self.field.data_type()), 1);
        let place = |row: Option<u64>| match row.map(|row| row as usize) {
            None => Ok((self.parts.len(), 0)),
            Some(row) if row < starts[self.parts.len()] => Ok(locate(&starts, row)),
            Some(row) => Err(ArrowError::InvalidArgumentError(format!("the input has no row {row}"))),
        };
        let places = rows.slice(range.start, range.len()).iter().map(place).collect::<Result<Vec<_>, _>>()?;
        arrow_select::interleave::interleave(
            &Vec::from_iter(self.parts.iter().chain([&null]).map(AsRef::as_ref)),
            &places,
        )
    }
}

/// In the narrowest type that holds all of the values.
pub(crate) fn json_array<'a>(values: impl Iterator<Item = &'a Json> + Clone) -> ArrayRef {
    let are_all = |is: fn(&Json) -> bool| values.clone().any(is) && values.clone().all(|it| is(it) || it.is_null());
    match () {
        () if are_all(Json::is_i64) => Arc::new(Int64Array::from_iter(values.map(Json::as_i64))),
        () if are_all(Json::is_number) => Arc::new(Float64Array::from_iter(values.map(Json::as_f64))),
        () if are_all(Json::is_boolean) => Arc::new(BooleanArray::from_iter(values.map(Json::as_bool))),
        () => Arc::new(StringArray::from_iter(values.map(|it| (!it.is_null()).then(|| crate::text::value(it))))),
    }
}

/// Each value column of some relations, end to end. They must have so many.
pub(crate) fn value_arrays<K: Value>(relations: Vec<Relation<K>>, count: usize) -> Result<Vec<ArrayRef>> {
    let table = query::Table::concatenate(relations.into_iter().map(query::Table::from))?;
    let values = table.select(table.fields().len() - count..table.fields().len());
    let schema = Arc::new(values.arrow_schema::<Schema>()?);
    let whole = arrow_select::concat::concat_batches(&schema, &values.to_arrow(&*schema)?);
    Ok(whole.map_err(|error| Failure::Failed(error.to_string()))?.into_parts().1)
}
