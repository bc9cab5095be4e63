//! Relations that a GPU may still be computing.

use std::marker::PhantomData;
use std::sync::Arc;

use crosslane_runtime::Result;
use crosslane_runtime::gpu::{Event, Gpu, Pending};
use crosslane_runtime::memory::Buffer;

use crate::gpu::{Algorithm, dry_run};
use crate::kernel::Hardware;
use crate::morsel::{count, keep_rows};
use crate::relation::{Schema, sealed};
use crate::{Chunk, Column, Input, Relation, Value, ValueType};

/// A summary that starts with the number of rows, the keys, the values, and their validity bitmaps.
pub(super) type Buffers = Vec<Buffer<u8>>;

/// A relation in one GPU's memory, whose rows and their number are known only there.
///
/// Operators on any stream of that GPU can read it, and wait for it without the host. Clones share
/// the memory. See [`OnStream`](crate::OnStream).
#[derive(Clone, Debug)]
pub struct GpuRelation<K> {
    pub(super) buffers: Arc<Pending<Buffers>>,
    pub(super) gpu: Gpu,
    pub(super) capacity: usize,
    pub(crate) schema: Schema,
    pub(super) checks: Vec<Arc<Check>>,
    pub(super) key: PhantomData<fn() -> K>,
}

/// The summary of an earlier operator, on its way to the host, and the test that it must pass there.
pub(super) struct Check {
    pub(super) summary: Pending<Buffers>,
    pub(super) test: Box<Test>,
}

type Test = dyn Fn(&[u8]) -> Result<()> + Send + Sync;

impl std::fmt::Debug for Check {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Check").field("summary", &self.summary).finish_non_exhaustive()
    }
}

/// A relation on its way to pinned host memory. Dropping it waits for that.
#[must_use = "dropping a download waits for it"]
#[derive(Debug)]
pub struct Download<K> {
    pub(super) buffers: Pending<Buffers>,
    pub(super) capacity: usize,
    pub(super) schema: Schema,
    pub(super) checks: Vec<Arc<Check>>,
    pub(super) key: PhantomData<fn() -> K>,
}

impl<K> sealed::Sealed for GpuRelation<K> {}

impl<K: Value> Input for GpuRelation<K> {
    type Key = K;

    fn value_types(&self) -> &[ValueType] {
        &self.schema.value_types
    }
}

impl<K: Value> GpuRelation<K> {
    /// The most rows that it can have.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The end of the work that makes it.
    pub fn event(&self) -> &Event {
        self.buffers.event()
    }

    /// Of its columns as an algorithm sees them.
    pub(crate) fn widths(&self) -> Vec<usize> {
        self.schema.unpacked_widths::<K>()
    }

    pub(super) fn scratch_bytes(algorithm: &dyn Algorithm, inputs: &[&Self]) -> Result<usize> {
        let capacities: Vec<_> = inputs.iter().map(|input| input.capacity).collect();
        Ok(dry_run(algorithm, Hardware::of(&inputs[0].gpu), &capacities)?.scratch_bytes())
    }
}

impl<K: Value> Download<K> {
    /// Whether [`Download::wait`] would return at once.
    pub fn is_done(&self) -> Result<bool> {
        self.buffers.is_done()
    }

    /// Waits for the rows. It is an error if a join that led to them had more rows than room, or a sum did not fit.
    pub fn wait(self) -> Result<Relation<K>> {
        self.checks.iter().try_for_each(|check| (check.test)(check.summary.get()?[0].as_slice()?))?;
        let (schema, mut columns) = (self.schema, self.buffers.wait()?);
        let rows = count(&columns.remove(0))?.min(self.capacity);
        if size_of::<K>() == 0 && schema.value_types.is_empty() {
            return Ok(bytemuck::zeroed_vec::<K>(rows).into());
        }
        let bitmaps = columns.split_off(1 + schema.value_types.len());
        keep_rows(&mut columns, &schema.widths::<K>(), 0..rows);
        let keys = columns.remove(0);
        let column = |(value, (bytes, &value_type))| {
            let bitmap = schema
                .nullable
                .binary_search(&value)
                .ok()
                .map(|place| bitmaps[place].view().slice(0..rows.div_ceil(8)));
            bitmap.into_iter().try_fold(Column::from_bytes(bytes, value_type), |column, bitmap| {
                column.with_validity(bitmap.to_vec()?)
            })
        };
        let values = columns.into_iter().zip(&schema.value_types).enumerate().map(column).collect::<Result<_>>()?;
        Relation::with_types(schema.value_types.clone(), vec![Chunk::of_bytes(keys, values)?])
    }
}
