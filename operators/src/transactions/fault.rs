//! Why an epoch can fail while it runs. Mirrors `Fault` in kernels/src/device/transaction.cuh.

use std::time::Duration;

use crosslane_runtime::Error;

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Stalled = 1,
    Undeclared,
}

impl Fault {
    pub(super) fn error(self, transaction: usize, patience: Duration) -> Error {
        match self {
            Self::Stalled => Error::TimedOut(format!(
                "transaction {transaction} waited {patience:?} for an earlier one; give slow procedures more `patience`"
            )),
            Self::Undeclared => Error::Invalid(format!(
                "transaction {transaction} did not keep to its declared operations: their order, kinds or record types"
            )),
        }
    }
}
