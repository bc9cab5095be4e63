//! Parquet files as sources.

mod common;

use std::sync::Arc;

use arrow_array::*;
use common::*;
use serde_json::{Value, json};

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
    let dates = project(Date32Array::from(vec![-1, 6]), UInt64Array::from(vec![u64::MAX, 6, 5]), amounts());
    assert_eq!(result(&dates), json!({ "rows": 1, "sum": "2" }));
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
