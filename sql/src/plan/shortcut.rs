//! Spares a wholly native query DataFusion's physical optimiser, which takes longer than a GPU needs for many queries.
//!
//! Its rules choose partitionings and move operators between partitions. None of that changes a fragment.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use super::{CrosslaneExec, Plan, RunNatively};
use crate::scan::is_own_scan;

pub(crate) type Rules = Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>;

/// It stands in place of all of a session's physical rules.
#[derive(Debug)]
pub(crate) struct NativeFirst {
    pub(crate) native: RunNatively,
    /// For the other queries. The last is `native` again.
    pub(crate) all_rules: Rules,
}

/// Whether a plan is one fragment that reads only tables and files. Such a plan can run any number of times.
pub(crate) fn is_one_fragment(plan: &Plan) -> bool {
    plan.is::<CrosslaneExec>() && plan.children().into_iter().all(is_own_scan)
}

impl PhysicalOptimizerRule for NativeFirst {
    fn name(&self) -> &str {
        "native_first"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        match self.native.rewrite_first(&plan) {
            Ok(native) if is_one_fragment(&native) => Ok(native),
            _ => self.all_rules.iter().try_fold(plan, |plan, rule| rule.optimize(plan, options)),
        }
    }
}

#[cfg(test)]
mod tests {
    use crosslane_operators::query::{Column, Table};
    use crosslane_runtime::Runtime;
    use datafusion::execution::SessionStateBuilder;

    use super::*;
    use crate::{Engine, Session};

    #[derive(Debug)]
    struct Refusal;

    impl PhysicalOptimizerRule for Refusal {
        fn name(&self) -> &str {
            "refusal"
        }

        fn schema_check(&self) -> bool {
            true
        }

        fn optimize(&self, _: Plan, _: &ConfigOptions) -> Result<Plan> {
            datafusion::common::plan_err!("the other rules ran")
        }
    }

    #[test]
    fn only_a_query_that_is_not_native_meets_the_other_rules() {
        let session = Session::new(Engine::new(&Runtime::new().unwrap()));
        session.register("t", &Table::new([("n", Column::new([1, 2, 2]))]).unwrap()).unwrap();
        let rule = NativeFirst { native: RunNatively(session.engine.clone()), all_rules: vec![Arc::new(Refusal)] };
        let state = SessionStateBuilder::new_from_existing(session.context.state());
        *session.context.state_ref().write() = state.with_physical_optimizer_rules(vec![Arc::new(rule)]).build();
        let native =
            "select n, count(*) from (select * from t union all select 3 from t) group by n order by 2 limit 2";
        assert_eq!(session.sql(native).unwrap().value.count(), 2);
        let error = session.sql("select median(n) from t").unwrap_err();
        assert!(error.to_string().contains("the other rules ran"), "{error}");
    }
}
