//! Runs a pipeline whose source is a lazy table. Each portion passes through all of its steps, and leaves as little as the
//! sink allows: a grouping's states, the first rows of a top-k, or else the columns that are needed of its rows.

use std::cell::RefCell;
use std::ops::ControlFlow;

use crosslane_runtime::Result;

use super::partial::Partial;
use super::pipelines::{Product, Products, collect};
use super::plan::{Pipeline, Plan, Sink, Step, Window};
use super::{Field, LazyTable, Table};
use crate::join::Built;
use crate::pipeline::{Context, Flow};
use crate::sort::order_by;

impl Plan<'_> {
    pub(super) fn run_in_portions(
        &self,
        context: &Context,
        table: &LazyTable,
        pipeline @ Pipeline { steps, sink, .. }: &Pipeline,
        products: &Products,
    ) -> Result<Product> {
        context.needs_rows()?;
        // Each portion would have every round's table built again.
        let has_rounds = |step: &Step| matches!(step, Step::Probe { build, .. } if matches!(products.built(*build), Ok(Built::InRounds(_))));
        let bytes = if steps.iter().any(has_rounds) { u64::MAX } else { table.most_bytes_at_once(context.job) };
        let wanted_rows = if let Sink::Collect(window) = sink { window.end } else { None };
        let matched = Vec::from_iter(steps.iter().map(|_| RefCell::default()));
        let (mut parts, mut fields, mut merged_bytes, mut portions) = (Vec::<Table>::new(), Vec::new(), 0, 0);
        table.for_portions(context.job, bytes, wanted_rows.is_some(), |portion, is_last| {
            let (input, part) = context.in_turn(|context| {
                let flow =
                    self.apply(context, Flow::scan(portion.clone()), pipeline, products, Some((&matched, is_last)))?;
                Ok((flow.fields.clone(), reduce(context, sink, flow)?))
            })?;
            (fields, portions) = (input, portions + 1);
            parts.push(part);
            // Merging whenever they have doubled takes time in proportion to all that comes.
            if !is_last && parts.iter().map(Table::bytes).sum::<u64>() > bytes.max(2 * merged_bytes) {
                let merged = context.in_turn(|context| merge(context, sink, &fields, parts.clone()))?;
                (merged_bytes, parts) = (merged.bytes(), vec![merged]);
            }
            let has_enough = wanted_rows.is_some_and(|wanted| parts.iter().map(Table::rows).sum::<u64>() >= wanted);
            Ok(if has_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        context.job.note("portions", format!("{portions} in {}", context.phase));
        context.in_turn(|context| match partial(sink, &fields)? {
            Some(partial) => Ok(Product::Rows(partial.finish(context, joined(parts.clone())?)?.into())),
            None => self.sink(context, sink, Flow::of_parts(parts.clone(), &fields, kept(sink))?, products),
        })
    }
}

fn partial<'a>(sink: &Sink<'a>, fields: &[Field]) -> Result<Option<Partial<'a>>> {
    if let Sink::Group(keys, aggregates) = *sink { Partial::new(fields, keys, aggregates) } else { Ok(None) }
}

fn kept<'a>(sink: &'a Sink) -> &'a [bool] {
    if let Sink::Build(_, used) = sink { &used.read } else { &[] }
}

fn joined(parts: Vec<Table>) -> Result<Flow> {
    Table::concatenate(parts).map(Flow::derived)
}

/// What a sink needs of one portion.
fn reduce(context: &Context, sink: &Sink, flow: Flow) -> Result<Table> {
    match *sink {
        _ if let Some(partial) = partial(sink, &flow.fields)? => partial.states(context, flow)?.materialize(context),
        Sink::Collect(window) => collect(context, flow, Window { offset: 0, ..window }),
        Sink::Sort(keys, Window { end: Some(end), .. }) => {
            order_by(context, flow, keys, Some(end))?.slice(0..end)?.materialize(context)
        }
        _ => flow.into_part(context, kept(sink)),
    }
}

/// What it needs of several of those together.
fn merge(context: &Context, sink: &Sink, fields: &[Field], parts: Vec<Table>) -> Result<Table> {
    match partial(sink, fields)? {
        Some(partial) => partial.merge(context, joined(parts)?)?.materialize(context),
        None if matches!(sink, Sink::Sort(_, Window { end: Some(_), .. })) => reduce(context, sink, joined(parts)?),
        None => Table::concatenate(parts),
    }
}
