//! A kernel traps. That is sticky until the process ends, so each test runs in a process of its own.

use std::process::Command;

use crosslane_runtime::gpu::{Grid, Kernel, Source};
use crosslane_runtime::memory::Placement;
use crosslane_runtime::{Error, Runtime};

/// Runs `test` in a new process, once for each variant.
fn isolated(variants: usize, test: impl Fn(usize)) {
    const VARIABLE: &str = "CROSSLANE_TEST_VARIANT";
    if let Ok(variant) = std::env::var(VARIABLE) {
        return test(variant.parse().unwrap());
    }
    let name = std::thread::current().name().unwrap().to_owned();
    for variant in 0..variants {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output =
            command.args(["--exact", &name, "--include-ignored"]).env(VARIABLE, variant.to_string()).output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
}

fn trap(runtime: &Runtime) -> Kernel {
    let source = Source::new(
        "trap.cu",
        "__global__ void give_up() { for (int i = 0; i < 200; ++i) __nanosleep(1000000); __trap(); }",
    );
    runtime.gpu(0).unwrap().kernel(&source, "give_up").unwrap()
}

fn is_fault<T>(outcome: Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Cuda { fault: true, .. }))
}

#[test]
#[ignore = "needs a GPU"]
fn every_waiter_wakes_and_everything_drops_in_any_order() {
    isolated(3, |rotation| {
        let runtime = Runtime::new().unwrap();
        let (gpu, kernel) = (runtime.gpu(0).unwrap().clone(), trap(&runtime));
        let streams = ["first", "second"].map(|name| gpu.stream(name).unwrap());
        let kinds = [Placement::device(0), Placement::pinned(), Placement::unified(), Placement::hybrid(2 << 20)];
        let buffers = || kinds.each_ref().map(|placement| runtime.buffer::<u8>(4 << 20, placement).unwrap());
        let (idle, [device, pinned, unified, hybrid]) = (buffers(), buffers());

        // SAFETY: the kernel touches no memory.
        let first = gpu.detach(&streams[0], (device, unified, hybrid), |queue, _| unsafe {
            queue.launch(&kernel, Grid::new(1, 1), &[])
        });
        let second = gpu
            .detach(&streams[1], (first.unwrap(), pinned), |queue, ((from, ..), to)| queue.copy(&from, &to))
            .unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| assert!(is_fault(second.event().wait())));
            streams.iter().for_each(|stream| _ = scope.spawn(|| assert!(is_fault(stream.wait()))));
        });
        assert!(
            is_fault(second.is_done()) && is_fault(idle[0].to_vec()) && is_fault(runtime.buffer::<u8>(1, &kinds[0]))
        );

        let mut everything: Vec<Box<dyn std::any::Any>> = vec![
            Box::new(runtime),
            Box::new(gpu),
            Box::new(second),
            Box::new(kernel),
            Box::new(streams),
            Box::new(idle),
        ];
        everything.rotate_left(2 * rotation);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn waiting_after_each_launch_names_the_kernel() {
    isolated(1, |_| {
        let runtime = Runtime::new().unwrap();
        let (gpu, kernel) = (runtime.gpu(0).unwrap(), trap(&runtime));
        gpu.set_sync_launches(true);
        // SAFETY: the kernel touches no memory.
        let error =
            gpu.scope(|scope| unsafe { scope.queue("trap")?.launch(&kernel, Grid::new(1, 1), &[]) }).unwrap_err();
        assert!(error.to_string().contains("for give_up failed"), "{error}");
    });
}
