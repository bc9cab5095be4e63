//! Keys of every kind, alone and in lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::types::Int8Type;
use arrow_array::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::common::*;

fn join(left: impl Array + 'static, right: impl Array + 'static) -> Project {
    let places = |rows: usize| Arc::new(UInt8Array::from_iter_values(0..rows as u8)) as ArrayRef;
    let (left_places, right_places) = (places(left.len()), places(right.len()));
    with_files(
        "operator = 'join'",
        vec![("left", Arc::new(left), left_places), ("right", Arc::new(right), right_places)],
    )
}

/// The places of the rows that match.
#[track_caller]
fn pairs(project: Project) -> Vec<String> {
    let places = |line: &String| Vec::from_iter(line.split(',').skip(1).step_by(2)).join("-");
    project.sorted_output(&[])[1..].iter().map(places).collect()
}

fn decimals(digits: &[i128], scale: i8) -> Decimal128Array {
    Decimal128Array::from(digits.to_vec()).with_precision_and_scale(38, scale).unwrap()
}

#[test]
fn like_kinds_of_different_types_join_exactly() {
    let words: DictionaryArray<Int8Type> = [Some("b"), None, Some(""), Some("é")].into_iter().collect();
    assert_eq!(pairs(join(words, StringViewArray::from(vec![None, Some("é"), Some(""), Some("B")]))), ["2-2", "3-1"]);
    assert_eq!(pairs(join(decimals(&[150, 200, -1], 2), decimals(&[20, 15, 0], 1))), ["0-1", "1-0"]);
    assert_eq!(pairs(join(decimals(&[700, 701], 2), Int16Array::from(vec![700, 7]))), ["0-1"]);
    let wide = 10i128.pow(37);
    assert_eq!(pairs(join(decimals(&[wide + 1, wide / 100], 0), decimals(&[wide + 1, wide], 2))), ["1-1"]);
    assert_eq!(
        pairs(join(Int64Array::from(vec![-1, 1 << 53]), UInt64Array::from(vec![u64::MAX, (1 << 53) + 1, 1 << 53]))),
        ["1-2"]
    );
    assert_eq!(
        pairs(join(Date32Array::from(vec![1, 2]), TimestampMillisecondArray::from(vec![86_400_001, 172_800_000]))),
        ["1-1"]
    );
    let (berlin, utc) =
        (TimestampMillisecondArray::from(vec![5, 6]), TimestampNanosecondArray::from(vec![5_000_001, 6_000_000]));
    assert_eq!(pairs(join(berlin.with_timezone("Europe/Berlin"), utc.with_timezone("UTC"))), ["1-1"]);
}

#[test]
fn unlike_kinds_are_refused() {
    let (one, moment) = (|| Int32Array::from(vec![1]), || TimestampMillisecondArray::from(vec![i64::MAX / 2]));
    join(StringArray::from(vec!["1"]), one()).run(&[]).assert_refused(&["holds text", "holds numbers"]);
    join(Date32Array::from(vec![1]), one()).run(&[]).assert_refused(&["holds dates", "holds numbers"]);
    join(Float64Array::from(vec![1.0]), one()).run(&[]).assert_refused(&["holds floats", "must be an integer"]);
    join(moment(), moment().with_timezone("UTC")).run(&[]).assert_refused(&["with a time zone", "without a time zone"]);
    join(moment(), TimestampNanosecondArray::from(vec![1])).run(&[]).assert_refused(&["in the key `id`", "verflow"]);
    join(one(), one())
        .run(&["--set=left.key=['id', 'amount']"])
        .assert_refused(&["has 1 columns, and that of `left` 2"]);
}

type Row = (Option<&'static str>, Option<i8>);

fn table() -> impl Strategy<Value = Vec<Row>> {
    let words = prop::option::weighted(0.8, prop::sample::select(&["a", "ab", "B", "é", "z"][..]));
    prop::collection::vec((words, prop::option::weighted(0.8, prop::sample::select(&[-2, 9, 10][..]))), 0..25)
}

fn line(&(word, number): &Row, place: usize) -> String {
    format!("{},{},{place}", word.unwrap_or(""), number.map(|number| number.to_string()).unwrap_or_default())
}

fn with_tables(keys: &str, tables: &[(&str, &[Row])]) -> Project {
    let source = |name: &str| {
        format!("{name} = {{ file = '{name}.csv', key = ['word', 'number'], values = '*', chunks = 2 }}\n")
    };
    let project = experiment(&(String::from_iter(tables.iter().map(|table| source(table.0))) + keys));
    for (name, rows) in tables {
        let lines = rows.iter().zip(0..).map(|(row, place)| line(row, place) + "\n");
        project.put(&format!("{name}.csv"), format!("word,number,place\n{}", String::from_iter(lines)));
    }
    project
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_compound_key_with_a_null_in_it_joins_nothing(left in table(), right in table()) {
        let matches = |a: &Row, b: &Row| a == b && a.0.is_some() && a.1.is_some();
        let mut expected = Vec::new();
        for (a, i) in left.iter().zip(0..) {
            let found = Vec::from_iter(right.iter().zip(0..).filter(|(b, _)| matches(a, b)).map(|(b, j)| line(b, j)));
            let found = if found.is_empty() { vec![",,".to_owned()] } else { found };
            expected.extend(found.iter().map(|b| format!("{},{b}", line(a, i))));
        }
        let lone = right.iter().zip(0..).filter(|(b, _)| !left.iter().any(|a| matches(a, b)));
        expected.extend(lone.map(|(b, j)| format!(",,,{}", line(b, j))));
        expected.sort();
        let project = with_tables("operator = 'join'\nkind = 'full'", &[("left", &left), ("right", &right)]);
        prop_assert_eq!(&project.sorted_output(&[])[1..], expected);
    }

    #[test]
    fn each_columns_nulls_sort_last_in_both_directions(rows in table(), is_descending: bool) {
        fn compare<T: Ord>(a: Option<T>, b: Option<T>, is_descending: bool) -> std::cmp::Ordering {
            a.is_none().cmp(&b.is_none()).then(if is_descending { b.cmp(&a) } else { a.cmp(&b) })
        }
        let mut sorted = Vec::from_iter(rows.iter().zip(0..));
        sorted.sort_by(|(a, _), (b, _)| compare(a.0, b.0, is_descending).then(compare(a.1, b.1, is_descending)));
        let order = format!("operator = 'sort'\norder = '{}'", if is_descending { "descending" } else { "ascending" });
        let found = with_tables(&order, &[("input", &rows)]).output(&[]);
        prop_assert_eq!(&found[1..], Vec::from_iter(sorted.iter().map(|&(row, place)| line(row, place))));
    }

    #[test]
    fn nulls_equal_each_other_in_runs(mut rows in table()) {
        rows.sort();
        let mut sums = BTreeMap::<Row, usize>::new();
        rows.iter().zip(0..).for_each(|(row, place)| *sums.entry(*row).or_default() += place);
        let found = with_tables("operator = 'reduce-by-key'", &[("input", &rows)]).output(&[]);
        prop_assert_eq!(&found[1..], Vec::from_iter(sums.iter().map(|(row, &sum)| line(row, sum))));
    }
}
