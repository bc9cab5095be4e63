//! An experiment that reads what an earlier one has written.

use serde_json::json;

use crate::common::*;

const CHAIN: &str =
    "name = 'make'\noperator = 'sort'\ninput = { generate = 'unique', rows = 3 }\noutput = 'parts/raw.parquet'
    [[experiment]]\nname = 'use'\noperator = 'sort'\ninput = { file = './parts/raw.parquet', key = 'key' }
    [[experiment]]\nname = 'ask'\noperator = 'sql'\nquery = \"select key from 'parts'\"";

#[test]
fn it_gets_the_rows_of_this_very_run() {
    let project = experiment(CHAIN);
    let checked = project.call(&["check", "test.toml", "--json"]).records();
    assert_eq!(Vec::from_iter(checked.iter().map(|point| point["memory_bytes"].is_null())), [false, true, true]);
    assert_eq!(rows(&project.run(&["--out=out"])), [3, 3, 3]);
    project.run(&[]).assert_refused(&["raw.parquet: it exists"]);
    project.put("test.toml", project.read("test.toml").replace("rows = 3", "rows = 5"));
    assert_eq!(rows(&project.run(&["--overwrite"])), [5, 5, 5]);
}

#[test]
fn it_is_skipped_if_its_writer_did_not_run() {
    let project = experiment(CHAIN);
    project.run(&[]).verified();
    project.put("test.toml", project.read("test.toml").replace("rows = 3", "rows = 3, numa = 999, required = true"));
    let ran = project.run(&["--overwrite"]);
    assert_eq!(Vec::from_iter(ran.records().iter().map(|record| record["status"].clone())), vec![json!("skipped"); 3]);
    assert!(ran.stderr.contains("`make` has not written"), "{}", ran.stderr);
}

#[test]
fn it_is_not_resumed_on_a_file_that_has_changed() {
    let project = experiment(CHAIN);
    project.run(&["--out=out"]).verified();
    let first = format!("{}\n", project.read("out/results.jsonl").lines().next().unwrap());
    assert_eq!(rows(&project.put("out/results.jsonl", &first).run(&["--out=out", "--resume"])), [3, 3, 3]);
    project.write("parts/raw.parquet", vec![("key", numbers(&[Some(1)]))]);
    project
        .put("out/results.jsonl", &first)
        .run(&["--out=out", "--resume"])
        .assert_refused(&["has changed since `make` wrote it"]);
}

#[test]
fn what_an_earlier_point_reads_is_never_replaced() {
    let reader = "operator = 'sort'\ninput = { file = 'raw.csv', key = 'key' }\n[[experiment]]\n";
    let project = experiment(&format!("{reader}{reader}output = 'raw.csv'\n{}", reader.replace("[[experiment]]", "")));
    project.put("raw.csv", "key\n7\n").run(&["--overwrite"]).assert_refused(&["raw.csv", "which is an input"]);
}
