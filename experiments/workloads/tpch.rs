//! The tables and the kernel of TPC-H Q12, which uses only the operators' public interface.

use std::ops::Range;

use arrow_array::ArrayRef;
use crosslane_operators::{Column, MorselKernel, Value};
use crosslane_runtime::gpu::Source;
use crosslane_runtime::memory::{Buffer, Memory};
use crosslane_runtime::{Error, Runtime};

use crate::config::{Common, Keys, PlacementKeys};
use crate::data::tpch::{Table, parse_scale};
use crate::data::{Footprint, input_placement};
use crate::failure::Result;

pub(super) const KEYS: &[&str] = &["scale", "input"];
pub(super) const PHASES: &[&str] = &["pipeline"];

/// The query's year, 1994, in days since 1970.
pub(super) const YEAR: Range<i32> = 8766..9131;

/// The generated tables, and where their columns go.
#[derive(Debug)]
pub(super) struct Database {
    scale: f64,
    placement: PlacementKeys,
}

/// Converted batches, each with what the reference made of it.
pub(super) struct Loaded<R>(pub(super) Vec<(Vec<ArrayRef>, R)>);

impl Database {
    pub(super) fn parse(keys: &Keys, common: &Common) -> Result<Self> {
        Ok(Self { scale: parse_scale(keys)?, placement: input_placement(keys, common)?.unwrap_or_default() })
    }

    /// Of so many columns of `lineitem`, beside which those of `orders` are small.
    pub(super) fn footprint(&self, columns: usize) -> Footprint {
        let bytes = self.most_bytes(Table::named("lineitem"), columns);
        Footprint::default().and(bytes, Memory::Pageable).and(bytes, self.placement.memory())
    }

    fn most_bytes(&self, table: Table, columns: usize) -> u64 {
        const MOST_BYTES_PER_VALUE: u64 = 5;
        table.estimated_rows(self.scale) * columns as u64 * MOST_BYTES_PER_VALUE
    }

    /// Generates a table, and passes each batch of the named columns to `convert`.
    pub(super) fn load<R: Send>(
        &self,
        runtime: &Runtime,
        (table, columns): (&str, &[&str]),
        convert: impl Fn(&[ArrayRef]) -> (Vec<ArrayRef>, R) + Sync,
    ) -> Result<Loaded<R>> {
        let table = Table::named(table);
        // Once converted, and once placed.
        let (needed, free) = (2 * self.most_bytes(table, columns.len()), runtime.free_host_memory());
        if needed > free {
            return Err(Error::out_of_memory(Memory::Pageable, needed, free).into());
        }
        let indices =
            Vec::from_iter(columns.iter().map(|name| (table.schema)().index_of(name).expect("TPC-H has this column")));
        Ok(Loaded(table.batches(self.scale, &indices, |batch| convert(&batch))?))
    }

    pub(super) fn buffer<T: Value, R>(
        &self,
        runtime: &Runtime,
        loaded: &Loaded<R>,
        column: usize,
    ) -> Result<Buffer<T>> {
        let arrays = || loaded.0.iter().map(|(batch, _)| batch[column].to_data());
        let mut buffer = runtime.buffer(arrays().map(|array| array.len()).sum(), &self.placement.resolve(runtime))?;
        arrays().try_fold(0, |start, array| {
            let values: &[T] = &bytemuck::cast_slice(&array.buffers()[0])[array.offset()..][..array.len()];
            buffer.write(start, values).map(|()| start + values.len())
        })?;
        Ok(buffer)
    }

    pub(super) fn columns<T: Value, R>(
        &self,
        runtime: &Runtime,
        loaded: &Loaded<R>,
        columns: Range<usize>,
    ) -> Result<Vec<Column>> {
        columns.map(|column| self.buffer::<T, R>(runtime, loaded, column).map(Column::new)).collect()
    }
}

fn source() -> Source {
    Source::new("tpch.cu", include_str!("tpch.cu")).built_in()
}

/// # Safety
/// The pipeline must have the columns that this kernel in tpch.cu declares.
pub(super) unsafe fn kernel(name: &str) -> MorselKernel {
    // SAFETY: passed on to the caller. The kernels stay within their arrays.
    unsafe { MorselKernel::new(source(), name) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_kernels_compile() {
        for architecture in [75, 90] {
            assert!(super::source().compile("q12", architecture).unwrap().image().starts_with(b"\x7fELF"));
        }
    }
}
