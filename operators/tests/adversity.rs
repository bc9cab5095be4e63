//! Every operator under failing allocations, and among other threads and cancellations.

mod common;

use std::time::{Duration, Instant};

use common::*;
use crosslane_operators::Error;
use crosslane_operators::runtime::Runtime;
use crosslane_operators::runtime::memory::{Placement, Pool};
use crosslane_operators::runtime::schedule::{Cancel, Devices, Execution};

on_all_devices!(any_allocation_may_fail, eight_threads_share_a_runtime);

/// Where the inputs are, and how the operators run: in several morsels.
fn setting(devices: Devices) -> (Placement, Execution) {
    let placement = if devices == Devices::Gpu { Placement::device(0) } else { Placement::pageable() };
    (placement, Execution::on(devices).threads(2).morsel_rows(scaled(7000) as u64))
}

fn pools(runtime: &Runtime, devices: Devices) -> Vec<&Pool> {
    let placements = [Placement::pageable(), Placement::pinned(), Placement::device(0)];
    let used = if devices == Devices::Cpu { &placements[..1] } else { &placements };
    used.iter().map(|placement| runtime.pool(placement).unwrap()).collect()
}

fn in_use(pools: &[&Pool]) -> Vec<u64> {
    pools.iter().map(|pool| pool.usage().current).collect()
}

fn any_allocation_may_fail(devices: Devices) {
    let (runtime, (placement, execution)) = (Runtime::new().unwrap(), setting(devices));
    let (inputs, pools) = (Inputs::new(&runtime, placement), pools(&runtime, devices));
    let before = in_use(&pools);
    for call in catalogue() {
        let (execution, mut failures) = (call.on_fixed_devices(&execution), 0);
        for pool in &pools {
            // Each try repeats the call up to that allocation, so an instrumented run gets only some.
            for nth in (1..).step_by(if is_instrumented() { 13 } else { 1 }) {
                pool.fail_allocation(nth);
                let (outcome, left) = (call.check(&inputs, &runtime, &execution), pool.fail_allocation(0));
                assert_eq!(in_use(&pools), before, "{} leaks if allocation {nth} of {pool:?} fails", call.name);
                match outcome {
                    Ok(()) if left > 0 => break,
                    Ok(()) => {}
                    Err(Error::OutOfMemory { .. } | Error::Unavailable { .. }) if left == 0 => failures += 1,
                    Err(error) => panic!("{}, at allocation {nth} of {pool:?}: {error}", call.name),
                }
            }
        }
        assert!(failures > 0, "{} never failed", call.name);
    }
}

/// In each round eight threads make ten random calls each, and cancel a third of them at a random time.
fn crowd(devices: Devices, goes_on: impl Fn(u64) -> bool) {
    let (runtime, (placement, execution), calls) = (Runtime::new().unwrap(), setting(devices), catalogue());
    let (inputs, pools) = (Inputs::new(&runtime, placement), pools(&runtime, devices));
    let make_call = |seed: u64| {
        let [choice, fate, delay] = [0, 1, 2].map(|part| scramble(3 * seed + part));
        let (call, cancel, is_cancelled) = (&calls[choice as usize % calls.len()], Cancel::default(), fate % 3 == 0);
        let outcome = std::thread::scope(|scope| {
            if is_cancelled {
                scope.spawn(|| {
                    std::thread::sleep(Duration::from_micros(delay % 3000));
                    cancel.cancel();
                });
            }
            call.check(&inputs, &runtime, &execution.clone().cancel_with(cancel.clone()))
        });
        assert!(outcome.is_ok() || (is_cancelled && outcome == Err(Error::Cancelled)), "{}: {outcome:?}", call.name);
    };
    let before = in_use(&pools);
    for round in (0..).take_while(|&round| goes_on(round)) {
        std::thread::scope(|scope| {
            for thread in 8 * round..8 * (round + 1) {
                scope.spawn(move || (10 * thread..10 * (thread + 1)).for_each(make_call));
            }
        });
        assert_eq!(in_use(&pools), before, "round {round} leaked");
    }
    for usage in pools.iter().map(|pool| pool.usage()) {
        assert!(usage.reserved <= 2 * usage.peak + (64 << 20), "a pool keeps growing: {usage:?}");
    }
}

fn eight_threads_share_a_runtime(devices: Devices) {
    crowd(devices, |round| round < scaled(4) as u64);
}

#[test]
#[ignore = "takes a minute"]
fn eight_threads_last_a_minute() {
    let devices = if RUNTIME.check_cuda().is_ok() { Devices::CpuAndGpu } else { Devices::Cpu };
    let start = Instant::now();
    crowd(devices, |_| start.elapsed() < Duration::from_secs(60));
}
