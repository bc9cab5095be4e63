//! Times the runtime beside the raw driver calls that it stands in for, and the cost of a span
//! that nothing listens to. It prints a table in Markdown.

use std::hint::black_box;
use std::ptr::null_mut;
use std::time::Instant;

use crosslane_runtime::gpu::{Grid, Source};
use crosslane_runtime::memory::Placement;
use crosslane_runtime::{Result, Runtime};
use cudarc::driver::sys;

const PINNED_BYTES: usize = 8 << 30;

/// Few enough for the driver to queue without blocking.
const LAUNCHES: usize = 500;

/// The median seconds of `work`. What it returns is dropped outside the timing, and then `tidy` runs.
fn median<T>(runs: usize, mut work: impl FnMut() -> Result<T>, mut tidy: impl FnMut(T)) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..runs {
        let start = Instant::now();
        let output = work()?;
        samples.push(start.elapsed().as_secs_f64());
        tidy(output);
    }
    samples.sort_by(f64::total_cmp);
    Ok(samples[runs / 2])
}

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let gpu = runtime.gpu(0)?;
    // SAFETY: the context is live.
    unsafe { sys::cuCtxSetCurrent(gpu.raw_context().cast()) }.result().expect("the context is usable");

    let allocate = || runtime.buffer::<u8>(PINNED_BYTES, &Placement::pinned());
    let ours = median(3, allocate, |buffer| {
        drop(buffer);
        runtime.trim();
    })?;
    let allocate = || {
        let mut address = null_mut();
        // SAFETY: the pointer is to a local. This is the call behind `cudaMallocHost`.
        unsafe { sys::cuMemHostAlloc(&mut address, PINNED_BYTES, 0) }.result().expect("there is enough memory");
        Ok(address)
    };
    // SAFETY: the address came from the call above.
    let theirs = median(3, allocate, |address| _ = unsafe { sys::cuMemFreeHost(address) })?;
    println!("| | Crosslane | the driver alone |\n|---|---|---|");
    println!("| allocate 8 GiB of pinned memory | {ours:.2} s | {theirs:.2} s |");

    const COPY_BYTES: usize = 1 << 30;
    let pair =
        |from, to| Result::<_>::Ok((runtime.buffer::<u8>(COPY_BYTES, &from)?, runtime.buffer::<u8>(COPY_BYTES, &to)?));
    let mut copies =
        [pair(Placement::pinned(), Placement::device(0))?, pair(Placement::device(0), Placement::pinned())?];
    for (name, chosen) in [("to the GPU", 0..1), ("from the GPU", 1..2), ("both ways", 0..2)] {
        let copy = || {
            gpu.scope(|scope| {
                copies[chosen.clone()]
                    .iter_mut()
                    .try_for_each(|(from, to)| scope.queue(name)?.copy(&scope.lend(&*from), &scope.lend_mut(to)))
            })
        };
        let rate = (chosen.len() * COPY_BYTES) as f64 / median(5, copy, drop)? / 1e9;
        println!("| one large copy {name} | {rate:.1} GB/s | |");
    }

    let kernel = gpu.kernel(&Source::new("idle.cu", "__global__ void idle(int* x, int n) {}"), "idle")?;
    let (stream, mut buffer) = (gpu.stream("launches")?, runtime.buffer::<i32>(1, &Placement::device(0))?);
    let drain = |()| stream.wait().expect("the kernel does nothing");
    let (mut address, mut number) = (buffer.address(), 0i32);
    let launch_raw = || {
        let mut values = [(&raw mut address).cast(), (&raw mut number).cast()];
        for _ in 0..LAUNCHES {
            // SAFETY: the values match the parameters, and the kernel does nothing.
            let status = unsafe {
                sys::cuLaunchKernel(
                    kernel.raw().cast(),
                    1,
                    1,
                    1,
                    1,
                    1,
                    1,
                    0,
                    stream.raw().cast(),
                    values.as_mut_ptr(),
                    null_mut(),
                )
            };
            status.result().expect("the launch is valid");
        }
        Ok(())
    };
    let micros = |seconds: f64| seconds / LAUNCHES as f64 * 1e6;
    let raw = micros(median(21, launch_raw, drain)?);
    gpu.scope(|scope| {
        let (queue, buffer) = (scope.queue_on(&stream)?, scope.lend_mut(&mut buffer).launchable()?);
        // SAFETY: the kernel does nothing.
        let launch =
            || (0..LAUNCHES).try_for_each(|_| unsafe { queue.launch(&kernel, Grid::new(1, 1), &[&buffer, &0i32]) });
        let alone = micros(median(21, launch, drain)?);
        scope.queue("another")?;
        let ordered = micros(median(21, launch, drain)?);
        println!("| queue a kernel | {alone:.1} µs | {raw:.1} µs |");
        println!("| the same among several streams | {ordered:.1} µs | |");
        Ok(())
    })?;

    let spans = || {
        (0..1_000_000u64).for_each(|rows| drop(black_box(tracing::debug_span!("morsel", rows).entered())));
        Ok(())
    };
    println!("| a span that nothing listens to | {:.1} ns | |", median(5, spans, drop)? * 1e3);
    Ok(())
}
