//! Relations from and to Arrow arrays, which share their memory where they can.

use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, IntervalUnit, SchemaRef};
use crosslane_runtime::memory::Buffer;
use crosslane_runtime::{Error, Result, require};

use super::{Chunk, Column, Relation, Value, ValueType};

impl ValueType {
    /// How an Arrow type is stored, if its values have a fixed width. Dates, times and decimals of up to
    /// 128 bits are integers.
    pub fn from_arrow(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Int32 | Date32 | Time32(_) | Decimal32(..) | Interval(IntervalUnit::YearMonth) => Self::I32,
            Int64 | Date64 | Time64(_) | Decimal64(..) | Timestamp(..) | Duration(_) => Self::I64,
            Decimal128(..) => Self::I128,
            UInt32 => Self::U32,
            UInt64 => Self::U64,
            Float32 => Self::F32,
            Float64 => Self::F64,
            FixedSizeBinary(width @ 1..) => Self::Bytes(*width as usize),
            other => Self::Bytes(other.primitive_width()?),
        })
    }
}

impl Column {
    /// Shares the values of an array of a fixed width, and copies its nulls.
    pub fn from_arrow(array: &dyn Array) -> Result<Self> {
        let data = array.to_data();
        let value_type = stored_as(data.data_type())?;
        let [start, bytes] = [data.offset(), data.len()].map(|rows| rows * value_type.width());
        let values = arrow_buffer::ScalarBuffer::<u8>::new(data.buffers()[0].clone(), start, bytes);
        let column = Self::from_bytes(Buffer::shared(values), value_type);
        match data.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => column.with_validity(nulls.inner().sliced().to_vec()),
            None => Ok(column),
        }
    }

    /// An array of a type that is stored as this column is. Only values on a GPU are copied.
    pub fn into_arrow(self, data_type: &DataType) -> Result<ArrayRef> {
        require!(
            stored_as(data_type)? == self.value_type(),
            "the column holds {:?}, and {data_type} is not stored as that",
            self.value_type()
        );
        let data = ArrayData::builder(data_type.clone()).len(self.len());
        let data = data.null_bit_buffer(self.validity().map(Into::into)).add_buffer(hand_over(self.into_bytes())?);
        Ok(make_array(data.align_buffers(true).build().map_err(invalid)?))
    }
}

impl<K: Value> Relation<K> {
    /// Shares the memory of some batches, each as a chunk. Their first column is the key, and has no nulls.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use arrow_array::{ArrayRef, Date32Array, Float64Array, RecordBatch};
    /// use crosslane_operators::runtime::{Runtime, schedule::Execution};
    /// use crosslane_operators::{Relation, Sort};
    ///
    /// let days: ArrayRef = Arc::new(Date32Array::from(vec![20_001, 20_000]));
    /// let rain: ArrayRef = Arc::new(Float64Array::from(vec![None, Some(2.5)]));
    /// let batch = RecordBatch::try_from_iter([("day", days), ("rain", rain)])?;
    /// let weather = Relation::<i32>::from_arrow([&batch])?;
    /// let sorted = Sort::new(&weather).run(&Runtime::new()?, &Execution::default())?.value;
    /// assert_eq!(sorted.into_arrow(batch.schema())?[0].slice(0, 1), batch.slice(1, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn from_arrow<'a>(batches: impl IntoIterator<Item = &'a RecordBatch>) -> Result<Self> {
        let chunk = |batch: &RecordBatch| {
            let mut columns = batch.columns().iter().map(|array| Column::from_arrow(array));
            let keys = columns.next().ok_or_else(|| Error::Invalid("a batch needs a column of keys".to_owned()))??;
            require!(keys.validity().is_none(), "operators know no null keys; set the rows that have one aside");
            keys.view::<K>()?;
            Chunk::new(keys.into_bytes().cast::<K>()?, columns.collect::<Result<Vec<_>>>()?)
        };
        Self::new(batches.into_iter().map(chunk).collect::<Result<Vec<_>>>()?)
    }

    /// A batch for each chunk. The schema has the key, unless that is `()`, and then the values.
    pub fn into_arrow(self, schema: SchemaRef) -> Result<Vec<RecordBatch>> {
        let (columns, fields) = (usize::from(size_of::<K>() > 0) + self.value_types().len(), schema.fields());
        require!(fields.len() == columns, "the relation has {columns} columns, and the schema {}", fields.len());
        let batch = |chunk: Chunk<K>| {
            let (keys, values) = chunk.into_parts();
            let keys = (size_of::<K>() > 0).then(|| Column::from_bytes(keys.into_bytes(), ValueType::of::<K>()));
            let arrays = keys.into_iter().chain(values).zip(fields);
            let arrays = arrays.map(|(column, field)| column.into_arrow(field.data_type())).collect::<Result<_>>()?;
            RecordBatch::try_new(schema.clone(), arrays).map_err(invalid)
        };
        self.into_chunks().into_iter().map(batch).collect()
    }
}

fn stored_as(data_type: &DataType) -> Result<ValueType> {
    let remedy = "give its row numbers in its place, and `take` from it afterwards";
    ValueType::from_arrow(data_type).ok_or_else(|| Error::Invalid(format!("{data_type} has no fixed width; {remedy}")))
}

fn hand_over(bytes: Buffer<u8>) -> Result<arrow_buffer::Buffer> {
    let Ok(start) = bytes.as_slice().map(|slice| NonNull::from(slice).cast()) else {
        return Ok(bytes.to_vec()?.into());
    };
    // SAFETY: moving a buffer leaves its bytes in place, and from now on only its `Drop` uses it.
    Ok(unsafe { arrow_buffer::Buffer::from_custom_allocation(start, bytes.len(), Arc::new(AssertUnwindSafe(bytes))) })
}

fn invalid(error: ArrowError) -> Error {
    Error::Invalid(error.to_string())
}
