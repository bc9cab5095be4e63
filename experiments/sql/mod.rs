//! SQL in the command: `crosslane sql`, and what it shares with `operator = "sql"`.

mod command;
mod connection;
mod database;
mod display;
mod prompt;

pub(crate) use self::command::{Options, sql};
pub use self::connection::{Answer, Connection, Source};
pub(crate) use self::database::{Database, Settings, check_output};
pub use self::display::{as_html, as_text};
