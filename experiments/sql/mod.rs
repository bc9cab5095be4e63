//! SQL in the command: `crosslane sql`, and what it shares with `operator = "sql"`.

mod command;
mod database;
mod display;
mod prompt;

pub(crate) use self::command::{Options, sql};
pub(crate) use self::database::{Database, Settings, check_output};
