//! Sums by key are exact or an error, wherever the morsels and the tiles are cut.

use std::fmt::Debug;

use crosslane_operators::Aggregate::{self, *};
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::{Chunk, Column, Error, OnStream, Reduce, Relation, Result, Scan, Value};
use proptest::prelude::*;
use proptest::sample::select;

use crate::common::*;
use crate::{MODES, Mode, on_all_devices};

on_all_devices!(
    sums_near_the_ends_of_a_type_are_exact_or_an_error,
    an_overflow_is_found_in_any_row,
    floats_add_up_in_64_bits,
    numbers_of_128_bits_have_every_aggregate
);

const INCLUSIVE: Mode = Mode::Scan { is_inclusive: true, is_reversed: false };
const EXCLUSIVE: Mode = Mode::Scan { is_inclusive: false, is_reversed: false };

fn aggregate<V: Value, Out: Value>(
    (keys, values): (&[u32], &[V]),
    aggregate: Aggregate,
    mode: Mode,
    setting: &Setting,
) -> Result<Vec<Out>> {
    let input = setting.relation(keys, |rows| vec![Column::new(values[rows].to_vec())]);
    let (execution, tuning) = (&setting.execution, setting.tuning.clone());
    match mode {
        Mode::Reduce => Reduce::new(&input, aggregate).tuning(tuning).run(&RUNTIME, execution)?.value.values_to_vec(0),
        Mode::Scan { is_inclusive, is_reversed } => {
            let scan = Scan::new(&input, aggregate).inclusive(is_inclusive).reverse(is_reversed).tuning(tuning);
            scan.run(&RUNTIME, execution)?.value.values_to_vec(0)
        }
    }
}

/// Every result, by adding up its own rows.
fn exact_sums(keys: &[u32], mut values: &[i128], mode: Mode) -> Vec<i128> {
    let of_run = |run: &[u32]| {
        let run = values.split_off(..run.len()).unwrap();
        let (total, mut before) = (run.iter().sum::<i128>(), 0);
        let Mode::Scan { is_inclusive, is_reversed } = mode else { return vec![total] };
        let of_row = |&value: &i128| {
            before += value;
            (if is_reversed { total - before } else { before - value }) + if is_inclusive { value } else { 0 }
        };
        run.iter().map(of_row).collect()
    };
    keys.chunk_by(u32::eq).flat_map(of_run).collect()
}

fn overflow<V: Value>() -> Error {
    Error::Overflow(format!("a sum of value column 0 does not fit {:?}", V::TYPE))
}

/// Holds `Sum` and `WideSum` to the reference, and says whether the sums fitted `V`.
fn assert_exact<V, Wide>(keys: &[u32], values: &[i128], mode: Mode, setting: &Setting) -> bool
where
    V: Value + TryFrom<i128, Error: Debug> + PartialEq + Debug,
    Wide: Value + Into<i128>,
{
    let (typed, sums) =
        (Vec::from_iter(values.iter().map(|&value| V::try_from(value).unwrap())), exact_sums(keys, values, mode));
    let wide = aggregate::<V, Wide>((keys, &typed), WideSum, mode, setting).unwrap();
    assert!(wide.into_iter().map(Into::into).eq(sums.iter().copied()));
    let expected: Result<Vec<V>> = sums.into_iter().map(|sum| V::try_from(sum).map_err(|_| overflow::<V>())).collect();
    let found = aggregate::<V, V>((keys, &typed), Sum, mode, setting);
    assert!(found == expected, "{:?}, and not {:?}", found.as_ref().err(), expected.as_ref().err());
    expected.is_ok()
}

fn sums_near_the_ends_of_a_type_are_exact_or_an_error(devices: Devices) {
    let cases = (0..4usize, Keys::strategy(), rows(), select(&MODES), any::<bool>(), Setting::strategy(devices));
    check(80, cases, |(number, keys, rows, mode, is_tame, setting)| {
        let (bits, is_signed) = ([32, 64][number / 2], number % 2 == 0);
        let (keys, largest) = (keys.in_runs::<u32>(rows), (1i128 << (bits - u32::from(is_signed))) - 1);
        let mut values = Vec::new();
        for run in keys.chunk_by(u32::eq) {
            let (first, length) = (values.len(), run.len());
            let random = |row: usize| i128::from(scramble((first + row) as u64)) % largest;
            values.extend((0..length).map(|row| match (is_tame, is_signed) {
                (false, _) => random(row) - if is_signed { largest / 2 } else { 0 },
                (true, false) => random(row) / length as i128,
                // The run's total is small, but for a reduce it passes the type's range on the way.
                (true, true) if mode == Mode::Reduce => largest * (length as i128 - 1 - 2 * row as i128).signum(),
                // From either end the sums swing between both ends of the range, so those of a part overflow.
                (true, true) if row < length / 4 * 4 && length % 4 == 0 => largest * [1, -1, -1, 1][row % 4],
                (true, true) => random(row) / length as i128,
            }));
        }
        let assert =
            [assert_exact::<i32, i64>, assert_exact::<u32, i64>, assert_exact::<i64, i128>, assert_exact::<u64, i128>];
        assert!(assert[number](&keys, &values, mode, &setting) || !is_tame);
    });
}

/// Two large values lie side by side, at every kind of edge of a run, a thread's rows, a tile and a morsel.
fn an_overflow_is_found_in_any_row(devices: Devices) {
    const ROWS: usize = 1100;
    let mut setting = Setting::usual(devices).with_small_tiles();
    setting.execution = setting.execution.morsel_rows(512);
    for (run_rows, mode) in [3, 300, ROWS].into_iter().flat_map(|rows| MODES.map(|mode| (rows, mode))) {
        let keys = Vec::from_iter((0..ROWS).map(|row| (row / run_rows) as u32));
        for row in [0, 1, 2, 3, 255, 256, 298, 299, 300, 510, 511, 512, 1023, ROWS - 2] {
            let mut values = vec![0; ROWS];
            values[row..row + 2].fill(2_000_000_000);
            assert_exact::<i32, i64>(&keys, &values, mode, &setting);
        }
    }
    let three = (&[1; 3][..], &[2_000_000_000; 3][..]);
    assert_eq!(aggregate::<i32, i32>(three, Sum, Mode::Reduce, &setting), Err(overflow::<i32>()));
    assert_eq!(aggregate::<i32, i64>(three, WideSum, Mode::Reduce, &setting), Ok(vec![6_000_000_000]));
    assert_eq!(aggregate::<i32, i32>(three, WrappingSum, Mode::Reduce, &setting), Ok(vec![1_705_032_704]));
}

fn floats_add_up_in_64_bits(devices: Devices) {
    let rows = scaled(400_000);
    let (keys, mut values) = (vec![0; rows], vec![1f32; rows]);
    // In 32 bits the ones between these two would all be lost.
    (values[0], values[rows / 2]) = (1e12, -1e12);
    let mut setting = Setting::usual(devices);
    setting.execution = setting.execution.morsel_rows(rows as u64 / 7);
    let (input, expected) = ((&keys[..], &values[..]), rows as f32 - 2.0);
    for sum in [Sum, WrappingSum] {
        assert_eq!(aggregate(input, sum, Mode::Reduce, &setting), Ok(vec![expected]));
        let sums = aggregate::<f32, f32>(input, sum, INCLUSIVE, &setting).unwrap();
        assert!((rows / 2..rows).all(|row| sums[row] == row as f32 - 1.0));
    }
    assert_eq!(aggregate(input, WideSum, Mode::Reduce, &setting), Ok(vec![f64::from(expected)]));

    let largest = (&[0; 2][..], &[f32::MAX; 2][..]);
    assert_eq!(aggregate::<f32, f32>(largest, Sum, Mode::Reduce, &setting), Err(overflow::<f32>()));
    assert_eq!(aggregate(largest, WrappingSum, Mode::Reduce, &setting), Ok(vec![f32::INFINITY]));
    assert_eq!(aggregate((&[0; 2], &[f32::INFINITY, 1.0]), Sum, Mode::Reduce, &setting), Ok(vec![f32::INFINITY]));
}

fn numbers_of_128_bits_have_every_aggregate(devices: Devices) {
    let (max, min) = (i128::MAX, i128::MIN);
    let input = (&[1, 1, 1, 1, 2, 2][..], &[max, max, -max, -7, -1, 1 << 70][..]);
    for morsel_rows in [1, 3, 6] {
        let setting = Setting { execution: Execution::on(devices).morsel_rows(morsel_rows), ..Setting::usual(devices) };
        let of = |fold, mode| aggregate::<i128, i128>(input, fold, mode, &setting);
        assert_eq!(of(Sum, Mode::Reduce), Ok(vec![max - 7, (1 << 70) - 1]));
        assert_eq!(of(WideSum, INCLUSIVE), Err(overflow::<i128>()));
        assert_eq!(of(WrappingSum, EXCLUSIVE), Ok(vec![0, max, -2, max, 0, -1]));
        assert_eq!(of(Min, Mode::Reduce), Ok(vec![-max, -1]));
        assert_eq!(of(Max, EXCLUSIVE), Ok(vec![min, max, max, max, min, -1]));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_queued_sum_that_overflows_fails_the_downloads_that_depend_on_it() -> Result<()> {
    let gpu = RUNTIME.gpu(0)?;
    let on = &mut OnStream::new(&RUNTIME, gpu, &gpu.stream("test")?);
    let wide = Column::new(vec![5i128, -9, 1 << 70]).with_validity(vec![0b101])?;
    let input = on.upload(Relation::from(Chunk::new(vec![1u32; 3], [wide, Column::new(vec![i32::MAX; 3])])?))?;

    let sums = Reduce::new(&input, Sum).queue(on)?;
    let later = Reduce::new(&sums, Max).queue(on)?;
    let expected = Error::Overflow("a sum of value column 1 does not fit I32".to_owned());
    assert_eq!(on.download(&later)?.wait().unwrap_err(), expected);

    let (sums, least) = (Reduce::new(&input, WideSum).queue(on)?, Reduce::new(&input, Min).queue(on)?);
    let sums = on.download(&sums)?.wait()?;
    assert_eq!(sums.values_to_vec::<i128>(0)?, [5 + (1 << 70)]);
    assert_eq!(sums.values_to_vec::<i64>(1)?, [3 * i64::from(i32::MAX)]);
    assert_eq!(on.download(&least)?.wait()?.values_to_vec::<i128>(0)?, [5]);
    Ok(())
}
