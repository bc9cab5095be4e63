//! Why a command or a point did not give a result.

use crosslane_runtime::Error;
use serde::{Deserialize, Serialize};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Failure {
    /// A bad command line, config or input file. It ends the run.
    #[error("{0}")]
    BadInput(String),
    /// This machine cannot run the point.
    #[error("{0}")]
    Skipped(String),
    /// Something went wrong.
    #[error("{0}")]
    Failed(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable { .. } | Error::OutOfMemory { .. } | Error::BudgetTooSmall { .. } => {
                Self::Skipped(error.to_string())
            }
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
