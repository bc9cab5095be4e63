//! What every call into Crosslane has: one runtime, a released GIL, Ctrl-C, and exceptions for its failures.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

use crosslane::{Failure, Result};
use crosslane_runtime::schedule::Cancel;
use crosslane_runtime::{Error, Runtime};
use pyo3::import_exception;
use pyo3::prelude::*;
use serde::de::DeserializeOwned;

use crate::interrupt;

import_exception!(crosslane.errors, InputError);
import_exception!(crosslane.errors, InputTypeError);
import_exception!(crosslane.errors, UnavailableError);
import_exception!(crosslane.errors, OutOfMemoryError);
import_exception!(crosslane.errors, ExecutionError);

/// The process that first called Crosslane. A fork of it has neither its threads nor its GPUs.
static PROCESS: OnceLock<u32> = OnceLock::new();

static RUNTIME: LazyLock<Result<Runtime, Error>> = LazyLock::new(Runtime::new);

/// Whether a call has had to take GPU memory from another library, which has no way of asking for it back.
static IS_CROWDED: AtomicBool = AtomicBool::new(false);

fn is_fork() -> bool {
    PROCESS.get().is_some_and(|&process| process != std::process::id())
}

/// Runs some work without the GIL. The work must leave no trace if it fails, since it may be tried again.
pub(crate) fn call<T: Send>(py: Python, work: impl Fn(&Runtime, &Cancel) -> Result<T> + Sync) -> PyResult<T> {
    if *PROCESS.get_or_init(std::process::id) != std::process::id() {
        return Err(UnavailableError::new_err(
            "Crosslane cannot run in a fork of a process that has used it; \
             start such processes with multiprocessing's \"spawn\" or \"forkserver\"",
        ));
    }
    let attempt = |cancel: &Cancel| {
        let _afterwards = GivesWay;
        let outcome = catch_unwind(AssertUnwindSafe(|| work(RUNTIME.as_ref().map_err(Error::clone)?, cancel)));
        (outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic).into())), cancel.is_cancelled())
    };
    let mut may_make_room = true;
    loop {
        let (outcome, was_cancelled) = py.detach(|| interrupt::watching(attempt));
        py.check_signals()?;
        match outcome {
            // The program's own handler of Ctrl-C has raised nothing, so it wants the work done.
            Err(_) if was_cancelled => {}
            Err(Failure::OutOfMemory(_) | Failure::Skipped(_))
                if std::mem::take(&mut may_make_room) && release_caches_of_others(py)? => {}
            other => return other.map_err(raise),
        }
    }
}

/// Says whether any library had a cache of GPU memory.
fn release_caches_of_others(py: Python) -> PyResult<bool> {
    let had_caches = py.import("crosslane._gpu")?.call_method0("release_caches")?.extract()?;
    IS_CROWDED.fetch_or(had_caches, Relaxed);
    Ok(had_caches)
}

/// As it is dropped, it returns our unused GPU memory if other libraries have been in our way.
pub(crate) struct GivesWay;

impl Drop for GivesWay {
    fn drop(&mut self) {
        if IS_CROWDED.load(Relaxed) {
            RUNTIME.iter().for_each(Runtime::trim_gpus);
        }
    }
}

pub(crate) fn raise(failure: impl Into<Failure>) -> PyErr {
    match failure.into() {
        Failure::BadInput(message) => InputError::new_err(message),
        Failure::Skipped(message) => UnavailableError::new_err(message),
        Failure::OutOfMemory(message) => OutOfMemoryError::new_err(message),
        other => ExecutionError::new_err(other.to_string()),
    }
}

pub(crate) fn parse_json<T: DeserializeOwned>(text: &str) -> PyResult<T> {
    serde_json::from_str(text).map_err(|error| InputError::new_err(format!("the keys have no valid values: {error}")))
}

/// A value that a fork does not drop, since that could wait for a lock which a thread of its parent held.
pub(crate) struct ProcessLocal<T>(ManuallyDrop<T>);

impl<T> From<T> for ProcessLocal<T> {
    fn from(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T> std::ops::Deref for ProcessLocal<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if !is_fork() {
            // SAFETY: nothing uses the value after this.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}
