//! Why a command or a point did not give a result.

use std::fmt::Display;
use std::path::Path;

use crosslane_runtime::Error;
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

/// The end of a message about a wrong name: the nearest valid one, or else all of them.
pub(crate) fn suggestion<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    const SIMILAR: f64 = 0.7;
    const MOST_LISTED: usize = 30;
    let valid = Vec::from_iter(valid);
    let similarity = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase());
    match valid.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(nearest) if similarity(nearest) >= SIMILAR || valid.len() > MOST_LISTED => {
            format!("did you mean `{nearest}`?")
        }
        Some(_) => format!("expected one of `{}`", valid.join("`, `")),
        None => "there are none".to_owned(),
    }
}
