//! Compares a result with stock DataFusion's, allowing for what SQL leaves open and for what Crosslane defines otherwise.

mod digest;

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::DataType;
use crosslane_runtime::{Error, Result, require};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::functions::math::expr_fn::nanvl;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::physical_plan::collect_partitioned;

use self::digest::Digest;
use crate::failure::of_running;
use crate::threads::wait;
use crate::{Data, Prepared, Rows};

impl Rows {
    /// A hash of all its columns but the floats, which does not depend on the order of its rows.
    pub fn checksum(&self) -> Result<u64> {
        Ok(Digest::of(&self.batches()?, &Vec::from_iter(0..self.schema.fields().len()))?.checksum())
    }
}

impl Prepared {
    /// The [`difference`] of some rows from this query's. Its session should be in
    /// [`Mode::DataFusion`](crate::Mode::DataFusion).
    pub fn difference(&self, found: &Rows) -> Result<Option<String>> {
        // The batches of a run still have the plan's own columns, bundles among them.
        let found = if let Data::Batches(batches) = &found.data { batches.clone() } else { found.batches()? };
        let (state, plan) = (self.session.context.state(), LogicalPlan::clone(&self.logical));
        wait(&self.session.cancel, async move { difference(&state, plan, &found).await })
    }
}

/// Runs an optimised plan as the reference for some rows, and says how they differ from its own, if they do.
///
/// Rows may come in any order that the plan allows, and a final `LIMIT` may cut through ties. Floats may differ in
/// their last digits. An error means that the reference has no answer to compare with.
pub async fn difference(state: &SessionState, plan: LogicalPlan, found: &[RecordBatch]) -> Result<Option<String>> {
    require!(!is_volatile(&plan), "it calls a function whose value differs from run to run");
    let (expected, all) = (reference(state, plan.clone()).await?, Vec::from_iter(0..plan.schema().fields().len()));
    // The precision that DataFusion gives a decimal depends on which of its optimiser's rules have applied.
    let type_of = |column: &ArrayRef| match column.data_type() {
        &DataType::Decimal128(_, scale) => DataType::Decimal128(38, scale),
        other => other.clone(),
    };
    let types = |batches: &[RecordBatch]| Some(Vec::from_iter(batches.first()?.columns().iter().map(type_of)));
    if let Some((own, wanted)) = types(found).zip(types(&expected)).filter(|(own, wanted)| own != wanted) {
        return Ok(Some(format!("the result has the types {own:?}, and the reference {wanted:?}")));
    }
    let [found_all, expected_all] = [Digest::of(found, &all)?, Digest::of(&expected, &all)?];
    if found_all.len() != expected_all.len() {
        return Ok(Some(format!("the result has {} rows, and the reference {}", found_all.len(), expected_all.len())));
    }
    let keys = sort_columns(&plan);
    if !keys.is_empty()
        && let Some(row) = Digest::of(found, &keys)?.first_difference(&Digest::of(&expected, &keys)?)
    {
        return Ok(Some(format!(
            "row {row} is {}, where the reference has {}",
            show(found, row),
            show(&expected, row)
        )));
    }
    let mut stranger = found_all.first_missing_in(&expected_all);
    if stranger.is_some()
        && let Some(unlimited) = without_limit(&plan)
    {
        stranger = found_all.first_missing_in(&Digest::of(&reference(state, unlimited).await?, &all)?);
    }
    let lacked = || {
        expected_all
            .first_missing_in(&found_all)
            .map_or_else(String::new, |row| format!(", and has {}", show(&expected, row)))
    };
    Ok(stranger.map(|row| format!("the reference lacks the row {}{}", show(found, row), lacked())))
}

async fn reference(state: &SessionState, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
    let plan = plan.transform_up_with_subqueries(with_one_zero_and_one_nan).map_err(of_running)?.data;
    let plan = state.query_planner().create_physical_plan(&plan, state).await.map_err(of_running)?;
    Ok(collect_partitioned(plan, state.task_ctx()).await.map_err(of_running)?.concat())
}

fn is_volatile(plan: &LogicalPlan) -> bool {
    let stop_at_one =
        |value: &Expr| Ok(if value.is_volatile() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    plan.apply_with_subqueries(|node| node.apply_expressions(stop_at_one))
        .is_ok_and(|end| end == TreeNodeRecursion::Stop)
}

/// DataFusion tells floats apart by their bits where it groups by them.
fn with_one_zero_and_one_nan(node: LogicalPlan) -> datafusion::common::Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, schema, .. }) = &node else {
        return Ok(Transformed::no(node));
    };
    let canonical = |key: &Expr| {
        let own = key.get_type(input.schema()).ok().filter(|own| own.is_floating());
        let constant = |value: f64| ScalarValue::from(value).cast_to(own.as_ref()?).ok().map(lit);
        match constant(0.0).zip(constant(f64::NAN)) {
            Some((zero, nan)) => NamePreserver::new(&node).save(key).restore(nanvl(key.clone().unalias() + zero, nan)),
            None => key.clone(),
        }
    };
    let keys = group_expr.iter().map(canonical).collect();
    Ok(Transformed::yes(LogicalPlan::Aggregate(Aggregate::try_new_with_schema(
        input.clone(),
        keys,
        aggr_expr.clone(),
        schema.clone(),
    )?)))
}

/// The result's columns that it is sorted by, up to the first key that is none of them.
fn sort_columns(plan: &LogicalPlan) -> Vec<usize> {
    let position = |value: &Expr, input: &LogicalPlan| {
        input.schema().maybe_index_of_column(value.clone().unalias_nested().data.try_as_col()?)
    };
    match plan {
        LogicalPlan::Sort(sort) => sort.expr.iter().map_while(|key| position(&key.expr, &sort.input)).collect(),
        LogicalPlan::Limit(limit) => sort_columns(&limit.input),
        LogicalPlan::Projection(projection) => {
            let kept = |key| projection.expr.iter().position(|value| position(value, &projection.input) == Some(key));
            sort_columns(&projection.input).into_iter().map_while(kept).collect()
        }
        _ => Vec::new(),
    }
}

/// The rows among which a final limit chooses. The optimiser has copied that limit into the nodes below it.
fn without_limit(plan: &LogicalPlan) -> Option<LogicalPlan> {
    let below = |input: &Arc<LogicalPlan>| without_limit(input).unwrap_or_else(|| LogicalPlan::clone(input));
    match plan {
        LogicalPlan::Limit(limit) => Some(below(&limit.input)),
        LogicalPlan::Sort(sort) if sort.fetch.is_some() => Some(LogicalPlan::clone(&sort.input)),
        LogicalPlan::TableScan(scan) if scan.fetch.is_some() => {
            let mut scan = scan.clone();
            scan.fetch = None;
            Some(LogicalPlan::TableScan(scan))
        }
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) | LogicalPlan::Join(_) => {
            let unlimited = plan
                .clone()
                .map_children(|input| Ok(without_limit(&input).map_or(Transformed::no(input), Transformed::yes)));
            unlimited.ok().filter(|plan| plan.transformed).map(|plan| plan.data)
        }
        _ => None,
    }
}

fn show(batches: &[RecordBatch], mut row: usize) -> String {
    let batch = batches
        .iter()
        .find(|batch| row.checked_sub(batch.num_rows()).map(|rest| row = rest).is_none())
        .expect("it has that row");
    let cells = batch
        .columns()
        .iter()
        .map(|column| ScalarValue::try_from_array(column, row).map_or_else(|_| "?".to_owned(), |it| it.to_string()));
    format!("({})", Vec::from_iter(cells).join(", "))
}

fn unhashable(error: arrow_schema::ArrowError) -> Error {
    Error::Invalid(error.to_string())
}
