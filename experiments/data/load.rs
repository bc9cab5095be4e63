//! From described sources to relations in memory.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use crosslane_operators::query::{self, Storage};
use crosslane_operators::{Relation, Value};
use crosslane_runtime::Runtime;
use crosslane_runtime::memory::View;
use rayon::prelude::*;

use super::source::Source;
use super::{Attribute, Batch, Inputs, Role, Table, columns, starts};
use crate::failure::{Failure, Result};

/// The relations of some [`Inputs`], in their order and their placements.
pub struct Loaded<K> {
    relations: Vec<Relation<K>>,
    keyless: Vec<Relation<K>>,
    inputs: Inputs,
    /// For each source, if there is to be an `output`.
    originals: Vec<Original>,
}

struct Original {
    stored: Vec<Batch>,
    /// Encoded, for each batch.
    keys: Vec<ArrayRef>,
}

impl<K: Value> Loaded<K> {
    /// Also gives the part of the time that went into encoding keys.
    pub(crate) fn new(inputs: &Inputs, runtime: &Runtime) -> Result<(Self, Duration)> {
        if K::TYPE != inputs.key_type() {
            let cause = format!("the operator takes keys of {:?}, and these are {:?}", K::TYPE, inputs.key_type());
            return Err(Failure::BadInput(cause));
        }
        inputs.check_room(runtime)?;
        let stored = inputs.sources.iter().map(Source::read).collect::<Result<Vec<_>>>()?;
        let (start, keys) = (Instant::now(), inputs.encoding.encode(&inputs.sources, &stored)?);
        let (encoding, mut loaded) = (start.elapsed(), Self::empty(inputs));
        for ((source, stored), keys) in inputs.sources.iter().zip(stored).zip(keys) {
            let original = Original { stored, keys };
            let types = Vec::from_iter(source.values().iter().map(Attribute::moved_type));
            loaded.add(runtime, source, &types, original.moved(source).map_err(|error| source.refuse(error))?)?;
            if inputs.keeps_originals {
                loaded.originals.push(original);
            } else {
                original.stored.into_par_iter().zip(original.keys).for_each(drop);
            }
        }
        Ok((loaded, encoding))
    }

    fn empty(inputs: &Inputs) -> Self {
        Self { relations: Vec::new(), keyless: Vec::new(), inputs: inputs.clone(), originals: Vec::new() }
    }

    fn add(&mut self, runtime: &Runtime, source: &Source, types: &[DataType], batches: Vec<Batch>) -> Result<()> {
        // A decimal's scale is known only from its arrays.
        let types = match batches.first() {
            Some(first) => Vec::from_iter(first.iter().map(|column| column.data_type())),
            None => std::iter::once(&self.inputs.encoding.moved).chain(types).collect(),
        };
        let schema =
            Arc::new(Schema::new(Vec::from_iter(types.into_iter().map(|it| Field::new("", it.clone(), true)))));
        let batches = batches.into_iter().map(|columns| RecordBatch::try_new(schema.clone(), columns));
        let batches = batches.collect::<Result<Vec<_>, _>>().map_err(|error| source.refuse(error))?;
        let storage = Storage::new(source.placement.resolve(runtime)).chunks(source.chunks).encode(false);
        let [keyed, keyless] = query::split_by_null_keys(&query::Table::from_arrow(&*schema, &batches)?, runtime)?;
        self.relations.push(keyed.store(runtime, &storage)?.into_relation(runtime)?);
        self.keyless.push(keyless.store(runtime, &storage)?.into_relation(runtime)?);
        Ok(())
    }

    /// One for each source.
    pub fn relations(&self) -> &[Relation<K>] {
        &self.relations
    }

    /// For each source of a join, the rows whose key is null. They are not in [`Loaded::relations`], and
    /// their keys here are unspecified.
    pub fn keyless(&self) -> &[Relation<K>] {
        &self.keyless
    }

    /// The memory of all relations, for [`Bench::time`](crate::Bench::time).
    pub fn views(&self) -> Vec<View<'_, u8>> {
        self.relations.iter().flat_map(Relation::views).collect()
    }

    /// The same keys in the same places, with each row's number as its one value. The numbers run on
    /// from one source to the next, except in a join.
    pub(crate) fn numbered(&self, runtime: &Runtime) -> Result<Self> {
        let (mut numbered, mut first) = (Self::empty(&self.inputs), 0);
        for (source, original) in self.inputs.sources.iter().zip(&self.originals) {
            let starts = starts(original.keys.iter().map(|keys| keys.len()));
            let number = |(keys, rows): (&ArrayRef, &[usize])| {
                vec![keys.clone(), columns::row_numbers(first + rows[0]..first + rows[1])]
            };
            let batches = original.keys.par_iter().zip(starts.par_windows(2)).map(number).collect();
            numbered.add(runtime, source, &[DataType::UInt64], batches)?;
            first += if self.inputs.role == Role::Joined { 0 } else { starts[starts.len() - 1] };
        }
        Ok(numbered)
    }

    /// Of its one source.
    pub(crate) fn all_rows(&self) -> Table {
        self.pick(&[UInt64Array::from_iter_values(0..self.relations[0].len())])
    }

    /// The rows that some [`Loaded::numbered`] ones stand for. A join gives numbers for each side.
    pub(crate) fn pick(&self, numbers: &[UInt64Array]) -> Table {
        let (sources, mut table) = (&self.inputs.sources, Table::default());
        let stored =
            |source: usize, column: usize| self.originals[source].stored.iter().map(move |batch| batch[column].clone());
        for (side, (source, numbers)) in sources.iter().zip(numbers).enumerate() {
            let mut seen = HashSet::new();
            for (column, attribute) in source.attributes.iter().enumerate().filter(|(_, it)| seen.insert(it.position)) {
                let mut field = attribute.column.field.clone();
                let mut parts = Vec::from_iter(stored(side, column));
                if self.inputs.has_aligned_values {
                    parts.extend((1..sources.len()).flat_map(|later| stored(later, column)));
                }
                if let Some(common) =
                    self.inputs.encoding.common.get(column).filter(|_| self.inputs.role != Role::Joined)
                {
                    field.set_data_type(common.clone());
                }
                table.add_picked(source.name, field, parts, numbers.clone());
            }
        }
        table
    }
}

impl Original {
    /// Each batch's key, and its values in the types in which they move.
    fn moved(&self, source: &Source) -> Result<Vec<Batch>, ArrowError> {
        let moved = |((batch, keys), first_row): ((&Batch, &ArrayRef), usize)| {
            let values = batch[source.keys().len()..].iter().zip(source.values());
            let values = values.map(|(column, attribute)| columns::moved(column, attribute, first_row));
            std::iter::once(Ok(keys.clone())).chain(values).collect()
        };
        let starts = starts(self.keys.iter().map(|keys| keys.len()));
        self.stored.par_iter().zip(&self.keys).zip(starts).map(moved).collect()
    }
}
