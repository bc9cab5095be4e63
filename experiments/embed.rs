//! The command's parts, for a program that offers them in another way, as the Python wheel and the cluster do.

use std::path::Path;
use std::sync::Arc;

pub use crosslane_sql as sql;
use crosslane_sql::Rows;

pub use crate::cli::{as_command, main_as};
use crate::failure::{Failure, Result};
pub use crate::report::page;
use crate::results::{Stored, as_batch};
pub use crate::signals::defer as defer_signals;
pub use crate::sql::{
    Answer, Cluster, Connection, Options as SqlOptions, ResultLine, Source, Stage, StageShare, as_html, as_text, engine,
};
pub use crate::text::print;
pub use crate::workloads::tpch::text as tpch_query;

/// Does what `crosslane sql` does, on a cluster.
pub fn sql_on(options: &SqlOptions, cluster: Arc<dyn Cluster>) -> Result<()> {
    crate::sql::sql(options, Some(cluster))
}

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
