//! Reduce and scan against their definitions.

#[path = "../common/mod.rs"]
mod common;
mod sums;

use bytemuck::bytes_of;
use common::*;
use crosslane_operators::Aggregate::{self, *};
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::{Chunk, Column, Reduce, Relation, Scan, Value, ValueType};
use proptest::prelude::*;
use proptest::sample::select;

on_all_devices!(
    random_aggregates_are_right,
    every_edge_size_is_right,
    one_run_may_span_all_morsels,
    a_plain_scan_needs_no_keys
);

trait Summand: Number {
    /// The first and the last in the order.
    const ENDS: [Self; 2];

    /// Floats are small integers, whose sums are exact in any order.
    fn summand(bits: u64) -> Self;
    fn plus(self, other: Self) -> Self;
}

macro_rules! summands {
    ($($number:ty: $ends:expr, $summand:expr, $plus:expr;)+) => {$(
        impl Summand for $number {
            const ENDS: [Self; 2] = $ends;

            fn summand(bits: u64) -> Self {
                $summand(bits)
            }

            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }
        }
    )+};
}
summands! {
    u32: [0, u32::MAX], truncate, u32::wrapping_add;
    u64: [0, u64::MAX], truncate, u64::wrapping_add;
    i32: [i32::MIN, i32::MAX], truncate, i32::wrapping_add;
    i64: [i64::MIN, i64::MAX], truncate, i64::wrapping_add;
    f32: [f32::from_bits(!0), f32::from_bits(!0 >> 1)], |bits| (bits % 17) as f32 - 8.0, |a, b| a + b;
    f64: [f64::from_bits(!0), f64::from_bits(!0 >> 1)], |bits| (bits % 17) as f64 - 8.0, |a, b| a + b;
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Reduce,
    Scan { is_inclusive: bool, is_reversed: bool },
}

const MODES: [Mode; 5] = [
    Mode::Reduce,
    Mode::Scan { is_inclusive: false, is_reversed: false },
    Mode::Scan { is_inclusive: false, is_reversed: true },
    Mode::Scan { is_inclusive: true, is_reversed: false },
    Mode::Scan { is_inclusive: true, is_reversed: true },
];

/// What one run gives.
fn reference<V: Summand>(run: &[Option<V>], aggregate: Aggregate, mode: Mode) -> Vec<Option<V>> {
    let add = |total: Option<V>, &value: &Option<V>| match aggregate {
        Min => total.into_iter().chain(value).min_by(V::order),
        Max => total.into_iter().chain(value).max_by(V::order),
        _ => total.into_iter().chain(value).reduce(V::plus),
    };
    let Mode::Scan { is_inclusive, is_reversed } = mode else { return vec![run.iter().fold(None, add)] };
    let of_nothing = if aggregate == WrappingSum { V::zeroed() } else { V::ENDS[usize::from(aggregate == Min)] };
    let (mut results, mut total) = (run.to_vec(), None);
    for row in (0..run.len()).map(|step| if is_reversed { run.len() - 1 - step } else { step }) {
        let before = total.or(Some(of_nothing));
        total = add(total, &run[row]);
        results[row] = if is_inclusive { total } else { before };
    }
    results
}

#[derive(Clone, Debug)]
struct Case {
    keys: Keys,
    rows: usize,
    aggregate: Aggregate,
    mode: Mode,
    has_nulls: bool,
    setting: Setting,
}

impl Case {
    fn values<V: Summand>(&self) -> Vec<Option<V>> {
        let value = |bits| if self.aggregate == WrappingSum { V::summand(bits) } else { truncate(bits) };
        (0..self.rows as u64)
            .map(|row| {
                (!self.has_nulls || row % 9000 > 6000 && row % 3 > 0 || row % 5000 == 9).then(|| value(scramble(row)))
            })
            .collect()
    }

    /// The first column is of `V`, and the second is of `i32`.
    fn assert<K: Number, V: Summand>(&self) {
        fn column<V: Summand>(values: &[Option<V>]) -> Column {
            let column = Column::new(Vec::from_iter(values.iter().map(|value| value.unwrap_or(V::summand(3)))));
            match values.iter().all(Option::is_some) {
                true => column,
                false => column
                    .with_validity(bitmap(0..values.len(), |row| matches!(values.get(row), Some(Some(_)))))
                    .unwrap(),
            }
        }
        let (keys, first, second) = (self.keys.in_runs::<K>(self.rows), self.values::<V>(), self.values::<i32>());
        let input = self.setting.relation(&keys, |rows| vec![column(&first[rows.clone()]), column(&second[rows])]);
        let runs = Vec::from_iter(keys.chunk_by(|a, b| a.order(b).is_eq()));
        let (execution, tuning) = (&self.setting.execution, self.setting.tuning.clone());
        if let Mode::Scan { is_inclusive, is_reversed } = self.mode {
            let scan = Scan::new(&input, self.aggregate).inclusive(is_inclusive).reverse(is_reversed).tuning(tuning);
            let output = scan.run(&RUNTIME, execution).unwrap().value;
            self.assert_column(&output, 0, &runs, &first);
            self.assert_column(&output, 1, &runs, &second);
        } else {
            let output = Reduce::new(&input, self.aggregate).tuning(tuning).run(&RUNTIME, execution).unwrap().value;
            assert!(output.keys_to_vec().unwrap().iter().map(bytes_of).eq(runs.iter().map(|run| bytes_of(&run[0]))));
            self.assert_column(&output, 0, &runs, &first);
            self.assert_column(&output, 1, &runs, &second);
        }
    }

    fn assert_column<K, V: Summand>(
        &self,
        output: &Relation<impl Value>,
        column: usize,
        runs: &[&[K]],
        mut values: &[Option<V>],
    ) {
        let of_run = |run: &&[K]| reference(values.split_off(..run.len()).unwrap(), self.aggregate, self.mode);
        let expected = Vec::from_iter(runs.iter().flat_map(of_run));
        let found = output.nullable_values_to_vec::<V>(column).unwrap().into_iter();
        assert_eq!(output.len(), expected.len() as u64);
        for (row, (found, expected)) in found.zip(expected).enumerate() {
            assert!(
                found.as_ref().map(bytes_of) == expected.as_ref().map(bytes_of),
                "row {row} of column {column} is {found:?}, not {expected:?}"
            );
        }
    }
}

fn random_aggregates_are_right(devices: Devices) {
    fn run<V: Summand>(case: &Case, has_wide_keys: bool) {
        if has_wide_keys { case.assert::<f64, V>() } else { case.assert::<i32, V>() }
    }
    let cases = (
        0..6usize,
        any::<[bool; 2]>(),
        Keys::strategy(),
        rows(),
        select(&[WrappingSum, Min, Max]),
        select(&MODES),
        Setting::strategy(devices),
    );
    check(120, cases, |(number, [has_wide_keys, has_nulls], keys, rows, aggregate, mode, setting)| {
        for_number!(run, number)(&Case { keys, rows, aggregate, mode, has_nulls, setting }, has_wide_keys);
    });
}

fn every_edge_size_is_right(devices: Devices) {
    for (rows, mode) in TILE_EDGES.into_iter().chain(1023..1026).flat_map(|rows| MODES.map(|mode| (rows, mode))) {
        for keys in [1, 7, 1 << 20].map(|domain| Keys { pattern: Pattern::Sparse, domain }) {
            let setting = Setting::usual(devices).with_small_tiles();
            Case { keys, rows, aggregate: WrappingSum, mode, has_nulls: false, setting }.assert::<u32, u64>();
        }
    }
}

fn one_run_may_span_all_morsels(devices: Devices) {
    let rows = scaled(1 << 24);
    let input = Relation::from(Chunk::new(vec![7u32; rows], [Column::new(vec![1u32; rows])]).unwrap());
    let positions = Scan::new(&input, Sum).run(&RUNTIME, &Execution::on(devices)).unwrap().value;
    assert!(positions.values_to_vec::<u32>(0).unwrap().into_iter().eq(0..rows as u32));
    let total = Reduce::new(&input, Sum).run(&RUNTIME, &Execution::on(devices)).unwrap().value;
    assert_eq!(total.values_to_vec::<u32>(0).unwrap(), [rows as u32]);
}

fn a_plain_scan_needs_no_keys(devices: Devices) {
    check(20, (rows(), any::<bool>(), Setting::strategy(devices)), |(rows, is_reversed, setting)| {
        let ones = |rows: std::ops::Range<usize>| vec![Column::new(vec![1u64; rows.len()])];
        let expected =
            Vec::from_iter((0..rows as u64).map(|row| if is_reversed { rows as u64 - 1 - row } else { row }));
        let (bare, keyed) = (setting.relation(&vec![(); rows], ones), setting.relation(&expected, ones));
        for scanned in [
            Scan::plain(&bare, Sum).reverse(is_reversed).run(&RUNTIME, &setting.execution),
            Scan::plain(&keyed, Sum).reverse(is_reversed).run(&RUNTIME, &setting.execution),
        ] {
            assert!(scanned.unwrap().value.values_to_vec::<u64>(0).unwrap() == expected);
        }
    });
}

#[test]
fn values_that_are_no_numbers_are_an_error() {
    let bytes = Relation::from(Chunk::new(vec![1u32], [Column::new(vec![[1u8; 4]])]).unwrap());
    let error = |input| Reduce::new(input, Sum).run(&RUNTIME, &Execution::default()).unwrap_err().to_string();
    assert!(error(&bytes).contains("value column 0 holds Bytes(4)"));
    assert!(error(&Relation::from(vec![1u32])).contains("no value column"));
}

#[test]
fn a_null_is_never_read_as_a_number() {
    let values = Column::new(vec![4u32, 0]).with_validity(vec![0b01]).unwrap();
    let input = Relation::from(Chunk::new(vec![1u32, 2], [values]).unwrap());
    let sums = Reduce::new(&input, Sum).run(&RUNTIME, &Execution::default()).unwrap().value;
    assert!(sums.values_to_vec::<u32>(0).unwrap_err().to_string().contains("value column 0 is null in row 1"));
    assert_eq!(sums.nullable_values_to_vec::<u32>(0), Ok(vec![Some(4), None]));
}

#[test]
fn a_type_cannot_pass_for_a_number_without_its_alignment() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct Unaligned([u8; 8]);

    impl Value for Unaligned {
        const TYPE: ValueType = ValueType::U64;
    }
    let column = Column::new(vec![Unaligned([1; 8])]);
    assert_eq!((column.value_type(), column.view::<Unaligned>().unwrap().len()), (ValueType::Bytes(8), 1));
}
