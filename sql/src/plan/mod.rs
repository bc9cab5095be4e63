//! The physical rule that puts one node in place of each largest subtree that Crosslane can run.
//!
//! Such a subtree is a [`Fragment`]. It takes all the partitions of its inputs as one table, since the engine has its own
//! parallelism, and its result is then split as the subtree's root had declared.

mod exec;
mod fragment;
mod operators;
mod order;
mod reports;
mod rule;
mod shortcut;
mod stage;
mod streams;

use std::fmt;
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;

pub(crate) use self::exec::CrosslaneExec;
pub(crate) use self::fragment::Fragment;
pub use self::reports::Reports;
pub(crate) use self::rule::RunNatively;
pub(crate) use self::shortcut::{NativeFirst, Rules, is_one_fragment};
pub use self::stage::{Consumer, not_native_in_stage};
pub(crate) use self::streams::blocking;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// An operator that DataFusion runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NotNative {
    /// DataFusion's name for it, such as `WindowAggExec`.
    pub operator: String,
    /// Why Crosslane does not.
    pub reason: String,
}

impl NotNative {
    /// With that name and that reason.
    pub fn new(operator: &str, reason: &str) -> Self {
        Self { operator: operator.to_owned(), reason: reason.to_owned() }
    }
}

impl fmt::Display for NotNative {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.operator, self.reason)
    }
}

/// The operators of a physical plan that are left to DataFusion. Scans do not count, and nor do nodes that only hand
/// batches on.
pub fn not_native(plan: &Arc<dyn ExecutionPlan>) -> Vec<NotNative> {
    let is_counted = !plan.is::<CrosslaneExec>() && !operators::computes_nothing(plan);
    let own = is_counted.then(|| {
        let otherwise = || match plan.children().len() {
            _ if plan.is::<ScalarSubqueryExec>() => "its values are for operators that DataFusion runs",
            2 => "it must keep the order of an input, or stop early",
            _ => "it promises an order that one sort cannot restore",
        };
        NotNative {
            operator: plan.name().to_owned(),
            reason: operators::steps(plan).map_or_else(|why| why.to_string(), |_| otherwise().to_owned()),
        }
    });
    own.into_iter().chain(plan.children().into_iter().flat_map(not_native)).collect()
}
