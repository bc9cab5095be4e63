//! More rows than 32 bits can count. Keys of one byte keep that within 16 GiB.

mod common;

use common::*;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::{Merge, Relation, SetOperation, Sort, Unique};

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

fn rows_past_32_bits_are_right(devices: Devices) {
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

#[test]
#[ignore = "needs 16 GiB of memory"]
fn on_cpus() {
    rows_past_32_bits_are_right(Devices::Cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu() {
    rows_past_32_bits_are_right(Devices::Gpu);
}
