//! The totals of inner joins, against a naive join.

mod common;

use std::collections::BTreeMap;

use common::*;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Execution, Processor, Transfer};
use crosslane_operators::{Chunk, Column, Error, Join, JoinAlgorithm, Key, Relation, Side, Tuning, Value};
use proptest::prop_oneof;
use proptest::sample::select;

on_all_devices!(
    random_joins_match_the_reference,
    every_edge_size_matches_the_reference,
    no_key_is_reserved,
    equal_keys_are_counted_without_listing_their_pairs,
    a_key_that_floods_both_sides_is_left_to_a_probe,
    bitmaps_count_every_copy_of_a_key,
    sums_are_exact_beyond_64_bits,
    a_sum_skips_nulls,
);

/// Placing a phase makes CPUs and GPUs share a radix join even where one kind alone is faster.
fn shared(execution: Execution, devices: Devices) -> Execution {
    if devices == Devices::CpuAndGpu { execution.phase("join", devices) } else { execution }
}

/// Checks the count, and the sum on either side. Values are random, so a wrong pair changes a sum.
fn assert_join<K: Key, V: Value + Into<i128>>(left: &[K], right: &[K], setting: &Setting) {
    let value = |row: usize| truncate::<V>(scramble(row as u64));
    let values = |rows: std::ops::Range<usize>| vec![Column::new(Vec::from_iter(rows.map(value)))];
    let relations = [left, right].map(|keys| setting.relation(keys, values));
    let join = |algorithm| Join::new(&relations[0], &relations[1]).algorithm(algorithm).tuning(setting.tuning.clone());
    for (side, summed, other) in [(Side::Left, left, right), (Side::Right, right, left)] {
        let mut counts = BTreeMap::<K, u64>::new();
        other.iter().for_each(|&key| *counts.entry(key).or_default() += 1);
        let matches = summed.iter().map(|key| counts.get(key).copied().unwrap_or(0));
        let rows: u64 = matches.clone().sum();
        let sum: i128 = matches.enumerate().map(|(row, count)| value(row).into() * i128::from(count)).sum();

        for algorithm in [JoinAlgorithm::Radix, JoinAlgorithm::Hash] {
            let found = join(algorithm).sum(side, 0, &RUNTIME, &setting.execution).unwrap().value;
            assert_eq!((found.rows, found.sum), (rows, (rows > 0).then_some(sum)), "{algorithm:?}, sum of {side:?}");
        }
        let keys_only = setting.relation(other, |_| Vec::new());
        let count =
            Join::new(&keys_only, &relations[usize::from(side == Side::Right)]).count(&RUNTIME, &setting.execution);
        assert_eq!(count.unwrap().value, rows);
    }
}

fn random_joins_match_the_reference(devices: Devices) {
    fn run<K: Key, V: Value + Into<i128>>(keys: Keys, (left, right): (usize, usize), setting: &Setting) {
        assert_join::<K, V>(&keys.generate(left, 1), &keys.generate(right, 2), setting);
    }
    let passes =
        select(vec![None, None, Some(vec![1]), Some(vec![3, 4]), Some(vec![11]), Some(vec![4]), Some(vec![2, 5, 3])]);
    let cases = (0..4, Keys::strategy(), (rows(), rows()), passes, Setting::strategy(devices));
    check(80, cases, |(types, keys, rows, passes, mut setting)| {
        setting.execution = shared(setting.execution, devices);
        setting.tuning = passes.into_iter().fold(setting.tuning, Tuning::radix_bits);
        [run::<u32, u32>, run::<i32, i64>, run::<u64, i32>, run::<i64, u64>][types as usize](keys, rows, &setting);
    });
}

/// Every placement that a whole input can have on these devices, one at a time.
fn plain_settings(devices: Devices) -> Vec<Setting> {
    let on_gpu = (devices != Devices::Cpu).then(|| Placement::device(0));
    on_gpu
        .into_iter()
        .chain([Placement::pageable()])
        .map(|at| Setting::plain(shared(Execution::on(devices), devices), at))
        .collect()
}

fn every_edge_size_matches_the_reference(devices: Devices) {
    let keys = Keys { pattern: Pattern::Sparse, domain: 20_000 };
    for setting in plain_settings(devices) {
        for (left, right) in EDGES.into_iter().zip(EDGES.into_iter().rev()).chain(EDGES.map(|rows| (rows, rows))) {
            assert_join::<u32, u32>(&keys.generate(left, 1), &keys.generate(right, 2), &setting);
        }
    }
}

fn no_key_is_reserved(devices: Devices) {
    fn self_join<K: Key>(keys: [K; 5], devices: Devices) -> [u64; 2] {
        let relation = Relation::from(keys.to_vec());
        let join = |algorithm| Join::new(&relation, &relation).algorithm(algorithm);
        [JoinAlgorithm::Radix, JoinAlgorithm::Hash]
            .map(|algorithm| join(algorithm).count(&RUNTIME, &Execution::on(devices)).unwrap().value)
    }
    assert_eq!(self_join([0, -1, -2, i32::MIN, i32::MAX], devices), [5, 5]);
    assert_eq!(self_join([0, -1, -2, i64::MIN, i64::MAX], devices), [5, 5]);
}

fn equal_keys_are_counted_without_listing_their_pairs(devices: Devices) {
    for setting in plain_settings(devices) {
        for rows in [scaled(50_000), scaled(scaled(1 << 22))] {
            let sevens = setting.relation(&vec![7u32; rows], |_| Vec::new());
            for algorithm in [JoinAlgorithm::Radix, JoinAlgorithm::Hash, JoinAlgorithm::SortMerge] {
                assert_eq!(
                    Join::new(&sevens, &sevens).algorithm(algorithm).count(&RUNTIME, &setting.execution).unwrap().value,
                    (rows as u64).pow(2)
                );
            }
        }
    }
}

/// Tables of counts would read the flood once for each worker that shares it.
fn a_key_that_floods_both_sides_is_left_to_a_probe(devices: Devices) {
    let (setting, rows) = (Setting::usual(devices), 140_000u64);
    let relation =
        |flood: u64| setting.relation(&Vec::from_iter((0..rows).map(|row| row.max(flood - 1) as u32)), |_| Vec::new());
    let (flooded, unique) = (relation(rows / 2), relation(1));
    for bits in [6, 12] {
        let count = |right| {
            let join = Join::new(&flooded, right).tuning(Tuning::default().radix_bits([bits]));
            let outcome = join.count(&RUNTIME, &setting.execution).unwrap();
            (outcome.value, outcome.report.decisions.contains_key("table"))
        };
        assert_eq!([count(&unique), count(&flooded)], [(rows, false), ((rows / 2).pow(2) + rows / 2, true)]);
    }
}

/// One pass of 12 bits asks for bitmaps at any size.
fn bitmaps_count_every_copy_of_a_key(devices: Devices) {
    let setting = Setting { tuning: Tuning::default().radix_bits([12]), ..Setting::usual(devices) };
    let sizes = || prop_oneof![select(vec![1, 16_383, 16_384, 16_385, scaled(700_000)]), rows()];
    check(10, (Keys::strategy(), sizes(), sizes()), |(keys, left, right)| {
        assert_join::<i32, i32>(&keys.generate(left, 1), &keys.generate(right, 2), &setting);
    });
}

fn sums_are_exact_beyond_64_bits(devices: Devices) {
    fn assert_sum<V: Value + Into<i128>>(value: V, devices: Devices) {
        let rows = scaled(100_000);
        let relation = Relation::from(Chunk::new(vec![1u64; rows], [Column::new(vec![value; rows])]).unwrap());
        let found = Join::new(&relation, &relation).sum(Side::Left, 0, &RUNTIME, &Execution::on(devices)).unwrap();
        assert_eq!(found.value.sum, Some(value.into() * (rows as i128).pow(2)));
    }
    assert_sum(u64::MAX, devices);
    assert_sum(i64::MIN, devices);
}

fn a_sum_skips_nulls(devices: Devices) {
    let values = Column::new(vec![10i32, 20, -40]).with_validity(vec![0b101]).unwrap();
    let right = Relation::from(Chunk::new(vec![1u32, 2, 3], [values]).unwrap());
    let sum = |left: Vec<u32>| {
        let found =
            Join::new(&left.into(), &right).sum(Side::Right, 0, &RUNTIME, &Execution::on(devices)).unwrap().value;
        (found.rows, found.sum)
    };
    assert_eq!(sum(vec![1, 2, 3, 3]), (4, Some(-70)));
    assert_eq!(sum(vec![2, 2]), (2, None));
}

#[test]
fn bad_arguments_are_errors() {
    let floats = Relation::from(Chunk::new(vec![1u32], [Column::new(vec![1.0f32])]).unwrap());
    let (join, cpu) = (Join::new(&floats, &floats), Execution::on(Devices::Cpu));
    let message = |outcome: Result<_, Error>| outcome.map(drop).unwrap_err().to_string();
    assert!(message(join.sum(Side::Left, 0, &RUNTIME, &cpu)).contains("not F32"));
    assert!(message(join.sum(Side::Left, 1, &RUNTIME, &cpu)).contains("no value column 1"));
    assert!(join.count(&RUNTIME, &cpu.clone().phase("scan", Devices::Cpu)).is_err());
    assert!(join.tuning(Tuning::default().radix_bits([11, 11])).count(&RUNTIME, &cpu).is_err());
    assert!(Chunk::new(vec![1u32], [Column::new(vec![1u8, 2])]).is_err());
}

fn large_keys() -> [Vec<u32>; 2] {
    [1, 2].map(|seed| Keys { pattern: Pattern::Sparse, domain: 1 << 21 }.generate(scaled(3_000_000), seed))
}

#[test]
#[ignore = "needs a GPU"]
fn every_transfer_gives_the_same_answer() {
    let [left, right] = large_keys();
    let expected = Join::new(&left.clone().into(), &right.clone().into()).count(&RUNTIME, &Execution::on(Devices::Cpu));
    let expected = expected.unwrap().value;
    for (transfer, placement) in [
        (Transfer::Pageable, Placement::pageable()),
        (Transfer::Staged, Placement::pageable()),
        (Transfer::Register, Placement::pageable()),
        (Transfer::Copy, Placement::pinned()),
        (Transfer::Copy, Placement::unified()),
        (Transfer::ZeroCopy, Placement::pinned()),
        (Transfer::ZeroCopy, Placement::unified()),
        (Transfer::Prefetch, Placement::unified()),
        (Transfer::Packed, Placement::pageable()),
        (Transfer::Packed, Placement::pinned()),
    ] {
        let setting = Setting::plain(Execution::on(Devices::Gpu).transfer(transfer), placement);
        let [left, right] = [&left, &right].map(|keys| setting.relation(keys, |_| Vec::new()));
        let outcome = Join::new(&left, &right).count(&RUNTIME, &setting.execution).unwrap();
        assert_eq!((outcome.value, outcome.report.transfers), (expected, vec![transfer]));
        let self_join = |execution| Join::new(&left, &left).count(&RUNTIME, execution).unwrap().value;
        assert_eq!(self_join(&setting.execution), self_join(&Execution::on(Devices::Cpu)));
    }
    let (pageable, copy) = (Relation::from(left), Execution::on(Devices::Gpu).transfer(Transfer::Copy));
    assert!(matches!(Join::new(&pageable, &pageable).count(&RUNTIME, &copy), Err(Error::Unavailable { .. })));
}

#[test]
#[ignore = "needs a GPU"]
fn packed_columns_give_the_same_sum() {
    let left = Relation::from(Vec::from_iter(0..1000u32));
    let (keys, value) =
        (Vec::from_iter((0..scaled(5_000_001) as u32).map(|row| row % 2000)), |row: usize| row as i64 / 3 - 400_000);
    let sum = (0..keys.len()).filter(|&row| keys[row] < 1000).map(|row| i128::from(value(row))).sum();
    let execution = Execution::on(Devices::Gpu).transfer(Transfer::Packed).morsel_rows(1 << 21);
    for placement in [Placement::pinned(), Placement::pageable()] {
        let right = Setting::plain(Execution::default(), placement)
            .relation(&keys, |rows| vec![Column::new(Vec::from_iter(rows.map(value)))]);
        for algorithm in [JoinAlgorithm::Radix, JoinAlgorithm::Hash] {
            let outcome = Join::new(&left, &right).algorithm(algorithm).sum(Side::Right, 0, &RUNTIME, &execution);
            assert_eq!(outcome.unwrap().value.sum, Some(sum), "{algorithm:?}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn phases_run_where_they_are_placed() {
    let [left, right] = large_keys();
    for (names, (first, second)) in [["partition", "join"], ["build", "probe"]]
        .into_iter()
        .flat_map(|names| [(names, (Devices::Cpu, Devices::Gpu)), (names, (Devices::Gpu, Devices::Cpu))])
    {
        let setting =
            Setting::plain(Execution::default().phase(names[0], first).phase(names[1], second), Placement::pinned());
        assert_join::<u32, u32>(&left[..scaled(500_000)], &right[..scaled(500_000)], &setting);
        let distinct = Vec::from_iter((0..left.len() as u32).map(|row| row.wrapping_mul(0x9e37_79b9)));
        let [left, right] = [&distinct, &right].map(|keys| setting.relation(keys, |_| Vec::new()));
        let report = Join::new(&left, &right).count(&RUNTIME, &setting.execution).unwrap().report;
        for (phase, devices) in report.phases.iter().zip([first, second]) {
            assert!(names.contains(&phase.name));
            let rows_on = |is_gpu: bool| -> u64 {
                phase
                    .rows
                    .iter()
                    .filter(|(worker, _)| matches!(worker, Processor::Gpu { .. }) == is_gpu)
                    .map(|it| it.1)
                    .sum()
            };
            // The host finishes the one row of a total.
            assert!(rows_on(devices == Devices::Gpu) >= left.len() && rows_on(devices != Devices::Gpu) <= 1);
        }
    }
}

#[test]
fn auto_takes_the_hash_join_for_a_small_build_side_only() {
    let algorithm = |build_rows, probe_rows| {
        let [build, probe] = [build_rows, probe_rows]
            .map(|rows| Relation::from(Vec::from_iter((0..rows).map(|row| scramble(row) as u32))));
        Join::<Relation<u32>>::new(&build, &probe)
            .count(&RUNTIME, &Execution::on(Devices::Cpu))
            .unwrap()
            .report
            .decisions["algorithm"]
            .clone()
    };
    assert_eq!(
        [algorithm(100, 100), algorithm(50_000, 2_000_000), algorithm(500_000, 1_000_000)],
        ["hash", "hash", "radix"]
    );
}
