//! Queries on tables in the host's memory: what is skipped, what crosses the link, and how a GPU is shared.

use crosslane_operators::Error;
use crosslane_operators::query::*;
use crosslane_operators::runtime::Runtime;
use crosslane_operators::runtime::memory::{GpuCache, Memory, Placement};
use crosslane_operators::runtime::schedule::{Cancel, Devices, Execution, Processor, Report};
use proptest::prelude::*;
use proptest::sample::select;

use super::common::{RUNTIME, Setting, check, scramble};
use super::{ran_on_gpu, rows_in};
use crate::on_all_devices;

on_all_devices!(a_scan_skips_the_zones_that_its_filter_rules_out);

const MIB: u64 = 1 << 20;

fn stored<'a>(runtime: &Runtime, placement: Placement, columns: impl IntoIterator<Item = (&'a str, Column)>) -> Table {
    Table::new(columns).unwrap().store(runtime, &Storage::new(placement)).unwrap()
}

/// Numbers that take 8 bytes each.
fn wide(rows: u64, seed: u64) -> impl Iterator<Item = i64> + Clone {
    (0..rows).map(move |row| (scramble(row + (seed << 32)) >> 24) as i64)
}

fn sum(query: Query, of: Expression, runtime: &Runtime, execution: &Execution) -> Result<(Option<i64>, Report), Error> {
    let outcome = query.aggregate([("sum", Aggregate::sum(of))])?.run(runtime, execution)?;
    Ok((outcome.value.to_vec("sum")?[0], outcome.report))
}

fn a_scan_skips_the_zones_that_its_filter_rules_out(devices: Devices) {
    let setting = Setting::usual(devices);
    let times = setting.table(&Table::new([("time", Column::new(0..2 * MIB as i64 + 10))]).unwrap(), true);
    let late = Query::scan(&times).filter(column("time").greater(2 * MIB as i64 + 6)).unwrap();
    let (total, report) = sum(late, column("time") % 16, &RUNTIME, &setting.execution).unwrap();
    assert_eq!((total, rows_in(&report, "pipeline")), (Some(7 + 8 + 9), 10));
    assert_eq!(report.decisions["skipped"], format!("{} rows in pipeline", 2 * MIB));
}

#[test]
fn no_chunk_is_skipped_that_has_a_row_to_give() {
    let edges = [i64::MIN.into(), -3, -1, 0, 1, 2, 300, i64::MAX.into(), u64::MAX.into()];
    let chunks =
        prop::collection::vec(prop::collection::vec(prop::option::weighted(0.8, select(edges.to_vec())), 1..3), 1..6);
    let skips = std::cell::Cell::new(0);
    check(
        1000,
        (chunks, 0..3, [select(edges.to_vec()), select(edges.to_vec())], 0..7usize),
        |(chunks, width, [a, b], form)| {
            let narrow =
                |value: i128| [i128::from(value as i64), i128::from(value as u64), value * 1000][width as usize];
            let chunk = |values: &Vec<Option<i128>>| match width {
                0 => Column::nullable(values.iter().map(|it| it.map(|it| it as i64))),
                1 => Column::nullable(values.iter().map(|it| it.map(|it| it as u64))),
                _ => Column::nullable(values.iter().map(|it| it.map(narrow))),
            };
            let table =
                Table::concatenate(chunks.iter().map(|values| Table::new([("n", chunk(values))]).unwrap())).unwrap();
            let number = |it: i128| if it < 0 { literal(it as i64) } else { literal(it as u64) };
            let n = || column("n").cast(Type::decimal(30, 0));
            type Holds<'a> = &'a dyn Fn(Option<i128>) -> bool;
            let forms: [(Expression, Holds); 7] = [
                (column("n").less(number(a)), &|n| n.is_some_and(|n| n < a)),
                (column("n").equal(number(a)), &|n| n == Some(a)),
                (!column("n").equal(number(a)), &|n| n.is_some_and(|n| n != a)),
                (column("n").greater(number(a)) & !column("n").greater(number(b)), &|n| {
                    n.is_some_and(|n| a < n && n <= b)
                }),
                (column("n").is_null() | column("n").less(number(a)), &|n| n.is_none_or(|n| n < a)),
                ((n() * 2 - number(b)).greater(number(a)), &|n| n.is_some_and(|n| 2 * n - b > a)),
                (Expression::coalesce([n(), number(b)]).less(number(a)), &|n| n.unwrap_or(b) < a),
            ];
            let (condition, holds) = &forms[form];
            let outcome =
                Setting::usual(Devices::Cpu).run(&Query::scan(&table).filter(condition.clone()).unwrap()).unwrap();
            let expected = chunks.iter().flatten().map(|it| it.map(narrow)).filter(|&it| holds(it));
            assert_eq!(outcome.value.to_vec::<i128>("n").unwrap(), Vec::from_iter(expected), "{condition}");
            skips.set(skips.get() + u32::from(outcome.report.decisions.contains_key("skipped")));
        },
    );
    assert!(skips.get() > 300, "{}", skips.get());
}

#[test]
#[ignore = "needs a GPU"]
fn a_column_that_few_rows_need_is_fetched_late() {
    let (runtime, execution) = (&Runtime::new().unwrap(), Execution::on(Devices::Gpu).gpus([0]));
    let columns = [("tag", Column::new((0..MIB).map(|row| (scramble(row) % 1000) as i16)))];
    let values = ["a", "b", "c"].into_iter().zip(0..).map(|(name, seed)| (name, Column::new(wide(MIB, seed))));
    let table = stored(runtime, Placement::pinned(), columns.into_iter().chain(values));
    for (below, sent) in [(2, 2 * MIB..4 * MIB), (500, 26 * MIB..27 * MIB)] {
        let few = Query::scan(&table).filter(column("tag").less(below)).unwrap();
        let (total, report) = sum(few, column("a") + column("b") - column("c"), runtime, &execution).unwrap();
        let rows = wide(MIB, 0)
            .zip(wide(MIB, 1))
            .zip(wide(MIB, 2))
            .zip(0..)
            .filter(|(_, row)| scramble(*row) % 1000 < below as u64);
        assert_eq!(total, Some(rows.map(|(((a, b), c), _)| a + b - c).sum()));
        assert!(sent.contains(&report.link_bytes), "{}", report.link_bytes);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_cpus_filter_rows_for_a_table_that_only_a_gpu_has() {
    let (runtime, execution) = (&Runtime::new().unwrap(), Execution::on(Devices::CpuAndGpu).gpus([0]).threads(2));
    let (rows, key) = (2 * MIB, |row: u64| (scramble(row) % (2 * MIB) * 1000) as i64);
    let tag = |row: u64| (!row.is_multiple_of(997)).then(|| (scramble(!row) % 100) as i8);
    let keys = [("key", Column::new((0..rows).map(key))), ("tag", Column::nullable((0..rows).map(tag)))];
    // Sifting has a fixed cost, which only wide rows repay.
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    let values = names.map(|name| (name, Column::new(wide(rows, 0))));
    let facts = stored(runtime, Placement::pageable(), keys.into_iter().chain(values));
    let ids = || (0..MIB as i64).map(|row| row * 1000);
    let dimension = stored(runtime, Placement::device(0), [("id", Column::new(ids())), ("weight", Column::new(ids()))]);
    let few = Query::scan(&facts).filter((column("tag") % 100).less(2)).unwrap();
    let joined = few.join(Query::scan(&dimension), JoinKind::Left, On::keys([(column("key"), column("id"))])).unwrap();
    let all = names.map(column).into_iter().fold(Expression::coalesce([column("weight"), 0.into()]), |a, b| a + b);
    let (total, report) = sum(joined, all, runtime, &execution).unwrap();

    let known = std::collections::HashSet::<_>::from_iter(ids());
    let passing = wide(rows, 0).zip(0..).filter(|&(_, row)| tag(row).is_some_and(|tag| tag < 2));
    assert_eq!(total, Some(passing.map(|(value, row)| 12 * value + known.get(&key(row)).unwrap_or(&0)).sum()));
    assert!(report.decisions.contains_key("sifted"), "{report:?}");
    assert!(report.rows_by_processor().keys().any(|it| matches!(it, Processor::Cpu { .. })), "{report:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn hot_columns_stay_on_the_gpu_until_it_needs_the_room() {
    let (runtime, cache, rows) = (&Runtime::new().unwrap(), GpuCache::new(u64::MAX), MIB / 8);
    let execution = Execution::on(Devices::Gpu).gpus([0]).gpu_memory(5 * MIB).cache(cache.clone());
    let names = ["a", "b", "c"];
    let table = stored(runtime, Placement::pageable(), names.map(|name| (name, Column::new(wide(rows, 0)))));
    let sent_mib = |count: usize| {
        let all = names[..count].iter().map(|name| column(name)).reduce(|a, b| a + b).unwrap();
        let (total, report) = sum(Query::scan(&table), all, runtime, &execution).unwrap();
        assert_eq!(total, Some(count as i64 * wide(rows, 0).sum::<i64>()));
        assert!(runtime.pool(&Placement::device(0)).unwrap().usage().peak <= 5 * MIB + 4096);
        (report.link_bytes / MIB, cache.bytes() / MIB)
    };
    // A column is kept when it is read for the second time. Two fit, and the third does not push them out.
    assert_eq!([1, 1, 1, 3, 3, 3, 3].map(sent_mib), [(1, 0), (1, 1), (0, 1), (2, 1), (2, 2), (1, 2), (1, 2)]);

    let pool = runtime.pool(&Placement::device(0)).unwrap();
    pool.set_limit(Some(5 * MIB));
    drop(runtime.buffer::<u8>(4 << 20, &Placement::device(0)).unwrap());
    assert_eq!(cache.bytes(), MIB);
    drop((execution, cache));
    assert_eq!(pool.usage().current, 0);
}

/// A join, a grouping and a top-k, with the `key` and the `count` that they must give first.
fn busy_query(runtime: &Runtime, divisor: i64) -> (Query, [Option<i64>; 2]) {
    let keys = Vec::from_iter((0..60_000).map(|row| (scramble(row) % 9000) as i64 * 1001));
    let facts = stored(runtime, Placement::pinned(), [("key", Column::new(keys.clone()))]);
    let dimension = stored(runtime, Placement::pinned(), [("id", Column::new((0..6000i64).map(|id| id * 1001)))]);
    let query =
        Query::scan(&facts).join(Query::scan(&dimension), JoinKind::Inner, On::keys([(column("key"), column("id"))]));
    let query = query.unwrap().group([("key", column("key") / divisor)], [("count", Aggregate::count_rows())]).unwrap();
    let mut counts = std::collections::BTreeMap::<i64, i64>::new();
    keys.iter().filter(|&&key| key < 6000 * 1001).for_each(|&key| *counts.entry(key).or_default() += 1);
    let (key, count) = counts.into_iter().max_by_key(|&(key, count)| (count, -key)).unwrap();
    (query.sort([column("count").descending(), column("key").into()]).unwrap().limit(1), [Some(key), Some(count)])
}

fn first_row(table: &Table) -> [Option<i64>; 2] {
    ["key", "count"].map(|name| table.to_vec(name).unwrap()[0])
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_that_runs_out_of_memory_hands_over_one_pipeline() {
    let runtime = &Runtime::new().unwrap();
    let ((query, expected), pool) = (busy_query(runtime, 1), runtime.pool(&Placement::device(0)).unwrap());
    let (on, mut has_gone_on) = (|devices| Execution::on(devices).gpus([0]).morsel_rows(20_000), false);
    for nth in (1..).step_by(3) {
        pool.fail_allocation(nth);
        let outcome = query.run(runtime, &on(Devices::CpuAndGpu)).unwrap();
        assert_eq!((first_row(&outcome.value), pool.usage().current), (expected, 0));
        if pool.fail_allocation(0) > 0 {
            break;
        }
        let handed_over = &outcome.report.decisions["handed_over"];
        let mut later = outcome.report.phases.iter().rev().take_while(|phase| phase.name != handed_over);
        has_gone_on |= later.any(|phase| ran_on_gpu(&outcome.report, phase.name));
    }
    assert!(has_gone_on);
    pool.fail_allocation(1);
    let refusal = query.run(runtime, &on(Devices::Gpu)).unwrap_err();
    assert!(matches!(refusal, Error::OutOfMemory { memory: Memory::Device, .. }), "{refusal}");
}

#[test]
#[ignore = "needs a GPU"]
fn sixteen_queries_share_one_budget() {
    const BUDGET: u64 = 4 * MIB;
    let (runtime, execution) = (&Runtime::new().unwrap(), &Execution::on(Devices::Gpu).gpus([0]).gpu_memory(BUDGET));
    let ((right, expected), (failing, _), cancel) = (busy_query(runtime, 1), busy_query(runtime, 0), Cancel::default());
    let outcomes = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..16).map(|index| {
            let (query, cancel) = (
                if index == 5 { &failing } else { &right },
                if index == 9 { cancel.clone() } else { Cancel::default() },
            );
            scope.spawn(move || {
                query.run(runtime, &execution.clone().cancel_with(cancel)).map(|it| first_row(&it.value))
            })
        }));
        cancel.cancel();
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    for (index, outcome) in outcomes.into_iter().enumerate() {
        match (index, outcome) {
            (5, outcome) => {
                assert!(matches!(&outcome, Err(Error::Evaluation(cause)) if cause.contains("zero")), "{outcome:?}")
            }
            (9, Err(Error::Cancelled)) => {}
            (_, outcome) => assert_eq!(outcome, Ok(expected)),
        }
    }
    let usage = runtime.pool(&Placement::device(0)).unwrap().usage();
    assert!(usage.current == 0 && usage.peak <= BUDGET, "{usage:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn two_gpus_and_the_cpus_share_a_query_and_a_cache() {
    let (runtime, cache) = (&Runtime::new().unwrap(), GpuCache::new(u64::MAX));
    let (query, expected) = busy_query(runtime, 1);
    for devices in [Devices::Gpu, Devices::CpuAndGpu] {
        let execution = Execution::on(devices).gpus([0, runtime.gpu_count().unwrap() - 1]).morsel_rows(5000);
        for execution in [execution.clone(), execution.clone().cache(cache.clone()), execution.cache(cache.clone())] {
            assert_eq!(first_row(&query.run(runtime, &execution).unwrap().value), expected);
        }
    }
    assert!(cache.bytes() >= 4 * 60_000);
}
