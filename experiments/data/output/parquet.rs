//! Writes rows as Parquet, in types that other programs read back as what they are.

use std::io::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::IntervalDayTimeType;
use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_schema::{DataType, Field, IntervalUnit, Schema, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::compute_leaves;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::{Cause, Rows};
use crate::data::{columns, types};

/// The type in which Parquet holds a column. arrow-rs would write some as bare integers, which only it knows again.
pub(super) fn stored_type(column: &DataType) -> Result<DataType, &'static str> {
    use DataType::*;
    types::map_leaves(column, &mut |leaf| match types::plain(leaf) {
        Timestamp(TimeUnit::Second, zone) => Ok(Timestamp(TimeUnit::Millisecond, zone)),
        Time32(_) => Ok(Time32(TimeUnit::Millisecond)),
        Date64 => Ok(Date32),
        Decimal32(digits, scale @ ..0)
        | Decimal64(digits, scale @ ..0)
        | Decimal128(digits, scale @ ..0)
        | Decimal256(digits, scale @ ..0) => Ok(types::decimal(i16::from(digits) - i16::from(scale), 0)),
        Interval(IntervalUnit::MonthDayNano) => Err("intervals with nanoseconds"),
        Union(..) => Err("unions"),
        _ => Ok(leaf.clone()),
    })
}

pub(super) fn write(rows: &Rows, file: &mut (impl Write + Send)) -> Result<(), Cause> {
    let stored = |field: &Arc<Field>| Ok(field.as_ref().clone().with_data_type(stored_type(field.data_type())?));
    let schema = Arc::new(Schema::new(rows.schema.fields().iter().map(stored).collect::<Result<Vec<_>, Cause>>()?));
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let (mut writer, factory) =
        ArrowWriter::try_new(file, schema.clone(), Some(properties))?.into_serialized_writer()?;
    let encode = |index, batch: RecordBatch| {
        let mut leaves = Vec::new();
        for (field, column) in schema.fields().iter().zip(batch.columns()) {
            leaves.extend(compute_leaves(field, &exactly_as(field, column)?)?);
        }
        let writers = factory.create_column_writers(index)?.into_iter().zip(&leaves);
        let chunks = writers.map(|(mut writer, leaf)| writer.write(leaf).and_then(|()| writer.close()));
        Ok(chunks.collect::<Result<Vec<_>, _>>()?)
    };
    rows.in_order(encode, |chunks| {
        let mut group = writer.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        Ok(group.close().map(drop)?)
    })?;
    Ok(writer.close().map(drop)?)
}

fn exactly_as(field: &Field, column: &ArrayRef) -> Result<ArrayRef, Cause> {
    let is_kept = |stored: &ArrayRef| {
        stored.data_type() == column.data_type()
            || columns::cast(stored, column.data_type()).is_ok_and(|back| &back == column)
    };
    let stored = columns::cast(column, field.data_type()).ok().filter(is_kept).filter(|_| !has_negative_time(column));
    let (name, kind) = (field.name(), column.data_type());
    stored.ok_or_else(|| format!("`{name}` has a value of {kind} that Parquet cannot hold; write .arrow").into())
}

/// The milliseconds of Parquet's INTERVAL have no sign.
fn has_negative_time(column: &dyn Array) -> bool {
    match column.as_primitive_opt::<IntervalDayTimeType>() {
        Some(intervals) => intervals.iter().flatten().any(|interval| interval.milliseconds < 0),
        None => column.to_data().child_data().iter().any(|child| has_negative_time(&make_array(child.clone()))),
    }
}
