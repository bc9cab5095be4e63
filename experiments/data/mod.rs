//! An experiment's data: from its sources to relations, and from a result to a file.

pub(crate) mod columns;
mod dictionary;
mod files;
mod generate;
mod inputs;
mod keys;
mod load;
mod null_keys;
mod number;
mod output;
pub(crate) mod random;
mod selection;
mod source;
mod table;
pub(crate) mod tpch;
pub(crate) mod types;

pub(crate) use self::files::{Format, Listing};
pub(crate) use self::generate::{low_bits, zipf_keys};
pub use self::inputs::{Footprint, Inputs};
pub(crate) use self::inputs::{Order, Role};
pub use self::load::Loaded;
pub(crate) use self::number::{Number, with_integer, with_number};
pub(crate) use self::output::Output;
pub(crate) use self::selection::{Attribute, Digits, find_column};
pub(crate) use self::source::input_placement;
pub(crate) use self::table::{Table, value_arrays};

/// Some rows: their keys, and then their values.
type Batch = Vec<arrow_array::ArrayRef>;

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
