//! Partitioning against its definition.

mod common;

use common::*;
use crosslane_operators::runtime::memory::{Memory, Placement};
use crosslane_operators::runtime::schedule::{Devices, Execution, Transfer};
use crosslane_operators::{Key, Partition, Partitioned, Relation, Tuning};
use proptest::prelude::*;
use proptest::sample::select;

on_all_devices!(random_partitions_are_right, every_edge_size_is_right, twenty_bits_are_right, zero_bits_change_nothing);

fn assert_partition<K: Key>(
    keys: &[K],
    values: Values,
    (bits, hashed): (u32, bool),
    setting: &Setting,
) -> Partitioned<K> {
    let input = setting.relation(keys, |rows| values.columns(rows));
    let operator = Partition::new(&input, bits).hashed(hashed).tuning(setting.tuning.clone());
    let output = operator.run(&RUNTIME, &setting.execution).unwrap().value;
    assert_eq!(output.partitions(), 1 << bits);

    let chunks: Vec<_> = output.relation().chunks().iter().map(|chunk| chunk.keys().to_vec().unwrap()).collect();
    let mut ends = vec![0; chunks.len()];
    for partition in 0..output.partitions() {
        for ((keys, end), (_, rows)) in chunks.iter().zip(&mut ends).zip(output.partition(partition)) {
            assert_eq!(std::mem::replace(end, rows.end), rows.start);
            for key in &keys[rows] {
                let low_bits =
                    bytemuck::pod_read_unaligned::<u32>(&bytemuck::bytes_of(key)[..4]) as usize % (1 << bits);
                assert_eq!(output.partition_of(*key), partition);
                assert!(hashed || low_bits == partition);
            }
        }
    }
    assert_eq!(ends, Vec::from_iter(chunks.iter().map(Vec::len)));
    let [mut before, mut after] = [&input, output.relation()].map(fingerprints);
    before.sort_unstable();
    after.sort_unstable();
    assert!(before == after, "rows were lost, made up or mixed");
    output
}

fn random_partitions_are_right(devices: Devices) {
    fn run<K: Key>(keys: Keys, rows: usize, values: Values, radix: (u32, bool), setting: &Setting) {
        assert_partition::<K>(&keys.generate(rows, 1), values, radix, setting);
    }
    let passes =
        select(vec![vec![1], vec![8], vec![11], vec![13], vec![4, 6], vec![8, 8], vec![3, 1, 5], vec![2, 2, 2, 2]]);
    let cases = (
        0..4,
        Keys::strategy(),
        rows(),
        Values::strategy(),
        (passes, any::<bool>(), any::<bool>()),
        Setting::strategy(devices),
    );
    check(80, cases, |(key_type, keys, rows, values, (passes, is_told_passes, hashed), mut setting)| {
        let bits = passes.iter().sum();
        if is_told_passes {
            setting.tuning = setting.tuning.radix_bits(passes);
        }
        if let Values::Several = values {
            setting.execution = setting.execution.gpu_memory(16 << 20);
        }
        [run::<u32>, run::<i32>, run::<u64>, run::<i64>][key_type as usize](
            keys,
            rows,
            values,
            (bits, hashed),
            &setting,
        );
    });
}

fn every_edge_size_is_right(devices: Devices) {
    let mut setting = Setting::plain(Execution::on(devices), Placement::pageable());
    setting.tuning = Tuning::default().radix_bits([2, 3]);
    for rows in EDGES {
        let keys = Keys { pattern: Pattern::Sparse, domain: 1 << 20 };
        assert_partition::<u32>(&keys.generate(rows, 1), Values::Narrow, (5, false), &setting);
        assert_partition::<u64>(&keys.generate(rows, 1), Values::Wide, (5, true), &setting);
    }
}

fn twenty_bits_are_right(devices: Devices) {
    let keys = Keys { pattern: Pattern::Sparse, domain: 1 << 30 }.generate(scaled(1_000_000), 1);
    assert_partition::<u64>(
        &keys,
        Values::Narrow,
        (20, true),
        &Setting::plain(Execution::on(devices), Placement::pageable()),
    );
}

fn zero_bits_change_nothing(devices: Devices) {
    let setting = Setting::plain(Execution::on(devices).morsel_rows(3000), Placement::pageable());
    let keys = Keys { pattern: Pattern::Dense, domain: 1000 }.generate(20_000, 1);
    let output = assert_partition::<u32>(&keys, Values::Narrow, (0, true), &setting);
    assert_eq!(output.relation().keys_to_vec().unwrap(), keys);
    assert_eq!(output.relation().values_to_vec::<u32>(0).unwrap(), Vec::from_iter(0..20_000));
}

#[test]
fn bad_bits_are_errors() {
    let (input, cpu) = (Relation::from(vec![1u32]), Execution::on(Devices::Cpu));
    assert!(Partition::new(&input, 21).run(&RUNTIME, &cpu).is_err());
    assert!(Partition::new(&input, 8).tuning(Tuning::default().radix_bits([4, 3])).run(&RUNTIME, &cpu).is_err());
}

#[test]
#[ignore = "needs a GPU"]
fn results_land_beside_their_input_unless_told_otherwise() {
    let keys = Keys { pattern: Pattern::Sparse, domain: 1 << 30 }.generate::<u32>(scaled(3_000_000), 1);
    let memories = |output: &Partitioned<u32>| {
        Vec::from_iter(output.relation().chunks().iter().map(|chunk| chunk.keys().placement().memory))
    };
    for (transfer, placement) in [
        (Transfer::Staged, Placement::pageable()),
        (Transfer::Pageable, Placement::pageable()),
        (Transfer::Register, Placement::pageable()),
        (Transfer::ZeroCopy, Placement::pinned()),
        (Transfer::Prefetch, Placement::unified()),
        (Transfer::Auto, Placement::device(0)),
    ] {
        let setting = Setting::plain(Execution::on(Devices::Gpu).transfer(transfer), placement.clone());
        let output = assert_partition(&keys, Values::Narrow, (8, false), &setting);
        assert!(memories(&output).iter().all(|&memory| memory == placement.memory));
    }
    let input = Relation::from(keys);
    let output =
        Partition::new(&input, 8).result_memory(Placement::device(0)).run(&RUNTIME, &Execution::on(Devices::Cpu));
    assert!(memories(&output.unwrap().value).iter().all(|&memory| memory == Memory::Device));
}
