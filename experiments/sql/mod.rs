//! SQL in the command: `crosslane sql`, and what it shares with `operator = "sql"`.

mod cluster;
mod command;
mod connection;
mod database;
mod display;
mod prompt;

pub use self::cluster::{Cluster, Stage, StageShare};
pub use self::command::Options;
pub(crate) use self::command::sql;
pub use self::connection::{Answer, Connection, ResultLine, Source, engine};
pub(crate) use self::database::{Database, Settings, check_output};
pub use self::display::{as_html, as_text};
