//! What becomes of rows without a key, since operators know no null keys.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, PrimitiveArray};
use arrow_schema::ArrowError;
use rayon::prelude::*;

use super::{Batch, Number};
use crate::failure::{Failure, Result};

/// The rows with a key, and those without. For a join, in which those match nothing.
pub(super) fn split_rows(batch: Batch) -> Result<(Batch, Batch), ArrowError> {
    let Some(nulls) = batch[0].nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok((batch.clone(), batch.iter().map(|column| column.slice(0, 0)).collect()));
    };
    let rows = |wanted| {
        let wanted = BooleanArray::new(wanted, None);
        batch.iter().map(|column| arrow_select::filter::filter(column, &wanted)).collect::<Result<Batch, _>>()
    };
    Ok((rows(nulls.inner().clone())?, rows(!nulls.inner())?))
}

/// For the operators that go by order: null becomes the order's last key. If that key is in use, those
/// after the last unused one each step back by one, which changes no comparison.
pub(super) fn put_last<K: Number>(columns: &mut [ArrayRef], is_descending: bool) -> Result<()> {
    if columns.iter().all(|column| column.null_count() == 0) {
        return Ok(());
    }
    // The last key of the order has distance 0.
    let flip = if is_descending { 0 } else { K::LAST_RANK };
    let keys = columns.par_iter().flat_map_iter(|column| column.as_primitive::<K::Arrow>().iter().flatten());
    let mut distances: Vec<_> = keys.map(|key| key.rank() ^ flip).collect();
    distances.par_sort_unstable();
    distances.dedup();
    let unused = (0..).zip(distances).take_while(|(index, distance)| index == distance).count() as u64;
    if unused > K::LAST_RANK {
        return Err(Failure::BadInput(
            "the keys take every value of their type, and null too; use a wider type".to_owned(),
        ));
    }
    let encode = |key: Option<K>| {
        let distance = key.map(|key| key.rank() ^ flip).map_or(0, |distance| distance + u64::from(distance < unused));
        K::from_rank(distance ^ flip)
    };
    columns.par_iter_mut().for_each(|column| {
        let keys = column.as_primitive::<K::Arrow>().iter().map(encode);
        *column = Arc::new(PrimitiveArray::<K::Arrow>::from_iter_values(keys));
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use arrow_array::Int32Array;
    use arrow_array::types::Int32Type;

    use super::*;

    #[test]
    fn null_follows_every_key_and_equals_none() {
        let (min, max) = (i32::MIN, i32::MAX);
        let keys = [Some(max), None, Some(max - 1), Some(max - 3), Some(min), Some(0)];
        let expected =
            [(false, [max - 1, max, max - 2, max - 3, min, 0]), (true, [max, min, max - 1, max - 3, min + 1, 0])];
        for (is_descending, expected) in expected {
            let mut columns: [ArrayRef; 1] = [Arc::new(Int32Array::from_iter(keys))];
            put_last::<i32>(&mut columns, is_descending).unwrap();
            assert_eq!(columns[0].as_primitive::<Int32Type>(), &Int32Array::from_iter_values(expected));
        }
    }
}
