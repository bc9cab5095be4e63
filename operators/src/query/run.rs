//! Runs a query's pipelines, one after another, within one job.

use crosslane_runtime::memory::{Memory, Numa, Placement, View};
use crosslane_runtime::schedule::{Demand, Execution, Outcome};
use crosslane_runtime::{Error, Result, Runtime};

use super::plan::{Pipeline, Plan, Sink, Source, Step, Window};
use super::{Query, Table};
use crate::group::group;
use crate::pipeline::{Context, DryRun, Flow};
use crate::sort::order_by;

/// The budget that a grouping's tables and a few morsels of some thousand rows take.
const SMALLEST_GPU_BYTES: u64 = 2 << 20;

impl Query {
    /// Runs it. Its phases are its pipelines, which [`Query::explain`] names, and the `partition`, `merge` and `sort` that
    /// follow some of them. [`Execution::phase`] can place them only all together, as `pipeline`.
    pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Table>> {
        self.tuning.check()?;
        let (plan, [execution]) = (Plan::of(self)?, execution.split([Context::PHASE])?);
        let views = || plan.tables().flat_map(Table::views).filter(|view| !view.is_empty());
        let home = self.placement.clone().unwrap_or_else(|| views().next().map_or_else(Placement::pageable, beside));
        let demand = Demand::new("query", &[Context::PHASE]).inputs(views()).smallest_gpu_bytes(SMALLEST_GPU_BYTES);
        runtime.execute(&execution, &demand.cpu_bytes_per_second(2e9), |job| {
            let go_through = |context: &Context| drop(plan.run(context));
            plan.run(&Context::new(job, &self.tuning, &home, &DryRun::new(&go_through)))?.bring_to(runtime, &home)
        })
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

impl Plan<'_> {
    fn run(&self, context: &Context) -> Result<Table> {
        let mut results = Vec::new();
        let (last, earlier) = self.0.split_last().expect("a plan has a pipeline");
        for (index, pipeline) in earlier.iter().enumerate() {
            let context = &context.for_pipeline(index);
            let result = self.open(context, pipeline, &mut results).and_then(|flow| pipeline.sink.run(context, flow));
            // A dry run goes on with the pipelines that do not read one at which it has stopped.
            results.push(if context.is_dry { result.ok() } else { Some(result?) });
        }
        let context = &context.for_pipeline(earlier.len());
        self.open(context, last, &mut results)?.materialize(context)
    }

    /// A pipeline's flow, up to its sink. The result of an earlier one is freed with its last reader.
    fn open(&self, context: &Context, pipeline: &Pipeline, results: &mut [Option<Flow>]) -> Result<Flow> {
        let later = &self.0[results.len() + 1..];
        let is_read_later =
            |index| later.iter().any(|it| matches!(&it.source, Source::Pipelines(read) if read.contains(&index)));
        let mut take =
            |&index: &usize| if is_read_later(index) { results[index].clone() } else { results[index].take() };
        let flow = match &pipeline.source {
            Source::Table(table) => Flow::scan((*table).clone()),
            Source::Pipelines(read) if let [only] = &read[..] => take(only).ok_or(Error::Cancelled)?,
            Source::Pipelines(read) => {
                context.needs_rows()?;
                Flow::derived(Table::concatenate(read.iter().filter_map(take).map(|flow| flow.table))?)
            }
        };
        pipeline.steps.iter().try_fold(flow, |flow, step| match step {
            Step::Filter(condition) => flow.filter(condition),
            Step::Project(columns) => flow.project(columns),
        })
    }
}

impl Sink<'_> {
    fn run(&self, context: &Context, flow: Flow) -> Result<Flow> {
        match *self {
            Self::Collect(window) => collect(context, flow, window).map(Flow::derived),
            Self::Group(keys, aggregates) => group(context, flow, keys, aggregates),
            Self::Sort(keys, window) => {
                let sorted = order_by(context, flow, keys, window.end)?;
                Ok(Flow { table: sorted.table.slice(window.offset..window.end.unwrap_or(u64::MAX))?, ..sorted })
            }
        }
    }
}

/// With a limit, it reads ever longer stretches of the table, and stops once it has enough rows.
fn collect(context: &Context, flow: Flow, Window { offset, end }: Window) -> Result<Table> {
    const FIRST_ROWS: u64 = 1 << 16;
    const GROWTH: u64 = 8;
    let stretch = |rows| Flow { table: flow.table.slice(rows)?, ..flow.clone() }.materialize(context);
    let end = end.unwrap_or(u64::MAX);
    if !flow.program.has_filter() {
        return stretch(offset..end);
    }
    let (mut read, mut parts) = (end.max(FIRST_ROWS), vec![stretch(0..end.max(FIRST_ROWS))?]);
    while read < flow.table.rows() && parts.iter().map(Table::rows).sum::<u64>() < end {
        parts.push(stretch(read..read * GROWTH)?);
        read *= GROWTH;
    }
    Table::concatenate(parts)?.slice(offset..end)
}
