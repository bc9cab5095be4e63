//! From a described source to a relation in memory.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{ArrowError, DataType};
use crosslane_operators::{Chunk, Relation, Value};
use crosslane_runtime::memory::Memory;
use crosslane_runtime::{Error, Runtime};
use rayon::prelude::*;

use super::{Batch, Number, Origin, Source, columns, null_keys};
use crate::failure::{Failure, Result};

/// What an operator that goes by the order of keys needs of its sources.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ordered {
    pub(crate) is_descending: bool,
    pub(crate) must_be_sorted: bool,
    /// Part of a key's bits could not keep nulls last.
    pub(crate) has_bit_range: bool,
}

impl Source {
    /// Refuses sources that cannot all be loaded, before any time goes into one of them.
    pub(crate) fn check_room(runtime: &Runtime, sources: &[&Self], key_type: &DataType) -> Result<()> {
        let (mut placed, mut largest) = (0u64, 0);
        for source in sources {
            let types =
                source.fields[1..].iter().map(|field| columns::value_type(field.data_type())).chain([key_type.clone()]);
            let row_bytes: usize = types.filter_map(|moved| moved.primitive_width()).sum();
            let (bytes, placement) =
                (source.estimated_rows().saturating_mul(row_bytes as u64), source.placement.resolve(runtime));
            runtime.buffer::<u8>(0, &placement)?;
            placed = placed.saturating_add(if placement.memory.is_host_accessible() { bytes } else { 0 });
            // Each source passes through Arrow arrays on its way.
            largest = largest.max(bytes);
        }
        let (needed, free) = (placed.saturating_add(largest), runtime.free_host_memory());
        if needed > free { Err(Error::out_of_memory(Memory::Pageable, needed, free).into()) } else { Ok(()) }
    }

    /// The relation with keys of `key_type`, which `K` must be. Apart from it, and with unspecified
    /// keys, the rows that have no key, or one that the type cannot hold.
    pub(crate) fn load<K: Value>(&self, runtime: &Runtime, key_type: &DataType) -> Result<(Relation<K>, Relation<K>)> {
        let split: Result<Vec<_>, _> =
            self.batches(key_type, false)?.into_par_iter().map(null_keys::split_rows).collect();
        let (keyed, keyless) = split.map_err(|error| self.refuse(error))?.into_iter().unzip();
        Ok((self.place(runtime, keyed)?, self.place(runtime, keyless)?))
    }

    /// Every row of each named source. Null keys equal each other and follow all others.
    pub(crate) fn load_ordered<K: Number>(
        runtime: &Runtime,
        sources: &[(&str, Self)],
        key_type: &DataType,
        needs: Ordered,
    ) -> Result<Vec<Relation<K>>> {
        let mut all = Vec::new();
        for (name, source) in sources {
            let (batches, key) = (source.batches(key_type, true)?, source.fields[0].name());
            if needs.has_bit_range && batches.iter().any(|batch| batch[0].null_count() > 0) {
                return Err(Failure::BadInput(format!("`{key}` has nulls, which have no bits for a `bit_range`")));
            }
            if let Some(disorder) = needs.must_be_sorted.then(|| first_disorder::<K>(&batches)).flatten() {
                return Err(Failure::BadInput(format!("`{name}` must be sorted by `{key}`, but {disorder}")));
            }
            all.push(batches);
        }
        let mut keys = Vec::from_iter(all.iter_mut().flatten().map(|batch| &mut batch[0]));
        null_keys::put_last::<K>(&mut keys, needs.is_descending)?;
        sources.iter().zip(all).map(|((_, source), batches)| source.place(runtime, batches)).collect()
    }

    /// A key that the type cannot hold is an error if `is_strict`, and else null.
    fn batches(&self, key_type: &DataType, is_strict: bool) -> Result<Vec<Batch>> {
        let stored = match &self.origin {
            Origin::Generated(generator) => vec![generator.columns()],
            Origin::Tpch { table, scale, columns } => table.batches(*scale, columns, Ok)?,
            Origin::File { file, columns } => file.batches(columns)?,
        };
        let starts = starts_of(&stored).1;
        let converted = stored
            .into_par_iter()
            .zip(starts)
            .map(|(batch, start)| columns::convert(&batch, start, key_type, is_strict));
        converted.collect::<Result<_, _>>().map_err(|error| self.refuse(error))
    }

    fn refuse(&self, error: ArrowError) -> Failure {
        Failure::BadInput(format!("in the source with the key `{}`: {error}", self.fields[0].name()))
    }

    fn place<K: Value>(&self, runtime: &Runtime, batches: Vec<Batch>) -> Result<Relation<K>> {
        let ((rows, starts), placement) = (starts_of(&batches), self.placement.resolve(runtime));
        let chunk = |index: usize| -> Result<Chunk<K>> {
            let wanted = rows * index / self.chunks..rows * (index + 1) / self.chunks;
            let parts = |column: usize| -> Vec<ArrayRef> {
                let parts = batches.iter().zip(&starts).map(|(batch, &start)| {
                    let [begin, end] =
                        [wanted.start, wanted.end].map(|row| row.saturating_sub(start).min(batch[0].len()));
                    (begin < end).then(|| batch[column].slice(begin, end - begin))
                });
                parts.flatten().collect()
            };
            let values = self.fields.iter().enumerate().skip(1);
            let values = values.map(|(column, field)| {
                columns::place_column(runtime, &placement, &parts(column), &columns::value_type(field.data_type()))
            });
            Ok(Chunk::new(columns::place(runtime, &placement, &parts(0))?, values.collect::<Result<Vec<_>>>()?)?)
        };
        Ok(Relation::new((0..self.chunks).map(chunk).collect::<Result<Vec<_>>>()?)?)
    }
}

/// The total rows, and the first row of each batch.
fn starts_of(batches: &[Batch]) -> (usize, Vec<usize>) {
    let mut rows = 0;
    let starts = batches.iter().map(|batch| (rows, rows += batch[0].len()).0).collect();
    (rows, starts)
}

/// Describes the first row whose key is less than the one before it.
fn first_disorder<K: Number>(batches: &[Batch]) -> Option<String> {
    let place = |key: Option<K>| (key.is_none(), key.map(K::rank));
    let show = |key: Option<K>| key.map_or("null".to_owned(), |key| format!("{key:?}"));
    let (mut before, mut row) = (Some(K::from_rank(0)), 0u64);
    for key in batches.iter().flat_map(|batch| batch[0].as_primitive::<K::Arrow>()) {
        if place(key) < place(before) {
            return Some(format!("row {row}, counting from 0, has {} after {}", show(key), show(before)));
        }
        (before, row) = (key, row + 1);
    }
    None
}
