//! The command's parts, for a program that offers them in another language, as the Python wheel does.

use std::path::Path;

pub use crosslane_sql as sql;
use crosslane_sql::Rows;

pub use crate::cli::main_as;
use crate::failure::{Failure, Result};
pub use crate::report::page;
use crate::results::{Stored, as_batch};
pub use crate::sql::{Answer, Connection, Source, as_html, as_text};

/// The text of an experiment file that has the keys of a JSON object.
pub fn experiment_file(keys: &serde_json::Value) -> Result<String> {
    let given = crate::config::Node::from_json(keys, "run")?.to_json();
    toml::to_string(&given).map_err(|error| Failure::BadInput(format!("run: {error}")))
}

/// A folder's results, with a row for each point and the columns of `results.csv`.
pub fn points(folder: &Path) -> Result<Rows> {
    let batch = as_batch(&Stored::read(folder)?.records);
    Ok(Rows::from_batches(batch.schema(), vec![batch]))
}
