//! An experiment's data: from its sources to relations, and from a result to a file.

pub(crate) mod columns;
mod files;
mod generate;
mod inputs;
mod keys;
mod load;
mod number;
mod origin;
mod output;
pub(crate) mod random;
mod selection;
mod source;
mod store;
mod table;
mod tables;
pub(crate) mod tpch;
pub(crate) mod types;

use std::ops::Range;

use arrow_array::ArrayRef;
use crosslane_sql::files::Batch;
pub(crate) use crosslane_sql::files::{Format, Listing};

pub(crate) use self::generate::{low_bits, zipf_keys};
pub use self::inputs::{Footprint, Inputs};
pub(crate) use self::inputs::{Order, Role};
pub use self::load::Loaded;
pub(crate) use self::number::{Number, with_integer, with_number};
pub(crate) use self::output::Output;
pub(crate) use self::selection::{Attribute, Digits};
pub(crate) use self::source::input_placement;
pub(crate) use self::store::{LoadingClock, Store};
pub(crate) use self::table::{Table, json_array, value_arrays};
pub(crate) use self::tables::NamedTable;

/// What went wrong, before the name of a file or a key is added.
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The first row of each part, and then the total.
fn starts(lengths: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let ends = lengths.into_iter().scan(0, |rows, length| {
        *rows += length;
        Some(*rows)
    });
    std::iter::once(0).chain(ends).collect()
}

/// The part that holds a row, and the row's place in it.
fn locate(starts: &[usize], row: usize) -> (usize, usize) {
    let part = starts.partition_point(|&start| start <= row) - 1;
    (part, row - starts[part])
}

/// What some parts have of a range of their rows.
fn slices<'a>(
    parts: impl Iterator<Item = &'a ArrayRef>,
    starts: &[usize],
    rows: Range<usize>,
) -> impl Iterator<Item = ArrayRef> {
    parts.zip(starts).filter_map(move |(part, &start)| {
        let [begin, end] = [rows.start, rows.end].map(|row| row.saturating_sub(start).min(part.len()));
        (begin < end).then(|| part.slice(begin, end - begin))
    })
}
