//! Every kind of join, by every algorithm and scheme, against a naive one.

mod common;

use std::collections::{BTreeMap, BTreeSet};

use common::*;
use crosslane_operators::runtime::memory::{Memory, Placement};
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::*;
use proptest::prelude::*;
use proptest::sample::select;

on_all_devices!(
    random_joins_are_right,
    every_edge_size_is_right,
    heavy_keys_are_right,
    a_radix_join_takes_the_batches_of_another,
    many_values_move_with_their_keys,
    a_partition_with_no_build_rows_matches_nothing,
    a_perfect_table_is_right_or_refused,
    batches_are_bounded_and_complete,
    a_result_that_cannot_fit_is_refused_with_its_size,
    values_are_fetched_a_row_at_a_time,
    one_table_serves_many_joins,
    a_side_declared_sorted_is_checked_and_not_sorted,
);

const METHODS: [(JoinAlgorithm, JoinScheme); 6] = [
    (JoinAlgorithm::Auto, JoinScheme::Auto),
    (JoinAlgorithm::Radix, JoinScheme::Linear),
    (JoinAlgorithm::Radix, JoinScheme::Chaining),
    (JoinAlgorithm::Hash, JoinScheme::Linear),
    (JoinAlgorithm::Hash, JoinScheme::Chaining),
    (JoinAlgorithm::SortMerge, JoinScheme::Auto),
];

type Sides<K> = [Relation<K>; 2];

fn sides<K: Key>(keys: [&[K]; 2], values: [Values; 2], setting: &Setting) -> Sides<K> {
    [0, 1].map(|side| setting.relation(keys[side], |rows| values[side].columns(rows)))
}

/// Checks the count, the sums, and the rows.
#[track_caller]
fn assert_join<K: Key + std::fmt::Debug>(join: Join<Relation<K>>, sides: &Sides<K>, kind: JoinKind, setting: &Setting) {
    let (join, execution) = (join.kind(kind).tuning(setting.tuning.clone()), &setting.execution);
    let expected = naive_join(sides, kind);
    assert_eq!(join.count(&RUNTIME, execution).unwrap().value, expected.len() as u64, "{kind:?}");
    for side in [Side::Left, Side::Right].into_iter().take(sides_in(kind)) {
        // The first column holds each row's position.
        if !sides[side as usize].value_types().is_empty() {
            let sum = expected.iter().filter_map(|pair| Some(pair[side as usize]? as i128)).reduce(|a, b| a + b);
            let found = join.sum(side, 0, &RUNTIME, execution).unwrap().value;
            assert_eq!((found.rows, found.sum), (expected.len() as u64, sum), "{kind:?}, sum of {side:?}");
        }
    }
    assert_joined(&join.run(&RUNTIME, execution).unwrap().value, sides, kind, false);
}

fn distinct<K: Key>(keys: Vec<K>) -> Vec<K> {
    let mut seen = BTreeSet::new();
    keys.into_iter().filter(|&key| seen.insert(key)).collect()
}

fn random_joins_are_right(devices: Devices) {
    type Case = (JoinKind, (JoinAlgorithm, JoinScheme), Option<Side>, [Values; 2], (bool, bool, bool));
    fn run<K: Key + std::fmt::Debug>(keys: Keys, rows: [usize; 2], case: Case, setting: &Setting) {
        let (kind, (algorithm, scheme), build, values, (is_left_unique, is_sorted, wants_pairs)) = case;
        let (mut left, mut right) = (keys.generate::<K>(rows[0], 1), keys.generate::<K>(rows[1], 2));
        left = if is_left_unique { distinct(left) } else { left };
        let mut copies = BTreeMap::new();
        left.iter().for_each(|&key| *copies.entry(key).or_insert(0) += 1);
        let mut pairs = 0u64;
        right.retain(|key| (pairs += copies.get(key).unwrap_or(&0), pairs <= 150_000).1);
        [&mut left, &mut right].into_iter().filter(|_| is_sorted).for_each(|keys| keys.sort_unstable());

        let sides = sides([&left, &right], values, setting);
        let join =
            || build.into_iter().fold(Join::new(&sides[0], &sides[1]).algorithm(algorithm).scheme(scheme), Join::build);
        if wants_pairs {
            let join = join().kind(kind).positions(true).result_memory(Placement::pageable());
            return assert_joined(&join.run(&RUNTIME, &setting.execution).unwrap().value, &sides, kind, true);
        }
        assert_join(join().result_memory(Placement::pageable()), &sides, kind, setting);
    }
    let values = || select(&[Values::None, Values::Narrow, Values::Narrow, Values::Wide, Values::Several]);
    let flags = (any::<bool>(), prop::bool::weighted(0.2), prop::bool::weighted(0.2));
    let case = (
        select(&KINDS),
        select(&METHODS),
        select(&[None, Some(Side::Left), Some(Side::Right)]),
        [values(), values()],
        flags,
    );
    let cases = (0..4usize, Keys::strategy(), [rows(), rows()], case, Setting::strategy(devices));
    check(if devices == Devices::Cpu { 150 } else { 60 }, cases, |(key, keys, rows, case, mut setting)| {
        let is_wide = case.3.iter().any(|values| matches!(values, Values::Several));
        setting = setting.with_room_for(if is_wide { Values::Several } else { Values::None });
        setting.execution =
            if devices == Devices::CpuAndGpu { setting.execution.phase("write", devices) } else { setting.execution };
        let rows = rows.map(|rows| rows / if is_wide { 8 } else { 1 });
        [run::<u32>, run::<i32>, run::<u64>, run::<i64>][key](keys, rows, case, &setting);
    });
}

fn every_edge_size_is_right(devices: Devices) {
    let (setting, mut kinds) = (Setting::usual(devices), KINDS.into_iter().cycle());
    for [left, right] in
        [[0, 0], [0, 5], [5, 0], [1, 1], [2047, 2049], [2048, 2048], [4608, 1], [9217, 16_385], [17, 32_769]]
    {
        let keys = [
            Vec::from_iter(0..left),
            Keys { pattern: Pattern::Dense, domain: u64::from(left) + 2 }.generate::<u32>(right as usize, 1),
        ];
        let sides = sides([&keys[0], &keys[1]], [Values::Narrow; 2], &setting);
        for ((algorithm, scheme), kind) in
            METHODS.into_iter().flat_map(|method| [JoinKind::Full, kinds.next().unwrap()].map(|kind| (method, kind)))
        {
            assert_join(Join::new(&sides[0], &sides[1]).algorithm(algorithm).scheme(scheme), &sides, kind, &setting);
        }
        kinds.next();
    }
}

fn heavy_keys_are_right(devices: Devices) {
    let rows = |count| 0..scaled(count) as u32;
    let cases: [[Vec<u32>; 2]; 3] = [
        [rows(150_000).map(|row| row % 2 * row).collect(), vec![0, 0, 1, 2, u32::MAX]],
        [rows(20_000).map(|row| row << 16).collect(), rows(90_000).map(|row| (row % 2 * row % 30_000) << 16).collect()],
        [vec![7; 400], vec![7; 400]],
    ];
    let budgeted = Setting::plain(Execution::on(devices).gpu_memory(4 << 20), Placement::pageable());
    for setting in [Setting::usual(devices)].into_iter().chain((devices == Devices::Gpu).then_some(budgeted)) {
        for (keys, (algorithm, scheme)) in cases.iter().flat_map(|keys| [1, 4, 5].map(|method| (keys, METHODS[method])))
        {
            let sides = sides([&keys[0], &keys[1]], [Values::Narrow; 2], &setting);
            let join = Join::new(&sides[0], &sides[1]).algorithm(algorithm).scheme(scheme).build(Side::Left);
            assert_join(join, &sides, JoinKind::Full, &setting);
        }
    }
}

/// The keys of a batch share some bits of the first join's hash. The second has another seed.
fn a_radix_join_takes_the_batches_of_another(devices: Devices) {
    let setting = Setting { tuning: Tuning::default().radix_bits([4]), ..Setting::usual(devices) };
    let keys = Vec::from_iter((0..60_000).map(scramble));
    let (all, mut batches) = (setting.relation(&keys, |_| Vec::new()), Vec::new());
    let keep = |batch: Chunk<u64>| batch.keys().to_vec().map(|keys| batches.push(keys));
    Join::new(&all, &all).tuning(setting.tuning.clone()).batches(3000, &RUNTIME, &setting.execution, keep).unwrap();
    let sides = sides([&batches[0], &keys], [Values::Narrow; 2], &setting);
    assert_join(Join::new(&sides[0], &sides[1]).build(Side::Left), &sides, JoinKind::Inner, &setting);
}

fn many_values_move_with_their_keys(devices: Devices) {
    let keys = [1, 2].map(|seed| Keys { pattern: Pattern::Sparse, domain: 9000 }.generate::<i64>(12_000, seed));
    for passes in [&[1][..], &[5], &[3, 4], &[2, 1, 2]] {
        let setting = Setting { tuning: Tuning::default().radix_bits(passes), ..Setting::usual(devices) };
        let sides = sides([&keys[0], &keys[1]], [Values::Several; 2], &setting);
        let outcome =
            Join::new(&sides[0], &sides[1]).tuning(setting.tuning.clone()).run(&RUNTIME, &setting.execution).unwrap();
        assert_eq!(outcome.report.decisions["radix_bits"], passes.iter().sum::<u32>().to_string());
        assert_joined(&outcome.value, &sides, JoinKind::Inner, false);
    }
}

fn a_partition_with_no_build_rows_matches_nothing(devices: Devices) {
    let setting = Setting { tuning: Tuning::default().radix_bits([6]), ..Setting::usual(devices) };
    for build in [&[7, 9][..], &[7, 7, 9]] {
        let sides = sides::<u32>([build, &Vec::from_iter(0..5000)], [Values::Narrow; 2], &setting);
        let join = || Join::new(&sides[0], &sides[1]).algorithm(JoinAlgorithm::Radix).build(Side::Left);
        KINDS.into_iter().for_each(|kind| assert_join(join(), &sides, kind, &setting));
    }
}

fn a_perfect_table_is_right_or_refused(devices: Devices) {
    let (setting, probes) =
        (Setting::usual(devices), Vec::from_iter((-40_000..40_000).chain([i64::MIN, i64::MAX, 1 << 32])));
    let dense = Vec::from_iter((0..20_000).map(|row| row * 7919 % 20_000 * 3 - 30_001));
    for algorithm in [JoinAlgorithm::Radix, JoinAlgorithm::Hash] {
        let with_key =
            |extra: &[i64]| sides([&probes, &[&dense, extra].concat()], [Values::Narrow, Values::Wide], &setting);
        let perfect = |sides| perfect_join(sides, algorithm);
        let all = [&[][..], &[dense[9]], &[200_000]].map(with_key);
        KINDS.into_iter().for_each(|kind| assert_join(perfect(&all[0]), &all[0], kind, &setting));
        assert_join(perfect(&all[1]), &all[1], JoinKind::Full, &setting);
        for kind in [JoinKind::Inner, JoinKind::Anti] {
            let error = perfect(&all[2]).kind(kind).count(&RUNTIME, &setting.execution).unwrap_err();
            assert!(matches!(&error, Error::Invalid(text) if text.contains("needs dense keys")), "{error}");
        }
    }
}

#[test]
fn a_perfect_table_is_built_from_the_side_that_it_holds_for() {
    let setting = Setting::usual(Devices::Cpu);
    let (dense, sparse) = (Vec::from_iter(0..9000), Vec::from_iter((0..3000).chain([1 << 30])));
    for (keys, built) in [([&dense[..], &sparse], "left"), ([&sparse, &dense], "right")] {
        let sides = sides::<u32>(keys, [Values::Narrow; 2], &setting);
        let join = Join::new(&sides[0], &sides[1]).scheme(JoinScheme::Perfect);
        assert_eq!(join.count(&RUNTIME, &setting.execution).unwrap().report.decisions["build"], built);
        assert_join(join, &sides, JoinKind::Full, &setting);
    }
}

fn perfect_join(sides: &Sides<i64>, algorithm: JoinAlgorithm) -> Join<'_, Relation<i64>> {
    Join::new(&sides[0], &sides[1]).algorithm(algorithm).scheme(JoinScheme::Perfect).build(Side::Right)
}

fn batches_are_bounded_and_complete(devices: Devices) {
    let (setting, keys) = (Setting::usual(devices), Keys { pattern: Pattern::HalfOneKey, domain: 400 });
    let sides =
        sides::<u32>([&keys.generate(500, 1), &keys.generate(600, 2)], [Values::Narrow, Values::Several], &setting);
    let join = Join::new(&sides[0], &sides[1]).kind(JoinKind::Full);
    let mut batches = Vec::new();
    let keep = |batch| {
        batches.push(batch);
        Ok(())
    };
    let rows = join.batches(3000, &RUNTIME, &setting.execution, keep).unwrap().value;
    assert!(batches.iter().all(|batch: &Chunk<u32>| (1..=3000).contains(&batch.len())));
    let joined = Relation::new(batches).unwrap();
    assert_eq!(joined.len(), rows);
    assert_joined(&joined, &sides, JoinKind::Full, false);

    let mut calls = 0;
    let stop = |_| (calls += 1, Err(Error::Cancelled)).1;
    assert_eq!(join.batches(10, &RUNTIME, &setting.execution, stop).unwrap_err(), Error::Cancelled);
    assert_eq!(calls, 1);
    assert!(join.batches(0, &RUNTIME, &setting.execution, |_| Ok(())).is_err());
}

fn a_result_that_cannot_fit_is_refused_with_its_size(devices: Devices) {
    let setting = Setting::usual(devices);
    let sevens = setting.relation(&vec![7u32; 1 << 20], |_| Vec::new());
    let error = Join::new(&sevens, &sevens).run(&RUNTIME, &setting.execution).unwrap_err().to_string();
    assert!(error.contains("1099511627776 rows") && error.contains("batches"), "{error}");
}

/// It takes many probe rows to make up for the copy.
fn values_are_fetched_a_row_at_a_time(devices: Devices) {
    const PROBES: u32 = 1 << 24;
    let setting = Setting::usual(devices);
    let columns = |rows: std::ops::Range<usize>| {
        let numbers = || rows.clone().map(|row| row as i64 - 1000);
        vec![Column::new(Vec::from_iter(numbers())), Column::new(Vec::from_iter(numbers().map(|it| -it as i32)))]
    };
    let left = setting.relation(&Vec::from_iter((0..2000u32).map(|row| row << 13)), columns);
    let right = setting.relation(&Vec::from_iter((0..PROBES).rev()), |_| Vec::new());
    let outcome = Join::new(&left, &right).run(&RUNTIME, &setting.execution).unwrap();
    assert_eq!(outcome.report.decisions["values"], "a row at a time");
    let values =
        outcome.value.values_to_vec::<i64>(0).unwrap().into_iter().zip(outcome.value.values_to_vec::<i32>(1).unwrap());
    let found = BTreeMap::from_iter(outcome.value.keys_to_vec().unwrap().into_iter().zip(values));
    assert!(found.into_iter().eq((0..2000).map(|row| ((row as u32) << 13, (i64::from(row - 1000), 1000 - row)))));
}

fn one_table_serves_many_joins(devices: Devices) {
    let (setting, keys) = (Setting::usual(devices), Keys { pattern: Pattern::Negative, domain: 9000 });
    let on_gpu = [Placement::device(0), Placement::pinned(), Placement::hybrid(0)]
        .into_iter()
        .filter(|_| devices != Devices::Cpu);
    for memory in on_gpu.chain([Placement::pageable()]) {
        for (right, scheme) in [
            (keys.generate(5000, 2), JoinScheme::Chaining),
            (distinct(keys.generate(5000, 2)), JoinScheme::Auto),
            (Vec::new(), JoinScheme::Auto),
        ] {
            let sides = sides::<i32>([&keys.generate(7000, 1), &right], [Values::Narrow; 2], &setting);
            let table = JoinTable::build(&sides[1], scheme, &memory, &RUNTIME, &setting.execution).unwrap().value;
            KINDS.into_iter().for_each(|kind| assert_join(Join::with_table(&sides[0], &table), &sides, kind, &setting));
            let report = Join::with_table(&sides[0], &table).count(&RUNTIME, &setting.execution).unwrap().report;
            assert!(report.phases.iter().all(|phase| phase.name == "probe"));
            let placed = Join::new(&sides[0], &sides[1]).table_memory(memory.clone());
            assert_join(placed, &sides, JoinKind::Left, &setting);
        }
    }
}

fn a_side_declared_sorted_is_checked_and_not_sorted(devices: Devices) {
    let setting = Setting::usual(devices);
    let (rising, falling) = (Vec::from_iter(-3000..3000), Vec::from_iter((-3000..3000).rev()));
    let [sorted, unsorted] = sides::<i32>([&rising, &falling], [Values::Narrow; 2], &setting);
    let run = |right| {
        let join = Join::new(&sorted, right).algorithm(JoinAlgorithm::SortMerge).sorted(Side::Left).sorted(Side::Right);
        join.run(&RUNTIME, &setting.execution)
    };
    let outcome = run(&sorted).unwrap();
    assert_eq!(outcome.value.values_to_vec::<u32>(1).unwrap(), Vec::from_iter(0..6000));
    assert!(outcome.report.phases.iter().all(|phase| phase.name != "sort"));
    assert!(run(&unsorted).unwrap_err().to_string().contains("the right side was declared sorted"));
}

/// A key's copies make a partition longer than one table holds, or so long that no block should take it.
#[test]
#[ignore = "needs a GPU"]
fn a_gpu_matches_partitions_in_shared_memory_unless_a_key_floods_one() {
    let (setting, probes) = (Setting::usual(Devices::Gpu), Vec::from_iter((5..70_000).map(|row| row % 69_000)));
    for (scheme, name) in
        [(JoinScheme::Perfect, "perfect"), (JoinScheme::Linear, "linear"), (JoinScheme::Chaining, "chaining")]
    {
        // The two copies of key 8 come in different rounds.
        for (copies, detail) in [
            (0, ", in shared memory"),
            (12_000, ", in shared memory, with repeated keys"),
            (140_000, ", with repeated keys"),
        ] {
            let build =
                Vec::from_iter((0..9000).chain(std::iter::repeat_n(7, copies)).chain((copies > 0).then_some(8)));
            let sides = sides::<u32>([&build, &probes], [Values::Narrow; 2], &setting);
            let join =
                || Join::new(&sides[0], &sides[1]).algorithm(JoinAlgorithm::Radix).scheme(scheme).build(Side::Left);
            let outcome = join().kind(JoinKind::Full).run(&RUNTIME, &setting.execution).unwrap();
            assert_eq!(outcome.report.decisions["table"], format!("{name}{detail}"));
            assert_joined(&outcome.value, &sides, JoinKind::Full, false);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_probe_side_that_a_gpu_cannot_partition_is_matched_through_a_whole_table() {
    let setting = Setting::plain(Execution::on(Devices::Gpu).gpu_memory(8 << 20), Placement::pinned());
    let [build, probes] = [6000, 300_000]
        .map(|rows| Keys { pattern: Pattern::Sparse, domain: 20_000 }.generate::<u64>(rows, rows as u64));
    for (probes, is_in_shared_memory) in [(&probes[..9000], true), (&probes, false)] {
        let sides = sides([&build, probes], [Values::Narrow; 2], &setting);
        let join =
            Join::new(&sides[0], &sides[1]).algorithm(JoinAlgorithm::Radix).build(Side::Left).kind(JoinKind::Full);
        let outcome = join.run(&RUNTIME, &setting.execution).unwrap();
        assert_eq!(outcome.report.decisions["table"].contains("in shared memory"), is_in_shared_memory);
        assert_joined(&outcome.value, &sides, JoinKind::Full, false);
    }
}

#[test]
fn options_that_cannot_hold_are_errors() {
    let [left, right] = sides::<u32>([&[1], &[1]], [Values::Narrow; 2], &Setting::usual(Devices::Cpu));
    let join = || Join::new(&left, &right);
    assert!(join().algorithm(JoinAlgorithm::SortMerge).scheme(JoinScheme::Linear).check().is_err());
    assert!(join().algorithm(JoinAlgorithm::Radix).table_memory(Placement::pageable()).check().is_err());
    assert!(join().kind(JoinKind::Semi).sum(Side::Right, 0, &RUNTIME, &Execution::on(Devices::Cpu)).is_err());
}

#[test]
#[ignore = "needs a GPU"]
fn rows_land_beside_their_input_and_tables_beyond_the_budget_are_probed_on_the_host() {
    let keys = Vec::from_iter((0..600_000u32).map(|row| row.wrapping_mul(0x9e37_79b9)));
    for (placement, budget) in [(Placement::device(0), 1 << 32), (Placement::pinned(), 4 << 20)] {
        let setting = Setting::plain(Execution::on(Devices::Gpu).gpu_memory(budget), placement.clone());
        let sides = sides([&keys, &keys[1000..]], [Values::Narrow; 2], &setting);
        for algorithm in [JoinAlgorithm::Hash, JoinAlgorithm::SortMerge] {
            let outcome =
                Join::new(&sides[0], &sides[1]).algorithm(algorithm).run(&RUNTIME, &setting.execution).unwrap();
            let memories =
                BTreeSet::from_iter(outcome.value.views().map(|view| view.placement().memory == Memory::Device));
            assert_eq!(memories, BTreeSet::from([placement.memory == Memory::Device]));
            assert!(outcome.report.peak_gpu_bytes <= budget);
            assert_joined(&outcome.value, &sides, JoinKind::Inner, false);
        }
    }
}
