//! Joins of every kind against nested loops, and the plans that they get.

use std::collections::HashMap;

use crosslane_operators::Error;
use crosslane_operators::query::*;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use proptest::prelude::*;
use proptest::sample::select;

use super::common::{Setting, check, scaled, scramble};
use super::{in_portions, ran_on_gpu, rows_in, texts};
use crate::on_all_devices;

on_all_devices!(
    random_joins_are_right,
    both_sides_may_come_in_portions,
    keys_of_every_kind_find_their_equals,
    a_key_that_floods_both_sides_takes_linear_time,
    pairs_are_never_stored,
    a_selective_join_on_sparse_keys_has_a_bloom_filter,
    a_count_or_a_sum_lists_no_pair,
    a_scalar_subquery_has_at_most_one_row,
);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Join(JoinKind),
    Mark,
    NotIn,
}

const KINDS: [Kind; 8] = {
    use JoinKind::*;
    [
        Kind::Join(Inner),
        Kind::Join(Left),
        Kind::Join(Right),
        Kind::Join(Full),
        Kind::Join(Semi),
        Kind::Join(Anti),
        Kind::Mark,
        Kind::NotIn,
    ]
};

const ALGORITHMS: [JoinAlgorithm; 4] =
    [JoinAlgorithm::Auto, JoinAlgorithm::Hash, JoinAlgorithm::Radix, JoinAlgorithm::SortMerge];

/// How a number becomes a key, which decides how that is packed and which table finds it.
#[derive(Clone, Copy, Debug)]
enum Spelling {
    Dense,
    Sparse32,
    Sparse64,
    Text,
}

/// The positions of a left row and of a right one. A mark stands in the right's place.
type Row = (Option<i64>, Option<i64>);

/// The columns are named `NAME key`, `NAME row` and `NAME text`.
fn side(name: &str, keys: &[Option<u64>], spelling: Spelling) -> Table {
    let spelled = |spell: fn(u64) -> i64| Column::nullable(keys.iter().map(|key| key.map(spell)));
    let key = match spelling {
        Spelling::Dense => spelled(|key| key as i64 - 5),
        Spelling::Sparse32 => spelled(|key| (key as i32).wrapping_mul(0x1234_5679).into()),
        Spelling::Sparse64 => spelled(|key| scramble(key) as i64),
        Spelling::Text => Column::nullable(keys.iter().map(|key| key.map(|key| format!("{key:>20}")))),
    };
    let (rows, names) = (0..keys.len() as i64, ["key", "row", "text"].map(|column| format!("{name} {column}")));
    let columns = [key, Column::new(rows.clone()), Column::new(rows.map(|row| row.to_string()))];
    Table::new(names.iter().map(String::as_str).zip(columns)).unwrap()
}

fn expected(
    kind: Kind,
    [left, right]: &[Vec<Option<u64>>; 2],
    nulls_equal: bool,
    passes: impl Fn(i64, i64) -> bool,
) -> Vec<Row> {
    let mut by_key = HashMap::<_, Vec<i64>>::new();
    right.iter().zip(0..).for_each(|(key, row)| by_key.entry(key).or_default().push(row));
    let (mut rows, mut is_matched) = (Vec::new(), vec![false; right.len()]);
    for (key, row) in left.iter().zip(0..) {
        let candidates = match (kind, key) {
            (Kind::NotIn, None) => Vec::from_iter(0..right.len() as i64),
            (Kind::NotIn, _) => [key, &None].iter().flat_map(|key| by_key.get(key)).flatten().copied().collect(),
            _ => by_key.get(key).filter(|_| nulls_equal || key.is_some()).cloned().unwrap_or_default(),
        };
        let matches = Vec::from_iter(candidates.into_iter().filter(|&other| passes(row, other)));
        matches.iter().for_each(|&other| is_matched[other as usize] = true);
        match (kind, matches.is_empty()) {
            (Kind::Mark, is_alone) => rows.push((Some(row), Some(i64::from(!is_alone)))),
            (Kind::Join(JoinKind::Semi), false) => rows.push((Some(row), None)),
            (Kind::NotIn | Kind::Join(JoinKind::Anti | JoinKind::Left | JoinKind::Full), true) => {
                rows.push((Some(row), None))
            }
            (Kind::NotIn | Kind::Join(JoinKind::Anti), false) => {}
            _ => rows.extend(matches.into_iter().map(|other| (Some(row), Some(other)))),
        }
    }
    if let Kind::Join(JoinKind::Right | JoinKind::Full) = kind {
        rows.extend((0..right.len()).filter(|&row| !is_matched[row]).map(|row| (None, Some(row as i64))));
    }
    rows.sort();
    rows
}

fn joined(kind: Kind, [left, right]: [Query; 2], on: On) -> Query {
    match kind {
        Kind::Join(kind) => left.join(right, kind, on),
        Kind::Mark => left.mark(right, on, "mark"),
        Kind::NotIn => left.not_in(right, on),
    }
    .unwrap()
}

fn on_keys() -> On {
    On::keys([(column("left key"), column("right key"))])
}

/// In order. It also checks that each row has its own text.
fn rows_of(result: &Table) -> Vec<Row> {
    let positions = |name: &str| {
        let rows = result.to_vec::<i64>(&format!("{name} row")).ok()?;
        let texts = Vec::from_iter(rows.iter().map(|row| row.map(|row| row.to_string())));
        assert!(result.to_vec::<String>(&format!("{name} text")).unwrap() == texts);
        Some(rows)
    };
    let marks = || Some(result.to_vec::<bool>("mark").ok()?.into_iter().map(|mark| mark.map(i64::from)).collect());
    let right = positions("right").or_else(marks).unwrap_or_else(|| vec![None; result.rows() as usize]);
    let mut rows = Vec::from_iter(positions("left").unwrap().into_iter().zip(right));
    rows.sort();
    rows
}

fn both_sides_may_come_in_portions(devices: Devices) {
    let options = (select(&KINDS), select(&[Spelling::Dense, Spelling::Text]), any::<[bool; 3]>(), select(&ALGORITHMS));
    check(if devices == Devices::Cpu { 200 } else { 16 }, options, |(kind, spelling, flags, algorithm)| {
        let [has_condition, has_repeats, is_left_longer] = flags;
        let keys = [is_left_longer, !is_left_longer].map(|is_longer| {
            let key =
                |row| if is_longer || has_repeats { scramble(row) % 700 + 300 * u64::from(is_longer) } else { row };
            Vec::from_iter((0..if is_longer { 3000 } else { 500 }).map(|row| Some(key(row))))
        });
        let sides =
            [("left", &keys[0]), ("right", &keys[1])].map(|(name, keys)| in_portions(&side(name, keys, spelling), 3));
        let is_even = ((column("left row") + column("right row")) % 2).equal(0);
        let on = if has_condition { on_keys().condition(is_even) } else { on_keys() };
        let outcome = Setting::usual(devices).run(&joined(kind, sides, on).join_algorithm(algorithm)).unwrap();
        assert!(outcome.report.decisions["portions"].starts_with("3 in"), "{:?}", outcome.report);
        assert!(
            rows_of(&outcome.value)
                == expected(kind, &keys, false, |left, right| !has_condition || (left + right) % 2 == 0)
        );
    });
}

fn random_joins_are_right(devices: Devices) {
    use Spelling::*;
    // Each side has so many rows, with unique keys or with each about so often, and with nulls or without.
    let one_side = || (select(&[0, 1, 33, 700, 4097, 6000]), select(&[1, 1, 3, 40]), any::<bool>());
    let options = (select(&KINDS), select(&[Dense, Sparse32, Sparse64, Text]), any::<[bool; 3]>(), select(&ALGORITHMS));
    let cases = if devices == Devices::Cpu { 400 } else { 48 };
    check(cases, (Setting::strategy(devices), [one_side(), one_side()], options), |(setting, shapes, options)| {
        let (kind, spelling, [has_condition, nulls_equal, encodes], algorithm) = options;
        let nulls_equal = nulls_equal && kind != Kind::NotIn;
        let keys = shapes.map(|(rows, copies, has_nulls): (u64, u64, bool)| {
            let key = |row| if copies == 1 { rows - row } else { scramble(row + rows) % rows.div_ceil(copies) * 2 };
            Vec::from_iter((0..rows).map(|row| Some(key(row)).filter(|_| !has_nulls || row % 50 != 7)))
        });
        let sides = [("left", &keys[0]), ("right", &keys[1])];
        let sides = sides.map(|(name, keys)| Query::scan(&setting.table(&side(name, keys, spelling), encodes)));
        let condition = has_condition.then(|| ((column("left row") + column("right row")) % 3).equal(0));
        let on = condition.into_iter().fold(on_keys().nulls_equal(nulls_equal), On::condition);
        let result = setting.run(&joined(kind, sides, on).join_algorithm(algorithm)).unwrap().value;
        assert!(
            rows_of(&result)
                == expected(kind, &keys, nulls_equal, |left, right| !has_condition || (left + right) % 3 == 0)
        );
    });
}

fn scan(setting: &Setting, columns: Vec<(&str, Column)>) -> Query {
    Query::scan(&setting.table(&Table::new(columns).unwrap(), true))
}

fn number(setting: &Setting, query: Query, aggregate: Aggregate) -> Result<i64, Error> {
    Ok(setting.run(&query.aggregate([("n", aggregate)])?)?.value.to_vec("n")?[0].unwrap())
}

fn keys_of_every_kind_find_their_equals(devices: Devices) {
    let setting = Setting::usual(devices);
    let pairs = |left: Vec<Column>, right: Vec<Column>| {
        let on =
            On::keys((0..left.len()).map(|at| (Expression::column_at(at, "left"), Expression::column_at(at, "right"))));
        let [left, right] =
            [left, right].map(|columns| scan(&setting, columns.into_iter().map(|it| ("key", it)).collect()));
        number(&setting, left.join(right, JoinKind::Inner, on)?, Aggregate::count_rows())
    };
    let floats = || vec![Column::new([0.0, -0.0, f64::NAN, -f64::NAN, 1.0])];
    assert_eq!(pairs(floats(), floats()), Ok(9));
    let parts = |first: [&str; 2], second: [&str; 2]| vec![Column::new(first), Column::new(second)];
    assert_eq!(pairs(parts(["ab", "a"], ["c", ""]), parts(["a", "a\0"], ["bc", ""])), Ok(0));
    assert_eq!(
        pairs(vec![Column::nullable([Some(""), None, Some("abcdefgh")])], vec![Column::nullable([Some(""), None])]),
        Ok(1)
    );
    assert_eq!(pairs(vec![Column::new([-1i64, 7, 7, i64::MAX])], vec![Column::new([u64::MAX, 7])]), Ok(2));
    assert_eq!(pairs(vec![Column::new([1i128 << 100, 0, 5, 1 << 64])], vec![Column::new([0i128, 1 << 100])]), Ok(2));
    let mismatch = "`left` is Text and `right` is Int32, which cannot be keys of a join";
    assert_eq!(pairs(vec![Column::new(["1"])], vec![Column::new([1])]), Err(Error::Invalid(mismatch.to_owned())));

    let [left, right] = [vec![6, 0, 0], vec![2]].map(|numbers| scan(&setting, vec![("n", Column::new(numbers))]));
    let divided = left.join(right, JoinKind::Inner, On::keys([(literal(12) / column("n"), column("n"))])).unwrap();
    assert_eq!(setting.run(&divided).unwrap_err(), Error::Evaluation("`12 / n` divides by zero".to_owned()));
}

fn a_key_that_floods_both_sides_takes_linear_time(devices: Devices) {
    let (setting, rows) = (Setting::usual(devices), scaled(80_000) as u64);
    for (spelling, left_rows) in [(Spelling::Sparse64, rows / 4), (Spelling::Text, 2 * rows)] {
        let keys = |rows| Vec::from_iter((0..rows).map(|row| Some(if row % 10 == 0 { rows << 20 | row } else { 1 })));
        let sides = [("left", left_rows), ("right", rows)]
            .map(|(name, rows)| Query::scan(&setting.table(&side(name, &keys(rows), spelling), false)));
        let semi =
            joined(Kind::Join(JoinKind::Semi), sides, on_keys()).aggregate([("n", Aggregate::count_rows())]).unwrap();
        assert_eq!(semi.explain().unwrap().contains("build the left side"), left_rows < rows);
        let outcome = setting.run(&semi).unwrap();
        assert_eq!(outcome.value.to_vec::<i64>("n").unwrap(), [Some(left_rows as i64 / 10 * 9)]);
        assert!(outcome.report.decisions["table"].ends_with("with repeated keys"));
        assert!(rows_in(&outcome.report, "pipeline 2") <= left_rows + rows);
        assert!(devices == Devices::CpuAndGpu || ran_on_gpu(&outcome.report, "build") == (devices == Devices::Gpu));
    }
}

/// The smallest budget could hold neither the pairs nor, in the second join, the table.
fn pairs_are_never_stored(devices: Devices) {
    let setting = Setting::plain(Execution::on(devices).gpu_memory(2 << 20), Placement::pageable());
    let numbers = |name, rows: i64| scan(&setting, vec![(name, Column::new(0..rows))]);
    let (few, many) = (scaled(800) as i64, 20_000);
    let crossed = numbers("a", few).join(numbers("b", many), JoinKind::Inner, On::default()).unwrap();
    let expected = few * (few - 1) / 2 * (many * (many - 1) / 2);
    assert_eq!(number(&setting, crossed.clone(), Aggregate::sum(column("a") * column("b"))), Ok(expected));
    let last = crossed.project([("b", column("b"))]).unwrap().offset((few * many - 2) as u64).limit(5);
    assert_eq!(setting.run(&last).unwrap().value.rows(), 2);

    let halves = On::keys([(column("a") / 2, column("b") / 2)]);
    let paired = numbers("a", 100_000).join(numbers("b", 120_000), JoinKind::Right, halves).unwrap();
    assert_eq!(number(&setting, paired, Aggregate::sum(column("a") - column("b") + 1)), Ok(200_000));
}

fn a_selective_join_on_sparse_keys_has_a_bloom_filter(devices: Devices) {
    let (setting, keys) = (Setting::usual(devices), Vec::from_iter((0..20_000).map(Some)));
    let [left, right] =
        ["left", "right"].map(|name| Query::scan(&setting.table(&side(name, &keys, Spelling::Sparse64), true)));
    let query =
        joined(Kind::Join(JoinKind::Inner), [left, right.filter(column("right row").less(5000)).unwrap()], on_keys());
    let outcome = setting.run(&query.project([column("left row")]).unwrap()).unwrap();
    let mut rows = outcome.value.to_vec::<i64>("left row").unwrap();
    rows.sort();
    assert!(rows.into_iter().eq((0..5000).map(Some)));
    assert_eq!(outcome.report.decisions["table"], "linear, behind a Bloom filter");
}

fn a_count_or_a_sum_lists_no_pair(devices: Devices) {
    let (setting, rows) = (Setting::usual(devices), 30_000i64);
    let side = |key, value, extreme| {
        let values = Column::new((0..rows).map(|row| if row == 0 { extreme } else { row - 7 }));
        scan(&setting, vec![(key, Column::new((0..rows).map(|row| row % 3 - 1))), (value, values)])
    };
    let joined = side("a", "x", -7)
        .join(side("b", "y", i64::MAX), JoinKind::Inner, On::keys([(column("a"), column("b"))]))
        .unwrap();
    for algorithm in ALGORITHMS {
        let totals = |summed| {
            joined.clone().aggregate([("n", Aggregate::count_rows()), ("sum", Aggregate::sum(column(summed)))]).unwrap()
        };
        let outcome = setting.run(&totals("x").join_algorithm(algorithm)).unwrap();
        let found = ["n", "sum"].map(|name| outcome.value.to_vec::<i64>(name).unwrap()[0]);
        assert_eq!(found, [rows, rows * (rows - 15) / 2].map(|total| Some(total * rows / 3)));
        assert!(outcome.report.phases.iter().all(|phase| rows_in(&outcome.report, phase.name) < 20 * rows as u64));
        // Tables of counts are the only ones that have no description.
        let has_table = outcome.report.decisions.contains_key("table");
        assert_eq!(has_table, matches!(algorithm, JoinAlgorithm::Auto | JoinAlgorithm::Hash));
        assert!(
            matches!(setting.run(&totals("y").join_algorithm(algorithm)), Err(Error::Overflow(text)) if text.contains("sum(y)"))
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_kind_runs_in_rounds_under_a_small_budget() {
    let setting = Setting::plain(Execution::on(Devices::Gpu).gpu_memory(2 << 20), Placement::pageable());
    let keys = [0, 1]
        .map(|side| Vec::from_iter((0..24_000).map(|row| (row % 50 != 7).then(|| scramble(row + side) % 20_000))));
    for kind in [Kind::Join(JoinKind::Full), Kind::Join(JoinKind::Anti), Kind::Mark] {
        let sides = [("left", &keys[0]), ("right", &keys[1])];
        let sides = sides.map(|(name, keys)| Query::scan(&setting.table(&side(name, keys, Spelling::Text), false)));
        let outcome = setting.run(&joined(kind, sides, on_keys())).unwrap();
        assert!(outcome.report.decisions.contains_key("rounds") && outcome.report.peak_gpu_bytes <= 2 << 20);
        assert!(rows_of(&outcome.value) == expected(kind, &keys, false, |_, _| true));
    }
}

fn a_scalar_subquery_has_at_most_one_row(devices: Devices) {
    let setting = Setting::usual(devices);
    let names = scan(&setting, vec![("name", Column::new(["Ada", "Bo", "Cy"])), ("age", Column::new([30, 20, 20]))]);
    let same_as = |age: i32| {
        let name = names.clone().filter(column("age").equal(age))?.project([column("name")])?.scalar()?;
        setting.run(&names.clone().filter(column("name").equal(name))?)?.value.to_vec::<String>("name")
    };
    assert_eq!((same_as(30), same_as(40)), (Ok(texts(&["Ada"])), Ok(Vec::new())));
    assert_eq!(same_as(20), Err(Error::Evaluation("a scalar subquery gives more than one row".to_owned())));
}

/// Each table's key refers to the one before it, which has a tenth of its rows.
fn chain(level: u32) -> Query {
    let (rows, names) = (10i64.pow(level + 1), [format!("id {level}"), format!("parent {level}")]);
    let columns = [Column::new(0..rows), Column::new((0..rows).map(|row| row % (rows / 10)))];
    Query::scan(&Table::new(names.iter().map(String::as_str).zip(columns)).unwrap())
}

#[test]
fn joins_get_one_order_however_they_are_written() {
    let setting = Setting::usual(Devices::Cpu);
    let link = |level: u32| (column(&format!("id {}", level - 1)), column(&format!("parent {level}")));
    let inner = |left: Query, right, keys: Vec<_>| left.join(right, JoinKind::Inner, On::keys(keys)).unwrap();
    let (first, back) = (|| chain(0).filter(column("id 0").equal(3)).unwrap(), |level| (link(level).1, link(level).0));
    for query in [
        inner(inner(inner(first(), chain(1), vec![link(1)]), chain(2), vec![link(2)]), chain(3), vec![link(3)]),
        inner(inner(inner(chain(3), chain(2), vec![back(3)]), chain(1), vec![back(2)]), first(), vec![back(1)]),
        inner(inner(inner(chain(3), chain(1), vec![]), first(), vec![back(1)]), chain(2), vec![back(3), link(2)]),
    ] {
        let plan = query.explain().unwrap();
        let scans = Vec::from_iter(plan.lines().filter_map(|line| line.strip_prefix("  scan id ")));
        assert_eq!(scans, ["0, parent 0", "1, parent 1", "2, parent 2", "3, parent 3"], "{plan}");
        assert_eq!(number(&setting, query, Aggregate::count(column("id 3"))), Ok(1000));
    }
}

#[test]
fn a_small_build_side_reduces_a_grouping_below_its_probe() {
    let totals = chain(3).group([column("parent 3")], [("total", Aggregate::sum(column("id 3")))]).unwrap();
    let few = chain(2).filter(column("id 2").less(2)).unwrap();
    let query = few.join(totals, JoinKind::Inner, On::keys([(column("id 2"), column("parent 3"))])).unwrap();
    assert!(query.explain().unwrap().contains("  keep the (parent 3) in pipeline\n  group by"));
    assert_eq!(number(&Setting::usual(Devices::Cpu), query, Aggregate::sum(column("total"))), Ok(90_010));
}

#[test]
fn a_long_chain_of_joins_runs_or_names_its_limit() {
    let on = || On::keys([(Expression::column_at(0, "id"), column("id 1"))]);
    let joined = |count| (0..count).try_fold(chain(1), |query, _| query.join(chain(1), JoinKind::Inner, on())).unwrap();
    let count = |query| number(&Setting::usual(Devices::Cpu), query, Aggregate::count_rows());
    assert_eq!(count(joined(100)), Ok(100));
    assert_eq!(count(joined(200)), Err(Error::Invalid("a query may be 512 operators deep".to_owned())));
}
