//! Compiles kernels on threads of their own, while other work goes on.

use std::collections::HashMap;
use std::sync::{Mutex, Once, RwLock};
use std::thread::JoinHandle;

use super::compile::Digest;
use super::{Gpu, Source};
use crate::{Runtime, lock};

/// Each takes a core and some hundred megabytes.
const MOST_COMPILERS: usize = 12;

/// The compilations under way, by GPU, source and kernel. Dropping it waits for them.
#[derive(Default)]
pub(crate) struct Compilers(Mutex<HashMap<(usize, Digest, String), JoinHandle<()>>>);

impl Runtime {
    /// Whether [`Gpu::kernel`] would answer at once. If it would not, this starts to compile the kernel on another
    /// thread, unless many are compiling already, and returns.
    pub fn prepare_kernel(&self, gpu: &Gpu, source: &Source, name: &str) -> bool {
        if gpu.knows_kernel(source, name) {
            return true;
        }
        let (mut running, key) = (lock(&self.compilers().0), (gpu.ordinal(), source.digest(), name.to_owned()));
        running.retain(|_, thread| !thread.is_finished());
        if running.contains_key(&key) || running.len() >= MOST_COMPILERS {
            return false;
        }
        let architecture = gpu.properties().architecture;
        if !source.is_cached(name, architecture) {
            start_nvrtc(architecture);
        }
        let (gpu, source, name) = (gpu.clone(), source.clone(), name.to_owned());
        // Whoever asks for the kernel next gets any error.
        let thread = spawn(move || drop(gpu.kernel(&source, &name)));
        // Without a thread, the caller does best to compile it itself.
        thread.map(|thread| running.insert(key, thread)).is_err()
    }
}

impl Drop for Compilers {
    fn drop(&mut self) {
        lock(&self.0).drain().for_each(|(_, thread)| drop(thread.join()));
    }
}

/// Each thread reads this while it works, and the exit of the process takes it for ever. A runtime need not be dropped
/// before that, and a thread that was within NVRTC or the driver would crash as those destroy their statics.
static RUNNING: RwLock<()> = RwLock::new(());

fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    static FIRST: Once = Once::new();
    FIRST.call_once(wait_at_exit);
    std::thread::Builder::new().name("compiler".into()).spawn(|| {
        let _running = RUNNING.read();
        work();
    })
}

/// NVRTC registers its destructors during its first compilation, and the exit calls what came last first. So that
/// compilation happens here, and the wait is registered after it.
fn start_nvrtc(architecture: u32) {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        // An error will show in the real compilation too.
        _ = Source::new("empty.cu", "__global__ void empty() {}").compile_anew("empty", architecture);
        wait_at_exit();
    });
}

fn wait_at_exit() {
    extern "C" fn wait() {
        static WAITED: Once = Once::new();
        WAITED.call_once(|| std::mem::forget(RUNNING.write()));
    }
    // SAFETY: the function takes nothing, and does not unwind.
    unsafe { libc::atexit(wait) };
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It runs itself in another process, which exits as soon as a compilation has begun.
    #[test]
    fn the_exit_of_the_process_waits_for_a_thread_within_nvrtc() {
        const CHILD: &str = "CROSSLANE_TEST_EXITS";
        if std::env::var_os(CHILD).is_some() {
            let (began, has_begun) = std::sync::mpsc::channel();
            let source = Source::new("slow.cu", "__global__ void slow(double* x) { *x = pow(sin(*x), tgamma(x[1])); }");
            start_nvrtc(90);
            spawn(move || {
                began.send(()).unwrap();
                println!("compiled: {}", source.compile_anew("slow", 90).is_ok());
            })
            .unwrap();
            has_begun.recv().unwrap();
            std::process::exit(0);
        }
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.args(["the_exit_of_the_process", "--nocapture"]).env(CHILD, "1").output().unwrap();
        assert!(
            output.status.success() && String::from_utf8_lossy(&output.stdout).contains("compiled: true"),
            "{output:?}"
        );
    }
}
