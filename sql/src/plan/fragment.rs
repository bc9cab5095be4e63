//! A subtree of a plan that Crosslane runs.

use arrow_schema::SchemaRef;
use crosslane_operators::query::{Query, Table};
use crosslane_runtime::Result;
use datafusion::logical_expr::physical_planning_context::ScalarSubqueryResults;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;

use super::operators::Steps;
use super::{Plan, order};
use crate::lower::{Join, Step, Subqueries};
use crate::scan::is_own_scan;

#[derive(Clone, Debug)]
pub(crate) struct Fragment {
    source: Source,
    steps: Steps,
    /// Whether its rows, as one sequence, keep all that its root promises of each partition.
    pub(super) is_in_order: bool,
}

#[derive(Clone, Debug)]
enum Source {
    Table(Table),
    /// DataFusion runs it, and its partitions are read one after another.
    Input(Plan),
    Union(Vec<Fragment>),
    Join(Box<Join>, Vec<Fragment>),
    /// The first fragment gives the rows. The others are its scalar subqueries, in the order of their values' places.
    WithSubqueries(ScalarSubqueryResults, Vec<Fragment>),
}

impl Fragment {
    pub(crate) fn scan(table: Table) -> Self {
        Self { source: Source::Table(table), steps: Vec::new(), is_in_order: true }
    }

    pub(super) fn read(input: &Plan) -> Self {
        let is_in_order = input.output_partitioning().partition_count() <= 1 || order::promises_nothing(input);
        Self { source: Source::Input(input.clone()), steps: Vec::new(), is_in_order }
    }

    pub(super) fn union(parts: Vec<Self>) -> Self {
        Self { source: Source::Union(parts), steps: Vec::new(), is_in_order: false }
    }

    pub(super) fn join(join: Join, sides: Vec<Self>) -> Self {
        Self { source: Source::Join(Box::new(join), sides), steps: Vec::new(), is_in_order: false }
    }

    pub(super) fn with_subqueries(self, results: &ScalarSubqueryResults, subqueries: Vec<Self>) -> Self {
        let (is_in_order, parts) = (self.is_in_order, std::iter::once(self).chain(subqueries).collect());
        Self { source: Source::WithSubqueries(results.clone(), parts), steps: Vec::new(), is_in_order }
    }

    pub(super) fn then(mut self, steps: impl IntoIterator<Item = (Step, SchemaRef)>) -> Self {
        self.steps.extend(steps);
        self
    }

    pub(super) fn in_order(self, is_in_order: bool) -> Self {
        Self { is_in_order, ..self }
    }

    /// Whether its first rows could be had without reading all of an input that DataFusion computes. Such a fragment must
    /// not run as a whole, since a limit above it may want only those.
    pub(super) fn is_incremental(&self) -> bool {
        let has_incremental_source = match &self.source {
            Source::Table(_) | Source::Join(..) => false,
            Source::Input(input) => !is_own_scan(input),
            Source::Union(parts) => parts.iter().any(Self::is_incremental),
            Source::WithSubqueries(_, parts) => {
                parts[0].is_incremental() && !parts[0].inputs().iter().all(|input| input.is::<PlaceholderRowExec>())
            }
        };
        has_incremental_source && !self.steps.iter().any(|(step, _)| matches!(step, Step::Group(_) | Step::Sort(_)))
    }

    /// Whether it only reads what DataFusion gives it.
    pub(super) fn is_idle(&self) -> bool {
        self.steps.is_empty() && matches!(self.source, Source::Input(_))
    }

    pub(super) fn inputs(&self) -> Vec<&Plan> {
        match &self.source {
            Source::Table(_) => Vec::new(),
            Source::Input(input) => vec![input],
            Source::Union(parts) | Source::Join(_, parts) | Source::WithSubqueries(_, parts) => {
                parts.iter().flat_map(Self::inputs).collect()
            }
        }
    }

    pub(super) fn replace_inputs(&mut self, inputs: &mut impl Iterator<Item = Plan>) {
        match &mut self.source {
            Source::Table(_) => {}
            Source::Input(input) => *input = inputs.next().expect("a node keeps its number of children"),
            Source::Union(parts) | Source::Join(_, parts) | Source::WithSubqueries(_, parts) => {
                parts.iter_mut().for_each(|part| part.replace_inputs(inputs))
            }
        }
    }

    /// With a query for the rows of each of its inputs.
    pub(super) fn query(&self, inputs: &mut impl Iterator<Item = Query>) -> Result<Query> {
        self.query_within(inputs, &[])
    }

    fn query_within(&self, inputs: &mut dyn Iterator<Item = Query>, outer: &Subqueries) -> Result<Query> {
        let source = match &self.source {
            Source::Table(table) => Query::scan(table),
            Source::Input(_) => inputs.next().expect("each input has a query"),
            Source::Union(parts) => Query::union_all(
                parts.iter().map(|part| part.query_within(inputs, outer)).collect::<Result<Vec<_>>>()?,
            )?,
            Source::Join(join, sides) => {
                join.apply([sides[0].query_within(inputs, outer)?, sides[1].query_within(inputs, outer)?], outer)?
            }
            Source::WithSubqueries(results, parts) => {
                let own_inputs = Vec::from_iter(inputs.take(parts[0].inputs().len()));
                let values = parts[1..].iter().map(|part| part.query_within(inputs, outer)?.scalar());
                let subqueries = [outer, &[(results.clone(), values.collect::<Result<_>>()?)]].concat();
                parts[0].query_within(&mut own_inputs.into_iter(), &subqueries)?
            }
        };
        self.steps.iter().try_fold(source, |query, (step, input)| step.apply(query, input, outer))
    }

    /// The number of its rows, if it is a bare table.
    pub(super) fn rows(&self) -> Option<u64> {
        if let (Source::Table(table), []) = (&self.source, &self.steps[..]) { Some(table.rows()) } else { None }
    }
}
