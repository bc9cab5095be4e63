//! From Arrow's arrays to columns.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crosslane_runtime::memory::Buffer;
use crosslane_runtime::{Result, require};
use rayon::prelude::*;

use super::array::cast::AsArray;
use super::array::{Array, ArrayRef, RecordBatch};
use super::buffer::{self, BooleanBuffer, ScalarBuffer};
use super::export::{self, invalid};
use super::schema::{self, DataType, Schema};
use super::select::take::take;
use crate::table::{
    ArrowSchema, ArrowType, Bits, Bytes, Carried, Chunk, Codes, Column, Dictionary, Element, Encoding, Field, Frame,
    Table, TimeUnit, Type, text, typed,
};

impl ArrowType for DataType {
    fn column_type(&self) -> Type {
        use DataType::*;
        let unit = |unit: &schema::TimeUnit| match unit {
            schema::TimeUnit::Second => TimeUnit::Second,
            schema::TimeUnit::Millisecond => TimeUnit::Millisecond,
            schema::TimeUnit::Microsecond => TimeUnit::Microsecond,
            schema::TimeUnit::Nanosecond => TimeUnit::Nanosecond,
        };
        match self {
            Null => Type::Null,
            Boolean => Type::Boolean,
            Int8 => Type::Int8,
            Int16 => Type::Int16,
            Int32 => Type::Int32,
            Int64 => Type::Int64,
            UInt8 => Type::UInt8,
            UInt16 => Type::UInt16,
            UInt32 => Type::UInt32,
            UInt64 => Type::UInt64,
            Float32 => Type::Float32,
            Float64 => Type::Float64,
            &(Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale)) => {
                Type::Decimal { precision, scale }
            }
            Date32 => Type::Date,
            Time32(step) | Time64(step) => Type::Time(unit(step)),
            Timestamp(step, zone) => Type::Timestamp(unit(step), zone.clone()),
            Duration(step) => Type::Duration(unit(step)),
            Utf8 | LargeUtf8 | Utf8View => Type::Text,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::Bytes,
            Dictionary(_, values) if !matches!(values.column_type(), Type::Carried(_)) => values.column_type(),
            other => Type::Carried(Carried { description: other.to_string().into(), arrays: Arc::default() }),
        }
    }
}

impl ArrowSchema for Schema {
    type Batch = RecordBatch;

    fn import(&self, batches: &[RecordBatch]) -> Result<Table> {
        /// Every carried array has a number of its own, so that any two tables can be concatenated.
        static CARRIED_ARRAYS: AtomicU32 = AtomicU32::new(0);
        let mut fields =
            Vec::from_iter(self.fields().iter().map(|field| Field::new(field.name(), field.data_type().column_type())));
        for batch in batches {
            let types = batch.columns().iter().map(|array| array.data_type().column_type());
            require!(
                types.eq(fields.iter().map(|field| field.data_type.clone())),
                "a batch does not have the schema's types"
            );
        }
        let mut numbers = vec![0; fields.len()];
        for (column, field) in fields.iter_mut().enumerate() {
            if let Type::Carried(carried) = &mut field.data_type {
                numbers[column] = CARRIED_ARRAYS.fetch_add(batches.len() as u32, Relaxed);
                let number = |(batch, index): (&RecordBatch, u32)| {
                    let array: Arc<dyn Any + Send + Sync> = Arc::new(batch.column(column).clone());
                    (numbers[column].wrapping_add(index), array)
                };
                carried.arrays = Arc::new(BTreeMap::from_iter(batches.iter().zip(0..).map(number)));
            }
        }
        let chunk = |(index, batch): (usize, &RecordBatch)| {
            let import = |position: usize| {
                let (array, data_type) = (batch.column(position), &fields[position].data_type);
                Ok(match coded(array, data_type)? {
                    Some((codes, dictionary)) => (codes, Some(Arc::new(dictionary))),
                    None => (column(array, data_type, numbers[position].wrapping_add(index as u32))?, None),
                })
            };
            // Waking other threads takes longer than a small batch does.
            let together = if batch.num_rows() < 1 << 14 { usize::MAX } else { 1 };
            let columns = (0..fields.len()).into_par_iter().with_min_len(together).map(import);
            let (columns, dictionaries): (_, Vec<_>) = columns.collect::<Result<_>>()?;
            let own = fields.iter().zip(dictionaries).map(|(field, dictionary)| Field { dictionary, ..field.clone() });
            Ok(Table::of_chunks(own.collect(), vec![Chunk { rows: batch.num_rows(), columns }]))
        };
        let filled = batches.par_iter().enumerate().filter(|(_, batch)| batch.num_rows() > 0);
        let mut tables: Vec<_> = filled.map(chunk).collect::<Result<_>>()?;
        for (column, field) in fields.iter_mut().enumerate() {
            field.dictionary = Dictionary::share(&mut tables, column)?;
        }
        Ok(Table::of_chunks(fields, tables.into_iter().flat_map(|table| table.chunks).collect()))
    }

    fn export(&self, table: &Table) -> Result<Vec<RecordBatch>> {
        export::batches(table, Arc::new(self.clone()))
    }

    fn describe(table: &Table) -> Result<Self> {
        export::usual_schema(table)
    }
}

fn share(buffer: &buffer::Buffer, start: usize, bytes: usize) -> Bytes {
    Buffer::shared(ScalarBuffer::<u8>::new(buffer.clone(), start, bytes)).into()
}

fn share_bits(bits: &BooleanBuffer) -> Bits {
    let whole = Bits::new(share(bits.inner(), 0, bits.inner().len()));
    whole.slice(&(bits.offset()..bits.offset() + bits.len()))
}

/// The codes and the dictionary of an array that has few values of text in a dictionary of its own.
fn coded(array: &ArrayRef, data_type: &Type) -> Result<Option<(Column, Dictionary)>> {
    let pays = |values: &ArrayRef| Dictionary::pays(values.len(), array.len()) && values.logical_null_count() == 0;
    let Some(own) = array.as_any_dictionary_opt().filter(|it| data_type.is_text_or_bytes() && pays(it.values())) else {
        return Ok(None);
    };
    let (dictionary, translations) =
        Dictionary::encode(data_type, &[column(own.values(), data_type, 0)?], Codes::Sorted)?;
    let keys = super::array::make_array(own.keys().to_data());
    let mut codes = Column { data_type: data_type.clone(), ..column(&keys, &keys.data_type().column_type(), 0)? };
    dictionary.translate(&mut codes, &translations[0])?;
    Ok(Some((codes, dictionary)))
}

fn column(array: &ArrayRef, data_type: &Type, array_number: u32) -> Result<Column> {
    use DataType::*;
    let (rows, data) = (array.len(), array.to_data());
    let encoding = match array.data_type() {
        _ if matches!(data_type, Type::Carried(_)) => {
            require!(u32::try_from(rows).is_ok(), "an array of {data_type} has fewer than 2^32 rows");
            u64::store((0..rows as u64).map(|row| u64::from(array_number) << 32 | row).collect()).0
        }
        Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            return column(&take(dictionary.values(), dictionary.keys(), None).map_err(invalid)?, data_type, 0);
        }
        Null => u8::store(vec![0; rows]).0,
        Boolean => Encoding::Bits(share_bits(array.as_boolean().values())),
        Utf8View => text(array.as_string_view().bytes_iter()),
        BinaryView => text(array.as_binary_view().bytes_iter()),
        &FixedSizeBinary(width) => {
            let (width, values) = (width as usize, array.as_fixed_size_binary().values());
            Encoding::text((0..=rows).map(|row| (row * width) as u64).collect(), share(values, 0, rows * width))
        }
        Utf8 | Binary | LargeUtf8 | LargeBinary if rows == 0 => text([].into_iter()),
        stored @ (Utf8 | Binary | LargeUtf8 | LargeBinary) => {
            let offset_width = if matches!(stored, Utf8 | Binary) { 4 } else { 8 };
            let offsets = share(&data.buffers()[0], data.offset() * offset_width, (rows + 1) * offset_width);
            let [start, end] = [0, rows].map(|row| match offset_width {
                4 => typed::<u32>(offsets.host())[row] as usize,
                _ => typed::<u64>(offsets.host())[row] as usize,
            });
            Encoding::Text { offset_width, offsets, heap: share(&data.buffers()[1], start, end - start) }
        }
        stored => {
            let width = stored.primitive_width().expect("every other type of a column is a number");
            let bytes = share(&data.buffers()[0], data.offset() * width, rows * width);
            Encoding::Numbers(Frame::plain(width, data_type.bounds()), bytes)
        }
    };
    let validity = array.logical_nulls().map(|nulls| share_bits(nulls.inner()));
    Ok(Column::measured(data_type.clone(), rows, encoding, validity))
}
