//! Tables in every encoding and placement, and the rows that a pipeline collects from them.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, ListBuilder};
use arrow_array::types::Int8Type;
use arrow_array::*;
use crosslane_operators::query::*;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Cancel, Devices, Execution};
use crosslane_operators::runtime::{Error, Runtime};
use proptest::prelude::*;

use super::common::{self, RUNTIME, Setting, check, scramble};
use super::{answer, rows_in, texts};
use crate::on_all_devices;

on_all_devices!(
    filters_keep_their_rows_in_order,
    text_that_outgrows_its_page_is_resumed,
    a_limit_stops_the_scan_early,
    many_chunks_are_stored_as_one,
    queries_at_once_are_right_and_return_their_memory,
);

fn filters_keep_their_rows_in_order(devices: Devices) {
    let strategy = (Setting::strategy(devices), common::rows(), prop::sample::select(&[0, 1, 50, 100]), any::<bool>());
    check(32, strategy, |(setting, rows, percent, encodes)| {
        let row = |row: u64| {
            let (draw, text) = (scramble(row), format!("é{}", scramble(row) % 97).repeat(row as usize % 3));
            (
                (draw % 100) as i32 - 1_000_000,
                (draw % 7 > 0).then_some(text),
                (!row.is_multiple_of(5)).then_some(draw % 2 == 0),
                i128::from(draw) << 40,
            )
        };
        let all = Vec::from_iter((0..rows as u64).map(row));
        let table = Table::new([
            ("draw", Column::new(all.iter().map(|row| row.0))),
            ("text", Column::nullable(all.iter().map(|row| row.1.clone()))),
            ("truth", Column::nullable(all.iter().map(|row| row.2))),
            ("wide", Column::new(all.iter().map(|row| row.3))),
        ]);
        let query =
            Query::scan(&setting.table(&table.unwrap(), encodes)).filter(column("draw").less(percent - 1_000_000));
        let result = setting.run(&query.unwrap()).unwrap().value;
        let kept = || all.iter().filter(|row| row.0 < percent - 1_000_000);
        assert!(result.to_vec("draw").unwrap().into_iter().eq(kept().map(|row| Some(row.0))));
        assert!(result.to_vec("text").unwrap().into_iter().eq(kept().map(|row| row.1.clone())));
        assert!(result.to_vec("truth").unwrap().into_iter().eq(kept().map(|row| row.2)));
        assert!(result.to_vec("wide").unwrap().into_iter().eq(kept().map(|row| Some(row.3))));
    });
}

fn text_that_outgrows_its_page_is_resumed(devices: Devices) {
    let (table, long) = (Table::new([("n", Column::new(0..3000))]).unwrap(), "long ".repeat(100));
    let text = Expression::case([((column("n") % 3).equal(0), long.as_str())], "short");
    let result = answer(devices, &table, |query| query.project([("text", text.clone())])).unwrap();
    assert_eq!(result.value.to_vec::<String>("text").unwrap(), texts(&[&long, "short", "short"].repeat(1000)));
    assert_eq!(rows_in(&result.report, "pipeline"), 3000);
}

fn a_limit_stops_the_scan_early(devices: Devices) {
    let table = Table::new([("n", Column::new(0..1_000_000))]).unwrap();
    let some = |offset, count| {
        answer(devices, &table, |query| Ok(query.filter((column("n") % 10).equal(3))?.offset(offset).limit(count)))
    };
    let first = some(2, 3).unwrap();
    assert_eq!(first.value.to_vec("n").unwrap(), [23, 33, 43].map(Some));
    assert_eq!(rows_in(&first.report, "pipeline"), 1 << 16);
    assert_eq!(some(99_999, 5).unwrap().value.to_vec("n").unwrap(), [Some(999_993)]);
    assert_eq!([some(100_000, 5), some(0, 0)].map(|outcome| outcome.unwrap().value.rows()), [0, 0]);
}

fn queries_at_once_are_right_and_return_their_memory(devices: Devices) {
    let (runtime, cancel) = (Runtime::new().unwrap(), Cancel::default());
    let table = Table::new([("n", Column::new((0..20_000i64).map(|n| n * 1_000_003)))]).unwrap();
    let run = |index: i64| {
        let execution = Execution::on(devices).cancel_with(if index == 5 { cancel.clone() } else { Cancel::default() });
        let shares = Query::scan(&table).group([column("n")], [("share", Aggregate::sum(literal(120i64) / index))])?;
        shares
            .aggregate([("all", Aggregate::sum(column("share")))])?
            .run(&runtime, &execution)?
            .value
            .to_vec::<i64>("all")
    };
    cancel.cancel();
    let outcomes = std::thread::scope(|scope| {
        Vec::from_iter((0..16).map(|index| scope.spawn(move || run(index))))
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect::<Vec<_>>()
    });
    for (index, outcome) in (0..).zip(outcomes) {
        match index {
            0 => assert_eq!(outcome, Err(Error::Evaluation("`120 / 0` divides by zero".to_owned()))),
            5 => assert_eq!(outcome, Err(Error::Cancelled)),
            _ => assert_eq!(outcome, Ok(vec![Some(120 / index * 20_000)])),
        }
    }
    let on_gpus = runtime.open_gpus().map(|gpu| Placement::device(gpu.ordinal()));
    for placement in on_gpus.chain([Placement::pageable(), Placement::pinned()]) {
        assert_eq!(runtime.pool(&placement).unwrap().usage().current, 0, "{placement:?}");
    }
}

#[test]
fn encodings_are_narrow_and_statistics_exact() {
    let table = Table::new([
        (
            "price",
            Column::nullable((0..1000i128).map(|n| (n > 2).then_some(1_000_000 + n / 4)))
                .with_type(Type::decimal(15, 2))
                .unwrap(),
        ),
        ("mode", Column::new((0..1000).map(|n| ["AIR", "RAIL", "SHIP"][n % 3]))),
    ]);
    let stored = table.unwrap().store(&RUNTIME, &Storage::new(Placement::pageable()).chunks(5)).unwrap();
    // A byte for each price and each code, and the validity of the one chunk that has nulls.
    assert_eq!(stored.bytes(), 1000 + 1000 + 25);
    let (prices, modes) = (stored.statistics(0), stored.statistics(1));
    assert_eq!((prices.range(), prices.nulls(), modes.distinct()), (1_000_000..=1_000_249, 3, 3));
    assert_eq!(stored.slice(2..4).unwrap().to_vec::<i128>("price").unwrap(), [None, Some(1_000_000)]);
    let misread = stored.to_vec::<i32>("price").unwrap_err();
    assert_eq!(misread, Error::Invalid("`price` holds Decimal(15, 2), which cannot be read as Int32".to_owned()));
}

#[test]
fn every_arrow_type_comes_back_as_it_went_in() {
    let mut lists = ListBuilder::new(Int32Builder::new());
    lists.extend([Some(vec![Some(0)]), Some(vec![Some(1), None]), None, Some(vec![])]);
    let arrays: [ArrayRef; 11] = [
        Arc::new(Int8Array::from(vec![9, 3, 2, 1])),
        Arc::new(NullArray::new(4)),
        Arc::new(BooleanArray::from(vec![Some(true), None, Some(false), Some(true)])),
        Arc::new(Float32Array::from(vec![0.0, -0.0, f32::NAN, 1.5])),
        Arc::new(
            Decimal64Array::from(vec![None, Some(-7), Some(1 << 40), None]).with_precision_and_scale(18, 3).unwrap(),
        ),
        Arc::new(TimestampSecondArray::from(vec![1, -2, 3, 4]).with_timezone("+02:00")),
        Arc::new(LargeStringArray::from(vec![Some("skipped"), Some("é"), None, Some("")])),
        Arc::new(StringViewArray::from(vec!["", "longer than twelve bytes", "a", "b"])),
        Arc::new(FixedSizeBinaryArray::try_from_iter([[1u8, 2], [3, 4], [5, 6], [7, 8]].into_iter()).unwrap()),
        Arc::new(Date64Array::from(vec![1, 2, 3, 4])),
        Arc::new(lists.finish()),
    ];
    let batch =
        RecordBatch::try_from_iter(arrays.into_iter().enumerate().map(|(index, array)| (format!("c{index}"), array)));
    let batch = batch.unwrap().slice(1, 3);
    let table = Table::from_arrow(&*batch.schema(), &[batch.clone(), batch.clone()]).unwrap();
    assert_eq!(table.to_arrow(&*batch.schema()).unwrap(), [batch.clone(), batch.clone()]);

    let stored = table.store(&RUNTIME, &Storage::new(Placement::pageable())).unwrap();
    let least = Query::scan(&stored).sort([column("c0")]).unwrap().offset(3).limit(1);
    let result = least.run(&RUNTIME, &Execution::on(Devices::Cpu)).unwrap().value;
    assert_eq!(result.to_arrow(&*batch.schema()).unwrap(), [batch.slice(1, 1)]);
}

#[test]
fn plain_arrays_are_shared_and_dictionaries_compared_by_value() {
    let batch = |words: [&str; 2]| {
        let (numbers, words) = (Int64Array::from(vec![1, 2]), DictionaryArray::<Int8Type>::from_iter(words));
        RecordBatch::try_from_iter([("number", Arc::new(numbers) as ArrayRef), ("word", Arc::new(words))]).unwrap()
    };
    let batches = [batch(["x", "y"]), batch(["y", "z"])];
    let table = Table::from_arrow(&*batches[0].schema(), &batches).unwrap();
    let back = table.to_arrow(&table.arrow_schema::<arrow_schema::Schema>().unwrap()).unwrap();
    let address = |batch: &RecordBatch| batch.column(0).to_data().buffers()[0].as_ptr();
    assert_eq!(address(&back[0]), address(&batches[0]));
    let words = Query::scan(&table)
        .project([column("word")])
        .and_then(Query::distinct)
        .unwrap()
        .sort([column("word")])
        .unwrap();
    assert_eq!(
        words.run(&RUNTIME, &Execution::on(Devices::Cpu)).unwrap().value.to_vec("word").unwrap(),
        texts(&["x", "y", "z"])
    );
}

#[test]
fn a_relation_and_a_table_hand_over_their_memory() {
    use crosslane_operators::{Chunk, Relation};
    let values = crosslane_operators::Column::new(vec![0.5f64, 1.5, 2.5]).with_validity(vec![0b101]).unwrap();
    let relation = Relation::from(Chunk::new(vec![300u32, 301, 302], [values]).unwrap());
    let address = relation.chunks()[0].keys().address();
    let table = Table::from(relation);
    let encoded = table.store(&RUNTIME, &Storage::new(Placement::pageable())).unwrap();
    for (table, is_same_memory) in [(table, true), (encoded, false)] {
        let back = table.into_relation::<u32>(&RUNTIME).unwrap();
        assert_eq!(back.chunks()[0].keys().address() == address, is_same_memory);
        assert_eq!(back.keys_to_vec().unwrap(), [300, 301, 302]);
        assert_eq!(back.nullable_values_to_vec::<f64>(0).unwrap(), [Some(0.5), None, Some(2.5)]);
    }
}

fn many_chunks_are_stored_as_one(devices: Devices) {
    let texts = Vec::from_iter((0..5050).map(|row| (!scramble(row).is_multiple_of(3)).then(|| row.to_string())));
    let whole = Table::new([("text", Column::nullable(texts.clone()))]).unwrap();
    let parts = (1..=100u64).map(|part| whole.slice(part * (part - 1) / 2..part * (part + 1) / 2).unwrap());
    let storage = Storage::new(Setting::usual(devices).placements[0].clone());
    let stored = Table::concatenate(parts).unwrap().store(&RUNTIME, &storage).unwrap();
    assert_eq!(stored.statistics(0).nulls(), texts.iter().filter(|text| text.is_none()).count() as u64);
    assert_eq!(stored.to_vec::<String>("text").unwrap(), texts);
}

#[test]
fn ranks_of_many_texts_are_their_places_in_order() {
    let texts = Vec::from_iter((0..300_000).map(|row| format!("{:>20}", scramble(row) % 200_000)));
    let distinct = Vec::from_iter(std::collections::BTreeSet::from_iter(&texts));
    let found = ranks(&Table::new([("text", Column::new(texts.clone()))]).unwrap(), false).unwrap();
    assert!(found.into_iter().map(|rank| distinct[rank as usize]).eq(&texts));
}

#[test]
#[ignore = "needs a GPU"]
fn later_pipelines_compile_beside_the_first() {
    let table =
        Table::new([("key", Column::new((0..9000).map(scramble))), ("value", Column::new(0..9000i64))]).unwrap();
    let query = Query::scan(&table).group([column("key")], [("sum", Aggregate::sum(column("value")))]).unwrap();
    let query = query.sort([column("sum").descending()]).unwrap().project([("twice", column("sum") * 2)]).unwrap();
    let runtime = Runtime::new().unwrap();
    let run = || query.run(&runtime, &Execution::on(Devices::Gpu)).unwrap();
    let first = run();
    assert!(first.value.to_vec::<i64>("twice").unwrap().into_iter().eq((0..9000).rev().map(|sum| Some(2 * sum))));
    assert_eq!(first.report.decisions["compiled_ahead"], "pipeline 3");
    assert_eq!(run().report.decisions.get("compiled_ahead"), None);
}

#[test]
fn runs_of_equal_values_count_once_in_every_chunk() {
    let chunk =
        |first: i64| Table::new([("key", Column::new((first..first + 100_000).map(|row| row / 4 * 9)))]).unwrap();
    let distinct = Table::concatenate([0, 100_000, 200_000].map(chunk)).unwrap().statistics(0).distinct();
    assert!((65_000..85_000).contains(&distinct), "{distinct}");
}
