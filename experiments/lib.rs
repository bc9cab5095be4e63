//! The `crosslane` command: runs experiments from TOML files, and reports on them.
//!
//! As a library it lets your own crate add an [`Operator`] to that command, through [`main_with`].
//!
#![doc = include_str!("../docs/adding-an-operator.md")]
// These macros panic on a closed pipe. `text::print` and `text::say` do not.
#![warn(clippy::print_stderr, clippy::print_stdout)]

mod check;
mod cli;
mod compare;
mod config;
mod data;
pub mod embed;
mod export;
mod failure;
mod init;
mod machine;
mod measure;
mod plan;
mod report;
mod results;
mod run;
mod signals;
mod sql;
mod text;
mod whole_file;
mod workloads;

pub use cli::{main, main_with};
pub use config::{Common, Keys};
pub use crosslane_operators as operators;
pub use data::{Footprint, Inputs, Loaded};
pub use failure::{Failure, Result};
pub use measure::{Bench, Verdict, compare};
pub use workloads::{Operator, Workload};

#[cfg(doctest)]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/queries.md"), include_str!("../docs/sql.md"))]
mod manual {}
