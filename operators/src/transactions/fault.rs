//! Why an epoch can fail while it runs. Mirrors `Fault` in kernels/src/device/epoch.cuh.

use std::sync::OnceLock;
use std::time::Duration;

use crosslane_runtime::schedule::Execution;
use crosslane_runtime::{Error, Result};

use super::Abort;

/// The most counters that one transaction may add to.
pub(super) const MOST_ADDITIONS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Stalled = 1,
    Undeclared,
    Absent,
    LateAbort,
    Outside,
    Overflowed,
    TooManyAdditions,
}

impl Fault {
    pub(super) fn of_code(code: u32) -> Option<Self> {
        use Fault::*;
        let all = [Stalled, Undeclared, Absent, LateAbort, Outside, Overflowed, TooManyAdditions];
        all.into_iter().find(|&fault| fault as u32 == code)
    }

    pub(super) fn error(self, transaction: usize, patience: Duration) -> Error {
        let of = |fault: &str| format!("transaction {transaction} {fault}");
        match self {
            Self::Stalled => Error::TimedOut(of(&format!(
                "waited {patience:?} for an earlier one; give slow procedures more `patience`"
            ))),
            Self::Undeclared => {
                Error::Invalid(of("did not keep to its declared operations: their order, kinds or record types"))
            }
            Self::Absent => Error::Invalid(of("read or wrote a record that does not exist; ask `exists` first")),
            Self::LateAbort => Error::Invalid(of("aborted after it had committed, or had added to a counter")),
            Self::Outside => {
                Error::Invalid(of("named a table, a numbered record or a counter that its database lacks"))
            }
            Self::Overflowed => Error::Overflow(of("took a counter past 64 bits")),
            Self::TooManyAdditions => Error::Invalid(of(&format!("added to more than {MOST_ADDITIONS} counters"))),
        }
    }
}

/// How the CPU workers of one step have fared. The first failure is the one that counts.
pub(super) struct Failure<'a> {
    execution: &'a Execution,
    pub(super) patience: Duration,
    first: OnceLock<Error>,
}

impl<'a> Failure<'a> {
    pub(super) fn new(execution: &'a Execution, patience: Duration) -> Self {
        Self { execution, patience, first: OnceLock::new() }
    }

    pub(super) fn set(&self, error: Error) {
        self.first.get_or_init(|| error);
    }

    pub(super) fn blame(&self, transaction: usize, fault: Fault) -> Abort {
        self.set(fault.error(transaction, self.patience));
        Abort
    }

    pub(super) fn is_set(&self) -> bool {
        if self.execution.is_cancelled() {
            self.set(Error::Cancelled);
        }
        self.first.get().is_some()
    }

    pub(super) fn check(&self) -> Result<()> {
        self.first.get().cloned().map_or(Ok(()), Err)
    }
}
