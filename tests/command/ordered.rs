//! Sort, merge, the set operations and the by-key operators, through the command.

use std::sync::Arc;

use arrow_array::*;

use crate::common::*;

const SETS: &str = r#"["merge", "intersection", "union", "difference", "symmetric-difference"]"#;

fn every_option_verifies(devices: &str) {
    let input = "input = { generate = 'sorted', rows = '70k', domain = '9k', value_columns = 2, chunks = 3 }";
    let configs = [
        "operator = 'sort'
         input = { generate = 'zipf', rows = '70k', chunks = 2 }
         [experiment.sweep]
         'input.type' = ['u32', 'i32', 'f32', 'u64', 'i64', 'f64']
         cases = [{ order = 'descending' }, { algorithm = 'merge' }, { argsort = true, bit_range = [3, 29] }]"
            .to_owned(),
        format!(
            "left = {{ generate = 'sorted', rows = '70k', domain = '9k', chunks = 2 }}
             right = {{ generate = 'sorted', rows = '50k', domain = '9k' }}
             sweep = {{ operator = {SETS}, count_only = [false, true] }}"
        ),
        format!("operator = 'unique-by-key'\n{input}"),
        format!("operator = 'reduce-by-key'\n{input}\nsweep.op = ['sum', 'min', 'max']"),
        format!(
            "operator = 'scan-by-key'\n{input}
             sweep = {{ op = ['sum', 'min'], inclusive = [false, true], reverse = [false, true] }}"
        ),
    ];
    for (config, points) in configs.iter().zip([18, 10, 1, 3, 8]) {
        let ran = experiment(config).run(&["--set", &format!("devices={devices}"), "--set=tuning.morsel_rows=20k"]);
        assert_eq!(rows(&ran).len(), points);
    }
}

#[test]
fn every_option_verifies_on_cpus() {
    every_option_verifies("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn every_option_verifies_with_a_gpu() {
    ["gpu", "cpu+gpu"].into_iter().for_each(every_option_verifies);
}

#[test]
fn copies_of_a_key_pair_up() {
    let project = experiment(&format!(
        "left = {{ generate = 'constant', rows = 100000 }}
         right = {{ generate = 'constant', rows = 60001 }}
         sweep.operator = {SETS}"
    ));
    assert_eq!(rows(&project.run(&[])), [160_001, 60_001, 100_000, 39_999, 39_999]);
    assert_eq!(rows(&project.run(&["--set=left.rows=0"])), [60_001, 0, 60_001, 0, 60_001]);
}

#[test]
fn null_keys_equal_each_other_and_come_last() {
    let (left, right) = ([Some(1), Some(i32::MAX), None, None], [Some(i32::MAX), None]);
    let files = vec![("left", numbers(&left), numbers(&left)), ("right", numbers(&right), numbers(&right))];
    assert_eq!(rows(&with_files(&format!("sweep.operator = {SETS}"), files).run(&[])), [6, 2, 4, 2, 2]);

    let ids = numbers(&[None, None, Some(i32::MIN), Some(i32::MAX), Some(i32::MAX), None]);
    let amounts = numbers(&[None, None, Some(3), None, Some(-4), Some(5)]);
    let operators = "sweep.operator = ['sort', 'unique-by-key', 'reduce-by-key', 'scan-by-key']";
    let project = with_files(operators, vec![("input", ids, amounts)]);
    assert_eq!(rows(&project.run(&[])), [6, 4, 4, 6]);
    assert_eq!(rows(&project.run(&["--set=operator=sort", "--set=order=descending"])), [6]);
    project.run(&["--set=operator=sort", "--set=bit_range=[0, 8]"]).assert_refused(&["`id` has nulls"]);
}

#[test]
fn floats_dates_and_text_sort_from_a_file() {
    let notes = || Arc::new(StringArray::from(vec![Some("=1+1"), None, Some("é"), Some("")]));
    let keys: [ArrayRef; 3] = [
        Arc::new(Float64Array::from(vec![f64::NAN, 0.0, -0.0, f64::NEG_INFINITY])),
        Arc::new(Date32Array::from(vec![20_000, -1, 20_000, 3])),
        Arc::new(UInt8Array::from(vec![255, 0, 7, 7])),
    ];
    for keys in keys {
        let project = with_files("operator = 'sort'", vec![("input", keys, notes())]);
        assert_eq!(rows(&project.run(&[])), [4]);
        project.run(&["--set=operator=reduce-by-key"]).assert_refused(&["`amount`", "a sum needs numbers"]);
    }
}

#[test]
fn unsorted_input_names_its_first_row_out_of_order() {
    let (left, right) = ([Some(1), Some(2)], [Some(-1), Some(5), Some(4), Some(3)]);
    let files = vec![("left", numbers(&left), numbers(&left)), ("right", numbers(&right), numbers(&right))];
    let ran = with_files("operator = 'union'", files).run(&[]);
    ran.assert_refused(&["`right` must be sorted by `id`, but row 2, counting from 0, has 4 after 5"]);
}

#[test]
fn options_that_cannot_hold_are_refused() {
    let sort = experiment("operator = 'sort'\ninput = { generate = 'uniform', rows = 10 }");
    let merge = experiment(
        "operator = 'merge'\nleft = { generate = 'sorted', rows = 10 }\nright = { generate = 'sorted', rows = 10 }",
    );
    let reduce = experiment("operator = 'reduce-by-key'\ninput = { generate = 'sorted', rows = 10 }");
    for (project, setting, message) in [
        (&sort, "bit_range=[0, 33]", "not within a key's 0..32"),
        (&sort, "bit_range=[8]", "the one past the last"),
        (&sort, "order=decending", "descending"),
        (&sort, "tuning.radix_threads=48", "radix_threads"),
        (&merge, "right.type=f32", "do not compare exactly"),
        (&merge, "right.value_columns=2", "must be of the left's types"),
        (&reduce, "input.value_columns=0", "no value column"),
        (&reduce, "inclusive=true", "inclusive"),
    ] {
        project.run(&["--set", setting]).assert_refused(&[message]);
    }
}
