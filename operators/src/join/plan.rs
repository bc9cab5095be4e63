//! One call of a join, with its key's type erased.

use std::cell::Cell;

use crosslane_runtime::schedule::{Demand, Execution, Job, Outcome};
use crosslane_runtime::{Error, Result, Runtime};

use super::build::HashTable;
use super::choose::Chooser;
use super::grouping::Spanned;
use super::hits::Found;
use super::lookup::{Goal, Lookup};
use super::options::Settings;
use super::{JoinAlgorithm, JoinScheme, Side, Sides, build, probe, radix, survey, write};
use crate::cpu::Core;
use crate::options::Options;
use crate::order::Natural;
use crate::partition::smallest_gpu_bytes;
use crate::source::Source;

pub(super) const PHASES: [&str; 8] =
    [radix::PHASES[0], radix::PHASES[1], build::NAME, probe::NAME, survey::NAME, write::NAME, "sort", "merge"];

/// What a sort takes for each row of a key and a position, which is the most of any phase but `write`.
pub(super) const WORKING_ROW_BYTES: u64 = 32;

pub(super) struct Plan<'a> {
    pub(super) order: Natural,
    pub(super) settings: &'a Settings,
    pub(super) options: &'a Options,
    /// Of the right side's positions.
    pub(super) table: Option<&'a (HashTable, Spanned)>,
    /// Every column of each.
    pub(super) sides: [Source<'a>; 2],
    pub(super) chooser: Chooser,
    /// The build side of a lookup that refused its keys.
    pub(super) refused: Cell<Option<Side>>,
}

impl Plan<'_> {
    /// No sample can tell which side a perfect table holds for. So unless the caller has said, both are tried.
    pub(super) fn run<R>(mut self, mut join: impl FnMut(&Self) -> Result<R>) -> Result<R> {
        let outcome = join(&self);
        let may_choose = self.settings.scheme == JoinScheme::Perfect && self.settings.build.is_none();
        let Some(refused) = self.refused.take().filter(|_| may_choose) else { return outcome };
        self.chooser.build = Some(refused.other());
        let second = join(&self);
        if self.refused.get().is_some() { outcome } else { second }
    }

    /// For a lookup of pairs. `lone` is a side that probes anyway.
    pub(super) fn build_side(&self, lone: Option<Side>) -> Side {
        self.table.map_or_else(|| self.chooser.build_side(lone), |_| Side::Right)
    }

    /// For a call whose first lookup builds from this side, and whose rows have so many bytes.
    pub(super) fn execute<R>(
        &self,
        (runtime, execution): (&Runtime, &Execution),
        (build_side, row_bytes): (Side, usize),
        join: impl Fn(&Job) -> Result<R>,
    ) -> Result<Outcome<R>> {
        // Calls that write rows take longer than those that do not.
        let named = |names: [&'static str; 2]| Demand::new(names[usize::from(row_bytes > 0)], &PHASES);
        let algorithm = self.table.map_or(self.chooser.method(build_side, true).algorithm, |_| JoinAlgorithm::Hash);
        let (demand, budget) = match algorithm {
            JoinAlgorithm::Hash => (named(["hash totals", "hash join"]).cpu_bytes_per_second(2e9), 0),
            JoinAlgorithm::SortMerge => {
                (named(["merge totals", "merge join"]).cpu_bytes_per_second(0.5e9).exchanges_data(), 0)
            }
            _ => (
                named(["radix totals", "radix join"]).cpu_bytes_per_second(0.8e9).exchanges_data(),
                self.chooser.radix_budget,
            ),
        };
        let budget = budget.max(smallest_gpu_bytes(0, WORKING_ROW_BYTES.max(row_bytes as u64)));
        runtime.execute(
            execution,
            &demand.inputs(self.sides.iter().flat_map(Source::views)).smallest_gpu_bytes(budget),
            join,
        )
    }

    /// See [`Lookup::run`].
    pub(super) fn look_up(
        &self,
        job: &Job,
        (build_side, is_first): (Side, bool),
        sources: Sides<&Source>,
        goal: &Goal,
    ) -> Result<Option<(Found, Spanned)>> {
        let declared = |side: Side| self.settings.is_sorted[side as usize];
        let lookup = Lookup {
            job,
            method: self.chooser.method(build_side, is_first),
            build_side,
            order: self.order,
            core: Core::new(job.runtime().topology(), &self.options.tuning),
            tuning: &self.options.tuning,
            table_memory: self.settings.table_memory.as_ref(),
            declared_sorted: Sides { build: declared(build_side), probe: declared(build_side.other()) },
        };
        match self.table.filter(|_| build_side == Side::Right && sources.probe.rows() > 0) {
            Some((table, spanned)) => {
                Ok(Some((lookup.probe(table, spanned.is_some(), sources.probe, goal)?, spanned.clone())))
            }
            None => lookup.run(sources, goal).inspect_err(|error| {
                self.refused.set(matches!(error, Error::Invalid(_)).then_some(build_side));
            }),
        }
    }
}
