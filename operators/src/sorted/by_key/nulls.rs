//! Lets aggregates skip nulls without kernels that know of them.
//!
//! A column with nulls is read from a copy that has the aggregate's neutral value in their place. One more
//! column, of 1 for each value, is aggregated to learn which results have met any.

use crosslane_runtime::memory::{Buffer, View};
use crosslane_runtime::{Result, Runtime};

use super::aggregate::Fold;
use crate::relation::Schema;
use crate::source::Source;
use crate::{Column, Relation, Value};

/// For each chunk, each nullable column's copy and its validity.
pub(super) struct Substitutes(Vec<Vec<(Buffer<u8>, Vec<u32>)>>);

impl Substitutes {
    pub(super) fn new<K: Value>(
        runtime: &Runtime,
        input: &Relation<K>,
        schema: &Schema,
        folds: &[Fold],
    ) -> Result<Self> {
        let substitute = |column: &Column, fold: Fold| {
            let (mut bytes, neutral) = (column.bytes().to_vec()?, fold.neutral().to_le_bytes());
            let nulls = bytes.chunks_mut(fold.input_width()).enumerate().filter(|&(row, _)| !column.is_valid(row));
            nulls.for_each(|(_, value)| value.copy_from_slice(&neutral[..value.len()]));
            Ok((runtime.buffer_from(&bytes, column.bytes().placement())?, column.validity_words()))
        };
        let chunks = input.chunks().iter();
        let of_chunk =
            |values: &[Column]| schema.nullable.iter().map(|&index| substitute(&values[index], folds[index])).collect();
        chunks.map(|chunk| of_chunk(chunk.values())).collect::<Result<_>>().map(Self)
    }

    /// Puts the copies in place of their columns.
    pub(super) fn replace<'a>(&'a self, source: &mut Source<'a>, schema: &Schema) {
        for (columns, substitutes) in source.chunks.iter_mut().zip(&self.0) {
            schema.nullable.iter().zip(substitutes).for_each(|(index, (copy, _))| columns[1 + index] = copy.view());
        }
    }

    /// Adds the validity behind the values.
    pub(super) fn add_validity<'a>(&'a self, source: &mut Source<'a>, folds: &mut Vec<Fold>, schema: &Schema) {
        source.widths.extend(schema.nullable.iter().map(|_| Fold::ANY.input_width()));
        folds.extend(schema.nullable.iter().map(|_| Fold::ANY));
        for (columns, substitutes) in source.chunks.iter_mut().zip(&self.0) {
            columns.extend(substitutes.iter().map(|(_, words)| View::from(&words[..]).as_bytes()));
        }
    }
}
