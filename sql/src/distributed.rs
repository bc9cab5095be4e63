//! What it takes to plan a query on one machine and run its stages on others, as `crosslane-cluster` does.
//!
//! [`Session::distribute`](crate::Session::distribute) hands a session's plans to another planner, and
//! [`Engine::rewrite_stage`](crate::Engine::rewrite_stage) makes a stage native where it is to run.

pub use crate::exact::{exact_operators, exact_sum, is_exact_sum};
pub use crate::nulls::add_rules_for_nulls;
pub use crate::plan::{Consumer, Reports, not_native_in_stage};
pub use crate::rewrite::rewrite_expressions;
pub use crate::scan::{FileScan, FileTable};
