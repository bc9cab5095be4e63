//! Each type of Parquet and Arrow is read and written as what it is, or refused by name.

use std::fs::File;
use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::{IntervalDayTime, IntervalMonthDayNano};
use parquet::basic::{LogicalType, TimeUnit};
use parquet::data_type::{ByteArrayType, DataType, FixedLenByteArrayType, Int32Type, Int96, Int96Type};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::common::*;

fn sort(file: &str) -> Project {
    experiment(&format!("operator = 'sort'\ninput = {{ file = '{file}', key = 'k', values = '*' }}"))
}

/// A Parquet file of ascending keys and one column with this declaration, which is written without Arrow.
fn stored<T: DataType>(declaration: &str, values: &[T::T]) -> Project {
    let schema = parse_message_type(&format!("message m {{ required int32 k; required {declaration}; }}")).unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema.into(), Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut keys = group.next_column().unwrap().unwrap();
    keys.typed::<Int32Type>().write_batch(&Vec::from_iter(0..values.len() as i32), None, None).unwrap();
    keys.close().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, None, None).unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    let project = sort("in.parquet");
    project.put("in.parquet", writer.into_inner().unwrap());
    project
}

/// The same as an Arrow file.
fn in_arrow(values: impl Array + 'static) -> Project {
    let keys = Arc::new(Int32Array::from_iter_values(0..values.len() as i32));
    let batch = RecordBatch::try_from_iter([("k", keys as ArrayRef), ("v", Arc::new(values))]).unwrap();
    let mut writer = arrow_ipc::writer::FileWriter::try_new(Vec::new(), batch.schema_ref()).unwrap();
    writer.write(&batch).unwrap();
    let project = sort("in.arrow");
    project.put("in.arrow", writer.into_inner().unwrap());
    project
}

#[track_caller]
fn cells(project: &Project) -> Vec<String> {
    project.output(&[])[1..].iter().map(|line| line.split_once(',').unwrap().1.to_owned()).collect()
}

/// What a program that knows no Arrow sees of the value column in a Parquet output.
#[track_caller]
fn written_type(project: &Project) -> Option<LogicalType> {
    project.run(&["--set=output=out.parquet"]).verified();
    let reader = SerializedFileReader::new(File::open(project.path("out.parquet")).unwrap()).unwrap();
    reader.metadata().file_metadata().schema_descr().column(1).logical_type_ref().cloned()
}

#[test]
fn int96_keeps_far_dates_and_nanoseconds_or_is_refused() {
    let moment = |julian_day, nanoseconds| Int96::from(vec![nanoseconds, 0, julian_day]);
    let (first, last, precise) = (moment(1_721_426, 0), moment(5_373_484, 1000), moment(2_440_588, 1));
    let int96 = |moments: &[Int96]| stored::<Int96Type>("int96 v", moments);
    assert_eq!(cells(&int96(&[first, last])), ["0001-01-01T00:00:00", "9999-12-31T00:00:00.000001"]);
    assert_eq!(cells(&int96(&[precise])), ["1970-01-01T00:00:00.000000001"]);
    int96(&[last, precise]).run(&[]).assert_refused(&["`v` has INT96"]);
    int96(&[last, precise]).run(&["--set=input.values=[]"]).verified();
}

#[test]
fn an_interval_never_loses_its_months() {
    let interval = |parts: [u32; 3]| {
        stored::<FixedLenByteArrayType>(
            "fixed_len_byte_array(12) v (INTERVAL)",
            &[parts.map(u32::to_le_bytes).concat().into()],
        )
    };
    assert_eq!(cells(&interval([0, 2, 60_000])), ["2 days 1 mins"]);
    for parts in [[1, 2, 0], [0, 0, 1 << 31]] {
        interval(parts).run(&[]).assert_refused(&["`v` has an INTERVAL"]);
    }
}

#[test]
fn annotations_of_bytes_are_kept() {
    let uuid = stored::<FixedLenByteArrayType>("fixed_len_byte_array(16) v (UUID)", &[Vec::from_iter(0..16).into()]);
    assert_eq!(cells(&uuid), ["00010203-0405-0607-0809-0a0b0c0d0e0f"]);
    assert_eq!(written_type(&uuid), Some(LogicalType::Uuid));
    assert_eq!(written_type(&stored::<ByteArrayType>("binary v (JSON)", &["{}".into()])), Some(LogicalType::Json));
    assert_eq!(cells(&stored::<ByteArrayType>("binary v (ENUM)", &["red".into()])), ["red"]);
    let bson = stored::<ByteArrayType>("binary v (BSON)", &["\x05\0\0\0\0".into()]);
    bson.run(&["--set=output=out.parquet"]).assert_refused(&["`v` holds Parquet's BSON"]);
}

#[test]
fn times_that_parquet_lacks_are_written_in_the_nearest_type_that_it_has() {
    let millis = Some(LogicalType::timestamp(false, TimeUnit::MILLIS));
    let seconds = in_arrow(TimestampSecondArray::from(vec![1_704_067_200]));
    assert_eq!(written_type(&seconds), millis);
    assert_eq!(seconds.output(&["--set=input.file=out.parquet"])[1], "0,2024-01-01T00:00:00");
    let lists = ListArray::from_iter_primitive::<arrow_array::types::TimestampSecondType, _, _>([Some([Some(1)])]);
    assert_eq!(written_type(&in_arrow(lists)), millis);
    assert_eq!(
        written_type(&in_arrow(Time32SecondArray::from(vec![1]))),
        Some(LogicalType::time(false, TimeUnit::MILLIS))
    );
    assert_eq!(written_type(&in_arrow(Date64Array::from(vec![86_400_000]))), Some(LogicalType::Date));

    let to_parquet = |project: Project| project.run(&["--set=output=out.parquet"]);
    to_parquet(in_arrow(Date64Array::from(vec![1]))).assert_failed("`v` has a value of Date64");
    to_parquet(in_arrow(TimestampSecondArray::from(vec![i64::MAX]))).assert_failed("`v` has a value of Timestamp");
    to_parquet(in_arrow(IntervalDayTimeArray::from(vec![IntervalDayTime::new(0, -1)])))
        .assert_failed("`v` has a value");
    let nanoseconds = in_arrow(IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(1, 2, 3)]));
    to_parquet(nanoseconds).assert_refused(&["`v` holds intervals with nanoseconds"]);
}

#[test]
fn infinite_dates_have_a_spelling_and_others_without_one_are_named() {
    assert_eq!(cells(&in_arrow(TimestampMicrosecondArray::from(vec![i64::MAX, -i64::MAX]))), ["infinity", "-infinity"]);
    assert_eq!(cells(&in_arrow(Date32Array::from(vec![i32::MAX, -i32::MAX]))), ["infinity", "-infinity"]);
    for project in [in_arrow(Date32Array::from(vec![1 << 30])), in_arrow(DurationSecondArray::from(vec![i64::MAX]))] {
        project.run(&["--set=output=out.csv"]).assert_failed("`v` has a value with no spelling");
    }
}

#[test]
fn a_page_that_fails_its_checksum_is_refused() {
    // arrow-rs writes no checksums, so this is a whole file by hand: one page with the key 200, in Thrift's compact form.
    let file = |key: i32| {
        let crc_of_200 = b"\x15\x95\x98\x97\xd4\x0d";
        let page = [
            &b"\x15\x00\x15\x08\x15\x08"[..],
            crc_of_200,
            b"\x1c\x15\x02\x15\x00\x15\x06\x15\x06\0\0",
            &key.to_le_bytes(),
        ]
        .concat();
        let size = [0x16, 2 * page.len() as u8];
        let schema = b"\x15\x02\x19\x2c\x48\x01m\x15\x02\0\x15\x02\x25\x00\x18\x01k\0\x16\x02";
        let column = b"\x19\x1c\x19\x1c\x26\x08\x1c\x15\x02\x19\x15\x00\x19\x18\x01k\x15\x00\x16\x02";
        let footer = [&schema[..], column, &size, &size, b"\x26\x08\0\0", &size, b"\x16\x02\0\0"].concat();
        [&b"PAR1"[..], &page, &footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
    };
    let project = sort("in.parquet");
    assert_eq!(project.put("in.parquet", file(200)).output(&[]), ["k", "200"]);
    project.put("in.parquet", file(65_736)).run(&[]).assert_refused(&["in.parquet", "CRC"]);
}

#[test]
fn big_endian_arrow_is_refused() {
    use arrow_ipc::{Endianness, FooterBuilder, MessageBuilder, MessageHeader, MetadataVersion, SchemaBuilder};
    let with_schema = |is_file: bool| {
        let mut builder = flatbuffers::FlatBufferBuilder::new();
        let mut schema = SchemaBuilder::new(&mut builder);
        schema.add_endianness(Endianness::Big);
        let schema = schema.finish();
        let root = if is_file {
            let mut footer = FooterBuilder::new(&mut builder);
            footer.add_schema(schema);
            footer.finish().as_union_value()
        } else {
            let mut message = MessageBuilder::new(&mut builder);
            message.add_version(MetadataVersion::V5);
            message.add_header_type(MessageHeader::Schema);
            message.add_header(schema.as_union_value());
            message.finish().as_union_value()
        };
        builder.finish(root, None);
        (builder.finished_data().to_vec(), (builder.finished_data().len() as u32).to_le_bytes())
    };
    let ((footer, footer_length), (message, message_length)) = (with_schema(true), with_schema(false));
    let file = [&b"ARROW1\0\0"[..], &footer, &footer_length, b"ARROW1"].concat();
    let stream = [&[0xff; 4][..], &message_length, &message, &[0xff; 4], &[0; 4]].concat();
    for bytes in [file, stream] {
        sort("in.arrow").put("in.arrow", bytes).run(&[]).assert_refused(&["in.arrow", "big-endian"]);
    }
}

#[test]
fn a_time_keeps_whether_it_is_in_utc() {
    for is_in_utc in [false, true] {
        let project = stored::<Int32Type>(&format!("int32 v (TIME(MILLIS, {is_in_utc}))"), &[1500]);
        let expected = Some(LogicalType::time(is_in_utc, TimeUnit::MILLIS));
        assert_eq!(written_type(&project), expected);
        project.call(&["sql", "select v from 'in.parquet' order by k", "--output=sql.parquet"]);
        let reader = SerializedFileReader::new(File::open(project.path("sql.parquet")).unwrap()).unwrap();
        assert_eq!(reader.metadata().file_metadata().schema_descr().column(0).logical_type_ref(), expected.as_ref());
    }
}
