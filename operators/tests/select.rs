//! Select and unique against `retain` and `dedup`.

mod common;

use bytemuck::bytes_of;
use common::*;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::{Chunk, Column, Relation, Select, Unique};

on_all_devices!(
    random_uniques_are_right,
    every_edge_size_is_right,
    records_go_by_the_callers_functions,
    wide_values_stay_whole
);

fn assert_unique<K: Number>(keys: Keys, rows: usize, values: Values, setting: &Setting) {
    let input = setting.relation(&keys.in_runs::<K>(rows), |rows| values.columns(rows));
    let mut expected = fingerprints(&input);
    expected.dedup_by(|a, b| bytes_of(&a.0) == bytes_of(&b.0));
    assert_rows(
        &Unique::new(&input).tuning(setting.tuning.clone()).run(&RUNTIME, &setting.execution).unwrap().value,
        &expected,
    );
}

fn random_uniques_are_right(devices: Devices) {
    let cases = (0..6usize, Keys::strategy(), rows(), Values::strategy(), Setting::strategy(devices));
    check(60, cases, |(number, keys, rows, values, setting)| {
        for_number!(assert_unique, number)(keys, rows, values, &setting.with_room_for(values));
    });
}

fn every_edge_size_is_right(devices: Devices) {
    for (rows, domain) in
        TILE_EDGES.into_iter().chain(1023..1027).flat_map(|rows| [(rows, 1), (rows, 7), (rows, 1 << 20)])
    {
        let setting = Setting::usual(devices).with_small_tiles();
        assert_unique::<u64>(Keys { pattern: Pattern::Sparse, domain }, rows, Values::Narrow, &setting);
    }
}

fn records_go_by_the_callers_functions(devices: Devices) {
    fn run<const BYTES: usize>(keys: Keys, rows: usize, values: Values, setting: &Setting) {
        let input = setting.relation::<[u8; BYTES]>(&keys.in_runs(rows), |rows| values.columns(rows));
        let (mut firsts, mut kept) = (fingerprints(&input), fingerprints(&input));

        firsts.dedup_by_key(|row| head(&row.0) / 4);
        let on_gpu = of_records("Record a, Record b", "head(a) / 4 == head(b) / 4");
        let unique = Unique::by(&input, |a, b| head(a) / 4 == head(b) / 4, Some(&on_gpu));
        assert_rows(&unique.run(&RUNTIME, &setting.execution).unwrap().value, &firsts);

        kept.retain(|row| head(&row.0) % 3 == 1);
        let select = Select::by(&input, |key| head(key) % 3 == 1, Some(&of_records("Record a", "head(a) % 3 == 1")));
        assert_rows(&select.run(&RUNTIME, &setting.execution).unwrap().value, &kept);
    }
    let cases = (0..3usize, Keys::strategy(), rows(), Values::strategy(), Setting::strategy(devices));
    check(30, cases, |(width, keys, rows, values, setting)| {
        [run::<3>, run::<12>, run::<100>][width](keys, rows, values, &setting.with_room_for(Values::Several));
    });
}

fn wide_values_stay_whole(devices: Devices) {
    let values = [0u64, 1, 2, 3].map(|row| std::array::from_fn::<_, 32, _>(|word| scramble(32 * row + word as u64)));
    let input = Relation::from(Chunk::new(vec![1u32, 1, 2, 1], [Column::new(values.to_vec())]).unwrap());
    let firsts = Unique::new(&input).run(&RUNTIME, &Execution::on(devices)).unwrap().value;
    assert_eq!(firsts.values_to_vec::<[u64; 32]>(0).unwrap(), [values[0], values[2], values[3]]);
}
