//! Compiles kernels on threads of their own, while other work goes on.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread::JoinHandle;

use super::compile::Digest;
use super::{Gpu, Source};
use crate::{Runtime, lock};

/// Each takes a core and some hundred megabytes.
const MOST_COMPILERS: usize = 12;

/// The compilations under way, by GPU, source and kernel. Dropping it waits for them, since a process must not
/// exit while a thread is within NVRTC.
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
        let (gpu, source, name) = (gpu.clone(), source.clone(), name.to_owned());
        // Whoever asks for the kernel next gets any error.
        let thread =
            std::thread::Builder::new().name("compiler".into()).spawn(move || drop(gpu.kernel(&source, &name)));
        // Without a thread, the caller does best to compile it itself.
        thread.map(|thread| running.insert(key, thread)).is_err()
    }
}

impl Drop for Compilers {
    fn drop(&mut self) {
        lock(&self.0).drain().for_each(|(_, thread)| drop(thread.join()));
    }
}
