//! A subtree of a plan that Crosslane runs.

use arrow_schema::SchemaRef;
use crosslane_operators::query::{Query, Table};
use crosslane_runtime::Result;
use datafusion::physical_plan::ExecutionPlanProperties;

use super::operators::Steps;
use super::{Plan, order};
use crate::lower::Step;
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
            Source::Table(_) => false,
            Source::Input(input) => !is_own_scan(input),
            Source::Union(parts) => parts.iter().any(Self::is_incremental),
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
            Source::Union(parts) => parts.iter().flat_map(Self::inputs).collect(),
        }
    }

    pub(super) fn replace_inputs(&mut self, inputs: &mut impl Iterator<Item = Plan>) {
        match &mut self.source {
            Source::Table(_) => {}
            Source::Input(input) => *input = inputs.next().expect("a node keeps its number of children"),
            Source::Union(parts) => parts.iter_mut().for_each(|part| part.replace_inputs(inputs)),
        }
    }

    /// With the rows of each of its inputs.
    pub(super) fn query(&self, inputs: &mut impl Iterator<Item = Table>) -> Result<Query> {
        let source = match &self.source {
            Source::Table(table) => Query::scan(table),
            Source::Input(_) => Query::scan(&inputs.next().expect("each input has been read")),
            Source::Union(parts) => {
                Query::union_all(parts.iter().map(|part| part.query(inputs)).collect::<Result<Vec<_>>>()?)?
            }
        };
        self.steps.iter().try_fold(source, |query, (step, input)| step.apply(query, input))
    }

    /// The number of its rows, if it is a bare table.
    pub(super) fn rows(&self) -> Option<u64> {
        if let (Source::Table(table), []) = (&self.source, &self.steps[..]) { Some(table.rows()) } else { None }
    }
}
