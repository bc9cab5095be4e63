//! Lets the kernels of a query's later pipelines compile while an earlier one still does.
//!
//! A kernel depends on the encodings and bounds of its input, which for a later pipeline does not exist yet. So once a
//! kernel turns out to be new, the whole plan is gone through in a dry run. That reads no rows. Each pipeline starts to
//! compile its kernel, and its sink gives some zeros with the encodings and bounds that its real result will have.
//! Where those depend on the rows, the dry run stops. A wrong guess only wastes a compilation.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use crosslane_runtime::{Error, Result};

use super::Context;
use super::flow::MOST_TINY_ROWS;
use crate::kernel::Instance;

/// One for each run of a query.
pub(crate) struct DryRun<'a> {
    plan: &'a (dyn Fn(&Context) + Sync),
    once: Once,
    foreseen: Mutex<HashSet<Instance>>,
}

impl<'a> DryRun<'a> {
    /// `plan` goes through all of the query's pipelines.
    pub(crate) fn new(plan: &'a (dyn Fn(&Context) + Sync)) -> Self {
        Self { plan, once: Once::new(), foreseen: Mutex::default() }
    }

    fn foreseen(&self) -> MutexGuard<'_, HashSet<Instance>> {
        self.foreseen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Context<'_> {
    /// Says in the report if the running pipeline's kernel was foreseen, and starts the dry run if that kernel is new.
    pub(super) fn look_ahead(&self, kernel: &Instance, is_compiled: bool) {
        if self.dry_run.foreseen().contains(kernel) {
            self.job.note("compiled_ahead", self.phase);
        } else if !is_compiled {
            self.dry_run.once.call_once(|| (self.dry_run.plan)(&self.dry()));
        }
    }

    pub(super) fn foresee(&self, kernel: Instance) {
        self.dry_run.foreseen().insert(kernel);
    }

    /// Stops a dry run, for work whose result depends on the rows.
    pub(crate) fn needs_rows(&self) -> Result<()> {
        if self.is_dry { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// The number of zeros that stand for a result of so many rows, so that the next pipeline goes to the same devices.
    pub(crate) fn stand_in_rows(&self, expected: u64) -> usize {
        let may_be_tiny = self.home.memory.is_host_accessible();
        (if may_be_tiny { expected.min(MOST_TINY_ROWS + 1) } else { MOST_TINY_ROWS + 1 }) as usize
    }
}
