//! Columns from and to plain arrays in any memory, as tensor libraries have them.

use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::schedule::{Demand, Execution};
use crosslane_runtime::{Error, Result, Runtime, require};

use super::run::SMALLEST_GPU_BYTES;
use super::{Column, Field, Table, Type};
use crate::Tuning;
use crate::expression::Register;
use crate::pipeline::{Context, DryRun, Flow, Output, collect};
use crate::table::{Chunk, Encoding, Frame, end_to_end};

impl Column {
    /// A column of integers or floats that lie side by side in any memory. Nothing is copied or read, so its statistics
    /// are those of its type.
    pub fn from_buffer(data_type: Type, values: Buffer<u8>) -> Result<Self> {
        require!(data_type.is_integer() || data_type.is_float(), "a buffer holds integers or floats, not {data_type}");
        let (width, bounds) = (data_type.width(), data_type.bounds());
        require!(
            values.len().is_multiple_of(width) && values.view().is_aligned_to(width),
            "the buffer's size or alignment does not fit {data_type}"
        );
        let rows = values.len() / width;
        Ok(Self::bounded(data_type, rows, Encoding::Numbers(Frame::plain(width, bounds), values.into()), bounds))
    }
}

impl Table {
    /// The values of its one column, side by side in a buffer that nothing else shares. They must be integers, floats or
    /// truth values, which take a byte each, and none may be null.
    ///
    /// A column that is already so is not copied. One that is encoded is decoded under the `execution`.
    ///
    /// ```
    /// use crosslane_operators::query::{Column, Storage, Table};
    /// use crosslane_operators::runtime::{Runtime, memory::Placement, schedule::Execution};
    ///
    /// let (runtime, host) = (Runtime::new()?, Placement::pageable());
    /// let years = Table::new([("year", Column::new([1999i64, 2024]))])?.store(&runtime, &Storage::new(host.clone()))?;
    /// assert_eq!(years.into_buffer(&runtime, &Execution::default(), &host)?.cast::<i64>()?.as_slice()?, [1999, 2024]);
    /// # Ok::<(), crosslane_operators::Error>(())
    /// ```
    pub fn into_buffer(self, runtime: &Runtime, execution: &Execution, placement: &Placement) -> Result<Buffer<u8>> {
        let [Field { name, data_type, .. }] = &self.fields[..] else {
            return Err(Error::Invalid(format!("a buffer holds one column, and not {}", self.fields.len())));
        };
        let is_number = data_type.is_integer() || data_type.is_float() || *data_type == Type::Boolean;
        require!(is_number, "`{name}` holds {data_type}; cast it to an integer or a float");
        for column in self.column(0) {
            let Some(mut validity) = column.validity.clone() else { continue };
            validity.bytes = validity.bytes.to_host()?;
            require!(validity.count_zeros(column.rows) == 0, "`{name}` has nulls; filter them out, or `coalesce` them");
        }
        let width = data_type.width();
        let is_plain = |column: &Column| matches!(column.encoding, Encoding::Numbers(own, _) if (own.width, own.base) == (width, 0));
        let is_plain = self.fields[0].dictionary.is_none() && self.column(0).all(is_plain);
        let chunks = if is_plain { self.chunks } else { self.widened(width, runtime, execution, placement)? };
        let values = |chunk: Chunk| chunk.columns[0].encoding.parts().next().cloned();
        end_to_end(chunks.into_iter().filter_map(values).collect(), runtime, placement)
    }

    fn widened(&self, width: usize, runtime: &Runtime, execution: &Execution, home: &Placement) -> Result<Vec<Chunk>> {
        let demand = Demand::new("decode", &[Context::PHASE]).inputs(self.views());
        let decoded = runtime.execute(execution, &demand.smallest_gpu_bytes(SMALLEST_GPU_BYTES), |job| {
            let mut flow = Flow::scan(self.clone());
            let words = Output::Words(flow.columns[0].decoded(&mut flow.program).data, width);
            let (tuning, dry_run) = (Tuning::default(), DryRun::new(&|_| {}));
            collect(&Context::new(job, &tuning, home, &dry_run).last(), &flow, &[words], Register::ZERO)
        });
        Ok(decoded?.value)
    }
}
