//! Reduce and scan give exact totals in their files, or an error.

use std::sync::Arc;

use arrow_array::*;

use crate::common::*;

/// The totals of one run of these amounts.
fn one_run(amounts: impl Array + 'static) -> Project {
    with_files("operator = 'reduce-by-key'", vec![("input", numbers(&vec![Some(1); amounts.len()]), Arc::new(amounts))])
}

#[track_caller]
fn totals(project: &Project, settings: &[&str]) -> Vec<String> {
    let settings = Vec::from_iter(settings.iter().map(|setting| format!("--set={setting}")));
    let lines = project.output(&Vec::from_iter(settings.iter().map(String::as_str)));
    lines[1..].iter().map(|line| line.split_once(',').unwrap().1.to_owned()).collect()
}

fn decimals(digits: Vec<i128>) -> Decimal128Array {
    Decimal128Array::from(digits).with_precision_and_scale(38, 2).unwrap()
}

fn sums_are_exact(devices: &str) {
    let (on, scan) = (&format!("devices={devices}"), "operator=scan-by-key");
    let narrow = one_run(Int32Array::from(vec![2_000_000_000; 3]));
    assert_eq!(totals(&narrow, &[on]), ["6000000000"]);
    assert_eq!(totals(&narrow, &[on, scan]), ["0", "2000000000", "4000000000"]);
    assert_eq!(totals(&narrow, &[on, "op=wrapping-sum"]), ["1705032704"]);
    let checked = narrow.run(&[&format!("--set={on}"), "--set=op=checked-sum"]);
    checked.assert_failed("a sum of `amount` does not fit its type, Int32");

    assert_eq!(totals(&one_run(UInt32Array::from(vec![u32::MAX; 2])), &[on]), ["8589934590"]);
    assert_eq!(totals(&one_run(Int64Array::from(vec![i64::MIN; 2])), &[on]), ["-18446744073709551616"]);
    assert_eq!(totals(&one_run(UInt64Array::from(vec![u64::MAX; 2])), &[on]), ["36893488147419103230"]);
    assert_eq!(totals(&one_run(Float32Array::from(vec![16_777_216.0, 1.0, 1.0, 1.0])), &[on]), ["16777219.0"]);

    let bytes = one_run(Int8Array::from(vec![100; 2]));
    assert_eq!([totals(&bytes, &[on]), totals(&bytes, &[on, "op=wrapping-sum"])], [["200"], ["-56"]]);
    bytes.run(&["--set=op=checked-sum"]).assert_failed("does not fit its type, Int8");

    let large = 9 * 10i128.pow(37);
    assert_eq!(totals(&one_run(decimals(vec![large, large, -large, -large, 5])), &[on]), ["0.05"]);
    assert_eq!(totals(&one_run(decimals(vec![large, -1 << 70])), &[on, "op=min"]), ["-11805916207174113034.24"]);
    // The first of these fits 128 bits, and the second does not.
    for amounts in [vec![large, large / 9], vec![large; 3]] {
        one_run(decimals(amounts)).run(&[&format!("--set={on}")]).assert_failed("`amount` has more than 38 digits");
    }
}

#[test]
fn sums_are_exact_on_cpus() {
    sums_are_exact("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn sums_are_exact_on_a_gpu() {
    sums_are_exact("gpu");
}

#[test]
fn prices_with_many_places_sum_exactly() {
    let project = experiment("operator = 'reduce-by-key'\ninput = { file = 'in.csv', key = 'k', values = '*' }");
    project.put("in.csv", format!("k,price\n1,0.3333333333333333\n{}", "1,99.00\n".repeat(10)));
    assert_eq!(totals(&project, &[]), ["990.3333333333333333"]);
}

#[test]
fn an_exclusive_extreme_of_no_values_is_null() {
    let (ids, amounts) = ([1, 1, 1, 1, 2].map(Some), [None, Some(i32::MAX), Some(3), None, Some(7)]);
    let project = with_files("operator = 'scan-by-key'", vec![("input", numbers(&ids), numbers(&amounts))]);
    assert_eq!(totals(&project, &["op=min"]), ["", "", "2147483647", "3", ""]);
    assert_eq!(totals(&project, &["op=max", "reverse=true"]), ["2147483647", "3", "", "", ""]);
    let days = one_run(Date32Array::from(vec![1, 0]));
    assert_eq!(totals(&days, &["operator=scan-by-key", "op=max"]), ["", "1970-01-02"]);
}

#[test]
fn generated_values_stay_below_their_domain() {
    let project =
        experiment("operator = 'reduce-by-key'\ninput = { generate = 'constant', rows = 999, value_domain = 7 }");
    assert_eq!([totals(&project, &["op=min"]), totals(&project, &["op=max"])], [["0"], ["6"]]);
    project.run(&["--set=input.value_domain=2^33"]).assert_refused(&["value_domain", "must fit the values"]);
}
