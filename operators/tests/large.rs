//! More rows than 32 bits can count. Keys of one byte, or shared chunks, keep that within 24 GiB.

mod common;

use std::sync::{Arc, Mutex};

use common::*;
use crosslane_operators::runtime::memory::Buffer;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::*;

const ROWS: usize = (1 << 32) + 1000;

/// Each key and the length of its run.
fn runs(relation: &Relation<u8>) -> Vec<(u8, usize)> {
    let mut runs = Vec::<(u8, usize)>::new();
    for run in relation.chunks().iter().flat_map(|chunk| chunk.keys().as_slice().unwrap().chunk_by(u8::eq)) {
        match runs.last_mut() {
            Some((key, length)) if *key == run[0] => *length += run.len(),
            _ => runs.push((run[0], run.len())),
        }
    }
    runs
}

fn relation(runs: &[(u8, usize)]) -> Relation<u8> {
    let mut keys = Vec::with_capacity(runs.iter().map(|run| run.1).sum());
    runs.iter().for_each(|&(key, length)| keys.resize(keys.len() + length, key));
    Relation::from(keys)
}

fn sort_unique_and_merge(devices: Devices) {
    let (execution, less) = (Execution::on(devices), of_bytes("return a < b;"));
    let input = relation(&[(9, 400), (7, ROWS - 500), (3, 100)]);
    let sorted = Sort::by(&input, u8::lt, Some(&less)).run(&RUNTIME, &execution).unwrap().value;
    assert_eq!(runs(&sorted), [(3, 100), (7, ROWS - 500), (9, 400)]);
    drop(input);

    let unique = Unique::by(&sorted, u8::eq, Some(&of_bytes("return a == b;"))).run(&RUNTIME, &execution);
    assert_eq!(unique.unwrap().value.keys_to_vec().unwrap(), [3, 7, 9]);

    let other = relation(&[(7, 20), (8, 5), (9, 401)]);
    let either = Merge::by(&sorted, &other, u8::lt, Some(&less)).operation(SetOperation::SymmetricDifference);
    assert_eq!(runs(&either.run(&RUNTIME, &execution).unwrap().value), [(3, 100), (7, ROWS - 520), (8, 5), (9, 1)]);
    assert_eq!(either.count(&RUNTIME, &execution).unwrap().value, ROWS as u64 - 414);
}

fn partition_and_join(devices: Devices) {
    const LATE: u32 = 1 << 30;
    let (execution, block) = (Execution::on(devices), Arc::<[u32]>::from_iter(0..1 << 24));
    let chunks = (0..256).map(|_| Buffer::shared(block.clone())).chain([vec![LATE, 5].into()]);
    let right = Relation::new(chunks.map(|keys| Chunk::new(keys, []).unwrap())).unwrap();

    let partitioned = Partition::new(&right, 1).run(&RUNTIME, &execution).unwrap().value;
    for (index, first) in [(0, u64::from(LATE)), (1, 5 + (1 << 31))] {
        let parts = || partitioned.partition(index).map(|(chunk, rows)| &chunk.keys().as_slice().unwrap()[rows]);
        assert_eq!(parts().map(<[u32]>::len).sum::<usize>(), (1 << 31) + 1);
        let sum: u64 = parts().map(|keys| keys.iter().map(|&key| u64::from(key)).sum::<u64>()).sum();
        assert_eq!(sum, first + (1 << 31) * ((1 << 23) - 1));
    }
    drop(partitioned);
    RUNTIME.trim();

    let left = Relation::from(vec![5, LATE, LATE + 1]);
    let join = |algorithm| Join::new(&left, &right).algorithm(algorithm);
    assert_eq!(join(JoinAlgorithm::Radix).count(&RUNTIME, &execution).unwrap().value, 258);
    RUNTIME.trim();
    let outer = join(JoinAlgorithm::Auto).kind(JoinKind::Right).count(&RUNTIME, &execution);
    assert_eq!(outer.unwrap().value, (1 << 32) + 2);
    RUNTIME.trim();
    let mut keys = join(JoinAlgorithm::Hash).run(&RUNTIME, &execution).unwrap().value.keys_to_vec().unwrap();
    keys.sort_unstable();
    assert_eq!(keys, [&[5; 257][..], &[LATE]].concat());
}

fn rows_past_32_bits_are_right(devices: Devices) {
    static MEMORY: Mutex<()> = Mutex::new(());
    let _alone = MEMORY.lock();
    for test in [sort_unique_and_merge, partition_and_join] {
        test(devices);
        RUNTIME.trim();
    }
}

#[test]
#[ignore = "needs 24 GiB of memory"]
fn on_cpus() {
    rows_past_32_bits_are_right(Devices::Cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu() {
    rows_past_32_bits_are_right(Devices::Gpu);
}
