//! Numbers keys of any types, for the operators that take one number as their key.

use crosslane_runtime::{Result, require};
use rayon::prelude::*;

use crate::table::{Bounds, Codes, Column, Dictionary, Table, Type};

/// Each row's rank among the table's distinct rows, so that the ranks compare as the rows do.
///
/// Text compares by its bytes, and floats in the total order of IEEE 754. In each column nulls equal each other, and come
/// last or else first. It runs on the host.
///
/// ```
/// use crosslane_operators::query::{Column, Table, ranks};
///
/// let keys = Table::new([("city", Column::nullable([Some("Oslo"), None, Some("Graz"), Some("Oslo")]))])?;
/// assert_eq!(ranks(&keys, false)?, [1, 2, 0, 1]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub fn ranks(table: &Table, nulls_first: bool) -> Result<Vec<u32>> {
    let (table, mut so_far) = (table.to_host()?.decoded()?, None::<Vec<u32>>);
    for (index, field) in table.fields.iter().enumerate() {
        require!(
            !matches!(field.data_type, Type::Carried(_)),
            "`{}` is {}, which has no order",
            field.name,
            field.data_type
        );
        let own = column_ranks(&Vec::from_iter(table.column(index).map(ordered)), nulls_first)?;
        so_far = Some(match so_far {
            None => own,
            Some(earlier) => {
                let pairs =
                    earlier.into_iter().zip(own).map(|(earlier, own)| u64::from(earlier) << 32 | u64::from(own));
                column_ranks(&[Column::new(pairs)], false)?
            }
        });
    }
    Ok(so_far.unwrap_or_else(|| vec![0; table.rows() as usize]))
}

/// A float's bits become a number in its order.
fn ordered(chunk: &Column) -> Column {
    if !chunk.data_type.is_float() {
        return chunk.clone();
    }
    let all = chunk.data_type.bounds().max as u64;
    let rank = |bits: u64| if bits > all / 2 { all - bits } else { bits + all / 2 + 1 };
    let ranks = Vec::from_iter((0..chunk.rows).map(|row| rank(chunk.number(row) as u64)));
    Column { validity: chunk.validity.clone(), ..Column::of_words(8, ranks, Bounds::U64) }
}

fn column_ranks(chunks: &[Column], nulls_first: bool) -> Result<Vec<u32>> {
    let (dictionary, coded) =
        Dictionary::encode(chunks.first().map_or(&Type::Null, Column::data_type), chunks, Codes::Sorted)?;
    let has_nulls = chunks.iter().any(|chunk| chunk.validity.is_some());
    let (of_null, first) = if nulls_first { (0, u32::from(has_nulls)) } else { (dictionary.values.rows as u32, 0) };
    let rank = |chunk: &Column, row| if chunk.is_valid(row) { first + chunk.number(row) as u32 } else { of_null };
    Ok(coded.par_iter().flat_map_iter(|chunk| (0..chunk.rows).map(move |row| rank(chunk, row))).collect())
}
