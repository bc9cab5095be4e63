//! Version plans against a naive planner.

mod common;

use std::collections::BTreeMap;

use common::*;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::*;
use proptest::sample::select;

const PREVIOUS: i32 = -1;
const FINAL: i32 = -2;

/// Each operation's source and version, and the slots.
type Plan = (Vec<[i32; 2]>, u64);

fn naive_plan<K: Key>(records: &[K], writes: &[u8]) -> Plan {
    let mut by_record = BTreeMap::<K, Vec<usize>>::new();
    records.iter().enumerate().for_each(|(operation, &record)| by_record.entry(record).or_default().push(operation));
    let (mut plan, mut slots) = (vec![[0; 2]; records.len()], 0..);
    for operations in by_record.values() {
        let (last_write, mut latest) = (operations.iter().rfind(|&&operation| writes[operation] == 1), PREVIOUS);
        for &operation in operations {
            let source = latest;
            if writes[operation] == 1 {
                latest = if Some(&operation) == last_write { FINAL } else { slots.next().unwrap() };
            }
            plan[operation] = [source, latest];
        }
    }
    (plan, slots.start as u64)
}

fn numbers(plan: &VersionPlan) -> Plan {
    let versions = plan.versions.to_vec().unwrap().into_iter();
    (versions.map(|planned| [planned.source.into(), planned.version.into()]).collect(), plan.slots)
}

fn operations<K: Key, Flag: Value + From<u8>>(setting: &Setting, records: &[K], writes: &[u8]) -> Relation<K> {
    setting
        .relation(records, |rows| vec![Column::new(Vec::from_iter(writes[rows].iter().map(|&flag| Flag::from(flag))))])
}

fn the_plan_of_a_small_epoch(devices: Devices) {
    let (setting, [x, y, z]) = (Setting::usual(devices), [0u32, 1, 2]);
    let input =
        operations::<_, u8>(&setting, &[y, y, z, x, x, y, y, y, x, x, y, z], &[0, 1, 0, 1, 0, 0, 0, 1, 1, 0, 1, 0]);
    let (plan, slots) = numbers(&PlanVersions::new(&input, 3).run(&RUNTIME, &setting.execution).unwrap().value[0]);
    let column = |index: usize| Vec::from_iter(plan.iter().map(|pair| pair[index]));
    assert_eq!(column(0), [PREVIOUS, PREVIOUS, PREVIOUS, PREVIOUS, 0, 1, 1, 1, 0, FINAL, 2, PREVIOUS]);
    assert_eq!(column(1), [PREVIOUS, 1, PREVIOUS, 0, 0, 1, 1, 2, FINAL, FINAL, FINAL, PREVIOUS]);
    assert_eq!(slots, 3);
}

fn plans_of_several_tables<K: Key, Flag: Value + From<u8>>(devices: Devices) {
    // Rare writes leave many tiles between a read and the next one.
    let table = (rows(), Keys::strategy(), select(&[0, 3, 500, 5000, 10_000]));
    check(24, (Setting::strategy(devices), proptest::collection::vec(table, 1..3)), |(setting, tables)| {
        let setting = Setting { execution: setting.execution.clone().gpu_memory(32 << 20), ..setting };
        let setting = if tables[0].0 % 2 == 0 { setting.with_small_tiles() } else { setting };
        let tables = Vec::from_iter(tables.into_iter().map(|(rows, keys, write_rate)| {
            let positive = |key: K| truncate::<K>(key.into() as u64 & u64::MAX >> (65 - 8 * size_of::<K>()));
            let records = Vec::from_iter(keys.generate::<K>(rows, 1).into_iter().map(positive));
            let writes = Vec::from_iter((0..rows as u64).map(|row| u8::from(scramble(!row) % 10_000 < write_rate)));
            let count = records.iter().max().map_or(0, |&highest| highest.into() as u64 + 1);
            // Few sizes of table, since each compiles a sort of its own.
            let count = [1, 1 << 20, u64::MAX].into_iter().find(|&size| size >= count).unwrap();
            (operations::<K, Flag>(&setting, &records, &writes), count, naive_plan(&records, &writes))
        }));
        let first = PlanVersions::new(&tables[0].0, tables[0].1).tuning(setting.tuning.clone());
        let planner = tables[1..].iter().fold(first, |planner, table| planner.table(&table.0, table.1));
        let plans = planner.run(&RUNTIME, &setting.execution).unwrap().value;
        assert!(plans.iter().map(numbers).eq(tables.into_iter().map(|table| table.2)));
    });
}

fn narrow_records(devices: Devices) {
    plans_of_several_tables::<u32, u8>(devices);
}

fn wide_records(devices: Devices) {
    plans_of_several_tables::<i64, u64>(devices);
}

fn a_faulty_operation_is_named(devices: Devices) {
    let setting = Setting::usual(devices);
    for rows in [10, 100_000] {
        for (record, flag, message) in [
            (50, 1, "operation 7 on table 1 names record 50, and the table has 50 records"),
            (-1, 0, "operation 7 on table 1 names record -1"),
            (0, 2, "operation 7 on table 1 is neither a write"),
        ] {
            let (mut records, mut writes) = (Vec::from_iter((0..rows).map(|row| row % 50)), vec![1; rows as usize]);
            let good = operations::<i32, u32>(&setting, &records, &writes);
            (records[7], writes[7]) = (record, flag);
            let bad = operations::<i32, u32>(&setting, &records, &writes);
            let error = PlanVersions::new(&good, 50).table(&bad, 50).run(&RUNTIME, &setting.execution).unwrap_err();
            assert!(error.to_string().contains(message), "{error}");
        }
    }
}

on_all_devices!(the_plan_of_a_small_epoch, narrow_records, wide_records, a_faulty_operation_is_named);

#[test]
fn operations_need_flags_without_nulls() {
    let refusal = |input: Relation<u32>| PlanVersions::new(&input, 9).run(&RUNTIME, &Execution::default()).unwrap_err();
    assert!(refusal(vec![1].into()).to_string().contains("need integers as their first value"));
    let flags = Column::new(vec![1u8, 1]).with_validity(vec![0b01]).unwrap();
    assert!(refusal(Chunk::new(vec![1, 2], [flags]).unwrap().into()).to_string().contains("operation 1 on table 0"));
}

#[test]
#[ignore = "needs a GPU"]
fn a_large_plan_goes_through_windows() {
    for rows in [(1 << 17) - 1, 1 << 17, scaled(1 << 22), scaled((1 << 22) + 1), scaled((1 << 25) + 1)] {
        let records = Keys { pattern: Pattern::Dense, domain: 700_000 }.generate::<u32>(rows, 1);
        let writes = Vec::from_iter((0..rows as u64).map(|row| scramble(row) as u8 % 2));
        let setting = Setting::plain(Execution::on(Devices::Gpu), Placement::device(0));
        let input = operations::<_, u8>(&setting, &records, &writes);
        let plans = PlanVersions::new(&input, 1 << 23).run(&RUNTIME, &setting.execution).unwrap().value;
        assert!(numbers(&plans[0]) == naive_plan(&records, &writes), "{rows} rows");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn beyond_a_gpus_budget_cpus_cut_the_operations() {
    let records = Keys { pattern: Pattern::Dense, domain: 100_000 }.generate::<u32>(400_000, 1);
    let writes = Vec::from_iter((0..400_000).map(|row| scramble(row) as u8 % 2));
    let input = operations::<_, u8>(&Setting::plain(Execution::default(), Placement::pinned()), &records, &writes);
    let planner = PlanVersions::new(&input, 1 << 20);
    let refused = planner.run(&RUNTIME, &Execution::on(Devices::Gpu).gpu_memory(4 << 20));
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
    let helped = Execution::on(Devices::Cpu).phase("plan", Devices::Gpu).gpu_memory(4 << 20);
    assert!(numbers(&planner.run(&RUNTIME, &helped).unwrap().value[0]) == naive_plan(&records, &writes));
}
