//! Merge and the set operations against their definitions.

mod common;

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt::Debug;

use common::*;
use crosslane_operators::SetOperation::*;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::{Chunk, Column, Merge, Relation, SetOperation, Value};
use proptest::prelude::*;
use proptest::sample::select;

on_all_devices!(
    random_merges_are_right,
    every_edge_size_is_right,
    records_merge_by_a_comparator,
    one_run_may_span_tiles_and_morsels,
    the_sides_may_take_turns_of_any_length,
    a_comparator_sees_only_real_keys,
    disorder_gives_only_real_rows,
    the_right_may_have_any_values_if_none_of_its_rows_is_kept,
);

const OPERATIONS: [Option<SetOperation>; 5] =
    [None, Some(Intersection), Some(Union), Some(Difference), Some(SymmetricDifference)];

fn reference<K: Value>(
    [mut left, mut right]: [&[(K, u64)]; 2],
    order: impl Fn(&K, &K) -> Ordering,
    operation: Option<SetOperation>,
) -> Vec<(K, u64)> {
    let mut all = Vec::new();
    while let Some(key) = left.first().into_iter().chain(right.first()).map(|row| row.0).min_by(&order) {
        let [m, n] = [left, right].map(|rows| rows.iter().take_while(|row| order(&row.0, &key).is_eq()).count());
        let pairs = m.min(n);
        let (of_left, of_right) = match operation {
            None => (0..m, 0..n),
            Some(Intersection) => (0..pairs, 0..0),
            Some(Union) => (0..m, pairs..n),
            Some(Difference) => (pairs..m, 0..0),
            Some(SymmetricDifference) => (pairs..m, pairs..n),
        };
        all.extend(left[of_left].iter().chain(&right[of_right]));
        (left, right) = (&left[m..], &right[n..]);
    }
    all
}

/// No row of one side has the values of another row.
fn sides<K: Value>(keys: [Vec<K>; 2], values: Values, setting: &Setting) -> [Relation<K>; 2] {
    [0, 1].map(|side| {
        setting.relation(&keys[side], |rows| values.columns(rows.start + (side << 20)..rows.end + (side << 20)))
    })
}

#[derive(Clone, Debug)]
struct Case {
    keys: Keys,
    rows: [usize; 2],
    values: Values,
    operation: Option<SetOperation>,
    setting: Setting,
}

impl Case {
    fn strategy(devices: Devices) -> impl Strategy<Value = Self> {
        (Keys::strategy(), [rows(), rows()], Values::strategy(), select(&OPERATIONS), Setting::strategy(devices))
            .prop_map(|(keys, rows, values, operation, setting)| Self {
                keys,
                rows,
                values,
                operation,
                setting: setting.with_room_for(values),
            })
    }

    fn assert<K: Value + Debug>(
        &self,
        order: impl Fn(&K, &K) -> Ordering,
        merge: impl for<'a> Fn(&'a Relation<K>, &'a Relation<K>) -> Merge<'a, Relation<K>>,
    ) {
        let mut keys = [0, 1].map(|side| self.keys.generate(self.rows[side], side as u64));
        keys.iter_mut().for_each(|keys| keys.sort_by(&order));
        let ([left, right], Setting { execution, tuning, .. }) =
            (&sides(keys, self.values, &self.setting), &self.setting);
        let merge = self.operation.into_iter().fold(merge(left, right), Merge::operation).tuning(tuning.clone());
        let expected = reference([&fingerprints(left), &fingerprints(right)], order, self.operation);
        assert_rows(&merge.run(&RUNTIME, execution).unwrap().value, &expected);
        assert_eq!(merge.count(&RUNTIME, execution).unwrap().value, expected.len() as u64);
    }
}

fn assert_numbers<K: Number>(case: &Case) {
    case.assert(K::order, |left, right| Merge::new(left, right));
}

fn random_merges_are_right(devices: Devices) {
    check(100, (0..6usize, Case::strategy(devices)), |(number, case)| for_number!(assert_numbers, number)(&case));
}

fn every_edge_size_is_right(devices: Devices) {
    for (total, operation) in TILE_EDGES.into_iter().flat_map(|total| OPERATIONS.map(|operation| (total, operation))) {
        for (left, domain) in [(0, 7), (total, 7), (total / 2, 1), (total / 3, 100)] {
            let (keys, setting) =
                (Keys { pattern: Pattern::Dense, domain }, Setting::usual(devices).with_small_tiles());
            assert_numbers::<u32>(&Case {
                keys,
                rows: [left, total - left],
                values: Values::Narrow,
                operation,
                setting,
            });
        }
    }
}

#[test]
fn runs_about_as_long_as_a_vector_are_right() {
    for (domain, operation) in
        [20, 150, 300, 900, 5000].into_iter().flat_map(|domain| OPERATIONS.map(|op| (domain, op)))
    {
        for (number, rows) in (0..6).flat_map(|number| [(number, [5000, 4000]), (number, [300, 5000])]) {
            let (keys, setting) = (Keys { pattern: Pattern::Sparse, domain }, Setting::usual(Devices::Cpu));
            for_number!(assert_numbers, number)(&Case { keys, rows, values: Values::Narrow, operation, setting });
        }
    }
}

fn records_merge_by_a_comparator(devices: Devices) {
    fn run<const BYTES: usize>(case: &Case) {
        let on_gpu = of_records::<BYTES>("Record a, Record b", "head(a) > head(b)");
        case.assert(
            |a, b| head(b).cmp(&head(a)),
            |left, right| Merge::by(left, right, |a, b| head(a) > head(b), Some(&on_gpu)),
        );
    }
    check(24, (0..3usize, Case::strategy(devices)), |(width, case)| {
        [run::<3>, run::<12>, run::<100>][width](&Case {
            setting: case.setting.with_room_for(Values::Several),
            ..case
        });
    });
}

fn one_run_may_span_tiles_and_morsels(devices: Devices) {
    let (left, right) = (Relation::from(vec![7u32; 100_000]), Relation::from(vec![7u32; 60_001]));
    for (operation, rows) in OPERATIONS.into_iter().zip([160_001, 60_001, 100_000, 39_999, 39_999]) {
        let merge = operation.into_iter().fold(Merge::new(&left, &right), Merge::operation);
        for execution in [Execution::on(devices), Execution::on(devices).morsel_rows(9999)] {
            assert_eq!(merge.run(&RUNTIME, &execution).unwrap().value.keys_to_vec().unwrap(), vec![7; rows]);
        }
    }
}

/// A GPU's search for a cut starts where even turns would put it.
fn the_sides_may_take_turns_of_any_length(devices: Devices) {
    let usual = Setting::usual(devices);
    let tunings = [usual.tuning.clone(), usual.clone().with_small_tiles().tuning];
    for turn in [40, 3000, 50_000] {
        let keys =
            [0, 1].map(|side| Vec::from_iter((0..140_000u32).filter(|key| key / turn % 2 == side || key % 97 == 0)));
        let [left, right] = &sides(keys, Values::None, &usual);
        for operation in [None, Some(SymmetricDifference)] {
            let expected = reference([&fingerprints(left), &fingerprints(right)], u32::cmp, operation);
            for tuning in &tunings {
                let merge = operation.into_iter().fold(Merge::new(left, right), Merge::operation);
                assert_rows(&merge.tuning(tuning.clone()).run(&RUNTIME, &usual.execution).unwrap().value, &expected);
            }
        }
    }
}

fn a_comparator_sees_only_real_keys(devices: Devices) {
    let on_gpu = of_words("if (a % 1000 != 7 || b % 1000 != 7) __trap(); return a < b;");
    let is_less = |a: &u32, b: &u32| {
        assert_eq!((a % 1000, b % 1000), (7, 7));
        a < b
    };
    for (rows, operation) in EDGES.into_iter().flat_map(|rows| [(rows as u32, None), (rows as u32, Some(Union))]) {
        let [left, right] =
            [2, 3].map(|step| Relation::from(Vec::from_iter((0..rows).map(|row| row * step * 1000 + 7))));
        let merge = operation.into_iter().fold(Merge::by(&left, &right, is_less, Some(&on_gpu)), Merge::operation);
        let expected = reference([&fingerprints(&left), &fingerprints(&right)], u32::cmp, operation);
        assert_rows(&merge.run(&RUNTIME, &Execution::on(devices)).unwrap().value, &expected);
    }
}

fn disorder_gives_only_real_rows(devices: Devices) {
    check(50, (0..5usize, Case::strategy(devices)), |(order, case)| {
        let [left, right] =
            &sides([0, 1].map(|side| case.keys.generate(case.rows[side] / 4, side as u64)), case.values, &case.setting);
        let merge = match inconsistent_orders().get(order) {
            Some((is_less, on_gpu)) => Merge::by(left, right, *is_less, Some(on_gpu)),
            None => Merge::new(left, right),
        };
        let merge = case
            .operation
            .into_iter()
            .fold(merge, Merge::operation)
            .tuning(case.setting.clone().with_small_tiles().tuning);
        let real: HashSet<_> = fingerprints(left).into_iter().chain(fingerprints(right)).collect();
        let output = merge.run(&RUNTIME, &case.setting.execution).unwrap().value;
        assert!(fingerprints(&output).iter().all(|row| real.contains(row)));
    });
}

#[test]
fn unsorted_plain_keys_give_only_real_rows() {
    fn run<K: Number>(domain: u64, operation: Option<SetOperation>) {
        let (keys, setting) = (Keys { pattern: Pattern::Dense, domain }, Setting::usual(Devices::Cpu));
        let [left, right] = &sides::<K>([keys.generate(9000, 0), keys.generate(4000, 1)], Values::Narrow, &setting);
        let real: HashSet<_> = fingerprints(left).into_iter().chain(fingerprints(right)).map(|row| row.1).collect();
        let merge = operation.into_iter().fold(Merge::new(left, right), Merge::operation);
        assert!(
            fingerprints(&merge.run(&RUNTIME, &setting.execution).unwrap().value)
                .iter()
                .all(|row| real.contains(&row.1))
        );
    }
    for (domain, operation) in [2, 5, 1000].into_iter().flat_map(|domain| OPERATIONS.map(|op| (domain, op))) {
        run::<u32>(domain, operation);
        run::<i64>(domain, operation);
    }
}

#[test]
fn sides_with_different_columns_are_an_error() {
    let left = Relation::from(Chunk::new(vec![1u32], [Column::new(vec![1u32])]).unwrap());
    let error = Merge::new(&left, &Relation::from(vec![1u32])).run(&RUNTIME, &Execution::default()).unwrap_err();
    assert_eq!(error.to_string(), "the left has values of [U32], and the right of []");
}

fn the_right_may_have_any_values_if_none_of_its_rows_is_kept(devices: Devices) {
    check(
        24,
        (Case::strategy(devices), Values::strategy(), select(&[Intersection, Difference])),
        |(case, values, operation)| {
            let mut keys = [0, 1].map(|side| case.keys.generate::<u32>(case.rows[side], side as u64));
            keys.iter_mut().for_each(|keys| keys.sort_unstable());
            let ([left, _], [_, right]) =
                (sides(keys.clone(), case.values, &case.setting), sides(keys, values, &case.setting));
            let found =
                Merge::new(&left, &right).operation(operation).run(&RUNTIME, &case.setting.execution).unwrap().value;
            assert_rows(&found, &reference([&fingerprints(&left), &fingerprints(&right)], u32::cmp, Some(operation)));
        },
    );
}
