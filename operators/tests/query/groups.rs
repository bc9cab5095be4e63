//! `GROUP BY` against a `BTreeMap`, in each of the ways in which it can run.

use std::collections::{BTreeMap, BTreeSet};

use crosslane_operators::Error;
use crosslane_operators::query::*;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use proptest::prelude::*;

use super::common::{self, Keys, Setting, check, is_instrumented, scaled, scramble};
use super::{answer, ran_on_gpu, rows_in, texts};
use crate::on_all_devices;

on_all_devices!(
    random_groups_are_right,
    keys_of_every_kind_tell_their_groups_apart,
    nothing_and_nulls_have_their_aggregates,
    sums_are_exact_or_an_error,
    variances_survive_a_large_mean,
    keys_that_change_along_the_input_are_followed,
    hundreds_of_aggregates_run,
);

type Totals = (i64, i64, Option<i64>, Option<i32>, Option<f64>);

/// For each key: the rows, the values, and their sum, minimum and sum as floats.
fn totals_of(result: &Table) -> BTreeMap<Option<i64>, Totals> {
    let [keys, rows, counts, sums] = ["key", "rows", "count", "sum"].map(|name| result.to_vec::<i64>(name).unwrap());
    let (least, floats) = (result.to_vec("min").unwrap(), result.to_vec("float").unwrap());
    let all = BTreeMap::from_iter(
        (0..keys.len()).map(|at| (keys[at], (rows[at].unwrap(), counts[at].unwrap(), sums[at], least[at], floats[at]))),
    );
    assert_eq!(all.len(), keys.len(), "a key has several groups");
    all
}

fn check_totals(
    setting: &Setting,
    keys: &[Option<i64>],
    encodes: bool,
) -> crosslane_operators::runtime::schedule::Report {
    let values = Vec::from_iter((0..keys.len() as u64).map(|row| (row % 4 > 0).then(|| scramble(row) as i32)));
    let table =
        Table::new([("key", Column::nullable(keys.to_vec())), ("value", Column::nullable(values.clone()))]).unwrap();
    let aggregates = [
        ("rows", Aggregate::count_rows()),
        ("count", Aggregate::count(column("value"))),
        ("sum", Aggregate::sum(column("value"))),
        ("min", Aggregate::min(column("value"))),
        // Whole numbers add up to the same float in any order.
        ("float", Aggregate::sum(column("value").cast(Type::Float64))),
    ];
    let outcome =
        setting.run(&Query::scan(&setting.table(&table, encodes)).group([column("key")], aggregates).unwrap()).unwrap();
    let mut expected = BTreeMap::<_, Totals>::new();
    for (&key, value) in keys.iter().zip(values) {
        let (rows, count, sum, least, float) = expected.entry(key).or_default();
        (*rows, *count, *least) =
            (*rows + 1, *count + i64::from(value.is_some()), value.into_iter().chain(*least).min());
        *sum = value.map(i64::from).into_iter().chain(*sum).reduce(|a, b| a + b);
        *float = sum.map(|sum| sum as f64);
    }
    assert!(totals_of(&outcome.value) == expected);
    outcome.report
}

fn random_groups_are_right(devices: Devices) {
    check(
        48,
        (Setting::strategy(devices), common::rows(), Keys::strategy(), any::<[bool; 2]>()),
        |(setting, rows, keys, [has_nulls, encodes])| {
            let keys = keys.generate::<i64>(rows, 1).into_iter().map(|key| (!has_nulls || key % 5 != 0).then_some(key));
            check_totals(&setting, &Vec::from_iter(keys), encodes);
        },
    );
}

fn keys_that_change_along_the_input_are_followed(devices: Devices) {
    let (setting, rows) =
        (Setting::usual(devices), if is_instrumented() && devices != Devices::Cpu { 1 << 17 } else { 1u64 << 21 });
    let partitioned = |key: &dyn Fn(u64) -> u64| {
        let keys = Vec::from_iter((0..rows).map(|row| Some(scramble(key(row)) as i64)));
        rows_in(&check_totals(&setting, &keys, false), "partition") as f64 / rows as f64
    };
    assert!(partitioned(&|row| row % 20) < 0.05);
    assert!(partitioned(&|row| row / 100) < 0.15);
    assert!(partitioned(&|row| if scramble(row).is_multiple_of(10) { row } else { 0 }) < 0.15);
    assert!(partitioned(&|row| if row < rows / 2 { row % 20 } else { row }) < 0.55);
    assert_eq!(partitioned(&|row| row), 1.0);
    // The statistics' sample is too small to see that a rare key is new each time.
    assert!(partitioned(&|row| if row % 16 == 15 { row } else { 0 }) < 0.1);
}

#[test]
#[ignore = "needs a GPU"]
fn groups_past_the_budget_spill() {
    let (rows, budget) = (scaled(1 << 21) as u64, scaled(32 << 20) as u64);
    let setting = Setting::plain(Execution::on(Devices::Gpu).gpu_memory(budget), Placement::pinned());
    let report = check_totals(&setting, &Vec::from_iter((0..rows).map(|row| Some(scramble(row) as i64))), false);
    assert!(
        report.peak_gpu_bytes <= budget && ran_on_gpu(&report, "pipeline") && ran_on_gpu(&report, "merge"),
        "{report:?}"
    );
}

fn keys_of_every_kind_tell_their_groups_apart(devices: Devices) {
    let count = |columns: Vec<Column>| {
        let table = Table::new(columns.into_iter().map(|column| ("key", column))).unwrap();
        answer(devices, &table, Query::distinct).unwrap().value.rows()
    };
    let (long, huge) = ("x".repeat(100), "y".repeat(scaled(10 << 20)));
    assert_eq!(
        count(vec![Column::nullable([None, Some(1), None, None]), Column::nullable([Some(1), None, None, None])]),
        3
    );
    assert_eq!(count(vec![Column::new(["ab", "a", "ab"]), Column::new(["c", "bc", "c"])]), 2);
    assert_eq!(count(vec![Column::nullable([Some(""), None, Some("\0"), Some("")])]), 3);
    assert_eq!(count(vec![Column::new([0.0, -0.0, f64::NAN, -f64::NAN, f64::from_bits(u64::MAX)])]), 2);
    assert_eq!(count(vec![Column::new([-(10i128.pow(37)), 1 << 64, 0, 1 << 64])]), 3);
    assert_eq!(
        count(vec![Column::new([long.clone() + "a", long.clone() + "b", huge, long.clone() + "a", String::new()])]),
        4
    );

    let comments = [Some(long.clone()), None, Some(long.clone() + "!"), Some(long.clone()), Some(long.clone() + "?")];
    let table = Table::new([
        ("comment", Column::nullable(comments)),
        ("n", Column::new([1, 4, 1, 1, 8])),
        ("short", Column::new(["x"; 5])),
    ]);
    let keys = ["comment", "n", "short"].map(column);
    let query = |query: Query| query.group(keys.clone(), [("sum", Aggregate::sum(column("n")))])?.sort([column("sum")]);
    let outcome = answer(devices, &table.unwrap(), query).unwrap();
    assert_eq!(
        outcome.value.to_vec("comment").unwrap(),
        [Some(long.clone() + "!"), Some(long.clone()), None, Some(long + "?")]
    );
    assert_eq!(outcome.value.to_vec::<i64>("sum").unwrap(), [1, 2, 4, 8].map(Some));
    assert_eq!(outcome.report.decisions["table"], "linear, with repeated keys");

    let names = ["Öz", "a name of more than eight bytes", "Ames", "Öz"];
    let table = Table::new([
        ("n", Column::new([1, 2, 2, 1])),
        ("name", Column::new(names)),
        ("other", Column::new(["q", "r", "s", "p"])),
    ]);
    let aggregates =
        [("least", Aggregate::min(column("other"))), ("kinds", Aggregate::count(column("other")).distinct())];
    let query = |query: Query| query.group([column("n"), column("name")], aggregates.clone())?.sort([column("least")]);
    let result = answer(devices, &table.unwrap(), query).unwrap().value;
    assert_eq!(
        (result.to_vec("name").unwrap(), result.to_vec("least").unwrap()),
        (texts(&names[..3]), texts(&["p", "r", "s"]))
    );
    assert_eq!(result.to_vec::<i64>("kinds").unwrap(), [2, 1, 1].map(Some));
}

fn nothing_and_nulls_have_their_aggregates(devices: Devices) {
    let table =
        Table::new([("key", Column::new([1, 1, 2])), ("value", Column::nullable([None, None, Some(5i64)]))]).unwrap();
    let all = || {
        [Aggregate::count, Aggregate::sum, Aggregate::min, Aggregate::max, Aggregate::avg].map(|of| of(column("value")))
    };
    let named = || ["count", "sum", "min", "max", "avg"].into_iter().zip(all());
    for (table, key, has_group) in [(table.slice(0..0).unwrap(), 1, false), (table.clone(), 3, false), (table, 1, true)]
    {
        let some = |query: Query| query.filter(column("key").equal(key));
        let whole = answer(devices, &table, |query| some(query)?.aggregate(named())).unwrap().value;
        let grouped = answer(devices, &table, |query| some(query)?.group([column("key")], named())).unwrap().value;
        assert_eq!(grouped.rows(), u64::from(has_group));
        for result in std::iter::once(whole).chain(has_group.then_some(grouped)) {
            assert_eq!(
                ["count", "sum", "min", "max"].map(|name| result.to_vec::<i64>(name).unwrap()).concat(),
                [Some(0), None, None, None]
            );
            assert_eq!(result.to_vec::<f64>("avg").unwrap(), [None]);
        }
    }
}

fn sums_are_exact_or_an_error(devices: Devices) {
    let sum = |values: Column| {
        let total = |query: Query| query.aggregate([("sum", Aggregate::sum(column("n")))]);
        Ok(answer(devices, &Table::new([("n", values)])?, total)?.value.to_vec::<i128>("sum")?[0])
    };
    let (most, overflow) = (10i128.pow(38) - 1, |of: &str| Err(Error::Overflow(format!("`sum(n)` overflows {of}"))));
    assert_eq!(sum(Column::new([i64::MAX, i64::MAX, i64::MIN, -5])), Ok(Some(i128::from(i64::MAX) - 6)));
    assert_eq!(sum(Column::new([i64::MAX, 1])), overflow("Int64"));
    assert_eq!(sum(Column::new([u64::MAX - 1, 1])), Ok(Some(u64::MAX.into())));
    assert_eq!(sum(Column::new([most, most, most, -most, -most, -7])), Ok(Some(most - 7)));
    assert_eq!(sum(Column::new([most; 4])), overflow("Decimal(38, 0)"));
}

fn variances_survive_a_large_mean(devices: Devices) {
    let row = |row: u32| (row % 3, if row.is_multiple_of(3) { 0.1 } else { 1.7e12 + f64::from(row % 2) });
    let (keys, values): (Vec<_>, Vec<_>) = (0..6000).map(row).chain([(3, 1.0)]).unzip();
    let table = Table::new([("key", Column::new(keys)), ("value", Column::new(values))]).unwrap();
    let aggregates =
        [("whole", Aggregate::population_deviation(column("value"))), ("sample", Aggregate::variance(column("value")))];
    let result =
        answer(devices, &table, |query| query.group([column("key")], aggregates.clone())?.sort([column("key")]))
            .unwrap()
            .value;
    let in_millionths = |name| {
        Vec::from_iter(result.to_vec::<f64>(name).unwrap().into_iter().map(|it| it.map(|it| (it * 1e6).round())))
    };
    assert_eq!(result.to_vec("whole").unwrap()[0], Some(0.0));
    assert_eq!(in_millionths("whole"), [0.0, 5e5, 5e5, 0.0].map(Some));
    assert_eq!(in_millionths("sample"), [Some(0.0), Some(250_125.0), Some(250_125.0), None]);
}

fn hundreds_of_aggregates_run(devices: Devices) {
    let (setting, names) = (Setting::usual(devices), Vec::from_iter((0..200).map(|index| format!("sum {index}"))));
    let table =
        setting.table(&Table::new([("n", Column::new((0..1000i64).map(|n| n % 50 * 1_000_000)))]).unwrap(), true);
    let sums = names.iter().zip(0..).map(|(name, index)| (name.as_str(), Aggregate::sum(column("n") + index)));
    let result = setting.run(&Query::scan(&table).group([column("n")], sums).unwrap()).unwrap().value;
    let expected = BTreeSet::from_iter((0..50).map(|n| Some(20 * (n * 1_000_000 + 199))));
    assert_eq!(BTreeSet::from_iter(result.to_vec::<i64>("sum 199").unwrap()), expected);
}
