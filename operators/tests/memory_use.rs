//! Scratch and budgets, checked against the pools' own peaks. Each test has a runtime of its own.

mod common;

use common::{is_instrumented, scaled};
use crosslane_operators::runtime::Runtime;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Execution};
use crosslane_operators::{Chunk, Column, Error, Join, JoinAlgorithm, JoinKind, Relation, Side, Sort};

fn pairs(runtime: &Runtime, keys: impl Iterator<Item = u32>, placement: &Placement) -> Relation<u32> {
    let keys = Vec::from_iter(keys);
    let values = Column::new(Vec::from_iter(0..keys.len() as u32));
    Relation::from(Chunk::new(keys, [values]).unwrap()).copy_to(runtime, placement).unwrap()
}

/// These keys are sorted, so `auto` would merge them and need no memory.
fn radix<'a>(left: &'a Relation<u32>, right: &'a Relation<u32>) -> Join<'a, Relation<u32>> {
    Join::new(left, right).algorithm(JoinAlgorithm::Radix)
}

/// The peak of a pool during a self-join of unique keys in it, beyond the input, over the input.
fn scratch_ratio(execution: Execution, placement: Placement) -> f64 {
    let (runtime, rows) = (Runtime::new().unwrap(), scaled(1 << 23) as u32);
    let [left, right] = [(); 2].map(|()| pairs(&runtime, 0..rows, &placement));
    let (pool, input) = (runtime.pool(&placement).unwrap(), left.bytes() + right.bytes());
    assert_eq!(radix(&left, &right).count(&runtime, &execution).unwrap().value, u64::from(rows));
    assert_eq!(pool.usage().current, input, "the join leaked");
    (pool.usage().peak - input) as f64 / input as f64
}

#[test]
fn cpu_scratch_is_at_most_a_quarter_more_than_the_input() {
    assert!(scratch_ratio(Execution::on(Devices::Cpu).threads(1), Placement::pageable()) <= 1.25);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_scratch_is_at_most_2_1_times_the_input() {
    assert!(scratch_ratio(Execution::on(Devices::Gpu), Placement::device(0)) <= 2.1);
}

/// The same during a sort, beyond the input and the result.
fn sort_scratch_ratio(execution: Execution, placement: Placement) -> f64 {
    let runtime = Runtime::new().unwrap();
    let input = pairs(&runtime, (0..scaled(1 << 23) as u32).map(|row| row.wrapping_mul(0x9e37_79b9)), &placement);
    let pool = runtime.pool(&placement).unwrap();
    assert!(Sort::new(&input).run(&runtime, &execution).unwrap().value.keys_to_vec().unwrap().is_sorted());
    assert_eq!(pool.usage().current, input.bytes(), "the sort leaked");
    pool.usage().peak as f64 / input.bytes() as f64 - 2.0
}

#[test]
fn a_cpu_sorts_scratch_is_at_most_1_1_times_the_input() {
    let ratio = sort_scratch_ratio(Execution::on(Devices::Cpu).threads(2), Placement::pageable());
    assert!(ratio <= 1.1, "{ratio}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_sorts_scratch_is_at_most_1_1_times_the_input() {
    let ratio = sort_scratch_ratio(Execution::on(Devices::Gpu), Placement::device(0));
    assert!(ratio <= 1.1, "{ratio}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_argsorts_scratch_is_at_most_1_1_times_the_input() {
    let (runtime, placement, rows) = (Runtime::new().unwrap(), Placement::device(0), scaled(1 << 23));
    let input = Relation::from(Vec::from_iter((0..rows as u32).rev())).copy_to(&runtime, &placement).unwrap();
    let sorted = Sort::new(&input).argsort(true).run(&runtime, &Execution::on(Devices::Gpu)).unwrap().value;
    let scratch = runtime.pool(&placement).unwrap().usage().peak - input.bytes() - sorted.bytes();
    assert!(scratch as f64 <= 1.1 * input.bytes() as f64, "{scratch}");
    assert!(sorted.values_to_vec::<u64>(0).unwrap().into_iter().eq((0..rows as u64).rev()));
}

#[test]
fn batches_take_a_small_part_of_their_results_memory() {
    let runtime = Runtime::new().unwrap();
    let (sevens, pool) = (
        pairs(&runtime, std::iter::repeat_n(7, 5000), &Placement::pageable()),
        runtime.pool(&Placement::pageable()).unwrap(),
    );
    let (join, execution, mut sum) = (Join::new(&sevens, &sevens), Execution::on(Devices::Cpu).threads(2), 0);
    pool.set_limit(Some(4 << 20));
    assert!(join.run(&runtime, &execution).unwrap_err().to_string().contains("25000000 rows"));
    let add = |batch: Chunk<u32>| {
        sum += batch.values()[1].view::<u32>()?.as_slice()?.iter().map(|&value| u64::from(value)).sum::<u64>();
        Ok(())
    };
    assert_eq!(join.batches(20_000, &runtime, &execution, add).unwrap().value, 25_000_000);
    assert_eq!(sum, 5000 * (4999 * 5000 / 2));
}

#[test]
fn too_little_memory_names_the_bytes_and_leaves_a_working_runtime() {
    let runtime = Runtime::new().unwrap();
    let input = Relation::from(Vec::from_iter(0..1_000_000u32));
    let (pool, count) = (runtime.pool(&Placement::pageable()).unwrap(), || {
        radix(&input, &input).count(&runtime, &Execution::on(Devices::Cpu))
    });
    pool.set_limit(Some(2 << 20));
    assert!(matches!(count(), Err(Error::OutOfMemory { needed, free, .. }) if needed > free));
    assert_eq!(pool.usage().current, 0);
    pool.set_limit(None);
    assert_eq!(count().unwrap().value, 1_000_000);
}

#[test]
#[ignore = "needs a GPU"]
fn a_budget_holds_under_a_build_side_four_times_its_size() {
    // An instrumented run gets just enough rows to spill, and no key that floods both sides.
    let (rows, budget, few_keys) = if is_instrumented() { (1 << 19, 4 << 20, 256) } else { (1u32 << 25, 64 << 20, 1) };
    let runtime = Runtime::new().unwrap();
    let sum_of_values = i128::from(rows) * i128::from(rows - 1) / 2;
    for distinct_keys in [rows, few_keys] {
        let matches_per_row = rows / distinct_keys;
        let input = pairs(&runtime, (0..rows).map(|row| row % distinct_keys), &Placement::pinned());
        let pinned = runtime.pool(&Placement::pinned()).unwrap();
        for (devices, gpus) in [(Devices::Gpu, vec![0]), (Devices::Gpu, vec![0, 0]), (Devices::CpuAndGpu, vec![0])] {
            let pool = runtime.pool(&Placement::device(0)).unwrap();
            pool.reset_peak();
            pinned.reset_peak();
            let execution = Execution::on(devices).gpus(gpus.clone()).gpu_memory(budget);
            let outcome = radix(&input, &input).sum(Side::Right, 0, &runtime, &execution).unwrap();
            assert_eq!(outcome.value.rows, u64::from(rows) * u64::from(matches_per_row));
            assert_eq!(outcome.value.sum, Some(sum_of_values * i128::from(matches_per_row)));
            assert!(pool.usage().peak <= budget * gpus.len() as u64 && outcome.report.peak_gpu_bytes <= budget);
            // The input is both sides of the join, and is held once. Fixed costs outweigh a small one.
            let spilled = pinned.usage().peak - input.bytes();
            assert!(is_instrumented() || spilled <= 2 * input.bytes() * 5 / 4, "{:?}", pinned.usage());
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn rows_come_out_of_a_budget_a_quarter_of_the_build_side() {
    let (rows, budget) = (scaled(1 << 25) as u32, scaled(64 << 20) as u64);
    let (runtime, execution) = (Runtime::new().unwrap(), Execution::on(Devices::Gpu).gpu_memory(budget));
    let probes = pairs(&runtime, [0, u32::MAX].into_iter(), &Placement::pinned());
    for (key_mask, matches) in [(u32::MAX, 1), (0, rows)] {
        let input = pairs(&runtime, (0..rows).map(|key| key & key_mask), &Placement::pinned());
        let join = radix(&probes, &input).kind(JoinKind::Left).build(Side::Right);
        let outcome = join.run(&runtime, &execution).unwrap();
        let values = outcome.value.nullable_values_to_vec::<u32>(1).unwrap();
        let sum: u64 = values.into_iter().flatten().map(u64::from).sum();
        assert_eq!(
            (outcome.value.len(), sum),
            (u64::from(matches) + 1, u64::from(matches) * u64::from(matches - 1) / 2)
        );
        assert!(outcome.report.peak_gpu_bytes <= budget && outcome.report.decisions.contains_key("rounds"));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_budget_too_small_is_refused_with_the_smallest_that_will_do() {
    let runtime = Runtime::new().unwrap();
    let input = pairs(&runtime, 0..scaled(3_000_000) as u32, &Placement::pinned());
    let count = |budget| radix(&input, &input).count(&runtime, &Execution::on(Devices::Gpu).gpu_memory(budget));
    let Err(Error::BudgetTooSmall { smallest, .. }) = count(1000) else { panic!("the budget was not refused") };
    assert!(matches!(count(smallest - 1), Err(Error::BudgetTooSmall { .. })));
    assert_eq!(count(smallest).unwrap().value, input.len());
    assert!(runtime.pool(&Placement::device(0)).unwrap().usage().peak <= smallest);
}
