//! Settles the Parquet types that arrow-rs would misread, by looking at their raw values first.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow_schema::{DataType, IntervalUnit, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{self, FixedLenByteArrayType, Int96, Int96Type};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::Type;
use rayon::prelude::*;

use super::{Cause, Column};
use crate::types;

/// The columns, of which the wanted ones have types that hold their values, and the metadata that reads them so.
pub(super) fn settle(
    path: &Path,
    metadata: ArrowReaderMetadata,
    is_wanted: &impl Fn(&str) -> bool,
) -> Result<(Vec<Column>, ArrowReaderMetadata), Cause> {
    let (stored, mut fields) = (metadata.parquet_schema(), metadata.schema().fields().to_vec());
    let roots = Vec::from_iter((0..stored.num_columns()).map(|leaf| stored.get_column_root_idx(leaf)));
    let mut columns = Vec::from_iter(fields.iter().map(|field| Column::from(field.as_ref().clone())));
    for (position, column) in columns.iter_mut().enumerate().filter(|(_, column)| is_wanted(column.field.name())) {
        let mut leaves = roots.partition_point(|&root| root < position)..;
        let mut settle_leaf = |assumed: &DataType| {
            Leaf { path, metadata: &metadata, index: leaves.next().expect("the range is endless") }.settle(assumed)
        };
        match types::map_leaves(column.field.data_type(), &mut settle_leaf) {
            Ok(settled) => column.field.set_data_type(settled),
            Err(cause) => {
                column.refusal =
                    Some(format!("cannot read {}: the column `{}` {cause}", path.display(), column.field.name()));
            }
        }
        let held = Some(types::held(column.field.data_type()))
            .filter(|held| matches!(held, DataType::Utf8View | DataType::BinaryView));
        fields[position] =
            Arc::new(column.field.clone().with_data_type(held.unwrap_or(column.field.data_type().clone())));
        let root = &stored.root_schema().get_fields()[position];
        if is_time_in_utc(root) {
            // arrow-rs writes the flag from this key, but does not read it.
            column.field.metadata_mut().insert("adjusted_to_utc".to_owned(), String::new());
        } else {
            column.unwritable_type = annotation_without_arrow_type(root).map(str::to_owned);
        }
    }
    if fields[..] == metadata.schema().fields()[..] {
        return Ok((columns, metadata));
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    Ok((columns, ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)?))
}

fn is_time_in_utc(stored: &Type) -> bool {
    matches!(stored.get_basic_info().logical_type_ref(), Some(LogicalType::Time(time)) if time.is_adjusted_to_u_t_c)
}

/// Such values are read as bare bytes or times, so an output could not say what they are.
fn annotation_without_arrow_type(stored: &Type) -> Option<&'static str> {
    let info = stored.get_basic_info();
    match (info.logical_type_ref(), info.converted_type()) {
        (_, ConvertedType::BSON) => Some("BSON"),
        (Some(LogicalType::Variant(_)), _) => Some("VARIANT"),
        (Some(LogicalType::Geometry(_)), _) => Some("GEOMETRY"),
        (Some(LogicalType::Geography(_)), _) => Some("GEOGRAPHY"),
        _ if is_time_in_utc(stored) => Some("TIME in UTC within a list, a map or a struct"),
        _ if stored.is_group() => stored.get_fields().iter().find_map(|field| annotation_without_arrow_type(field)),
        _ => None,
    }
}

/// One stored column of a file. A nested column has several.
struct Leaf<'a> {
    path: &'a Path,
    metadata: &'a ArrowReaderMetadata,
    index: usize,
}

impl Leaf<'_> {
    fn settle(&self, assumed: &DataType) -> Result<DataType, Cause> {
        let stored = self.metadata.parquet_schema().column(self.index);
        match (stored.physical_type(), stored.converted_type(), types::plain(assumed)) {
            (PhysicalType::INT96, _, DataType::Timestamp(TimeUnit::Nanosecond, zone)) => {
                Ok(DataType::Timestamp(self.unit_of_int96()?, zone))
            }
            (_, ConvertedType::INTERVAL, DataType::Interval(unit)) => {
                self.check_intervals(unit).map(|()| assumed.clone())
            }
            (_, ConvertedType::ENUM, DataType::Binary) => Ok(DataType::Utf8),
            _ => Ok(assumed.clone()),
        }
    }

    /// Nanoseconds reach only from 1677 to 2262, and arrow-rs wraps what lies beyond.
    fn unit_of_int96(&self) -> Result<TimeUnit, Cause> {
        for (unit, step) in [(TimeUnit::Microsecond, 1000), (TimeUnit::Nanosecond, 1)] {
            let is_held = |moment: &Int96| {
                let nanoseconds = nanoseconds_since_1970(moment);
                nanoseconds % step == 0 && i64::try_from(nanoseconds / step).is_ok()
            };
            if self.all::<Int96Type>(is_held)? {
                return Ok(unit);
            }
        }
        Err("has INT96 timestamps that fit 64 bits neither as microseconds nor as nanoseconds".into())
    }

    /// An INTERVAL has months, days and milliseconds, of which arrow-rs keeps the first or the other two.
    fn check_intervals(&self, unit: IntervalUnit) -> Result<(), Cause> {
        let is_held = |interval: &data_type::FixedLenByteArray| {
            let part = |index: usize| i32::from_le_bytes(interval.data().as_chunks().0[index]);
            if unit == IntervalUnit::YearMonth { part(1) == 0 && part(2) == 0 } else { part(0) == 0 && part(2) >= 0 }
        };
        match self.all::<FixedLenByteArrayType>(is_held)? {
            true => Ok(()),
            false => Err("has an INTERVAL with months, or with a time of 597 hours or more, which cannot be read; \
                          select the other columns"
                .into()),
        }
    }

    /// Whether every value passes a test.
    fn all<T: data_type::DataType>(&self, test: impl Fn(&T::T) -> bool + Sync) -> Result<bool, Cause> {
        const BATCH_ROWS: usize = 1 << 14;
        let in_group = |group: &parquet::file::metadata::RowGroupMetaData| -> Result<bool, Cause> {
            let (file, column) = (Arc::new(File::open(self.path)?), group.column(self.index));
            let pages = SerializedPageReader::new(file, column, group.num_rows().try_into()?, None)?;
            let mut reader = ColumnReaderImpl::<T>::new(column.column_descr_ptr(), Box::new(pages));
            loop {
                let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
                let (.., levels) =
                    reader.read_records(BATCH_ROWS, Some(&mut definitions), Some(&mut repetitions), &mut values)?;
                if levels == 0 || !values.iter().all(&test) {
                    return Ok(levels == 0);
                }
            }
        };
        self.metadata.metadata().row_groups().par_iter().map(in_group).try_reduce(|| true, |a, b| Ok(a && b))
    }
}

/// An INT96 is the nanoseconds within a day, and then the Julian day.
fn nanoseconds_since_1970(moment: &Int96) -> i128 {
    const JULIAN_DAY_OF_1970: i128 = 2_440_588;
    const DAY: i128 = 86_400_000_000_000;
    let &[low, high, day] = moment.data() else { unreachable!("it has 96 bits") };
    (i128::from(day as i32) - JULIAN_DAY_OF_1970) * DAY + i128::from(i64::from(high) << 32 | i64::from(low))
}
