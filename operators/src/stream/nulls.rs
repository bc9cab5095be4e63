//! Nulls on a stream.
//!
//! Behind its values, a relation has a column of marks for each one that may hold nulls: 1 for a
//! value and 0 for a null. They are `u32`, so that an aggregate can fold them like any number.

use crosslane_runtime::Result;
use crosslane_runtime::memory::Buffer;

use super::{GpuRelation, OnStream};
use crate::gpu::{Origin, Rearrange};
use crate::relation::Schema;
use crate::{Chunk, Value};

impl Schema {
    /// The widths of the key, the values and their marks.
    pub(crate) fn marked_widths<K>(&self) -> Vec<usize> {
        self.widths::<K>().into_iter().chain(self.nullable.iter().map(|_| 4)).collect()
    }

    /// Where among those a value column has its marks.
    pub(crate) fn marks_of(&self, value: usize) -> Option<usize> {
        self.nullable.binary_search(&value).ok().map(|place| 1 + self.value_types.len() + place)
    }

    /// The key, the values and their marks.
    pub(super) fn marked_columns<K: Value>(&self, chunk: Chunk<K>) -> Vec<Buffer<u8>> {
        let marks = self.nullable.iter().map(|&value| Buffer::from(chunk.values()[value].marks()).into_bytes());
        let marks = Vec::from_iter(marks);
        chunk.into_bytes().into_iter().chain(marks).collect()
    }
}

impl OnStream {
    /// The same rows with marks for these value columns. Each null becomes its column's blank, if there are any.
    pub(crate) fn with_marks<K: Value>(
        &mut self,
        input: &GpuRelation<K>,
        nullable: &[usize],
        blanks: Option<&[u128]>,
    ) -> Result<GpuRelation<K>> {
        let (own, schema) = (&input.schema, input.schema.with_nullable(nullable));
        if own.nullable == nullable && (blanks.is_none() || nullable.is_empty()) {
            return Ok(input.clone());
        }
        let values = (0..own.value_types.len()).map(|value| match own.marks_of(value).zip(blanks) {
            Some((validity, blanks)) => Origin::Blanked { column: 1 + value, validity, blank: blanks[value] },
            None => Origin::Column(1 + value),
        });
        let marks = nullable.iter().map(|&value| own.marks_of(value).map_or(Origin::Constant(1), Origin::Column));
        let origins = [Origin::Column(0)].into_iter().chain(values).chain(marks);
        let columns = origins.zip(schema.marked_widths::<K>()).collect();
        self.queue(&Rearrange { widths: input.widths(), columns }, &[input], schema)
    }
}
