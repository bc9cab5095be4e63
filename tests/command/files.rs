//! Parquet and Arrow files as sources.

use std::sync::Arc;

use arrow_array::*;
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};

use crate::common::*;

const CONFIG: &str = r#"[[experiment]]
operator = "join"
devices = "cpu"
left = { file = "left.parquet", key = "id" }
right = { file = "right.parquet", key = "id", values = "*" }
result = { sum = "right.amount" }
"#;

fn project(left: impl Array + 'static, right: impl Array + 'static, amounts: impl Array + 'static) -> Project {
    let project = Project::new(CONFIG);
    let notes = Arc::new(StringArray::from(vec!["note"; right.len()]));
    project.write("left.parquet", vec![(" ID ", Arc::new(left))]);
    project.write("right.parquet", vec![("amount", Arc::new(amounts)), ("note", notes), ("id", Arc::new(right))]);
    project
}

fn result(project: &Project) -> Value {
    project.run(&["--set", "right.chunks=2"]).verified()[0]["result"].clone()
}

#[test]
fn null_keys_join_nothing_and_a_sum_skips_nulls() {
    let left = || Int32Array::from(vec![Some(0), Some(1), None]);
    let right = || Int32Array::from(vec![Some(1), None, Some(1), Some(7)]);
    let amounts = Int16Array::from(vec![Some(-5), Some(100), None, Some(1000)]);
    assert_eq!(result(&project(left(), right(), amounts)), json!({ "rows": 2, "sum": "-5" }));
    assert_eq!(result(&project(left(), right(), Int64Array::new_null(4))), json!({ "rows": 2, "sum": null }));
}

#[test]
fn integers_of_different_types_join_exactly() {
    let amounts = || UInt8Array::from(vec![1, 2, 4]);
    let wide = project(Int64Array::from(vec![-1, 5]), UInt64Array::from(vec![u64::MAX, 5, 1 << 63]), amounts());
    assert_eq!(result(&wide), json!({ "rows": 1, "sum": "2" }));
    let narrow = project(Int32Array::from(vec![-1, 5]), UInt32Array::from(vec![u32::MAX, 6, 5]), amounts());
    assert_eq!(result(&narrow), json!({ "rows": 1, "sum": "4" }));
}

#[test]
fn decimals_sum_exactly_or_are_refused() {
    let keys = || Int64Array::from(vec![1, 1]);
    let decimals = |digits: Vec<i128>| Decimal128Array::from(digits).with_precision_and_scale(30, 2).unwrap();
    assert_eq!(result(&project(keys(), keys(), decimals(vec![-1005, 1001]))), json!({ "rows": 4, "sum": "-0.08" }));
    project(keys(), keys(), decimals(vec![1 << 70, 1])).run(&[]).assert_refused(&["do not fit 64 bits"]);
}

#[test]
fn an_empty_file_joins_nothing() {
    let none = || Int64Array::from(Vec::<i64>::new());
    assert_eq!(result(&project(Int64Array::from(vec![1]), none(), none())), json!({ "rows": 0, "sum": null }));
}

#[test]
fn wrong_names_and_damaged_files_are_refused() {
    let keys = || Int64Array::from(vec![1, 2, 3]);
    let project = project(keys(), keys(), keys());
    project.run(&["--set", "right.values=['amuont']"]).assert_refused(&["did you mean `amount`"]);
    project.run(&["--set", "right.file=rihgt.parquet"]).assert_refused(&["did you mean `right.parquet`"]);
    project.run(&["--set", "result.sum=right.note"]).assert_refused(&["needs integers or decimals"]);

    let mut bytes = std::fs::read(project.path("right.parquet")).unwrap();
    bytes[4..60].fill(0xff);
    std::fs::write(project.path("right.parquet"), &bytes).unwrap();
    project.run(&[]).assert_refused(&["cannot read", "right.parquet"]);
    std::fs::write(project.path("right.parquet"), &bytes[..bytes.len() / 2]).unwrap();
    project.run(&[]).assert_refused(&["test.toml:5", "not a whole Parquet file"]);
}

fn batch() -> RecordBatch {
    let words: DictionaryArray<types::Int8Type> = ["b", "a", "b"].into_iter().collect();
    let columns: [(_, ArrayRef); 3] =
        [("amount", numbers(&[Some(1), None, Some(3)])), ("unused", numbers(&[None; 3])), ("id", Arc::new(words))];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn sort(file: &str) -> Project {
    experiment(&format!("operator = 'sort'\ninput = {{ file = '{file}', key = 'id', values = ['amount'] }}"))
}

const SORTED: [&str; 4] = ["id,amount", "a,", "b,1", "b,3"];

#[test]
fn every_compression_of_parquet_is_read() {
    use Compression::*;
    let project = sort("in.PARQUET");
    for compression in
        [UNCOMPRESSED, SNAPPY, LZ4, LZ4_RAW, GZIP(<_>::default()), ZSTD(<_>::default()), BROTLI(<_>::default())]
    {
        let properties = WriterProperties::builder().set_compression(compression).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch().schema(), Some(properties)).unwrap();
        writer.write(&batch()).unwrap();
        assert_eq!(project.put("in.PARQUET", writer.into_inner().unwrap()).output(&[]), SORTED);
    }
    project.run(&["--set=input.header=false"]).assert_refused(&["`input.header`", "only CSV"]);
}

#[test]
fn arrow_files_and_streams_are_read_unless_they_are_cut() {
    let (project, batches) = (sort("in.arrow"), [batch().slice(0, 2), batch().slice(2, 1)]);
    let files = [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)].map(|compression| {
        let options = IpcWriteOptions::default().try_with_compression(compression).unwrap();
        let mut writer = FileWriter::try_new_with_options(Vec::new(), batches[0].schema_ref(), options).unwrap();
        batches.iter().for_each(|batch| writer.write(batch).unwrap());
        writer.into_inner().unwrap()
    });
    let mut stream = StreamWriter::try_new(Vec::new(), batches[0].schema_ref()).unwrap();
    batches.iter().for_each(|batch| stream.write(batch).unwrap());
    for bytes in files.into_iter().chain([stream.into_inner().unwrap()]) {
        assert_eq!(project.put("in.arrow", &bytes).output(&[]), SORTED);
        for length in [0, 7, bytes.len() / 2, bytes.len() - 8] {
            project.put("in.arrow", &bytes[..length]).run(&[]).assert_refused(&["in.arrow", "not a whole Arrow file"]);
        }
    }
}

#[test]
fn a_folders_parts_are_read_in_their_natural_order() {
    let project = experiment("operator = 'unique-by-key'\ninput = { file = 'parts', key = 'id', values = ['amount'] }");
    std::fs::create_dir_all(project.path("parts/_temporary")).unwrap();
    project.put("parts/_SUCCESS", "").put("parts/notes.txt", "").run(&[]).assert_refused(&["no .parquet files"]);
    project.write("parts/part-10.parquet", vec![("id", numbers(&[Some(3)])), ("amount", numbers(&[Some(30)]))]);
    project.write(
        "parts/part-2.parquet",
        vec![("amount", numbers(&[None])), ("ID", Arc::new(Int64Array::from(vec![1 << 40])))],
    );
    project.put("parts/_temporary/part-3.parquet", "");
    assert_eq!(project.output(&[]), ["id,amount", "1099511627776,", "3,30"]);
    project.run(&["--set=output=parts/more.parquet"]).assert_refused(&["which is an input"]);

    project.write(
        "parts/part-11.parquet",
        vec![("id", Arc::new(StringArray::from(vec!["3"]))), ("amount", numbers(&[None]))],
    );
    project.run(&[]).assert_refused(&["part-11.parquet `id` holds text"]);
    project.write("parts/part-11.parquet", vec![("id", numbers(&[None]))]);
    assert_eq!(project.output(&[]), ["id,amount", "1099511627776,", "3,30", ","]);
}
