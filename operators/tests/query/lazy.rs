//! Tables that are read a portion at a time, against the same rows in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crosslane_operators::Error;
use crosslane_operators::query::*;
use crosslane_operators::runtime::memory::Memory;
use crosslane_operators::runtime::schedule::{Devices, Execution};

use super::common::{RUNTIME, Setting, scramble};
use super::in_portions;
use crate::on_all_devices;

on_all_devices!(every_aggregate_is_merged, orders_and_windows_are_kept);

fn table() -> Table {
    let (rows, draw) = (0..6000u64, |row: u64, column: u64| scramble(row << 8 | column));
    let sparse = |column| rows.clone().map(move |row| Some(draw(row, column)).filter(|it| it % 5 != 0 && row > 1500));
    // Each portion has other texts, and so another dictionary.
    let name = |row: u64| format!("name {}", draw(row, 0) % 7 + row / 1000);
    Table::new([
        ("name", Column::new(rows.clone().map(name))),
        ("row", Column::new(rows.clone().map(|row| row as i64))),
        ("small", Column::nullable(sparse(1).map(|it| it.map(|it| it as i16)))),
        (
            "price",
            Column::nullable(sparse(2).map(|it| it.map(|it| it as i64 >> 20))).with_type(Type::decimal(15, 2)).unwrap(),
        ),
        ("float", Column::nullable(sparse(3).map(|it| it.map(|it| 1e6 + (it % 1000) as f64 / 8.0)))),
        ("tenth", Column::new(rows.clone().map(|_| 0.1))),
        // The sum of each portion passes 64 bits, and that of all is 0.
        ("huge", Column::new(rows.clone().map(|row| if row < 3000 { i64::MAX } else { -i64::MAX }))),
    ])
    .unwrap()
}

/// Gives the result in memory, and that in portions.
fn both(devices: Devices, query: impl Fn(Query) -> crosslane_operators::Result<Query>) -> [Table; 2] {
    let whole = query(Query::scan(&table())).unwrap().run(&RUNTIME, &Execution::on(Devices::Cpu)).unwrap().value;
    let lazy = Setting::usual(devices).run(&query(in_portions(&table(), 4)).unwrap()).unwrap();
    assert!(lazy.report.decisions.contains_key("portions"), "{:?}", lazy.report);
    assert!(whole.fields().iter().map(Field::data_type).eq(lazy.value.fields().iter().map(Field::data_type)));
    [whole, lazy.value]
}

fn assert_alike([whole, lazy]: [Table; 2]) {
    for (name, data_type) in whole.fields().iter().map(|field| (field.name(), field.data_type())) {
        match data_type {
            Type::Text => assert_eq!(whole.to_vec::<String>(name), lazy.to_vec(name), "{name}"),
            Type::Float64 => {
                let [whole, lazy] = [&whole, &lazy].map(|table| table.to_vec::<f64>(name).unwrap());
                let is_close = |(a, b): (&Option<f64>, &Option<f64>)| {
                    a.zip(*b).map_or(a == b, |(a, b)| (a - b).abs() <= 1e-10 * a.abs())
                };
                assert!(
                    whole.len() == lazy.len() && whole.iter().zip(&lazy).all(is_close),
                    "{name}: {whole:?} {lazy:?}"
                );
            }
            _ => assert_eq!(whole.to_vec::<i128>(name), lazy.to_vec(name), "{name}"),
        }
    }
}

fn every_aggregate_is_merged(devices: Devices) {
    let aggregates = || {
        let (small, price, float) = (|| column("small"), || column("price"), || column("float"));
        [
            ("rows", Aggregate::count_rows()),
            ("count", Aggregate::count(small()).filter(column("row").greater(4000))),
            ("sum", Aggregate::sum(small())),
            ("total", Aggregate::sum(price())),
            ("mean", Aggregate::avg(small())),
            ("mean price", Aggregate::avg(price())),
            ("mean float", Aggregate::avg(float())),
            ("first", Aggregate::min(column("name"))),
            ("greatest", Aggregate::max(float())),
            ("deviation", Aggregate::deviation(float())),
            ("no variance", Aggregate::population_variance(column("tenth"))),
        ]
    };
    assert_alike(both(devices, |rows| rows.group([column("name")], aggregates())?.sort([column("name")])));
    assert_alike(both(devices, |rows| rows.filter(column("row").less(0))?.aggregate(aggregates())));
    let distinct = [("kinds", Aggregate::count(column("name")).distinct()), ("zero", Aggregate::sum(column("huge")))];
    assert_alike(both(devices, |rows| rows.aggregate(distinct.clone())));

    let too_large =
        in_portions(&table().slice(0..3000).unwrap(), 4).aggregate([("sum", Aggregate::sum(column("huge")))]);
    let error = Setting::usual(devices).run(&too_large.unwrap()).unwrap_err();
    assert!(matches!(&error, Error::Overflow(cause) if cause.starts_with("`sum(huge)`")), "{error}");
}

fn orders_and_windows_are_kept(devices: Devices) {
    let few = |rows: Query| rows.project([column("name"), column("row")])?.filter((column("row") % 3).equal(0));
    assert_alike(both(devices, few));
    assert_alike(both(devices, |rows| Ok(few(rows)?.offset(700).limit(600))));
    assert_alike(both(devices, |rows| few(rows)?.sort([column("name").descending()])));
    assert_alike(both(devices, |rows| Ok(few(rows)?.sort([column("name")])?.offset(90).limit(200))));
}

/// It has 100 pieces of one row, in portions of four. Each read is counted.
fn counted(
    read: impl Fn(usize) -> crosslane_operators::Result<Column> + Send + Sync + 'static,
) -> (Query, Arc<AtomicUsize>) {
    let reads = Arc::<AtomicUsize>::default();
    let (count, field) = (reads.clone(), Field::new("n", Type::Int64));
    let read = move |piece| {
        count.fetch_add(1, Relaxed);
        Table::new([("n", read(piece)?)])
    };
    (Query::scan_lazily(&LazyTable::new([field], [Piece::new(1, 8); 100], read).portion_bytes(32)), reads)
}

#[test]
fn zipped_tables_are_read_side_by_side() {
    let lazy = |name: &'static str, factor: i64, pieces: usize| {
        let read = move |piece| Table::new([(name, Column::new([factor * piece as i64, -1]))]);
        LazyTable::new([Field::new(name, Type::Int64)], vec![Piece::new(2, 16); pieces], read)
    };
    let both = LazyTable::zip([lazy("a", 1, 3), lazy("b", 1 << 40, 3).portion_bytes(32)]).unwrap();
    let rows = Setting::usual(Devices::Cpu).run(&Query::scan_lazily(&both)).unwrap();
    assert_eq!(rows.report.decisions["portions"], "3 in pipeline");
    assert_eq!(rows.value.to_vec("a"), Ok([0i64, -1, 1, -1, 2, -1].map(Some).to_vec()));
    assert_eq!(rows.value.to_vec("b"), Ok([0i64, -1, 1 << 40, -1, 2 << 40, -1].map(Some).to_vec()));
    let unlike = LazyTable::zip([lazy("a", 1, 3), lazy("b", 1, 4)]).unwrap_err();
    assert_eq!(unlike.to_string(), "the tables to zip have pieces of different sizes");
}

#[test]
fn a_limit_stops_the_reading() {
    let (query, reads) = counted(|piece| Ok(Column::new([piece as i64])));
    let first = Setting::usual(Devices::Cpu).run(&query.filter(column("n").greater(2)).unwrap().limit(2)).unwrap();
    assert_eq!(first.value.to_vec("n"), Ok(vec![Some(3i64), Some(4)]));
    assert_eq!(reads.load(Relaxed), 1 + 4 + 4);
}

#[test]
fn a_piece_that_cannot_be_read_ends_the_query() {
    let run = |query: Query| Setting::usual(Devices::Cpu).run(&query).unwrap_err();
    let damaged = Error::Invalid("damaged".to_owned());
    let expected = damaged.clone();
    assert_eq!(
        run(counted(move |piece| if piece == 50 { Err(damaged.clone()) } else { Ok(Column::new([0i64])) }).0),
        expected
    );
    let mistyped = run(counted(|piece| Ok(if piece == 9 { Column::new(["a"]) } else { Column::new([0i64]) })).0);
    assert_eq!(mistyped.to_string(), "piece 9 of a lazy table has other columns than the table");
    let vast = LazyTable::new([], [Piece::new(1, 1 << 50)], |_| unreachable!("it is refused unread"));
    assert!(matches!(run(Query::scan_lazily(&vast)), Error::OutOfMemory { memory: Memory::Pageable, .. }));
}
