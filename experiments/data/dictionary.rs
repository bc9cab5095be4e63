//! Numbers keys of any types, so that the numbers compare as the keys do.

use std::collections::HashSet;

use arrow_array::{Array, UInt64Array};
use arrow_buffer::NullBuffer;
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::{ArrowError, DataType, SortOptions};
use rayon::prelude::*;

use super::{Batch, Role};

/// Each key's rank among the distinct keys of all these batches.
///
/// A compound key with a null in it is null, except where rows are ordered: there each column's nulls go last.
pub(super) fn ranks(batches: &[Batch], types: &[DataType], role: Role) -> Result<Vec<UInt64Array>, ArrowError> {
    let options = SortOptions { descending: false, nulls_first: role.order().is_some_and(|order| order.is_descending) };
    let fields = types.iter().map(|key_type| SortField::new_with_options(key_type.clone(), options));
    let converter = RowConverter::new(fields.collect())?;
    let all: Vec<Rows> = batches.par_iter().map(|keys| converter.convert_columns(keys)).collect::<Result<_, _>>()?;

    let mut distinct: Vec<&[u8]> =
        all.par_iter().flat_map_iter(|rows| HashSet::<_>::from_iter(rows.iter().map(|row| row.data()))).collect();
    distinct.par_sort_unstable();
    distinct.dedup();

    let keeps_nulls = role.order().is_none() || types.len() == 1;
    let rank = |(rows, keys): (&Rows, &Batch)| {
        let ranks = rows.iter().map(|row| distinct.partition_point(|&other| other < row.data()) as u64);
        let nulls =
            keys.iter().fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref()));
        UInt64Array::new(ranks.collect(), nulls.filter(|_| keeps_nulls))
    };
    Ok(all.par_iter().zip(batches).map(rank).collect())
}
