//! Runs a plan's pipelines, one after another.

use std::cell::RefCell;

use crosslane_runtime::{Error, Result};

use super::plan::{Pipeline, Plan, Sink, Source, Step, Window};
use super::{JoinAlgorithm, Table, long_keys};
use crate::join::{Built, EquiJoin, Portion};
use crate::pipeline::{Context, Flow, Marks};
use crate::sort::order_by;

/// What a pipeline leaves for later ones.
pub(super) enum Product {
    Rows(Box<Flow>),
    Built(Built),
}

/// Of each earlier pipeline. One is missing after its last reader, or if a dry run has stopped at it.
pub(super) struct Products(Vec<Option<Product>>);

impl Products {
    fn rows(&self, pipeline: usize) -> Result<Flow> {
        if let Some(Product::Rows(flow)) = &self.0[pipeline] { Ok(Flow::clone(flow)) } else { Err(Error::Cancelled) }
    }

    pub(super) fn built(&self, pipeline: usize) -> Result<&Built> {
        if let Some(Product::Built(side)) = &self.0[pipeline] { Ok(side) } else { Err(Error::Cancelled) }
    }
}

impl Plan<'_> {
    pub(super) fn run(&self, context: &Context) -> Result<Table> {
        let mut products = Products(Vec::new());
        for (index, pipeline) in self.pipelines.iter().enumerate() {
            let (context, later) = (&context.for_pipeline(self.first + index), &self.pipelines[index + 1..]);
            let is_near_end = later.is_empty() || later.len() == 1 && matches!(pipeline.sink, Sink::Sort(..));
            let run = || self.run_one(&if is_near_end { context.near_end() } else { *context }, pipeline, &products);
            let product =
                if context.is_dry { run() } else { context.job.section(self.describe(index).to_string(), run) };
            for (earlier, product) in products.0.iter_mut().enumerate() {
                product.take_if(|_| pipeline.reads(earlier) && !later.iter().any(|other| other.reads(earlier)));
            }
            // A dry run goes on with the pipelines that do not read one at which it has stopped.
            products.0.push(if context.is_dry { product.ok() } else { Some(product?) });
        }
        Ok(products.rows(self.pipelines.len() - 1)?.table)
    }

    fn run_one(&self, context: &Context, pipeline: &Pipeline, products: &Products) -> Result<Product> {
        let flow = match &pipeline.source {
            Source::Lazy(table) => return self.run_in_portions(context, table, pipeline, products),
            Source::Table(table) => Flow::scan((*table).clone()),
            Source::Pipelines(read) if let [only] = read[..] => products.rows(only)?,
            Source::Pipelines(read) => {
                context.needs_rows()?;
                let parts = read.iter().map(|&earlier| Ok(products.rows(earlier)?.table));
                Flow::derived(Table::concatenate(parts.collect::<Result<Vec<_>>>()?)?)
            }
        };
        context.in_turn(|context| {
            let flow = self.apply(context, flow.clone(), pipeline, products, None)?;
            self.sink(context, &pipeline.sink, flow, products)
        })
    }

    /// Adds a pipeline's steps to a flow. One that is only a portion has the marks of each step, and says if it is the last.
    pub(super) fn apply(
        &self,
        context: &Context,
        flow: Flow,
        pipeline: &Pipeline,
        products: &Products,
        portion: Option<(&[RefCell<Marks>], bool)>,
    ) -> Result<Flow> {
        pipeline.steps.iter().enumerate().try_fold(flow, |flow, (index, step)| match step {
            Step::Filter(condition) => flow.filter(condition),
            Step::Project(columns) => flow.project(columns),
            Step::Probe { build, join, used } => {
                let portion = portion.map(|(matched, is_last)| Portion { matched: &matched[index], is_last });
                self.as_asked(join).probe(&context.midway(), flow, products.built(*build)?, used, portion)
            }
            Step::Reduce { build, keys } => products.built(*build)?.reduce(flow, keys),
        })
    }

    fn as_asked(&self, join: &EquiJoin) -> EquiJoin {
        let mut join = join.clone();
        join.method.algorithm = if join.keys.is_empty() { JoinAlgorithm::Hash } else { self.algorithm };
        join
    }

    pub(super) fn sink(&self, context: &Context, sink: &Sink, flow: Flow, products: &Products) -> Result<Product> {
        let rows = match *sink {
            Sink::Build(join, ref used) => return self.as_asked(join).build(context, flow, used).map(Product::Built),
            Sink::Collect(window) => Flow::derived(collect(context, flow, window)?),
            Sink::Group(keys, aggregates) => long_keys::group(context, flow, keys, aggregates)?,
            Sink::Defer => flow,
            Sink::Totals { left, ref totals } => {
                totals.run(context, &self.as_asked(totals.join), &[products.rows(left)?, flow])?
            }
            Sink::Sort(keys, window) => {
                order_by(context, flow, keys, window.end)?.slice(window.offset..window.end.unwrap_or(u64::MAX))?
            }
        };
        Ok(Product::Rows(rows.into()))
    }
}

/// With a limit, it reads ever longer stretches of the table, and stops once it has enough rows.
pub(super) fn collect(context: &Context, flow: Flow, Window { offset, end }: Window) -> Result<Table> {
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
