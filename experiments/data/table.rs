//! A result's rows as named columns, which are put together only as they are written.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, UInt64Array};
use arrow_array::{new_empty_array, new_null_array};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use crosslane_operators::{Relation, Value};
use rayon::prelude::*;
use serde_json::Value as Json;

use super::{columns, locate, starts, types};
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
        names.iter().fold(Self::default(), |table, &name| {
            let values = || records.iter().map(|record| &record[name]);
            let text =
                |value: &Json| value.as_str().map(str::to_owned).or((!value.is_null()).then(|| value.to_string()));
            let array: ArrayRef = match () {
                () if values().all(Json::is_i64) => Arc::new(Int64Array::from_iter(values().map(Json::as_i64))),
                () if values().all(Json::is_number) => Arc::new(Float64Array::from_iter(values().map(Json::as_f64))),
                () if values().all(Json::is_boolean) => Arc::new(BooleanArray::from_iter(values().map(Json::as_bool))),
                () => Arc::new(StringArray::from_iter(values().map(text))),
            };
            table.with(name, array)
        })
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
            field.set_metadata(std::collections::HashMap::new());
        }
        self.0.push(Column { source: Some(source), field, parts, rows: Some(rows) });
    }

    /// With only its first so many columns.
    pub(crate) fn truncated(mut self, columns: usize) -> Self {
        self.0.truncate(columns);
        self
    }

    pub(super) fn rows(&self) -> usize {
        self.0.first().map_or(0, |first| first.rows.as_ref().map_or_else(|| first.parts[0].len(), Array::len))
    }

    pub(super) fn schema(&self) -> SchemaRef {
        let fields = self.0.iter().map(|Column { source, field, .. }| {
            let is_shared = self.0.iter().any(|other| other.source != *source && other.field.name() == field.name());
            match source.filter(|_| is_shared) {
                Some(source) => field.clone().with_name(format!("{source}.{}", field.name())),
                None => field.clone(),
            }
        });
        Arc::new(Schema::new(Vec::from_iter(fields)))
    }

    /// Gives a function that puts a range of the rows together.
    pub(super) fn batches(
        mut self,
    ) -> Result<impl Fn(Range<usize>) -> Result<RecordBatch, ArrowError> + Sync, ArrowError> {
        for Column { field, parts, .. } in &mut self.0 {
            *parts = parts.par_iter().map(|part| columns::cast(part, field.data_type())).collect::<Result<_, _>>()?;
        }
        let schema = self.schema();
        Ok(move |rows: Range<usize>| {
            RecordBatch::try_new(
                schema.clone(),
                self.0.iter().map(|column| column.slice(&rows)).collect::<Result<_, _>>()?,
            )
        })
    }
}

impl Column {
    fn slice(&self, range: &Range<usize>) -> Result<ArrayRef, ArrowError> {
        let Some(rows) = &self.rows else { return Ok(self.parts[0].slice(range.start, range.len())) };
        let (starts, null) =
            (starts(self.parts.iter().map(|part| part.len())), new_null_array(self.field.data_type(), 1));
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

/// Each value column of some relations, end to end, as an array of its type here.
pub(crate) fn value_arrays<K: Value>(relations: Vec<Relation<K>>, types: &[DataType]) -> Result<Vec<ArrayRef>> {
    let mut parts = Vec::from_iter(types.iter().map(|data_type| vec![new_empty_array(data_type)]));
    for chunk in relations.into_iter().flat_map(Relation::into_chunks) {
        for ((column, data_type), parts) in chunk.into_parts().1.into_iter().zip(types).zip(&mut parts) {
            parts.push(column.into_arrow(data_type)?);
        }
    }
    let whole = |parts: Vec<ArrayRef>| arrow_select::concat::concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)));
    parts.into_par_iter().map(whole).collect::<Result<_, _>>().map_err(|error| Failure::Failed(error.to_string()))
}
