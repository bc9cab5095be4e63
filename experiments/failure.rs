//! Why a command or a point did not give a result.

use std::fmt::Display;
use std::path::Path;

use crosslane_runtime::Error;
pub(crate) use crosslane_sql::names::suggestion;
use serde::{Deserialize, Serialize};

/// A result whose error is a [`Failure`].
pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why a command or a point gave no result. An error of the runtime or an operator converts to one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// A bad command line, config or input file. It ends the run.
    #[error("{0}")]
    BadInput(String),
    /// This machine cannot run the point.
    #[error("{0}")]
    Skipped(String),
    /// The same for want of memory. The point is tried once more without the data of earlier ones.
    #[error("{0}")]
    OutOfMemory(String),
    /// Something went wrong with the point. The others still run.
    #[error("{0}")]
    Failed(String),
    /// A file cannot be written. It ends the run.
    #[error("{0}")]
    Unwritable(String),
}

impl Failure {
    pub(crate) fn unwritable(path: &Path, cause: impl Display) -> Self {
        Self::Unwritable(format!("cannot write {}: {cause}", path.display()))
    }

    pub(crate) fn with_context(mut self, context: impl Display) -> Self {
        let (Self::BadInput(message)
        | Self::Skipped(message)
        | Self::OutOfMemory(message)
        | Self::Failed(message)
        | Self::Unwritable(message)) = &mut self;
        *message = format!("{message} ({context})");
        self
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable { .. } | Error::BudgetTooSmall { .. } => Self::Skipped(error.to_string()),
            Error::OutOfMemory { .. } => Self::OutOfMemory(error.to_string()),
            Error::Invalid(message) => Self::BadInput(message),
            _ => Self::Failed(error.to_string()),
        }
    }
}
