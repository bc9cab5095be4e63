//! One side looks its keys up in the other, by any algorithm.

use std::sync::Arc;

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Destination, Job};
use crosslane_runtime::{Result, require};

use super::build::{self, HashTable};
use super::choose::{Method, is_dense};
use super::count::tiled::TiledJoin;
use super::directory::{Directory, Scheme};
use super::grouping::{Spanned, check_spans};
use super::hits::{Found, Recorder, Weight};
use super::options::Kept;
use super::partition_lookup::FEW_PARTS;
use super::sorted::{Search, Yield};
use super::survey::Survey;
use super::{JoinAlgorithm, JoinScheme, Side, Sides, probe, radix};
use crate::Tuning;
use crate::cpu::Core;
use crate::order::Natural;
use crate::row::{Payload, Shape, with_type};
use crate::source::Source;

pub(super) const REMEDY: &str = "use another scheme, or build from the other side";

/// What is wanted of the probe rows.
pub(super) struct Goal {
    pub(super) kept: Vec<Kept>,
    /// Of the hits. With none, there are only the totals of the first that is kept.
    pub(super) destination: Option<Destination>,
    pub(super) sign: u64,
    pub(super) sums_build: bool,
}

pub(super) struct Lookup<'a> {
    pub(super) job: &'a Job<'a>,
    pub(super) method: Method,
    pub(super) build_side: Side,
    pub(super) order: Natural,
    pub(super) core: Core,
    pub(super) tuning: &'a Tuning,
    pub(super) table_memory: Option<&'a Placement>,
    pub(super) declared_sorted: Sides<bool>,
}

impl Kept {
    pub(super) fn weight(self, has_spans: bool) -> Weight {
        match self {
            Self::Pairs if has_spans => Weight::Span,
            Self::Pairs | Self::Matched => Weight::Found,
            Self::Lone => Weight::Lone,
        }
    }
}

impl Lookup<'_> {
    /// `None` if the build side was to be summed, and repeats keys.
    pub(super) fn run(&self, sources: Sides<&Source>, goal: &Goal) -> Result<Option<(Found, Spanned)>> {
        let (job, tuning, Sides { build, probe }) = (self.job, self.tuning, sources);
        if probe.rows() == 0 {
            return Ok(Some(Default::default()));
        }
        if build.rows() == 0 {
            let search = Search { order: self.order, yields: Yield::Values };
            let recorder = self.recorder(build.packed_shape(), probe, goal, false);
            return Ok(Some((probe::sorted(job, probe, build, search, &recorder, tuning)?, None)));
        }
        let (needs_distinct, directory) = (
            goal.kept.contains(&Kept::Pairs),
            Directory::whole(Scheme::Linear, build.packed_shape(), build.rows() as usize),
        );
        let unused = job.unused_gpu_bytes(&[build::NAME, probe::NAME]).unwrap_or(u64::MAX);
        let is_cramped =
            self.method.radix_budget.is_some_and(|budget| (budget..build::budget_for(&directory)).contains(&unused));
        match self.method.algorithm {
            JoinAlgorithm::SortMerge => self.merge(sources, goal),
            JoinAlgorithm::Hash if !is_cramped => {
                let table = self.table(build, needs_distinct, !goal.sums_build)?;
                table
                    .map(|(table, spanned)| Ok((self.probe(&table, spanned.is_some(), probe, goal)?, spanned)))
                    .transpose()
            }
            _ => {
                let may_count = needs_distinct && goal.destination.is_none() && !goal.sums_build;
                // A warp waits for its longest search, and chains are shorter than runs of full slots.
                let scheme = self.scheme(build, false, if may_count { Scheme::Linear } else { Scheme::Chaining })?;
                self.note("radix", Some(scheme));
                if scheme == Scheme::Linear && may_count {
                    let totals = match TiledJoin::plan(job, sources, self.method.looks_repeated, tuning) {
                        Some(join) => join.run(job, sources, goal.sign),
                        None => radix::count(job, sources, goal.sign, self.core, tuning),
                    }?;
                    return Ok(Some((Found { totals, ..Found::default() }, None)));
                }
                self.with_distinct(build, needs_distinct, !goal.sums_build, |build, has_spans| {
                    // A key's copies can hide from each other in different parts.
                    let before_grouping = if needs_distinct { 1 } else { FEW_PARTS };
                    let most_parts = if has_spans { u32::MAX } else { before_grouping };
                    let recorder = self.recorder(build.packed_shape(), probe, goal, has_spans);
                    let found = radix::look_up(job, Sides { build, probe }, (scheme, most_parts), &recorder, tuning)?;
                    Ok((found.faults, found))
                })
            }
        }
    }

    /// Of at least one row. `None` if it would have to group repeated keys, and may not.
    pub(super) fn table(
        &self,
        build: &Source,
        needs_distinct: bool,
        may_group: bool,
    ) -> Result<Option<(HashTable, Spanned)>> {
        let scheme = self.scheme(build, self.method.tries_perfect, Scheme::Linear)?;
        self.note("hash", Some(scheme));
        self.with_distinct(build, needs_distinct, may_group, |build, _| {
            HashTable::build(self.job, build, scheme, self.table_memory).map(|(table, faults)| (faults, table))
        })
    }

    pub(super) fn probe(&self, table: &HashTable, has_spans: bool, probe: &Source, goal: &Goal) -> Result<Found> {
        self.note("hash", Some(table.directory.scheme));
        probe::table(self.job, probe, table, &self.recorder(table.directory.shape, probe, goal, has_spans), self.tuning)
    }

    fn note(&self, algorithm: &str, scheme: Option<Scheme>) {
        if self.method.is_first {
            self.job.note("algorithm", algorithm);
            self.job.note("build", self.build_side.name());
            scheme.into_iter().for_each(|scheme| self.job.note("scheme", scheme.name()));
        }
    }

    pub(super) fn recorder(&self, build: Shape, probe: &Source, goal: &Goal, has_spans: bool) -> Recorder {
        Recorder {
            shapes: Sides { build, probe: probe.packed_shape() },
            weights: goal.kept.iter().map(|kept| kept.weight(has_spans)).collect(),
            destination: goal.destination.clone(),
            sign: goal.sign,
            sums_values: goal.sums_build,
            core: self.core,
        }
    }

    fn scheme(&self, build: &Source, tries_perfect: bool, usual: Scheme) -> Result<Scheme> {
        let is_asked = self.method.scheme == JoinScheme::Perfect;
        match self.method.scheme {
            JoinScheme::Chaining => return Ok(Scheme::Chaining),
            JoinScheme::Linear => return Ok(Scheme::Linear),
            JoinScheme::Auto if !tries_perfect => return Ok(usual),
            _ => {}
        }
        let (survey, rows, side) =
            (Survey::of(self.job, build, self.order, self.core)?, build.rows(), self.build_side.name());
        if is_dense(survey.reach(), rows) {
            let lowest = with_type!(key K = self.order.width, self.order.decode(K::narrow(survey.lowest())).widen());
            return Ok(Scheme::Perfect { lowest, reach: survey.reach() });
        }
        let values = u128::from(survey.reach()) + 1;
        require!(
            !is_asked,
            "a perfect table needs dense keys, but the {side} side's {rows} rows span {values} values; {REMEDY}"
        );
        Ok(usual)
    }

    fn merge(&self, sources: Sides<&Source>, goal: &Goal) -> Result<Option<(Found, Spanned)>> {
        if goal.sums_build {
            return Ok(None);
        }
        check_spans(sources.build)?;
        self.note("sort-merge", None);
        let (build, is_distinct) = self.sort(sources.build, self.build_side, self.declared_sorted.build)?;
        let probe = self.sort(sources.probe, self.build_side.other(), self.declared_sorted.probe)?.0;
        let found = {
            let (build, probe) = (&build.source(sources.build), &probe.source(sources.probe));
            let (yields, shape) = match is_distinct && goal.destination.is_some() {
                true => (Yield::Values, build.packed_shape()),
                false => (Yield::Spans, Shape { key: self.order.width, payload: 8 }),
            };
            let recorder = self.recorder(shape, probe, goal, yields == Yield::Spans);
            probe::sorted(self.job, probe, build, Search { order: self.order, yields }, &recorder, self.tuning)?
        };
        Ok(Some((found, (!is_distinct).then(|| Arc::new(build)))))
    }
}
