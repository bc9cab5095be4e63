//! Runs SQL on all CPUs and GPUs at once. DataFusion parses, binds and optimises a query, and Crosslane runs it.
//!
//! ```text
//! text ─▶ statement ─▶ logical plan ─▶ physical plan ─▶ fragments ─▶ crosslane_operators::query
//!         limits and    exact sums      DataFusion's     the largest subtrees that Crosslane can run
//!         names         and arithmetic
//! ```
//!
//! A [`Session`] has tables and runs statements. [`Engine::install`] adds Crosslane to a `SessionContext` of your own.

mod ambiguity;
mod catalog;
pub mod distributed;
mod engine;
mod exact;
mod failure;
pub mod files;
mod function;
mod lower;
pub mod names;
mod nulls;
mod plan;
mod pool;
mod prepared;
mod rewrite;
mod rows;
mod scan;
mod session;
mod spellings;
mod statement;
mod threads;
pub mod types;
mod verify;

pub use crosslane_operators as operators;
pub use crosslane_runtime::{Error, Result};
pub use datafusion;

pub use self::engine::{Engine, Mode};
pub use self::plan::{NotNative, not_native};
pub use self::prepared::Prepared;
pub use self::rows::Rows;
pub use self::scan::{Data, Scan};
pub use self::session::Session;
pub use self::statement::Statement;
pub use self::verify::difference;
