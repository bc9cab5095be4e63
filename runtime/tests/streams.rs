//! The order of GPU work, shown by stalling one stream so that a missing dependency would be seen.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crosslane_runtime::gpu::{Gpu, Grid, Kernel, Queue, Source, Stream};
use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::{Error, Result, Runtime};
use cudarc::driver::sys;

const LEN: usize = 1 << 16;
const STALL: Duration = Duration::from_millis(100);

const KERNELS: &str = r#"
__global__ void stall(unsigned long long nanoseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
}
__global__ void add(unsigned* values, unsigned amount) { values[blockIdx.x] += amount; }
"#;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Unpinning memory or making a context waits for every stream, and holds up other threads' driver
/// calls meanwhile. So one test could sit out another's stall.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn gpu() -> &'static Gpu {
    RUNTIME.gpu(0).unwrap()
}

fn kernel(gpu: &Gpu, name: &str) -> Kernel {
    gpu.kernel(&Source::new("test.cu", KERNELS), name).unwrap()
}

fn stall(queue: Queue) -> Result<()> {
    // SAFETY: the kernel touches no memory.
    unsafe { queue.launch(&kernel(queue.gpu(), "stall"), Grid::new(1, 1), &[&(STALL.as_nanos() as u64)]) }
}

fn filled(value: u32, placement: Placement) -> Buffer<u32> {
    RUNTIME.buffer_from(&vec![value; LEN][..], &placement).unwrap()
}

fn holds(buffer: &Buffer<u32>, value: u32) -> bool {
    buffer.to_vec().unwrap() == vec![value; LEN]
}

#[test]
#[ignore = "needs a GPU"]
fn reads_and_writes_keep_their_order_across_streams() {
    let _turn = take_turn();
    let (ones, twos) = (filled(1, Placement::pinned()), filled(2, Placement::pinned()));
    let mut shared = filled(0, Placement::device(0));
    let mut seen = [0; 2].map(|zero| filled(zero, Placement::pinned()));
    let ran = gpu().scope(|scope| {
        let (shared, [first, second]) = (scope.lend_mut(&mut shared), seen.each_mut().map(|seen| scope.lend_mut(seen)));
        let writer = scope.queue("writer")?;
        stall(writer)?;
        writer.copy(&scope.lend(&ones), &shared)?;
        // These streams come late, so that the uses before them must be ordered too.
        let (reader, overwriter) = (scope.queue("reader")?, scope.queue("overwriter")?);
        reader.copy(&shared, &first)?;
        stall(reader)?;
        reader.copy(&shared, &second)?;
        overwriter.copy(&scope.lend(&twos), &shared)
    });
    assert!(ran.is_ok() && holds(&seen[0], 1) && holds(&seen[1], 1) && holds(&shared, 2));
}

#[test]
#[ignore = "needs a GPU"]
fn the_host_refills_a_buffer_only_after_its_upload() {
    let _turn = take_turn();
    let (mut source, mut target) = (filled(1, Placement::pinned()), filled(0, Placement::device(0)));
    let ran = gpu().scope(|scope| {
        let (queue, source, target) =
            (scope.queue("upload")?, scope.lend_mut(&mut source), scope.lend_mut(&mut target));
        stall(queue)?;
        queue.copy(&source, &target)?;
        scope.on_host(&source, |values| {
            values.fill(2);
            assert!(queue.copy(&source, &target).is_err() && scope.on_host(&source, |_| ()).is_err());
        })?;
        assert!(scope.on_host(&target, |_| ()).is_err());
        Ok(())
    });
    assert!(ran.is_ok() && holds(&target, 1) && holds(&source, 2));
}

#[test]
#[ignore = "needs a GPU"]
fn a_scope_drains_after_an_error_and_after_a_panic() {
    let _turn = take_turn();
    for panics in [false, true] {
        let (source, mut target) = (filled(1, Placement::device(0)), filled(0, Placement::pinned()));
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            gpu().scope::<()>(|scope| {
                let queue = scope.queue("late")?;
                stall(queue)?;
                queue.copy(&scope.lend(&source), &scope.lend_mut(&mut target))?;
                if panics { std::panic::resume_unwind(Box::new(())) } else { Err(Error::Cancelled) }
            })
        }));
        assert!(outcome.ok() == (!panics).then_some(Err(Error::Cancelled)) && holds(&target, 1));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn detached_work_chains_across_streams_with_no_host_wait() {
    let _turn = take_turn();
    let [up, down] = ["up", "down"].map(|name| gpu().stream(name).unwrap());
    let buffers = (filled(7, Placement::pinned()), filled(0, Placement::device(0)));
    let target = filled(0, Placement::pinned());
    let upload =
        gpu().detach(&up, buffers, |queue, (from, to)| stall(queue).and_then(|()| queue.copy(&from, &to))).unwrap();
    let download = gpu().detach(&down, (upload, target), |queue, ((_, from), to)| queue.copy(&from, &to)).unwrap();
    assert!(!download.is_done().unwrap());
    assert!(holds(&download.finish().unwrap().1, 7));
}

#[test]
#[ignore = "needs a GPU"]
fn a_stalled_reader_sees_the_old_bytes_of_a_dropped_buffer() {
    let _turn = take_turn();
    for placement in [Placement::device(0), Placement::pinned()] {
        let source = Arc::new(filled(1, placement.clone()));
        let resources = (source.clone(), filled(0, Placement::device(0)));
        let stream = gpu().stream("reader").unwrap();
        let read = gpu()
            .detach(&stream, resources, |queue, (from, to)| stall(queue).and_then(|()| queue.copy(&from, &to)))
            .unwrap();
        drop(source);
        let _overwritten = [2; 8].map(|two| filled(two, placement.clone()));
        assert!(holds(&read.wait().unwrap().1, 1));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn dropping_pending_work_waits_and_forgetting_it_leaks() {
    let _turn = take_turn();
    let (stream, source) = (gpu().stream("pending").unwrap(), Arc::new(filled(1, Placement::pinned())));
    let start = || gpu().detach(&stream, source.clone(), |queue, _| stall(queue)).unwrap();
    let pending = start();
    let end = pending.event().clone();
    drop(pending);
    assert!(end.is_done().unwrap() && Arc::strong_count(&source) == 1);
    std::mem::forget(start());
    assert_eq!(Arc::strong_count(&source), 2);
}

#[test]
#[ignore = "needs a GPU"]
fn time_stamps_measure_the_work_between_them() {
    let _turn = take_turn();
    let time = gpu().scope(|scope| {
        let queue = scope.queue("timed")?;
        let start = queue.stream().timestamp()?;
        stall(queue)?;
        queue.stream().timestamp()?.since(&start)
    });
    assert!(time.unwrap() >= STALL * 9 / 10);
}

#[test]
#[ignore = "needs a GPU"]
fn a_callers_slice_is_launchable_while_it_is_pinned() {
    let _turn = take_turn();
    let mut values = vec![1u32; LEN];
    for _ in 0..2 {
        let ran = gpu().scope(|scope| {
            let values = scope.pin(&mut values)?.launchable()?;
            // SAFETY: there is one block for each value.
            unsafe { scope.queue("add")?.launch(&kernel(gpu(), "add"), Grid::new(LEN, 1), &[&values, &2u32]) }
        });
        assert_eq!(ran, Ok(()));
    }
    assert!(values == vec![5; LEN]);
    let unpinned = gpu().scope(|scope| scope.lend(&values[..]).launchable().map(drop));
    assert_eq!(unpinned.is_ok(), gpu().properties().reaches_pageable);
}

#[test]
#[ignore = "needs a GPU"]
fn wrong_arguments_and_lengths_are_errors() {
    let _turn = take_turn();
    let mut buffer = filled(0, Placement::device(0));
    let ran = gpu().scope(|scope| {
        let (queue, values, add) =
            (scope.queue("wrong")?, scope.lend_mut(&mut buffer).launchable()?, kernel(gpu(), "add"));
        // SAFETY: with no blocks, nothing runs.
        let error = unsafe { queue.launch(&add, Grid::new(0, 1), &[&values, &1u64]) }.unwrap_err();
        assert_eq!(error.to_string(), "add takes arguments of [8, 4] bytes, but was given [8, 8]");
        assert!(queue.copy(&values.slice(0..2), &values.slice(2..5)).is_err());
        assert!(queue.copy(&values.slice(0..2), &values.slice(1..3)).is_err());
        Ok(())
    });
    assert_eq!(ran, Ok(()));
}

#[test]
fn a_compile_error_has_the_users_line_number() {
    let source = Source::new("mine.cu", "__global__ void broken() {\n\n  missing = 1;\n}");
    let message = source.compile("broken", 90).unwrap_err().to_string();
    assert!(message.contains("mine.cu(3)") && message.contains("\"missing\" is undefined"), "{message}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_program_brings_its_own_context_stream_and_pointer() {
    let _turn = take_turn();
    gpu();
    let (mut context, mut stream, mut address, mut current) = (null_mut(), null_mut(), 0, null_mut());
    let mut values = vec![0u32; LEN];
    // SAFETY: these are plain driver calls, and the handles outlive all that borrows them.
    unsafe {
        type Create = unsafe extern "C" fn(*mut sys::CUcontext, u32, sys::CUdevice) -> sys::CUresult;
        sys::culib().get::<Create>(b"cuCtxCreate_v2").unwrap()(&mut context, 0, 0).result().unwrap();
        sys::cuStreamCreate(&mut stream, 1).result().unwrap();
        sys::cuMemAlloc_v2(&mut address, 4 * LEN).result().unwrap();
        sys::cuMemsetD32Async(address, 40, LEN, stream).result().unwrap();
        {
            assert!(RUNTIME.adopt_context(context.cast()).is_err(), "that runtime already uses the GPU");
            let runtime = Runtime::new().unwrap();
            let adopted = runtime.adopt_context(context.cast()).unwrap();
            let (stream, mut buffer) =
                (Stream::from_raw(adopted, stream.cast()), Buffer::<u32>::from_raw_device(adopted, address, LEN));
            let ran = adopted.scope(|scope| {
                let values = scope.lend_mut(&mut buffer).launchable()?;
                scope.queue_on(&stream)?.launch(&kernel(adopted, "add"), Grid::new(LEN, 1), &[&values, &2u32])
            });
            assert_eq!((ran, adopted.raw_context()), (Ok(()), context.cast()));

            // Two contexts take the path of a copy between two GPUs.
            let mut in_primary = filled(0, Placement::device(0));
            in_primary.write(0, &buffer).unwrap();
            assert!(holds(&in_primary, 42));

            // A copy to the host from the other context's memory keeps its place on this one's stream.
            let (sevens, mut on_host) = (filled(7, Placement::device(0)), filled(0, Placement::pinned()));
            let ran = adopted.scope(|scope| {
                let (queue, foreign) = (scope.queue("relay")?, scope.lend_mut(&mut in_primary));
                stall(queue)?;
                queue.copy(&scope.lend(&sevens), &foreign)?;
                queue.copy(&foreign, &scope.lend_mut(&mut on_host))
            });
            assert!(ran.is_ok() && holds(&on_host, 7));
        }
        sys::cuCtxGetCurrent(&mut current).result().unwrap();
        sys::cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), address, 4 * LEN, stream).result().unwrap();
        sys::cuStreamSynchronize(stream).result().unwrap();
        sys::cuCtxDestroy_v2(context).result().unwrap();
    }
    assert!(current == context && values == vec![42; LEN]);
}
