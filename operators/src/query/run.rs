//! Runs a query's pipelines, one after another, within one job.

use std::sync::Arc;

use crosslane_runtime::memory::{Memory, Numa, Placement, View};
use crosslane_runtime::schedule::{Demand, Execution, Job, Outcome};
use crosslane_runtime::{Error, Result, Runtime};

use super::optimiser::optimise;
use super::plan::{Pipeline, Plan, Sink, Source, Step, Window};
use super::{Expression, JoinAlgorithm, Node, Query, Table, long_keys};
use crate::join::{Built, EquiJoin};
use crate::pipeline::{Context, DryRun, Flow};
use crate::sort::order_by;

/// The budget that a grouping's tables and a few morsels of some thousand rows take.
const SMALLEST_GPU_BYTES: u64 = 2 << 20;

impl Query {
    /// Runs it. Its phases are its pipelines, which [`Query::explain`] names, and the `build`, `partition`, `join`,
    /// `survey`, `merge` and `sort` that follow some of them. [`Execution::phase`] can place them only all together, as `pipeline`.
    pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Table>> {
        self.tuning.check()?;
        let (tables, [execution]) = (self.node.tables(), execution.split([Context::PHASE])?);
        let views = || tables.iter().flat_map(|table| table.views()).filter(|view| !view.is_empty());
        let home = self.placement.clone().unwrap_or_else(|| views().next().map_or_else(Placement::pageable, beside));
        let demand = Demand::new("query", &[Context::PHASE]).inputs(views()).smallest_gpu_bytes(SMALLEST_GPU_BYTES);
        runtime.execute(&execution, &demand.cpu_bytes_per_second(2e9), |job| {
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
        let node = optimise(node, &mut |subquery| self.scalar(subquery).map(Some))?;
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

/// What a pipeline leaves for later ones.
enum Product {
    Rows(Box<Flow>),
    Built(Built),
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
        let mut products = Vec::<Option<Product>>::new();
        let (last, earlier) = self.pipelines.split_last().expect("a plan has a pipeline");
        for (index, pipeline) in earlier.iter().enumerate() {
            let context = &context.for_pipeline(self.first + index);
            let left = if let Sink::Totals { left, .. } = pipeline.sink { products[left].take() } else { None };
            let flow = self.open(context, pipeline, &mut products);
            let product = flow.and_then(|flow| self.sink(context, &pipeline.sink, flow, left));
            // A dry run goes on with the pipelines that do not read one at which it has stopped.
            products.push(if context.is_dry { product.ok() } else { Some(product?) });
        }
        let context = &context.for_pipeline(self.first + earlier.len());
        self.open(context, last, &mut products)?.materialize(context)
    }

    /// A pipeline's flow, up to its sink. The product of an earlier one is freed with its last reader.
    fn open(&self, context: &Context, pipeline: &Pipeline, products: &mut [Option<Product>]) -> Result<Flow> {
        let rows = |&index: &usize| match &products[index] {
            Some(Product::Rows(flow)) => Ok(Flow::clone(flow)),
            _ => Err(Error::Cancelled),
        };
        let built = |index: usize| {
            if let Some(Product::Built(side)) = &products[index] { Ok(side) } else { Err(Error::Cancelled) }
        };
        let flow = match &pipeline.source {
            Source::Table(table) => Flow::scan((*table).clone()),
            Source::Pipelines(read) if let [only] = &read[..] => rows(only)?,
            Source::Pipelines(read) => {
                context.needs_rows()?;
                Flow::derived(Table::concatenate(read.iter().flat_map(rows).map(|flow| flow.table))?)
            }
        };
        let flow = pipeline.steps.iter().try_fold(flow, |flow, step| match step {
            Step::Filter(condition) => flow.filter(condition),
            Step::Project(columns) => flow.project(columns),
            Step::Probe { build, join, used } => self.as_asked(join).probe(context, flow, built(*build)?, used),
            Step::Reduce { build, keys } => built(*build)?.reduce(flow, keys),
        })?;
        let later = &self.pipelines[products.len() + 1..];
        for (index, product) in products.iter_mut().enumerate() {
            product.take_if(|_| pipeline.reads(index) && !later.iter().any(|other| other.reads(index)));
        }
        Ok(flow)
    }

    fn as_asked(&self, join: &EquiJoin) -> EquiJoin {
        let mut join = join.clone();
        join.method.algorithm = if join.keys.is_empty() { JoinAlgorithm::Hash } else { self.algorithm };
        join
    }

    /// `deferred` is the product that a sink of totals reads beside the flow.
    fn sink(&self, context: &Context, sink: &Sink, flow: Flow, deferred: Option<Product>) -> Result<Product> {
        let rows = match *sink {
            Sink::Build(join, ref used) => return self.as_asked(join).build(context, flow, used).map(Product::Built),
            Sink::Collect(window) => Flow::derived(collect(context, flow, window)?),
            Sink::Group(keys, aggregates) => long_keys::group(context, flow, keys, aggregates)?,
            Sink::Defer => flow,
            Sink::Totals { ref totals, .. } => {
                let Some(Product::Rows(left)) = deferred else { return Err(Error::Cancelled) };
                totals.run(context, &self.as_asked(totals.join), &[*left, flow])?
            }
            Sink::Sort(keys, window) => {
                order_by(context, flow, keys, window.end)?.slice(window.offset..window.end.unwrap_or(u64::MAX))?
            }
        };
        Ok(Product::Rows(rows.into()))
    }
}

/// With a limit, it reads ever longer stretches of the table, and stops once it has enough rows.
fn collect(context: &Context, flow: Flow, Window { offset, end }: Window) -> Result<Table> {
    const FIRST_ROWS: u64 = 1 << 16;
    const GROWTH: u64 = 8;
    let stretch = |rows| flow.slice(rows)?.materialize(context);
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
