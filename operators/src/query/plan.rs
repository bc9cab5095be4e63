//! Cuts a query into pipelines, at each operator that needs all of its input before it can give a row.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use crosslane_runtime::{Error, Result};

use super::{Aggregate, Expression, MOST_DEPTH, Node, Operator, OrderKey, Query, Table};
use crate::pipeline::Context;

/// The pipelines in the order in which they run. The last gives the result.
pub(super) struct Plan<'a>(pub(super) Vec<Pipeline<'a>>);

pub(super) struct Pipeline<'a> {
    pub(super) source: Source<'a>,
    pub(super) steps: Vec<Step<'a>>,
    pub(super) sink: Sink<'a>,
}

pub(super) enum Source<'a> {
    Table(&'a Table),
    /// The results of earlier pipelines, one after another.
    Pipelines(Vec<usize>),
}

pub(super) enum Step<'a> {
    Filter(&'a Expression),
    Project(&'a [(Arc<str>, Expression)]),
}

pub(super) enum Sink<'a> {
    Collect(Window),
    Group(&'a [(Arc<str>, Expression)], &'a [(Arc<str>, Aggregate)]),
    Sort(&'a [OrderKey], Window),
}

/// The rows that an offset and a limit leave.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Window {
    pub(super) offset: u64,
    pub(super) end: Option<u64>,
}

impl Window {
    /// The part of these rows that a further offset and count leave.
    fn narrowed(self, offset: u64, count: Option<u64>) -> Self {
        let offset = self.offset.saturating_add(offset);
        Self { offset, end: count.map(|count| offset.saturating_add(count)).into_iter().chain(self.end).min() }
    }
}

#[derive(Default)]
struct Planner<'a> {
    pipelines: Vec<Pipeline<'a>>,
    /// How many operators read each node. One with several readers is computed once.
    readers: HashMap<*const Node, usize>,
    computed: HashMap<*const Node, usize>,
}

impl<'a> Plan<'a> {
    pub(super) fn of(query: &'a Query) -> Result<Self> {
        let (mut planner, mut unseen) = (Planner::default(), vec![&query.node]);
        while let Some(node) = unseen.pop() {
            let readers = planner.readers.entry(Arc::as_ptr(node)).or_default();
            *readers += 1;
            unseen.extend(node.inputs.iter().filter(|_| *readers == 1));
        }
        planner.collect(&query.node, Window::default())?;
        Ok(Self(planner.pipelines))
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &'a Table> {
        self.0.iter().filter_map(|pipeline| if let Source::Table(table) = pipeline.source { Some(table) } else { None })
    }
}

impl<'a> Planner<'a> {
    fn end(&mut self, (source, steps): (Source<'a>, Vec<Step<'a>>), sink: Sink<'a>) -> usize {
        self.pipelines.push(Pipeline { source, steps, sink });
        self.pipelines.len() - 1
    }

    fn collect(&mut self, node: &'a Node, window: Window) -> Result<usize> {
        let open = self.open(node)?;
        Ok(self.end(open, Sink::Collect(window)))
    }

    fn is_shared(&self, node: &Node) -> bool {
        self.readers[&std::ptr::from_ref(node)] > 1 && !matches!(node.operator, Operator::Scan(_))
    }

    /// The pipeline that gives a node's rows, still without its sink.
    fn open(&mut self, node: &'a Node) -> Result<(Source<'a>, Vec<Step<'a>>)> {
        if !self.is_shared(node) {
            return self.open_alone(node);
        }
        if !self.computed.contains_key(&std::ptr::from_ref(node)) {
            let open = self.open_alone(node)?;
            let pipeline = self.end(open, Sink::Collect(Window::default()));
            self.computed.insert(node, pipeline);
        }
        Ok((Source::Pipelines(vec![self.computed[&std::ptr::from_ref(node)]]), Vec::new()))
    }

    fn open_alone(&mut self, node: &'a Node) -> Result<(Source<'a>, Vec<Step<'a>>)> {
        let with = |(source, mut steps): (Source<'a>, Vec<Step<'a>>), step| {
            steps.push(step);
            Ok((source, steps))
        };
        let earlier = match &node.operator {
            Operator::Scan(table) => return Ok((Source::Table(table), Vec::new())),
            Operator::Filter(condition) => return with(self.open(&node.inputs[0])?, Step::Filter(condition)),
            Operator::Project(columns) => return with(self.open(&node.inputs[0])?, Step::Project(columns)),
            Operator::Group { keys, aggregates } => {
                let open = self.open(&node.inputs[0])?;
                vec![self.end(open, Sink::Group(keys, aggregates))]
            }
            Operator::Sort(_) | Operator::Limit { .. } => vec![self.limited(node)?],
            Operator::Union => {
                node.inputs.iter().map(|input| self.collect(input, Window::default())).collect::<Result<_>>()?
            }
            Operator::TooDeep => return Err(Error::Invalid(format!("a query may be {MOST_DEPTH} operators deep"))),
        };
        Ok((Source::Pipelines(earlier), Vec::new()))
    }

    /// Any limits that follow each other become one, and that becomes a part of a sort just below them.
    fn limited(&mut self, top: &'a Node) -> Result<usize> {
        let (mut limits, mut node) = (Vec::new(), top);
        let is_own = |planner: &Self, node: &Node| std::ptr::eq(node, top) || !planner.is_shared(node);
        while let (&Operator::Limit { offset, count }, true) = (&node.operator, is_own(self, node)) {
            limits.push((offset, count));
            node = &node.inputs[0];
        }
        let window =
            limits.into_iter().rev().fold(Window::default(), |window, (offset, count)| window.narrowed(offset, count));
        match &node.operator {
            Operator::Sort(keys) if is_own(self, node) => {
                let open = self.open(&node.inputs[0])?;
                Ok(self.end(open, Sink::Sort(keys, window)))
            }
            _ => self.collect(node, window),
        }
    }
}

fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

impl Display for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.end.iter().try_for_each(|end| write!(formatter, " limit {}", end.saturating_sub(self.offset)))?;
        if self.offset > 0 { write!(formatter, " offset {}", self.offset) } else { Ok(()) }
    }
}

impl Display for Plan<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Pipeline { source, steps, sink }) in self.0.iter().enumerate() {
            let source = match source {
                Source::Table(table) => format!("scan {}", listed(table.fields.iter().map(|field| &field.name))),
                Source::Pipelines(earlier) => {
                    format!("read {}", listed(earlier.iter().map(|&it| Context::name_of(it))))
                }
            };
            writeln!(formatter, "{}\n  {}", Context::name_of(index), source.trim_end())?;
            let mut expressions = Vec::new();
            for step in steps {
                match *step {
                    Step::Filter(condition) => {
                        writeln!(formatter, "  filter {condition}").map(|()| expressions.push(condition.clone()))
                    }
                    Step::Project(columns) => {
                        expressions.extend(columns.iter().map(|(_, expression)| expression.clone()));
                        writeln!(formatter, "  project {}", listed(columns.iter().map(|(_, expression)| expression)))
                    }
                }?;
            }
            match *sink {
                Sink::Collect(window) => writeln!(formatter, "  collect{window}"),
                Sink::Group(keys, aggregates) => {
                    expressions.extend(
                        keys.iter()
                            .map(|(_, key)| key.clone())
                            .chain(aggregates.iter().flat_map(|(_, it)| it.inputs())),
                    );
                    let (keys, aggregates) =
                        (listed(keys.iter().map(|(_, key)| key)), listed(aggregates.iter().map(|(_, it)| it)));
                    writeln!(
                        formatter,
                        "  group by ({keys}){}{aggregates}",
                        if aggregates.is_empty() { "" } else { " with " }
                    )
                }
                Sink::Sort(keys, window) => {
                    expressions.extend(keys.iter().map(|key| key.expression.clone()));
                    writeln!(
                        formatter,
                        "  {} by {}{window}",
                        if window.end.is_some() { "top-k" } else { "sort" },
                        listed(keys)
                    )
                }
            }?;
            let functions =
                std::collections::BTreeSet::from_iter(expressions.iter().flat_map(Expression::cpu_functions));
            if !functions.is_empty() {
                writeln!(formatter, "  on the CPUs, for want of a kernel for {}", listed(functions))?;
            }
        }
        Ok(())
    }
}

impl Query {
    /// Describes its pipelines, by the names that their phases have in a report.
    pub fn explain(&self) -> Result<String> {
        Ok(Plan::of(self)?.to_string())
    }
}
