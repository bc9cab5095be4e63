//! Results as a table, with a row for each point and a column for each dotted field.

use arrow_array::RecordBatch;
use serde_json::{Map, Value};

use super::Record;
use crate::data::json_array;
use crate::text;

type Cells = Map<String, Value>;

fn names_and_rows(records: &[Record]) -> (Vec<String>, Vec<Cells>) {
    let rows = Vec::from_iter(records.iter().map(cells));
    let columns = Map::from_iter(rows.iter().flat_map(Map::keys).map(|name| (name.clone(), Value::Null)));
    let mut names = Vec::from_iter(columns.into_iter().map(|(name, _)| name));
    names.sort_by_key(|name| (name != "experiment", !name.starts_with("parameters.")));
    (names, rows)
}

/// There must be a record.
pub(crate) fn as_batch(records: &[Record]) -> RecordBatch {
    let (names, rows) = names_and_rows(records);
    let column = |name: &String| json_array(rows.iter().map(|row| row.get(name).unwrap_or(&Value::Null)));
    RecordBatch::try_from_iter(names.iter().map(|name| (name, column(name)))).expect("every column has every row")
}

pub(super) fn as_csv(records: &[Record]) -> Vec<u8> {
    let (names, rows) = names_and_rows(records);
    let cell = |value: Option<&Value>| value.map(text::value).unwrap_or_default();
    let lines = rows.iter().map(|row| Vec::from_iter(names.iter().map(|name| cell(row.get(name)))));
    text::csv([names.clone()].into_iter().chain(lines))
}

/// What the record has under each column's name.
pub(crate) fn cells(record: &Record) -> Cells {
    let mut fields = serde_json::json!(record);
    if let Some(measured) = &record.measurement {
        fields["rows_per_second"] = measured.rows_per_second().into();
        fields["bytes_per_second"] = measured.bytes_per_second().into();
        fields["phases"] = measured.phases.iter().map(|phase| (phase.name.as_str(), phase.seconds)).collect();
        fields["pipelines"] = Value::Null;
        fields["workers"] = measured.rows_by_device().into_iter().collect();
    }
    let mut cells = Map::new();
    fields.as_object().into_iter().flatten().for_each(|(name, value)| flatten(name.clone(), value, &mut cells));
    cells
}

fn flatten(name: String, value: &Value, cells: &mut Cells) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            fields.iter().for_each(|(field, value)| flatten(format!("{name}.{field}"), value, cells))
        }
        Value::Array(items) => {
            drop(cells.insert(name, Vec::from_iter(items.iter().map(text::value)).join(" | ").into()))
        }
        _ => drop(cells.insert(name, value.clone())),
    }
}
