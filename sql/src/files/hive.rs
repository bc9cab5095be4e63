//! Hive's partition columns, whose values stand in the names of folders such as `year=2024`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_schema::DataType;
use percent_encoding::percent_decode_str;

use super::Listing;
use crate::names::fold;
use crate::types;

/// Hive, Spark and pyarrow write the first for a null, and DuckDB the second.
const NULLS: &[&str] = &["__HIVE_DEFAULT_PARTITION__", "NULL"];

/// Each column's name, and its value in each part. The outermost comes first.
pub(super) fn columns(listing: &Listing) -> Vec<(String, ArrayRef)> {
    let (mut columns, mut positions) = (Vec::new(), HashMap::new());
    for (index, part) in listing.parts.iter().enumerate() {
        let folders = part.parent().and_then(|folder| folder.strip_prefix(&listing.path).ok());
        for folder in folders.into_iter().flatten().map(|folder| folder.to_string_lossy()) {
            let Some((name, value)) = folder.split_once('=').filter(|(name, _)| !name.is_empty()) else { continue };
            let [name, text] = [name, value].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
            let position = *positions.entry(fold(&name)).or_insert_with(|| {
                columns.push((name, vec![None; listing.parts.len()]));
                columns.len() - 1
            });
            columns[position].1[index] = Some(text).filter(|_| !NULLS.contains(&value));
        }
    }
    columns.into_iter().map(|(name, values)| (name, typed(StringArray::from(values)))).collect()
}

/// Values have a type only if it spells them all as they are. So `007` stays text.
fn typed(values: StringArray) -> ArrayRef {
    let values: ArrayRef = Arc::new(values);
    let is_lossless = |typed: &ArrayRef| types::cast(typed, &DataType::Utf8).is_ok_and(|back| back == values.clone());
    let typed = [DataType::Int64, DataType::Date32, DataType::Boolean].into_iter();
    typed.filter_map(|to| types::cast(&values, &to).ok()).find(is_lossless).unwrap_or(values)
}
