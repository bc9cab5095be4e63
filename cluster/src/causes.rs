//! Brings the cause of a failure to the client in plain words. On its way, Ballista prints it as if for a debugger.

use std::fmt;

use ballista_core::error::BallistaError;
use datafusion::arrow::error::ArrowError;
use datafusion::common::DataFusionError;

const BRACKETS: [char; 2] = ['⟦', '⟧'];

/// It prints as its text, between brackets that the client can find.
struct Marked(String);

/// Failures of the network or of a disk stay as they are, since Ballista retries those.
pub(crate) fn mark(error: DataFusionError) -> DataFusionError {
    cause_of(&error).map_or(error, |text| DataFusionError::External(Box::new(Marked(text))))
}

fn cause_of(error: &DataFusionError) -> Option<String> {
    use DataFusionError::{Execution, External, NotImplemented, Plan};
    match error.find_root() {
        External(own) if own.is::<crosslane_sql::Error>() => Some(own.to_string()),
        External(other) if let Some(BallistaError::DataFusionError(inner)) = other.downcast_ref() => cause_of(inner),
        Execution(text) | Plan(text) | NotImplemented(text) => Some(text.clone()),
        DataFusionError::ArrowError(cause, _)
            if !matches!(**cause, ArrowError::ExternalError(_) | ArrowError::IoError(..)) =>
        {
            Some(cause.to_string())
        }
        _ => None,
    }
}

/// What was marked in a message, or else the text of the scheduler's answer, or else all of it.
pub(crate) fn find(message: &str) -> String {
    let marked = || Some(message.split_once(BRACKETS[0])?.1.rsplit_once(BRACKETS[1])?.0.to_owned());
    let answer =
        || serde_json::Deserializer::from_str(message.split_once(", message: ")?.1).into_iter::<String>().next()?.ok();
    marked().unwrap_or_else(|| format!("the cluster failed: {}", answer().as_deref().unwrap_or(message)))
}

impl fmt::Debug for Marked {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}{}", BRACKETS[0], self.0, BRACKETS[1])
    }
}

impl fmt::Display for Marked {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl std::error::Error for Marked {}
