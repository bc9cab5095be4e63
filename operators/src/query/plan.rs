//! Cuts a query into pipelines, at each operator that needs all of its input before it can give a row.

use std::collections::HashMap;
use std::sync::Arc;

use crosslane_runtime::{Error, Result};

use super::node::Shared;
use super::totals::Totals;
use super::{Aggregate, Expression, Field, JoinAlgorithm, LazyTable, MOST_DEPTH, Node, Operator, OrderKey, Table};
use crate::Side;
use crate::join::{EquiJoin, Kind, Used};

/// The pipelines in the order in which they run. The last gives the result.
pub(super) struct Plan<'a> {
    pub(super) pipelines: Vec<Pipeline<'a>>,
    /// The number of the query's pipelines that come before these, which are those of its subqueries.
    pub(super) first: usize,
    pub(super) algorithm: JoinAlgorithm,
}

pub(super) struct Pipeline<'a> {
    pub(super) source: Source<'a>,
    pub(super) steps: Vec<Step<'a>>,
    pub(super) sink: Sink<'a>,
}

pub(super) enum Source<'a> {
    Table(&'a Table),
    Lazy(&'a LazyTable),
    /// The results of earlier pipelines, one after another.
    Pipelines(Vec<usize>),
}

pub(super) enum Step<'a> {
    Filter(&'a Expression),
    Project(&'a [(Arc<str>, Expression)]),
    /// Of the table that an earlier pipeline has built.
    Probe {
        build: usize,
        join: &'a EquiJoin,
        used: Box<[Used; 2]>,
    },
    /// Drops the rows whose keys are not in such a table, long before they would come to its join.
    Reduce {
        build: usize,
        keys: Vec<Expression>,
    },
}

pub(super) enum Sink<'a> {
    Collect(Window),
    Build(&'a EquiJoin, Used),
    Group(&'a [(Arc<str>, Expression)], &'a [(Arc<str>, Aggregate)]),
    Sort(&'a [OrderKey], Window),
    /// It leaves its flow, which has yet to run, to a later pipeline.
    Defer,
    /// Its rows are the right side of a join, whose left side an earlier pipeline has deferred.
    Totals {
        left: usize,
        totals: Totals<'a>,
    },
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

/// A pipeline that has no sink yet.
type Open<'a> = (Source<'a>, Vec<Step<'a>>);

/// What the operators above a node want of it.
#[derive(Clone)]
struct Wanted {
    /// The columns that they read. A join stores no others.
    columns: Vec<bool>,
    reducers: Vec<Reducer>,
}

/// Some columns that a join above will look up in a table that is already built, dropping the rows that are not there.
#[derive(Clone)]
struct Reducer {
    build: usize,
    columns: Vec<usize>,
    /// Whether a sink lies between here and that join. If none does, dropping the rows here would save little.
    is_apart: bool,
}

impl Wanted {
    fn all(node: &Node) -> Self {
        Self { columns: vec![true; node.fields.len()], reducers: Vec::new() }
    }

    fn reading<'e>(input: &Node, expressions: impl IntoIterator<Item = &'e Expression>) -> Self {
        let mut columns = vec![false; input.fields.len()];
        read(&mut columns, &input.fields, expressions);
        Self { columns, reducers: Vec::new() }
    }

    /// Takes the reducers all of whose columns come from an input, and gives them as that input's.
    fn pass_on(&mut self, is_apart: bool, in_input: impl Fn(usize) -> Option<usize>) -> Vec<Reducer> {
        let mut passed = Vec::new();
        self.reducers.retain(|reducer| {
            let columns = reducer.columns.iter().map(|&column| in_input(column)).collect::<Option<_>>();
            let is_apart = is_apart || reducer.is_apart;
            columns.map(|columns| passed.push(Reducer { build: reducer.build, columns, is_apart })).is_none()
        });
        passed
    }
}

fn read<'e>(columns: &mut [bool], fields: &[Field], expressions: impl IntoIterator<Item = &'e Expression>) {
    expressions.into_iter().for_each(|it| it.columns(fields).for_each(|column| columns[column] = true));
}

/// What a grouping computes of each row.
fn grouped<'e>(
    keys: &'e [(Arc<str>, Expression)],
    aggregates: &'e [(Arc<str>, Aggregate)],
) -> impl Iterator<Item = &'e Expression> {
    keys.iter().map(|(_, key)| key).chain(aggregates.iter().flat_map(|(_, it)| it.arguments.iter().chain(&it.filter)))
}

struct Planner<'a> {
    pipelines: Vec<Pipeline<'a>>,
    shared: Shared,
    computed: HashMap<*const Node, usize>,
}

impl<'a> Plan<'a> {
    pub(super) fn of(root: &'a Node, first: usize) -> Result<Self> {
        let mut planner = Planner { pipelines: Vec::new(), shared: Shared::below(root), computed: HashMap::new() };
        planner.collect(root, Window::default())?;
        Ok(Self { pipelines: planner.pipelines, first, algorithm: JoinAlgorithm::Auto })
    }
}

impl Pipeline<'_> {
    /// Those that its steps and its sink compute.
    pub(super) fn expressions(&self) -> Vec<&Expression> {
        let mut all = Vec::new();
        for step in &self.steps {
            match step {
                Step::Filter(condition) => all.push(*condition),
                Step::Project(columns) => all.extend(columns.iter().map(|(_, column)| column)),
                Step::Probe { join, .. } => all.extend(join.keys_of(join.build.other()).chain(&join.condition)),
                Step::Reduce { .. } => {}
            }
        }
        match &self.sink {
            Sink::Build(join, _) => all.extend(join.keys_of(join.build)),
            Sink::Group(keys, aggregates) => all.extend(grouped(keys, aggregates)),
            Sink::Sort(keys, _) => all.extend(keys.iter().map(|key| &key.expression)),
            Sink::Totals { totals, .. } => all.extend(totals.join.keys.iter().flatten()),
            Sink::Collect(_) | Sink::Defer => {}
        }
        all
    }

    /// Whether it reads the result of an earlier pipeline.
    pub(super) fn reads(&self, earlier: usize) -> bool {
        let probes =
            |step: &Step| matches!(step, Step::Probe { build, .. } | Step::Reduce { build, .. } if *build == earlier);
        matches!(&self.source, Source::Pipelines(read) if read.contains(&earlier))
            || matches!(self.sink, Sink::Totals { left, .. } if left == earlier)
            || self.steps.iter().any(probes)
    }
}

impl<'a> Planner<'a> {
    fn end(&mut self, (source, steps): Open<'a>, sink: Sink<'a>) -> usize {
        self.pipelines.push(Pipeline { source, steps, sink });
        self.pipelines.len() - 1
    }

    fn collect(&mut self, node: &'a Node, window: Window) -> Result<usize> {
        let open = self.open(node, Wanted::all(node))?;
        Ok(self.end(open, Sink::Collect(window)))
    }

    /// The pipeline that gives a node's rows.
    fn open(&mut self, node: &'a Node, mut wanted: Wanted) -> Result<Open<'a>> {
        let (source, mut steps) =
            if self.shared.has(node) { self.open_shared(node) } else { self.open_alone(node, &mut wanted) }?;
        for Reducer { build, columns, .. } in wanted.reducers.into_iter().filter(|reducer| reducer.is_apart) {
            let keys = columns.into_iter().map(|column| Expression::column_at(column, &node.fields[column].name));
            steps.push(Step::Reduce { build, keys: keys.collect() });
        }
        Ok((source, steps))
    }

    fn open_shared(&mut self, node: &'a Node) -> Result<Open<'a>> {
        if !self.computed.contains_key(&std::ptr::from_ref(node)) {
            let open = self.open_alone(node, &mut Wanted::all(node))?;
            let pipeline = self.end(open, Sink::Collect(Window::default()));
            self.computed.insert(node, pipeline);
        }
        Ok((Source::Pipelines(vec![self.computed[&std::ptr::from_ref(node)]]), Vec::new()))
    }

    /// It takes the reducers that it can pass on to its inputs.
    fn open_alone(&mut self, node: &'a Node, wanted: &mut Wanted) -> Result<Open<'a>> {
        let (input, step) = match &node.operator {
            Operator::Scan(table) => return Ok((Source::Table(table), Vec::new())),
            Operator::Lazy(table) => return Ok((Source::Lazy(table), Vec::new())),
            Operator::Join(join) => return self.join(node, join, wanted),
            Operator::Filter(condition) => {
                // Over a table the condition comes first, since it is likely the cheaper.
                let is_over_table = node.inputs[0].inputs.is_empty();
                let reducers = wanted.pass_on(false, |column| (!is_over_table).then_some(column));
                let mut input = Wanted { columns: wanted.columns.clone(), reducers };
                read(&mut input.columns, &node.fields, [condition]);
                (input, Step::Filter(condition))
            }
            Operator::Project(columns) => {
                let read = columns.iter().zip(&wanted.columns).filter(|(_, is_read)| **is_read).map(|((_, it), _)| it);
                let input = Wanted::reading(&node.inputs[0], read);
                let reducers = wanted.pass_on(false, |column| columns[column].1.as_column(&node.inputs[0].fields));
                (Wanted { reducers, ..input }, Step::Project(columns))
            }
            _ => return Ok((Source::Pipelines(self.earlier(node, wanted)?), Vec::new())),
        };
        let (source, mut steps) = self.open(&node.inputs[0], input)?;
        steps.push(step);
        Ok((source, steps))
    }

    /// The pipelines whose results are a node's rows.
    fn earlier(&mut self, node: &'a Node, wanted: &mut Wanted) -> Result<Vec<usize>> {
        match &node.operator {
            Operator::Group { .. } if let Some(totals) = Totals::of(node, &self.shared) => {
                let mut open = |side: Side| {
                    self.open(totals.node.side(side), Wanted { columns: totals.used(side).read, reducers: Vec::new() })
                };
                let (left, right) = (open(Side::Left)?, open(Side::Right)?);
                let left = self.end(left, Sink::Defer);
                Ok(vec![self.end(right, Sink::Totals { left, totals })])
            }
            Operator::Group { keys, aggregates } => {
                let input = Wanted::reading(&node.inputs[0], grouped(keys, aggregates));
                let reducers = wanted.pass_on(true, |column| keys.get(column)?.1.as_column(&node.inputs[0].fields));
                let open = self.open(&node.inputs[0], Wanted { reducers, ..input })?;
                Ok(vec![self.end(open, Sink::Group(keys, aggregates))])
            }
            Operator::Sort(_) | Operator::Limit { .. } => Ok(vec![self.limited(node)?]),
            Operator::Union => node.inputs.iter().map(|input| self.collect(input, Window::default())).collect(),
            _ => Err(Error::Invalid(format!("a query may be {MOST_DEPTH} operators deep"))),
        }
    }

    /// The build side comes first, so that its table can reduce what the probe side's pipelines read.
    fn join(&mut self, node: &'a Node, join: &'a EquiJoin, wanted: &mut Wanted) -> Result<Open<'a>> {
        let (used, [build_side, probe_side]) = (used(node, join, &wanted.columns), [join.build, join.build.other()]);
        let mut of_side = |side: Side| {
            let (first, width) =
                (if side == Side::Left { 0 } else { node.inputs[0].fields.len() }, node.side(side).fields.len());
            let may_reduce = match join.kind {
                // With fewer rows on this side, an outer join would pad the other's where it had paired them.
                Kind::Pairs { .. } => !join.kind.keeps(side.other()),
                _ => side == Side::Left,
            };
            let in_side = |column: usize| column.checked_sub(first).filter(|&column| may_reduce && column < width);
            Wanted { columns: used[side as usize].read.clone(), reducers: wanted.pass_on(side == build_side, in_side) }
        };
        let (of_build, mut of_probe) = (of_side(build_side), of_side(probe_side));
        let open = self.open(node.side(build_side), of_build)?;
        let build = self.end(open, Sink::Build(join, used[build_side as usize].clone()));

        let columns =
            join.keys_of(probe_side).map(|key| key.as_column(&node.side(probe_side).fields)).collect::<Option<_>>();
        let drops_rows = join.is_selective && !join.keys.is_empty() && !join.kind.keeps(probe_side);
        of_probe.reducers.extend(columns.filter(|_| drops_rows).map(|columns| Reducer {
            build,
            columns,
            is_apart: false,
        }));
        let (source, mut steps) = self.open(node.side(probe_side), of_probe)?;
        steps.push(Step::Probe { build, join, used });
        Ok((source, steps))
    }

    /// Any limits that follow each other become one, and that becomes a part of a sort just below them.
    fn limited(&mut self, top: &'a Node) -> Result<usize> {
        let (mut limits, mut node) = (Vec::new(), top);
        let is_own = |planner: &Self, node: &Node| std::ptr::eq(node, top) || !planner.shared.has(node);
        while let (&Operator::Limit { offset, count }, true) = (&node.operator, is_own(self, node)) {
            limits.push((offset, count));
            node = &node.inputs[0];
        }
        let window =
            limits.into_iter().rev().fold(Window::default(), |window, (offset, count)| window.narrowed(offset, count));
        match &node.operator {
            Operator::Sort(keys) if is_own(self, node) => {
                let open = self.open(&node.inputs[0], Wanted::all(node))?;
                Ok(self.end(open, Sink::Sort(keys, window)))
            }
            _ => self.collect(node, window),
        }
    }
}

/// Of the left and of the right, if these columns of the join's result are read.
fn used(node: &Node, join: &EquiJoin, wanted: &[bool]) -> Box<[Used; 2]> {
    let (fields, width) = (node.input_fields(), node.inputs[0].fields.len());
    let mut carried = if join.kind.has_pairs() { wanted } else { &wanted[..width] }.to_vec();
    carried.resize(fields.len(), false);
    read(&mut carried, &fields, &join.condition);
    Box::new(
        [(Side::Left, &carried[..width]), (Side::Right, &carried[width..])]
            .map(|(side, carried)| join.used(side, &node.side(side).fields, carried.to_vec())),
    )
}
