//! Sorting against the standard library's stable sort.

mod common;

use std::collections::HashSet;

use common::*;
use crosslane_operators::runtime::memory::{Memory, Placement};
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::{Chunk, Column, Relation, Sort, SortAlgorithm};
use proptest::prelude::*;
use proptest::sample::select;

on_all_devices!(
    random_sorts_are_right,
    every_edge_size_is_right,
    keys_that_mislead_a_plan_are_right,
    bit_ranges_order_by_those_bits_alone,
    records_sort_by_a_comparator,
    floats_take_their_total_order,
    descending_ties_keep_their_order,
    a_comparator_sees_only_real_keys,
    an_inconsistent_comparator_gives_only_real_rows,
);

const ALGORITHMS: [SortAlgorithm; 2] = [SortAlgorithm::Radix, SortAlgorithm::Merge];

#[derive(Clone, Copy, Debug, Default)]
struct Options {
    is_descending: bool,
    is_argsort: bool,
    algorithm: SortAlgorithm,
}

fn assert_sort<K: Number>(keys: &[K], values: Values, options: Options, setting: &Setting) {
    let Options { is_descending, is_argsort, algorithm } = options;
    let input = setting.relation(keys, |rows| values.columns(rows));
    let sort = Sort::new(&input).descending(is_descending).argsort(is_argsort).algorithm(algorithm);
    let output = sort.tuning(setting.tuning.clone()).run(&RUNTIME, &setting.execution).unwrap().value;
    // Wide values are the rows' positions.
    let mut expected =
        fingerprints(&if is_argsort { setting.relation(keys, |rows| Values::Wide.columns(rows)) } else { input });
    expected.sort_by(|a, b| if is_descending { b.0.order(&a.0) } else { a.0.order(&b.0) });
    assert_rows(&output, &expected);
}

fn random_sorts_are_right(devices: Devices) {
    fn run<K: Number>(keys: Keys, rows: usize, values: Values, options: Options, setting: &Setting) {
        assert_sort::<K>(&keys.generate(rows, 1), values, options, setting);
    }
    let options = (any::<bool>(), prop::bool::weighted(0.2), select(&ALGORITHMS))
        .prop_map(|(is_descending, is_argsort, algorithm)| Options { is_descending, is_argsort, algorithm });
    let passes = prop::option::weighted(0.3, select(vec![vec![1], vec![9], vec![3, 4]]));
    let cases = (0..6usize, Keys::strategy(), rows(), Values::strategy(), options, passes, Setting::strategy(devices));
    check(120, cases, |(number, keys, rows, values, options, passes, mut setting)| {
        setting.tuning = passes.into_iter().fold(setting.tuning, |tuning, bits| tuning.radix_bits(bits));
        for_number!(run, number)(keys, rows, values, options, &setting.with_room_for(values));
    });
}

fn every_edge_size_is_right(devices: Devices) {
    let (setting, keys) = (Setting::usual(devices).with_small_tiles(), Keys { pattern: Pattern::Sparse, domain: 5000 });
    for rows in TILE_EDGES.into_iter().chain([65_536, 65_537]) {
        for options in ALGORITHMS.map(|algorithm| Options { algorithm, ..Options::default() }) {
            assert_sort::<u32>(&keys.generate(rows, 1), Values::Narrow, options, &setting);
            assert_sort::<f64>(&keys.generate(rows, 1), Values::Wide, options, &setting);
        }
    }
}

#[test]
fn keys_alone_sort_at_every_small_size() {
    let (setting, keys) = (Setting::usual(Devices::Cpu), Keys { pattern: Pattern::Sparse, domain: 200 });
    for rows in 0..300 {
        let options = Options { is_descending: rows % 2 == 1, ..Options::default() };
        assert_sort::<f32>(&keys.generate(rows, 1), Values::None, options, &setting);
        assert_sort::<i64>(&keys.generate(rows, 1), Values::None, options, &setting);
    }
}

/// A radix sort guesses from counts or from a sample how few passes will do.
fn keys_that_mislead_a_plan_are_right(devices: Devices) {
    let shapes: [fn(u64) -> u64; 9] = [
        scramble,
        |row| row,
        |row| !row,
        |_| u64::MAX,
        // Every digit is uniform, and all are the same.
        |row| scramble(row) % 256 * 0x0101_0101_0101_0101,
        |row| scramble(row) & 0xff00_00ff_0000_ff0f,
        |row| scramble(row) >> (row % 64),
        |row| if row % 300 == 0 { 1 << 40 | row } else { scramble(row) },
        |row| scramble(row % 250) << 24 | scramble(row) >> 60,
    ];
    for setting in [Setting::usual(devices), Setting::usual(devices).with_small_tiles()] {
        for (shape, values) in shapes.into_iter().flat_map(|shape| [(shape, Values::Narrow), (shape, Values::None)]) {
            let keys = Vec::from_iter((0..100_000).map(shape));
            assert_sort(&keys, values, Options::default(), &setting);
            let keys = Vec::from_iter(keys.iter().map(|key| (key >> 16) as u32));
            assert_sort(&keys, values, Options::default(), &setting);
        }
    }
}

fn bit_ranges_order_by_those_bits_alone(devices: Devices) {
    let (setting, keys) = (Setting::usual(devices), Keys { pattern: Pattern::Sparse, domain: 1 << 30 });
    let input = setting.relation::<i64>(&keys.generate(70_000, 1), |rows| Values::Narrow.columns(rows));
    for (bits, is_descending) in
        [(0..0, false), (64..64, true), (3..4, true), (5..50, false), (60..64, false), (0..64, true)]
    {
        let rank = |key: i64| ((u128::from((key ^ i64::MIN) as u64) % (1 << bits.end)) >> bits.start) as i128;
        let mut expected = fingerprints(&input);
        expected.sort_by_key(|row| if is_descending { -rank(row.0) } else { rank(row.0) });
        for algorithm in ALGORITHMS {
            let sort = Sort::new(&input).bits(bits.clone()).descending(is_descending).algorithm(algorithm);
            assert_rows(&sort.run(&RUNTIME, &setting.execution).unwrap().value, &expected);
        }
    }
}

fn records_sort_by_a_comparator(devices: Devices) {
    fn run<const BYTES: usize>(keys: Keys, rows: usize, values: Values, is_descending: bool, setting: &Setting) {
        let input = setting.relation::<[u8; BYTES]>(&keys.generate(rows, 1), |rows| values.columns(rows));
        let on_gpu = of_records("Record a, Record b", "head(a) < head(b)");
        let sort = Sort::by(&input, |a, b| head(a) < head(b), Some(&on_gpu)).descending(is_descending);
        let mut expected = fingerprints(&input);
        expected.sort_by_key(|row| if is_descending { !head(&row.0) } else { head(&row.0) });
        assert_rows(&sort.run(&RUNTIME, &setting.execution).unwrap().value, &expected);
    }
    let cases = (0..4usize, Keys::strategy(), rows(), Values::strategy(), any::<bool>(), Setting::strategy(devices));
    check(30, cases, |(width, keys, rows, values, is_descending, setting)| {
        let setting = setting.with_room_for(if width > 1 { Values::Several } else { values });
        [run::<3>, run::<12>, run::<32>, run::<100>][width](keys, rows, values, is_descending, &setting);
    });
}

fn floats_take_their_total_order(devices: Devices) {
    for (copies, algorithm) in
        [1, 20_000].into_iter().flat_map(|copies| ALGORITHMS.map(|algorithm| (copies, algorithm)))
    {
        let input = Relation::from([2.0, -f32::NAN, f32::NEG_INFINITY, f32::NAN, 0.0, -0.0].repeat(copies));
        let sorted = Sort::new(&input).algorithm(algorithm).run(&RUNTIME, &Execution::on(devices)).unwrap().value;
        let expected = [-f32::NAN, f32::NEG_INFINITY, -0.0, 0.0, 2.0, f32::NAN].map(|key| vec![(key, 0); copies]);
        assert_rows(&sorted, &expected.concat());
    }
}

fn descending_ties_keep_their_order(devices: Devices) {
    let input = Relation::from(Chunk::new(vec![5u32, 7, 5, 7], [Column::new(vec![0u32, 1, 2, 3])]).unwrap());
    for algorithm in ALGORITHMS {
        let sorted = Sort::new(&input).descending(true).algorithm(algorithm).run(&RUNTIME, &Execution::on(devices));
        assert_eq!(sorted.unwrap().value.values_to_vec::<u32>(0).unwrap(), [1, 3, 0, 2]);
    }
}

fn a_comparator_sees_only_real_keys(devices: Devices) {
    let on_gpu = of_words("if (a % 1000 != 7 || b % 1000 != 7) __trap(); return a < b;");
    let is_less = |a: &u32, b: &u32| {
        assert_eq!((a % 1000, b % 1000), (7, 7));
        a < b
    };
    for rows in EDGES {
        let mut keys = Vec::from_iter((0..rows as u64).map(|row| scramble(row) as u32 % 9999 * 1000 + 7));
        let sorted =
            Sort::by(&Relation::from(keys.clone()), is_less, Some(&on_gpu)).run(&RUNTIME, &Execution::on(devices));
        keys.sort_unstable();
        assert_eq!(sorted.unwrap().value.keys_to_vec().unwrap(), keys);
    }
}

fn an_inconsistent_comparator_gives_only_real_rows(devices: Devices) {
    let (setting, keys) = (Setting::usual(devices), Keys { pattern: Pattern::Sparse, domain: 500 });
    let input = setting.relation(&keys.generate(30_000, 1), |rows| Values::Several.columns(rows));
    let real: HashSet<_> = fingerprints(&input).into_iter().collect();
    for (is_less, on_gpu) in inconsistent_orders() {
        for execution in [setting.execution.clone(), setting.execution.clone().morsel_rows(7000)] {
            match Sort::by(&input, is_less, Some(&on_gpu)).run(&RUNTIME, &execution) {
                Ok(sorted) => assert!(
                    sorted.value.len() == input.len()
                        && fingerprints(&sorted.value).iter().all(|row| real.contains(row))
                ),
                Err(error) => assert!(error.to_string().contains("total order"), "{error}"),
            }
        }
    }
}

#[test]
fn options_that_cannot_hold_are_errors() {
    let (input, cpu) = (Relation::from(vec![1u32]), Execution::on(Devices::Cpu));
    let by = || Sort::by(&input, |a, b| a < b, None);
    for (sort, message) in [
        (Sort::new(&input).bits(0..33), "not within a key's 0..32"),
        (Sort::new(&input).bits(std::ops::Range { start: 9, end: 8 }), "not within"),
        (by().bits(0..8), "no bit range"),
        (by().algorithm(SortAlgorithm::Radix), "no comparator"),
    ] {
        assert!(sort.check().is_err() && sort.run(&RUNTIME, &cpu).unwrap_err().to_string().contains(message));
    }
    assert!(by().run(&RUNTIME, &Execution::on(Devices::Gpu)).is_err());
    assert!(Chunk::new(vec![1u32, 2], [Column::new(vec![1u32])]).is_err());
}

#[test]
#[ignore = "needs a GPU"]
fn results_land_beside_their_input_unless_told_otherwise() {
    let keys = Keys { pattern: Pattern::Sparse, domain: 1 << 30 }.generate::<u32>(300_000, 1);
    let is_all_in = |output: Relation<u32>, memory| output.views().all(|view| view.placement().memory == memory);
    for placement in [Placement::pageable(), Placement::pinned(), Placement::device(0)] {
        let input = Relation::from(keys.clone()).copy_to(&RUNTIME, &placement).unwrap();
        for execution in [Execution::on(Devices::Cpu), Execution::on(Devices::Gpu).morsel_rows(100_000)] {
            assert!(is_all_in(Sort::new(&input).run(&RUNTIME, &execution).unwrap().value, placement.memory));
            let elsewhere = Sort::new(&input).result_memory(Placement::unified()).run(&RUNTIME, &execution);
            assert!(is_all_in(elsewhere.unwrap().value, Memory::Unified));
        }
    }
}
