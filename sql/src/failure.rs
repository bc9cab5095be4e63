//! Errors on their way between Crosslane and DataFusion.

use crosslane_runtime::Error;
use datafusion::common::{DataFusionError, Location};
use datafusion::sql::sqlparser::parser::ParserError;

pub(crate) fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// One of Crosslane's own errors comes back as it was.
fn own(error: &DataFusionError) -> Option<Error> {
    if let DataFusionError::External(cause) = error.find_root() { cause.downcast_ref().cloned() } else { None }
}

fn cause(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::SQL(error, _)
            if let ParserError::ParserError(text) | ParserError::TokenizerError(text) = &**error =>
        {
            text.clone()
        }
        DataFusionError::ArrowError(error, _) => error.to_string(),
        DataFusionError::NotImplemented(text) => format!("this is not supported: {text}"),
        other => other.message().into_owned(),
    }
}

/// For a statement that does not parse or bind. It begins at `start`.
pub(crate) fn of_planning(error: &DataFusionError, start: Location) -> Error {
    const MOST_CHARACTERS: usize = 1000;
    let diagnostic = error.diagnostic();
    let Location { line, column } = diagnostic.and_then(|it| it.span).map_or(start, |span| span.start);
    let mut cause = cause(error);
    // What stands before this sentence calls a wrong argument a bug in DataFusion.
    cause.drain(..cause.find("No function matches").unwrap_or(0));
    // It may list every column of a wide table.
    if let Some((end, _)) = cause.char_indices().nth(MOST_CHARACTERS) {
        cause.replace_range(end.., "…");
    }
    let place = if diagnostic.is_some_and(|it| it.span.is_some()) { "at" } else { "in the statement at" };
    own(error).unwrap_or_else(|| match cause.contains(" at Line: ") {
        true => Error::Invalid(cause.replace(" at Line: ", " at line ").replace(", Column: ", ", column ")),
        false => Error::Invalid(format!("{place} line {line}, column {column}: {cause}")),
    })
}

/// For a statement that fails as it runs.
pub(crate) fn of_running(error: DataFusionError) -> Error {
    own(&error).unwrap_or_else(|| Error::Evaluation(cause(&error)))
}
