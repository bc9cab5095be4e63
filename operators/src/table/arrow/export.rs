//! From columns to Arrow's arrays.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use crosslane_runtime::{Error, Result, require};
use rayon::prelude::*;

use super::array::cast::AsArray;
use super::array::*;
use super::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use super::data::ArrayData;
use super::schema::{self, ArrowError, DataType, Schema, SchemaRef};
use super::select::interleave::interleave;
use crate::table::{ArrowType, Bits, Bytes, Carried, Column, Encoding, Frame, Table, TimeUnit, Type, convert};

/// Long chunks become several batches, which threads convert at once.
const BATCH_ROWS: usize = 1 << 20;

/// The offsets of Arrow's usual text have 31 bits.
const BATCH_TEXT_BYTES: usize = i32::MAX as usize;

pub(super) fn invalid(error: ArrowError) -> Error {
    Error::Invalid(error.to_string())
}

pub(super) fn batches(table: &Table, schema: SchemaRef) -> Result<Vec<RecordBatch>> {
    let counts = (table.fields.len(), schema.fields().len());
    require!(counts.0 == counts.1, "the table has {} columns, and the schema {}", counts.0, counts.1);
    for (field, wanted) in table.fields.iter().zip(schema.fields().iter().map(|field| field.data_type())) {
        let is_carried = matches!(field.data_type, Type::Carried(_));
        require!(
            wanted.column_type() == field.data_type && (is_carried || !matches!(wanted, DataType::Dictionary(..))),
            "`{}` holds {}, which is not stored as {wanted}",
            field.name,
            field.data_type
        );
    }
    let mut pieces = Vec::new();
    for chunk in &table.chunks {
        let whole = Table::of_chunks(table.fields.clone(), vec![chunk.clone()]);
        for start in (0..chunk.rows as u64).step_by(BATCH_ROWS) {
            pieces.push(whole.slice(start..start + BATCH_ROWS as u64)?);
        }
    }
    let batches = pieces.into_par_iter().map(|piece| batches_of(&piece.to_host()?.decoded()?, &schema));
    Ok(batches.collect::<Result<Vec<_>>>()?.concat())
}

/// The table is one plain chunk on the host. It is halved for as long as its text is too long for one batch.
fn batches_of(table: &Table, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let (chunk, rows) = (&table.chunks[0], table.rows());
    if rows > 1 && chunk.columns.iter().flat_map(Column::parts).any(|part| part.len() > BATCH_TEXT_BYTES) {
        let halves = [table.slice(0..rows / 2)?, table.slice(rows / 2..rows)?];
        return Ok([batches_of(&halves[0], schema)?, batches_of(&halves[1], schema)?].concat());
    }
    let arrays = chunk.columns.iter().zip(&table.fields).zip(schema.fields());
    let arrays = arrays.map(|((column, field), wanted)| array(column, &field.data_type, wanted.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(chunk.rows));
    let batch = arrays
        .collect::<Result<_, _>>()
        .and_then(|arrays| RecordBatch::try_new_with_options(schema.clone(), arrays, &options));
    Ok(vec![batch.map_err(invalid)?])
}

fn share(bytes: &Bytes) -> Buffer {
    if bytes.len() == 0 {
        return MutableBuffer::new(0).into();
    }
    let (start, owner) = (NonNull::from(bytes.host()).cast(), Arc::new(AssertUnwindSafe(bytes.clone())));
    // SAFETY: the owner keeps the memory where it is, and nothing writes to a column.
    unsafe { Buffer::from_custom_allocation(start, bytes.len(), owner) }
}

fn share_bits(bits: &Bits, rows: usize) -> BooleanBuffer {
    BooleanBuffer::new(share(&bits.bytes), bits.first, rows)
}

fn array(column: &Column, data_type: &Type, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    let rows = column.rows;
    let nulls = column.validity.as_ref().map(|validity| NullBuffer::new(share_bits(validity, rows)));
    let heap = || share(column.encoding.parts().last().expect("an encoding has a part"));
    let lengths = (0..rows).map(column.byte_strings()).map(<[u8]>::len);
    Ok(match (wanted, &column.encoding) {
        _ if let Type::Carried(carried) = data_type => carried_array(column, carried, wanted)?,
        (Null, _) => new_null_array(wanted, rows),
        (Boolean, Encoding::Bits(bits)) => Arc::new(BooleanArray::new(share_bits(bits, rows), nulls)),
        (Boolean, _) => Arc::new(BooleanArray::new((0..rows).map(column.numbers()).map(|it| it != 0).collect(), nulls)),
        (Utf8 | Binary | Utf8View | BinaryView, _) if heap().len() > BATCH_TEXT_BYTES => {
            return Err(ArrowError::OffsetOverflowError(heap().len()));
        }
        (Utf8, _) => Arc::new(StringArray::try_new(OffsetBuffer::from_lengths(lengths), heap(), nulls)?),
        (LargeUtf8, _) => Arc::new(LargeStringArray::try_new(OffsetBuffer::from_lengths(lengths), heap(), nulls)?),
        (Binary, _) => Arc::new(BinaryArray::try_new(OffsetBuffer::from_lengths(lengths), heap(), nulls)?),
        (LargeBinary, _) => Arc::new(LargeBinaryArray::try_new(OffsetBuffer::from_lengths(lengths), heap(), nulls)?),
        (Utf8View, _) => Arc::new(StringViewArray::from(array(column, data_type, &Utf8)?.as_string::<i32>())),
        (BinaryView, _) => Arc::new(BinaryViewArray::from(array(column, data_type, &Binary)?.as_binary::<i32>())),
        (&FixedSizeBinary(width), _) => {
            let bytes = column.byte_strings();
            let values = (0..rows).map(|row| column.is_valid(row).then(|| bytes(row)));
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, width)?)
        }
        (_, encoding) => {
            let width = wanted.primitive_width().expect("every other type of a column is a number");
            let values = match encoding {
                Encoding::Numbers(own, bytes) if (own.width, own.base) == (width, 0) => share(bytes),
                _ => {
                    let mut values = MutableBuffer::from_len_zeroed(rows * width);
                    convert(column, Frame::plain(width, data_type.bounds()), &mut values);
                    values.into()
                }
            };
            let data = ArrayData::builder(wanted.clone()).len(rows).nulls(nulls).add_buffer(values);
            make_array(data.align_buffers(true).build()?)
        }
    })
}

fn source(carried: &Carried, number: u32) -> Result<&ArrayRef, ArrowError> {
    let other_version = || ArrowError::CastError(format!("{} came from another arrow-rs", carried.description));
    carried.arrays.get(&number).and_then(|array| array.downcast_ref()).ok_or_else(other_version)
}

fn carried_array(column: &Column, carried: &Carried, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    let (mut arrays, mut indices, mut places) = (Vec::<ArrayRef>::new(), HashMap::new(), Vec::new());
    for place in (0..column.rows).map(column.numbers()).map(|place| place as u64) {
        let (number, row) = ((place >> 32) as u32, place as u32 as usize);
        let array = source(carried, number)?;
        let index = *indices.entry(number).or_insert_with(|| {
            arrays.push(array.clone());
            arrays.len() - 1
        });
        places.push((index, row));
    }
    match arrays.is_empty() {
        true => Ok(new_empty_array(wanted)),
        false => interleave(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)), &places),
    }
}

pub(super) fn usual_schema(table: &Table) -> Result<Schema> {
    use DataType::*;
    let unit = |unit: &TimeUnit| match unit {
        TimeUnit::Second => schema::TimeUnit::Second,
        TimeUnit::Millisecond => schema::TimeUnit::Millisecond,
        TimeUnit::Microsecond => schema::TimeUnit::Microsecond,
        TimeUnit::Nanosecond => schema::TimeUnit::Nanosecond,
    };
    let usual = |data_type: &Type| match data_type {
        &Type::Decimal { precision, scale } => Ok(Decimal128(precision, scale)),
        Type::Time(step) => Ok(if data_type.width() == 4 { Time32(unit(step)) } else { Time64(unit(step)) }),
        Type::Timestamp(step, zone) => Ok(Timestamp(unit(step), zone.clone())),
        Type::Duration(step) => Ok(Duration(unit(step))),
        Type::Carried(carried) => match carried.arrays.keys().next() {
            Some(&number) => source(carried, number).map(|array| array.data_type().clone()),
            None => carried.description.parse(),
        },
        simple => {
            let all = [Null, Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float32, Float64];
            let mut all = all.into_iter().chain([Date32, Utf8, Binary]);
            Ok(all.find(|usual| usual.column_type() == *simple).expect("every other type has no parameters"))
        }
    };
    let fields = table.fields.iter().map(|field| Ok(schema::Field::new(field.name(), usual(&field.data_type)?, true)));
    Ok(Schema::new(fields.collect::<Result<Vec<_>, _>>().map_err(invalid)?))
}
