//! Runs a query and its subqueries within one job.

use std::sync::Arc;

use crosslane_runtime::memory::{Memory, Numa, Placement, View};
use crosslane_runtime::schedule::{Demand, Execution, Job, Outcome};
use crosslane_runtime::{Error, Result, Runtime};

use super::optimiser::optimise;
use super::plan::Plan;
use super::{Expression, Node, Operator, Query, Table, lazy};
use crate::pipeline::{Context, DryRun};

/// The budget that a grouping's tables and a few morsels of some thousand rows take.
pub(super) const SMALLEST_GPU_BYTES: u64 = 2 << 20;

impl Query {
    /// Runs it. Its phases are its pipelines, which [`Query::explain`] names, and the `build`, `partition`, `join`,
    /// `survey`, `merge` and `sort` that follow some of them. [`Execution::phase`] can place them only all together, as `pipeline`.
    pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Table>> {
        self.tuning.check()?;
        let (scans, [execution]) = (self.node.scans(), execution.split([Context::PHASE])?);
        let tables = scans.iter().filter_map(|scan| if let Operator::Scan(table) = scan { Some(table) } else { None });
        let lazy_bytes =
            scans.iter().map(|scan| if let Operator::Lazy(table) = scan { table.bytes() } else { 0 }).sum();
        let views = || tables.clone().flat_map(|table| table.views()).filter(|view| !view.is_empty());
        let home = self.placement.clone().unwrap_or_else(|| views().next().map_or_else(Placement::pageable, beside));
        let demand = Demand::new("query", &[Context::PHASE]).inputs(views()).smallest_gpu_bytes(SMALLEST_GPU_BYTES);
        runtime.execute(&execution, &demand.later_input(lazy_bytes).cpu_bytes_per_second(1e9).places_itself(), |job| {
            Run { job, query: self, home: &home, pipelines: 0 }.table(&self.node)?.bring_to(runtime, &home)
        })
    }
}

struct Run<'a> {
    job: &'a Job<'a>,
    /// For its options.
    query: &'a Query,
    home: &'a Placement,
    /// Those that have run so far.
    pipelines: usize,
}

impl Run<'_> {
    fn table(&mut self, node: &Arc<Node>) -> Result<Table> {
        let node = optimise(&lazy::open(self.job, node)?, &mut |subquery| self.scalar(subquery).map(Some))?;
        let plan = Plan { algorithm: self.query.join_algorithm, ..Plan::of(&node, self.pipelines)? };
        self.pipelines += plan.pipelines.len();
        let go_through = |context: &Context| drop(plan.run(context));
        plan.run(&Context::new(self.job, &self.query.tuning, self.home, &DryRun::new(&go_through)))
    }

    fn scalar(&mut self, subquery: &Arc<Node>) -> Result<Expression> {
        let (table, data_type) = (self.table(subquery)?.to_host()?.decoded()?, subquery.fields[0].data_type.clone());
        match table.column(0).next() {
            None => Ok(Expression::null(data_type)),
            Some(only) if table.rows() == 1 => Ok(Expression::first_value(data_type, only)),
            Some(_) => Err(Error::Evaluation("a scalar subquery gives more than one row".to_owned())),
        }
    }
}

/// The memory for a result, which is made in many parts.
fn beside(column: View<u8>) -> Placement {
    match column.placement() {
        &Placement { memory: Memory::Device | Memory::Hybrid, gpu, .. } => Placement::device(gpu),
        spread @ Placement { numa: Numa::Shares(_), .. } => spread.clone().numa(Numa::Local),
        other => other.clone(),
    }
}
