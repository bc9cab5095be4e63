//! The pipeline, and through it the scheduler: order, sharing, failure, cancellation and fallback.

mod common;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use common::*;
use crosslane_operators::runtime::Runtime;
use crosslane_operators::runtime::gpu::Source;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::runtime::schedule::{Cancel, Devices, Execution, Outcome, Processor};
use crosslane_operators::{Batch, Column, Error, Join, MorselKernel, Partition, Pipeline, Relation, Result};

on_all_devices!(every_row_is_seen_once_and_in_order, cancelled_work_stops, threads_share_a_runtime);

const KERNELS: &str = "
using u64 = unsigned long long;
__global__ void summarise(unsigned rows, u64* summary, const unsigned* keys, const u64* positions,
                          const unsigned* weights, u64 count) {
  for (unsigned row = blockIdx.x * blockDim.x + threadIdx.x; row < rows; row += gridDim.x * blockDim.x) {
    atomicMin(&summary[0], positions[row]);
    atomicMax(&summary[1], positions[row] + 1);
    atomicAdd(&summary[2], u64(keys[row]) * weights[positions[row] % count]);
  }
}
__global__ void give_up(unsigned, u64*, const unsigned*, const u64*, const unsigned*, u64) { __trap(); }";

const WEIGHTS: [u32; 3] = [2, 3, 5];

/// The first row's position, the end of the rows, and a weighted sum of the keys.
type Summary = [u64; 3];
const NOTHING: Summary = [u64::MAX, 0, 0];

fn summarise(batch: &Batch) -> Result<Summary> {
    let (keys, positions, weights) = (batch.keys::<u32>()?, batch.values::<u64>(0)?, batch.shared::<u32>(0)?);
    let terms =
        keys.iter().zip(positions).map(|(&key, &position)| u64::from(key) * u64::from(weights[position as usize % 3]));
    Ok([positions[0], positions[positions.len() - 1] + 1, terms.sum()])
}

fn in_order(earlier: Summary, later: Summary) -> Summary {
    assert_eq!(earlier[1], later[0], "the morsels are out of order");
    [earlier[0].min(later[0]), later[1], earlier[2] + later[2]]
}

fn numbered(keys: &[u32], setting: &Setting) -> Relation<u32> {
    setting.relation(keys, |rows| vec![Column::new(Vec::from_iter(rows.map(|row| row as u64)))])
}

fn run(kernel: &str, input: &Relation<u32>, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Summary>> {
    // SAFETY: both kernels take these columns and the weights, and write only the summary.
    let kernel = unsafe { MorselKernel::new(Source::new("test.cu", KERNELS), kernel) };
    Pipeline::new(input, NOTHING, summarise, in_order).share(&WEIGHTS).on_gpu(kernel).run(runtime, execution)
}

fn expected(keys: &[u32]) -> Summary {
    let sum = keys.iter().zip(WEIGHTS.iter().cycle()).map(|(&key, &weight)| u64::from(key) * u64::from(weight)).sum();
    if keys.is_empty() { NOTHING } else { [0, keys.len() as u64, sum] }
}

fn many_rows(placement: Placement) -> (Relation<u32>, Summary) {
    let keys = Vec::from_iter(0..1 << 23);
    (numbered(&keys, &Setting::plain(Execution::default(), placement)), expected(&keys))
}

fn every_row_is_seen_once_and_in_order(devices: Devices) {
    check(60, (Keys::strategy(), rows(), Setting::strategy(devices)), |(keys, rows, setting)| {
        let keys = keys.generate(rows, 1);
        let outcome = run("summarise", &numbered(&keys, &setting), &RUNTIME, &setting.execution).unwrap();
        assert_eq!(outcome.value, expected(&keys));
        assert_eq!(outcome.report.rows_by_processor().values().sum::<u64>(), rows as u64);
    });
}

fn cancelled_work_stops(devices: Devices) {
    let (cancel, (input, summary)) = (Cancel::default(), many_rows(Placement::pageable()));
    let execution = Execution::on(devices).morsel_rows(4096).cancel_with(cancel.clone());
    let outcome = std::thread::scope(|scope| {
        let running = scope
            .spawn(|| std::iter::repeat_with(|| run("summarise", &input, &RUNTIME, &execution)).find(Result::is_err));
        std::thread::sleep(std::time::Duration::from_millis(20));
        cancel.cancel();
        running.join().unwrap()
    });
    assert_eq!(outcome.unwrap().unwrap_err(), Error::Cancelled);
    assert_eq!(run("summarise", &input, &RUNTIME, &Execution::on(devices)).unwrap().value, summary);
}

fn threads_share_a_runtime(devices: Devices) {
    let work = |thread: u32| {
        let keys = Vec::from_iter(0..200_000 + thread);
        let setting = Setting::plain(Execution::on(devices).morsel_rows(30_000), Placement::pageable());
        let (input, execution) = (numbered(&keys, &setting), &setting.execution);
        for _ in 0..5 {
            assert_eq!(run("summarise", &input, &RUNTIME, execution).unwrap().value, expected(&keys));
            let partitioned = Partition::new(&input, 5).run(&RUNTIME, execution).unwrap().value;
            assert_eq!(
                Join::new(&input, partitioned.relation()).count(&RUNTIME, execution).unwrap().value,
                input.len()
            );
        }
    };
    std::thread::scope(|scope| (0..6).for_each(|thread| _ = scope.spawn(move || work(thread))));
}

#[test]
fn an_error_or_a_panic_stops_the_other_workers_and_comes_back_once() {
    let input = Relation::from(Vec::from_iter(0..10_000_000u32));
    for failure in [Error::Invalid("a bad row".to_owned()), Error::Panicked("a bad row".to_owned())] {
        let morsels = AtomicU64::new(0);
        let on_cpu = |_: &Batch| match (morsels.fetch_add(1, Relaxed), &failure) {
            (3, Error::Panicked(message)) => std::panic::resume_unwind(Box::new(message.clone())),
            (3, _) => Err(failure.clone()),
            _ => Ok(0u32),
        };
        let outcome = Pipeline::new(&input, 0, on_cpu, u32::max).run(&RUNTIME, &Execution::default().morsel_rows(1));
        assert!(outcome.unwrap_err() == failure && morsels.into_inner() < input.len() / 2);
    }
    assert!(input.keys_to_vec().unwrap().into_iter().eq(0..10_000_000), "a failed run changed its input");
}

#[test]
fn wrong_types_and_a_missing_kernel_are_errors() {
    let input = Relation::from(vec![1u32]);
    let pipeline = Pipeline::new(&input, 0, |batch| Ok(batch.keys::<i32>()?[0]), i32::max);
    let message = |devices| pipeline.run(&RUNTIME, &Execution::on(devices)).unwrap_err().to_string();
    assert!(
        message(Devices::Auto).contains("no such array of I32") && message(Devices::Gpu).contains("no code for a GPU")
    );
}

#[test]
#[ignore = "needs a GPU"]
fn two_workers_on_one_gpu_each_keep_their_budget() {
    let (runtime, (input, summary)) = (Runtime::new().unwrap(), many_rows(Placement::pageable()));
    let outcome =
        run("summarise", &input, &runtime, &Execution::on(Devices::Gpu).gpus([0, 0]).gpu_memory(2 << 20)).unwrap();
    let rows = outcome.report.rows_by_processor();
    assert!(outcome.value == summary && [0, 1].iter().all(|&worker| rows[&Processor::Gpu { ordinal: 0, worker }] > 0));
    assert!(
        outcome.report.peak_gpu_bytes <= 2 << 20
            && runtime.pool(&Placement::device(0)).unwrap().usage().peak <= 4 << 20
    );
}

/// `auto` with one CPU thread and this much input wants the GPU.
fn auto() -> Execution {
    Execution::default().threads(1)
}

#[test]
#[ignore = "needs a GPU"]
fn auto_starts_again_on_the_cpus_when_the_gpu_is_out_of_memory() {
    let (runtime, (on_host, summary)) = (Runtime::new().unwrap(), many_rows(Placement::pageable()));
    let on_gpu = on_host.copy_to(&runtime, &Placement::device(0)).unwrap();
    runtime.pool(&Placement::device(0)).unwrap().set_limit(Some(on_gpu.bytes()));
    let Outcome { value, report, .. } = run("summarise", &on_host, &runtime, &auto()).unwrap();
    assert!(
        value == summary && report.devices == Devices::Cpu && report.fallback.unwrap().contains("out of device memory")
    );
    for (input, execution) in [(&on_gpu, auto()), (&on_host, Execution::on(Devices::CpuAndGpu))] {
        assert!(matches!(run("summarise", input, &runtime, &execution), Err(Error::OutOfMemory { .. })));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn auto_starts_again_on_the_cpus_only_if_a_kernel_that_does_not_compile_is_built_in() {
    let (input, _) = many_rows(Placement::pinned());
    let count_rows = |source| {
        // SAFETY: it never runs.
        let kernel = unsafe { MorselKernel::new(source, "count") };
        let count = Pipeline::new(&input, 0, |batch| Ok(batch.keys::<u32>()?.len() as u64), |a, b| a + b);
        count.on_gpu(kernel).run(&RUNTIME, &auto())
    };
    let broken = || Source::new("broken.cu", "#error no");
    assert!(matches!(count_rows(broken()), Err(Error::Compile { .. })));
    let Outcome { value, report, .. } = count_rows(broken().header("other.cuh", "").built_in()).unwrap();
    assert!(value == input.len() && report.fallback.unwrap().contains("could not compile"));
}

#[test]
#[ignore = "needs a GPU"]
fn auto_starts_again_on_the_cpus_after_a_fault() {
    // A fault is sticky, so the test runs itself in a process of its own.
    const IS_CHILD: &str = "CROSSLANE_TEST_CHILD";
    if std::env::var_os(IS_CHILD).is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--include-ignored", "after_a_fault"]).env(IS_CHILD, "1").output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
    let (input, summary) = many_rows(Placement::pinned());
    let Outcome { value, report, .. } = run("give_up", &input, &RUNTIME, &auto()).unwrap();
    assert!(value == summary && report.fallback.unwrap().contains("faulted"));
    assert!(matches!(
        run("summarise", &input, &RUNTIME, &Execution::on(Devices::Gpu)),
        Err(Error::Cuda { fault: true, .. })
    ));
}
