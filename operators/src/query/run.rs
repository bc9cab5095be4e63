//! Runs a query's pipelines, one after another, within one job.

use crosslane_runtime::memory::{Memory, Numa, Placement, View};
use crosslane_runtime::schedule::{Demand, Execution, Outcome};
use crosslane_runtime::{Result, Runtime};

use super::plan::{Pipeline, Plan, Sink, Source, Step, Window};
use super::{Query, Table};
use crate::group::group;
use crate::pipeline::{Context, Flow};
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
            plan.run(&Context::new(job, &self.tuning, &home))?.bring_to(runtime, &home)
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
        let mut results = Vec::<Option<Flow>>::new();
        let (last, earlier) = self.0.split_last().expect("a plan has a pipeline");
        let open = |results: &mut Vec<Option<Flow>>, pipeline: &Pipeline| {
            let later = &self.0[results.len() + 1..];
            let is_read_later =
                |index| later.iter().any(|it| matches!(&it.source, Source::Pipelines(read) if read.contains(&index)));
            let mut take =
                |&index: &usize| if is_read_later(index) { results[index].clone() } else { results[index].take() };
            let flow = match &pipeline.source {
                Source::Table(table) => Flow::scan((*table).clone()),
                Source::Pipelines(read) if let [only] = &read[..] => take(only).expect("it has run"),
                Source::Pipelines(read) => {
                    Flow::derived(Table::concatenate(read.iter().filter_map(take).map(|flow| flow.table))?)
                }
            };
            pipeline.steps.iter().try_fold(flow, |flow, step| match step {
                Step::Filter(condition) => flow.filter(condition),
                Step::Project(columns) => flow.project(columns),
            })
        };
        for (index, pipeline) in earlier.iter().enumerate() {
            let (context, flow) = (&context.for_pipeline(index), open(&mut results, pipeline)?);
            results.push(Some(match pipeline.sink {
                Sink::Collect(window) => Flow::derived(collect(context, flow, window)?),
                Sink::Group(keys, aggregates) => group(context, flow, keys, aggregates)?,
                Sink::Sort(keys, window) => {
                    let sorted = order_by(context, flow, keys, window.end)?;
                    Flow { table: sorted.table.slice(window.offset..window.end.unwrap_or(u64::MAX))?, ..sorted }
                }
            }));
        }
        open(&mut results, last)?.materialize(&context.for_pipeline(earlier.len()))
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
