//! Keeps SQL's rules for nulls where DataFusion's optimiser would lose them.

mod in_subquery;
mod null_safe_keys;

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;

use self::in_subquery::ThreeValuedIn;
use self::null_safe_keys::NullSafeKeysAsConditions;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// A builder of the same state, with the rules that keep SQL's meaning of nulls among its own.
pub fn add_rules_for_nulls(state: &SessionState) -> SessionStateBuilder {
    let (extract, undo): (Rule, Rule) = (Arc::new(ExtractEquijoinPredicate::new()), Arc::new(NullSafeKeysAsConditions));
    // The rules run in several passes, and null-safe keys exist only from the end of one to the start of the next.
    let mut rules = vec![undo.clone()];
    for rule in state.optimizers() {
        rules.push(rule.clone());
        rules.extend((rule.name() == extract.name()).then(|| undo.clone()));
    }
    rules.push(extract);
    SessionStateBuilder::new_from_existing(state.clone())
        .with_analyzer_rule(Arc::new(ThreeValuedIn))
        .with_optimizer_rules(rules)
}
