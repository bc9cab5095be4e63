//! Every operator, with its inputs on another GPU than the one that runs it. A machine with one GPU uses it as both.

mod common;

use common::*;
use crosslane_operators::Sort;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Devices, Execution};

fn last_gpu() -> usize {
    RUNTIME.gpu_count().unwrap() - 1
}

fn executions() -> [Execution; 4] {
    let on_gpus = |gpus: &[usize]| Execution::on(Devices::Gpu).gpus(gpus);
    let everywhere = Execution::on(Devices::CpuAndGpu).gpus([0, last_gpu()]).morsel_rows(scaled(7000) as u64);
    [on_gpus(&[0]), on_gpus(&[last_gpu()]), everywhere, Execution::on(Devices::Cpu)]
}

/// Hybrid memory appears once wholly on the host, and once wholly on its GPU.
fn placements(gpu: usize) -> [Placement; 5] {
    [Placement::device(0), Placement::hybrid(0), Placement::hybrid(2 << 20), Placement::pinned(), Placement::unified()]
        .map(|placement| placement.gpu(gpu))
}

#[test]
#[ignore = "needs a GPU"]
fn every_operator_reads_the_memory_of_either_gpu() {
    // An epoch runs only where its database is.
    let calls = Vec::from_iter(catalogue().into_iter().filter(|call| call.name != "epoch"));
    for placement in placements(last_gpu()) {
        let inputs = Inputs::new(&RUNTIME, placement.clone());
        for (execution, call) in executions().iter().flat_map(|on| calls.iter().map(move |call| (on, call))) {
            let outcome = call.check(&inputs, &RUNTIME, execution);
            assert_eq!(outcome, Ok(()), "{} in {placement:?} with {execution:?}", call.name);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_relation_may_have_chunks_on_both_gpus() {
    let keys: Vec<u32> = Keys { pattern: Pattern::Sparse, domain: 5000 }.generate(scaled(40_000), 1);
    let mut expected = keys.clone();
    expected.sort_unstable();
    for execution in executions() {
        let placements = [placements(0), placements(last_gpu())].concat();
        let input = Setting { placements, ..Setting::usual(Devices::Gpu) }.relation(&keys, |_| Vec::new());
        assert!(Sort::new(&input).run(&RUNTIME, &execution).unwrap().value.keys_to_vec().unwrap() == expected);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_stream_copies_between_any_two_placements() {
    let (all, values) = ([placements(0), placements(last_gpu())].concat(), Vec::from_iter(0..1000u32));
    for (from, to) in all.iter().flat_map(|from| all.iter().map(move |to| (from, to))) {
        let source = RUNTIME.buffer_from(&values, from).unwrap();
        let [mut middle, mut target] = [to, from].map(|placement| RUNTIME.buffer::<u32>(1000, placement).unwrap());
        let copied = RUNTIME.gpu(0).unwrap().scope(|scope| {
            let (queue, middle) = (scope.queue("copy")?, scope.lend_mut(&mut middle));
            queue.copy(&scope.lend(&source), &middle)?;
            queue.copy(&middle, &scope.lend_mut(&mut target))
        });
        assert!(copied.is_ok() && target.to_vec().unwrap() == values, "{from:?} to {to:?}: {copied:?}");
    }
}
