//! Prepares keys of any types for the operators on relations, whose key is one number and never null.

use crosslane_runtime::schedule::{Devices, Execution};
use crosslane_runtime::{Result, Runtime, require};
use rayon::prelude::*;

use super::{Expression, Query};
use crate::table::{Bounds, Codes, Column, Table, Type, assign_codes};

/// The rows whose first column has a value, and those in which it is null. In the latter it then holds zeros, so that
/// both can [become relations](Table::into_relation). It runs on the CPUs.
///
/// ```
/// use crosslane_operators::query::{Column, Table, split_by_null_keys};
///
/// let orders = Table::new([("customer", Column::nullable([Some(7), None])), ("price", Column::new([10, 20]))])?;
/// let [keyed, keyless] = split_by_null_keys(&orders, &crosslane_operators::runtime::Runtime::new()?)?;
/// assert_eq!((keyed.to_vec("price")?, keyless.to_vec("price")?), (vec![Some(10)], vec![Some(20)]));
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub fn split_by_null_keys(table: &Table, runtime: &Runtime) -> Result<[Table; 2]> {
    if table.fields.is_empty() || table.statistics(0).nulls == 0 {
        return Ok([table.clone(), table.slice(0..0)?]);
    }
    let column = |at: usize| Expression::column_at(at, &table.fields[at].name);
    let rows = |condition: Expression, key: Expression| {
        let columns = std::iter::once(key).chain((1..table.fields.len()).map(column));
        let named = table.fields.iter().map(|field| field.name()).zip(columns);
        let query = Query::scan(table).filter(condition)?.project(named)?;
        query.run(runtime, &Execution::on(Devices::Cpu)).map(|outcome| outcome.value)
    };
    let zero = Expression::typed_literal(0, table.fields[0].data_type.clone());
    Ok([rows(!column(0).is_null(), column(0))?, rows(column(0).is_null(), zero)?])
}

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
    numbers(table, Codes::Sorted, nulls_first)
}

/// The same in no order, which is faster, and all that a join needs: two rows have the same code if they are equal.
pub fn codes(table: &Table) -> Result<Vec<u32>> {
    numbers(table, Codes::Distinct, false)
}

fn numbers(table: &Table, codes: Codes, nulls_first: bool) -> Result<Vec<u32>> {
    let (table, mut so_far) = (table.to_host()?.decoded()?, None::<Vec<u32>>);
    for (index, field) in table.fields.iter().enumerate() {
        require!(
            !matches!(field.data_type, Type::Carried(_)),
            "`{}` is {}, which has no order",
            field.name,
            field.data_type
        );
        let own = column_numbers(&Vec::from_iter(table.column(index).map(ordered)), codes, nulls_first)?;
        so_far = Some(match so_far {
            None => own,
            Some(earlier) => {
                let pairs =
                    earlier.into_iter().zip(own).map(|(earlier, own)| u64::from(earlier) << 32 | u64::from(own));
                column_numbers(&[Column::new(pairs)], codes, false)?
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
    let ranks = Vec::from_iter((0..chunk.rows).map(chunk.numbers()).map(|bits| rank(bits as u64)));
    Column { validity: chunk.validity.clone(), ..Column::of_words(8, ranks, Bounds::U64) }
}

fn column_numbers(chunks: &[Column], codes: Codes, nulls_first: bool) -> Result<Vec<u32>> {
    let data_type = chunks.first().map_or(&Type::Null, Column::data_type);
    let (mut numbers, distinct) = assign_codes(data_type, chunks, codes, |values| values.len() as u32)?;
    if chunks.iter().any(|chunk| chunk.validity.is_some()) {
        let (of_null, first) = if nulls_first { (0, 1) } else { (distinct, 0) };
        numbers.par_iter_mut().zip(chunks).for_each(|(numbers, chunk)| {
            (0..)
                .zip(numbers)
                .for_each(|(row, number)| *number = if chunk.is_valid(row) { first + *number } else { of_null });
        });
    }
    Ok(numbers.concat())
}
