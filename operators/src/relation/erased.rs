//! From a relation to plain columns of bytes, and back.
//!
//! Kernels know nothing of nulls. So the validity of each column that has any travels behind the
//! values, as one more column with a byte for each row.

use crosslane_runtime::Result;
use crosslane_runtime::memory::{Buffer, View};

use super::{Chunk, Column, Relation, Value, ValueType};
use crate::source::Source;

/// The value columns of a result.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schema {
    pub(crate) value_types: Vec<ValueType>,
    /// The columns that have nulls, in order.
    pub(crate) nullable: Vec<usize>,
}

/// A relation with the validity columns that a schema calls for.
pub(crate) struct Erased<'a, K> {
    relation: &'a Relation<K>,
    schema: &'a Schema,
    /// For each chunk.
    validity: Vec<Vec<Vec<u8>>>,
}

impl Schema {
    /// Of relations that all have the same value types.
    pub(crate) fn of<K: Value>(relations: &[&Relation<K>]) -> Self {
        let value_types = relations[0].value_types().to_vec();
        let chunks = relations.iter().flat_map(|relation| relation.chunks());
        let has_nulls = |&column: &usize| chunks.clone().any(|chunk| chunk.values()[column].validity().is_some());
        Self { nullable: (0..value_types.len()).filter(has_nulls).collect(), value_types }
    }

    pub(crate) fn without_nulls(value_types: &[ValueType]) -> Self {
        Self { value_types: value_types.to_vec(), nullable: Vec::new() }
    }

    pub(crate) fn with_nullable(&self, nullable: &[usize]) -> Self {
        Self { value_types: self.value_types.clone(), nullable: nullable.to_vec() }
    }

    /// The widths of the key and the values.
    pub(crate) fn widths<K>(&self) -> Vec<usize> {
        std::iter::once(size_of::<K>()).chain(self.value_types.iter().map(|value| value.width())).collect()
    }

    pub(crate) fn relation<K: Value>(&self, chunks: impl IntoIterator<Item = Vec<Buffer<u8>>>) -> Result<Relation<K>> {
        let chunks = chunks.into_iter().map(|columns| self.chunk(columns)).collect::<Result<_>>()?;
        Relation::with_types(self.value_types.clone(), chunks)
    }

    fn chunk<K: Value>(&self, mut columns: Vec<Buffer<u8>>) -> Result<Chunk<K>> {
        Chunk::of_bytes(columns.remove(0), self.columns(columns)?)
    }

    /// Turns the [`Column::validity_words`] behind a chunk's key and values into validity columns.
    pub(crate) fn narrow_validity(&self, mut columns: Vec<Buffer<u8>>) -> Result<Vec<Buffer<u8>>> {
        for words in &mut columns[1 + self.value_types.len()..] {
            *words = Vec::from_iter(words.view().cast::<u32>()?.to_vec()?.into_iter().map(|word| word as u8)).into();
        }
        Ok(columns)
    }

    /// From the values, and then the validity columns.
    fn columns(&self, mut columns: Vec<Buffer<u8>>) -> Result<Vec<Column>> {
        let validity = columns.split_off(columns.len() - self.nullable.len());
        let values = columns.into_iter().zip(&self.value_types).enumerate().map(|(index, (bytes, &value_type))| {
            let column = Column::from_bytes(bytes, value_type);
            match self.nullable.binary_search(&index) {
                Ok(place) => column.with_validity_bytes(&validity[place].to_vec()?),
                Err(_) => Ok(column),
            }
        });
        values.collect()
    }
}

impl<'a, K: Value> Erased<'a, K> {
    pub(crate) fn new(relation: &'a Relation<K>, schema: &'a Schema) -> Self {
        let of_chunk =
            |chunk: &Chunk<K>| schema.nullable.iter().map(|&column| chunk.values()[column].validity_bytes()).collect();
        Self { relation, schema, validity: relation.chunks().iter().map(of_chunk).collect() }
    }

    pub(crate) fn source(&self) -> Source<'_> {
        let mut source = Source::new(self.relation, 0..self.schema.value_types.len());
        source.widths.extend(self.schema.nullable.iter().map(|_| 1));
        for (columns, validity) in source.chunks.iter_mut().zip(&self.validity) {
            columns.extend(validity.iter().map(|bytes| View::from(&bytes[..])));
        }
        source
    }
}
