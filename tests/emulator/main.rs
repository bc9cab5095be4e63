//! Faults planted on purpose, which the emulated GPUs must catch. Each test first runs the same work without its fault.

use crosslane_kernels::HEADERS;
use crosslane_runtime::gpu::{Gpu, Grid, Kernel, Source, Stream};
use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::{Error, Result, Runtime};

const THREADS: usize = 256;

const KERNELS: &str = r#"
#include "block/items.cuh"
#include "block/scan.cuh"

__global__ void prefix_sums(const u32* values, u32 rows, u32* sums) {
  sums[threadIdx.x] = block_exclusive_sum(values[threadIdx.x]).before;
}

__global__ void tile_sums(const u32* values, u32 rows, u32* sums) {
  u32 sum = 0;
  Items<256, 4>::striped(rows, [&](u32, u32 place) { sum += values[place]; });
  sums[threadIdx.x] = sum;
}
"#;

/// A kernel on the project's own headers, in which `right` is replaced by `wrong`.
fn mutated(gpu: &Gpu, name: &str, right: &str, wrong: &str) -> Kernel {
    assert!(HEADERS.iter().any(|header| header.text.contains(right)), "no header has `{right}`");
    let main = Source::new("planted.cu", KERNELS).header("user.cuh", "");
    let source =
        HEADERS.iter().fold(main, |source, header| source.header(header.name, &header.text.replace(right, wrong)));
    gpu.kernel(&source, name).unwrap()
}

fn intact(gpu: &Gpu, name: &str) -> Kernel {
    mutated(gpu, name, "#pragma once", "#pragma once")
}

fn ones(runtime: &Runtime, gpu: usize) -> Buffer<u32> {
    runtime.buffer_from(&[1; THREADS], &Placement::device(gpu)).unwrap()
}

/// The kernel gets its values by a bare address, of which the runtime checks nothing.
fn sums(
    runtime: &Runtime,
    stream: &Stream,
    kernel: &Kernel,
    values: u64,
    meanwhile: impl FnOnce(),
) -> Result<Vec<u32>> {
    let output = runtime.buffer::<u32>(THREADS, &Placement::device(0))?;
    let pending = runtime.gpu(0)?.detach(stream, output, |queue, output| {
        // SAFETY: the emulator stops a kernel before any access that is not in order.
        unsafe { queue.launch(kernel, Grid::new(1, THREADS), &[&values, &(THREADS as u32), &output.launchable()?]) }
    })?;
    meanwhile();
    pending.wait()?.to_vec()
}

fn address(gpu: &Gpu, buffer: &Buffer<u32>) -> u64 {
    gpu.scope(|scope| Ok(scope.lend(buffer).launchable()?.address())).unwrap()
}

/// Also clears the log of violations, which would otherwise fail the test.
fn assert_caught<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    let (message, log) = (outcome.unwrap_err().to_string(), std::env::var("CROSSLANE_EMULATOR_LOG").unwrap());
    assert!(message.contains("emulated GPU") && message.contains(cause), "{message}");
    assert!(std::fs::read_to_string(&log).unwrap().contains(cause));
    std::fs::write(log, "").unwrap();
}

#[test]
#[ignore = "needs the emulated GPUs"]
fn a_missing_barrier_gives_wrong_sums_in_emulator() {
    let runtime = Runtime::new().unwrap();
    let (gpu, values) = (runtime.gpu(0).unwrap(), ones(&runtime, 0));
    let run = |kernel| sums(&runtime, &gpu.stream("scan").unwrap(), &kernel, address(gpu, &values), || ()).unwrap();
    let expected = Vec::from_iter(0..THREADS as u32);
    assert_eq!(run(intact(gpu, "prefix_sums")), expected);
    assert_ne!(run(mutated(gpu, "prefix_sums", "__syncthreads();", "")), expected);
}

#[test]
#[ignore = "needs the emulated GPUs"]
fn a_read_past_a_tiles_tail_faults_in_emulator() {
    let runtime = Runtime::new().unwrap();
    let (gpu, values) = (runtime.gpu(0).unwrap(), ones(&runtime, 0));
    let run = |kernel| sums(&runtime, &gpu.stream("tile").unwrap(), &kernel, address(gpu, &values), || ());
    assert_eq!(run(intact(gpu, "tile_sums")), Ok(vec![1; THREADS]));
    let one_too_many = mutated(gpu, "tile_sums", "i * STRIDE < length", "i * STRIDE <= length");
    assert_caught(run(one_too_many), "4 bytes past the end of a buffer");
}

#[test]
#[ignore = "needs the emulated GPUs"]
fn a_missing_wait_between_streams_gives_stale_values_in_emulator() {
    let runtime = Runtime::new().unwrap();
    let gpu = runtime.gpu(0).unwrap();
    let ([writer, reader], kernel) =
        (["writer", "reader"].map(|name| gpu.stream(name).unwrap()), intact(gpu, "tile_sums"));
    let sees_the_write = |waits: bool| {
        let values = ones(&runtime, 0);
        let start = address(gpu, &values);
        let filled = gpu.detach(&writer, values, |queue, values| queue.fill(&values.launchable()?, 2)).unwrap();
        if waits {
            reader.after(filled.event()).unwrap();
        }
        sums(&runtime, &reader, &kernel, start, || ()).unwrap() == [2; THREADS]
    };
    assert!((0..8).all(|_| sees_the_write(true)));
    assert!((0..8).filter(|_| !sees_the_write(false)).count() > 4);
}

#[test]
#[ignore = "needs the emulated GPUs"]
fn a_buffer_freed_early_faults_in_emulator() {
    let runtime = Runtime::new().unwrap();
    let (gpu, values) = (runtime.gpu(0).unwrap(), ones(&runtime, 0));
    let (stream, kernel, start) = (gpu.stream("late").unwrap(), intact(gpu, "tile_sums"), address(gpu, &values));
    assert_eq!(sums(&runtime, &stream, &kernel, start, || ()), Ok(vec![1; THREADS]));
    assert_caught(sums(&runtime, &stream, &kernel, start, || drop(values)), "memory that is freed");
}

#[test]
#[ignore = "needs the emulated GPUs"]
fn a_launch_on_the_wrong_device_is_refused_in_emulator() {
    let runtime = Runtime::new().unwrap();
    let ([here, there], values) = ([0, 1].map(|gpu| runtime.gpu(gpu).unwrap()), [0, 1].map(|gpu| ones(&runtime, gpu)));
    let ([own, foreign], kernel) = ([here, there].map(|gpu| gpu.stream("sums").unwrap()), intact(here, "tile_sums"));
    let run = |stream, start| sums(&runtime, stream, &kernel, start, || ());
    assert_eq!(run(&own, address(here, &values[0])), Ok(vec![1; THREADS]));

    // SAFETY: the stream is another GPU's, which is the fault that the emulator refuses.
    let misplaced = unsafe { Stream::from_raw(here, foreign.raw()) };
    assert_caught(run(&misplaced, address(here, &values[0])), "the stream belongs to another device");
    assert_caught(run(&own, address(there, &values[1])), "the memory of another device");
}

#[test]
#[ignore = "needs the emulated GPUs"]
fn a_launch_past_a_limit_is_refused_in_emulator() {
    let runtime = Runtime::new().unwrap();
    let (gpu, mut values) = (runtime.gpu(0).unwrap(), ones(&runtime, 0));
    let mut launch = |grid| {
        gpu.scope(|scope| {
            let values = scope.lend_mut(&mut values).launchable()?;
            // SAFETY: each thread reads and writes its own value.
            unsafe { scope.queue("sums")?.launch(&intact(gpu, "tile_sums"), grid, &[&values, &0u32, &values]) }
        })
    };
    assert_eq!(launch(Grid::new(1, THREADS).shared_bytes(63 << 10)), Ok(()));
    assert_caught(launch(Grid::new(1, THREADS).shared_bytes(65 << 10)), "too much shared memory");
    assert_caught(launch(Grid::new(1, 1025)), "too many blocks or threads");
}

#[test]
#[ignore = "needs the emulated GPUs"]
fn unified_memory_needs_concurrent_access_in_emulator() {
    // SAFETY: each of these tests has a process of its own, and this one has started no thread yet.
    unsafe { std::env::set_var("CROSSLANE_EMULATOR_WSL", "1") };
    let runtime = Runtime::new().unwrap();
    let error = runtime.buffer::<u8>(1, &Placement::unified()).unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }) && error.to_string().contains("WSL2"), "{error}");
    assert_eq!(ones(&runtime, 0).to_vec(), Ok(vec![1; THREADS]));
}
