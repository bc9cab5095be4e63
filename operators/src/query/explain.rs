//! Describes a query's pipelines.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use crosslane_runtime::Result;

use super::optimiser::optimise;
use super::plan::{Pipeline, Plan, Sink, Source, Step, Window};
use super::{Expression, LazyTable, Node, Query};
use crate::join::{EquiJoin, Kind};
use crate::pipeline::Context;

fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

fn values<T: Display>(named: &[(Arc<str>, T)]) -> String {
    listed(named.iter().map(|(_, value)| value))
}

fn described(join: &EquiJoin) -> String {
    let kind = match join.kind {
        Kind::Pairs { keeps: [false, false] } => "an inner",
        Kind::Pairs { keeps: [true, false] } => "a left",
        Kind::Pairs { keeps: [false, true] } => "a right",
        Kind::Pairs { keeps: [true, true] } => "a full",
        Kind::Semi => "a semi",
        Kind::Anti => "an anti",
        Kind::Mark(_) => "a mark",
    };
    let equals = if join.nulls_equal { "is not distinct from" } else { "=" };
    let keys = join.keys.iter().map(|[left, right]| format!("{left} {equals} {right}"));
    let terms = listed(keys.chain(join.condition.iter().map(ToString::to_string)));
    format!("{kind} join{}{terms}", if terms.is_empty() { "" } else { " on " })
}

impl Display for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.end.iter().try_for_each(|end| write!(formatter, " limit {}", end.saturating_sub(self.offset)))?;
        if self.offset > 0 { write!(formatter, " offset {}", self.offset) } else { Ok(()) }
    }
}

impl Plan<'_> {
    /// A pipeline's name, and then a line for each of its parts.
    pub(super) fn describe(&self, index: usize) -> impl Display {
        fmt::from_fn(move |formatter| {
            let name = |index: usize| Context::name_of(self.first + index);
            let pipeline @ Pipeline { source, steps, sink } = &self.pipelines[index];
            let source = match source {
                &Source::Table(table) | Source::Lazy(LazyTable { sample: table, .. }) => {
                    format!("scan {}", listed(table.fields.iter().map(|field| &field.name)))
                }
                Source::Pipelines(earlier) => {
                    format!("read {}", listed(earlier.iter().map(|&it| name(it))))
                }
            };
            writeln!(formatter, "{}\n  {}", name(index), source.trim_end())?;
            for step in steps {
                match *step {
                    Step::Probe { build, join, .. } => {
                        writeln!(formatter, "  probe {} for {}", name(build), described(join))
                    }
                    Step::Reduce { build, ref keys } => {
                        writeln!(formatter, "  keep the ({}) in {}", listed(keys), name(build))
                    }
                    Step::Filter(condition) => writeln!(formatter, "  filter {condition}"),
                    Step::Project(columns) => writeln!(formatter, "  project {}", values(columns)),
                }?;
            }
            match *sink {
                Sink::Collect(window) => writeln!(formatter, "  collect{window}"),
                Sink::Build(join, _) => {
                    writeln!(
                        formatter,
                        "  build the {} side by ({})",
                        join.build.name(),
                        listed(join.keys_of(join.build))
                    )
                }
                Sink::Group(keys, []) => writeln!(formatter, "  group by ({})", values(keys)),
                Sink::Group(keys, aggregates) => {
                    writeln!(formatter, "  group by ({}) with {}", values(keys), values(aggregates))
                }
                Sink::Sort(keys, window) => {
                    writeln!(
                        formatter,
                        "  {} by {}{window}",
                        if window.end.is_some() { "top-k" } else { "sort" },
                        listed(keys)
                    )
                }
                Sink::Defer => writeln!(formatter, "  wait for {}", name(index + 1)),
                Sink::Totals { left, ref totals } => {
                    let (aggregates, join) = (values(totals.aggregates), described(totals.join));
                    writeln!(formatter, "  total {aggregates} with {} over {join}", name(left))
                }
            }?;
            let functions = BTreeSet::from_iter(pipeline.expressions().into_iter().flat_map(Expression::cpu_functions));
            if !functions.is_empty() {
                writeln!(formatter, "  on the CPUs, for want of a kernel for {}", listed(functions))?;
            }
            Ok(())
        })
    }
}

impl Query {
    /// Describes its pipelines, by the names that their phases have in a report.
    pub fn explain(&self) -> Result<String> {
        let mut text = String::new();
        explain(&self.node, &mut 0, &mut text).map(|()| text)
    }
}

/// The values of subqueries are not known here, so a run may order its joins otherwise.
fn explain(node: &Arc<Node>, pipelines: &mut usize, text: &mut String) -> Result<()> {
    let node = optimise(node, &mut |subquery| {
        explain(subquery, pipelines, text)?;
        text.push_str("  as the value of a subquery\n");
        Ok(None)
    })?;
    let plan = Plan::of(&node, *pipelines)?;
    *pipelines += plan.pipelines.len();
    text.extend((0..plan.pipelines.len()).map(|index| plan.describe(index).to_string()));
    Ok(())
}
