//! One side looks its keys up in the other, by any algorithm.
//!
//! Directories hold one row for each key. If the build side turns out to repeat keys, it is sorted,
//! and each distinct key goes in with the span of its rows. So a heavy key costs a table one slot.

use std::sync::Arc;

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Destination, Job};
use crosslane_runtime::{Result, require};

use super::choose::{Method, is_dense};
use super::directory::{Directory, Scheme};
use super::hash::{self, HashTable};
use super::hits::{Faults, Found, Recorder, Weight};
use super::options::Kept;
use super::partition_lookup::FEW_PARTS;
use super::sorted::{Search, Yield};
use super::survey::Survey;
use super::write::{self, Carried, Expansion, Writer};
use super::{JoinAlgorithm, JoinScheme, Side, Sides, probe, radix};
use crate::cpu::Core;
use crate::morsel::Columns;
use crate::options::Options;
use crate::order::Natural;
use crate::row::{Payload, Shape, with_type};
use crate::source::Source;
use crate::{Tuning, sort};

const REMEDY: &str = "use another scheme, or build from the other side";

/// What is wanted of the probe rows.
pub(super) struct Goal {
    pub(super) kept: Vec<Kept>,
    /// Of the hits. With none, there are only the totals of the first that is kept.
    pub(super) destination: Option<Destination>,
    pub(super) sign: u64,
    pub(super) sums_build: bool,
}

/// A side in the order of its keys: a copy, unless it came so.
#[derive(Debug, Default)]
pub(super) struct Sorted(Option<Vec<Columns>>);

/// If the values are spans, the rows that they lead into.
pub(super) type Spanned = Option<Arc<Sorted>>;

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

impl Sorted {
    pub(super) fn source<'a>(&'a self, original: &Source<'a>) -> Source<'a> {
        self.0.as_ref().map_or_else(
            || original.clone(),
            |chunks| Source::of_columns(original.format().output_widths(), chunks.iter()),
        )
    }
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
        let unused = job.unused_gpu_bytes(&[hash::NAME, probe::NAME]).unwrap_or(u64::MAX);
        let is_cramped =
            self.method.radix_budget.is_some_and(|budget| (budget..hash::budget_for(&directory)).contains(&unused));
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
                    let totals = radix::count(job, sources, goal.sign, self.core, tuning)?;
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

    fn recorder(&self, build: Shape, probe: &Source, goal: &Goal, has_spans: bool) -> Recorder {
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

    /// Makes an attempt with the build side as it is, and if that is void with its distinct keys and their spans.
    fn with_distinct<T>(
        &self,
        build: &Source,
        needs_distinct: bool,
        may_group: bool,
        attempt: impl Fn(&Source, bool) -> Result<(Faults, T)>,
    ) -> Result<Option<(T, Spanned)>> {
        let (is_perfect, side) = (self.method.scheme == JoinScheme::Perfect, self.build_side.name());
        if is_perfect || !(needs_distinct && self.method.looks_repeated) {
            let (Faults { has_repeats, overflows }, outcome) = attempt(build, false)?;
            require!(
                !(is_perfect && (has_repeats || overflows)),
                "a perfect table needs unique keys, but the {side} side repeats some; {REMEDY}"
            );
            if !(overflows || has_repeats && needs_distinct) {
                return Ok(Some((outcome, None)));
            }
        }
        if !may_group {
            return Ok(None);
        }
        self.job.note("repeated_keys", "grouped");
        let sorted = Arc::new(self.sort(build, self.build_side, self.declared_sorted.build)?.0);
        let distinct = self.distinct(&sorted.source(build).with_columns(1))?;
        let (_, outcome) = attempt(&Source::of_columns(vec![self.order.width, 8], distinct.iter()), true)?;
        Ok(Some((outcome, Some(sorted))))
    }

    /// The first of each run of sorted keys, with the run's span.
    fn distinct(&self, keys: &Source) -> Result<Vec<Columns>> {
        check_spans(keys)?;
        let (job, key_width) = (self.job, self.order.width);
        let destination = Destination::Worker { headroom: radix::headroom(job, write::NAME) };
        let goal =
            Goal { kept: vec![Kept::Matched], destination: Some(destination.clone()), sign: 0, sums_build: false };
        let (search, recorder) = (
            Search { order: self.order, yields: Yield::Heads },
            self.recorder(Shape { key: key_width, payload: 8 }, keys, &goal, true),
        );
        let hits = &probe::sorted(job, keys, keys, search, &recorder, self.tuning)?.hits;
        let sides = Sides { build: Carried { width: 8, gathered: None }, probe: Carried::default() };
        let expansion = Expansion { key_width, sides, weight: Weight::Found };
        Writer { expansion, hits, tally: 0, spanned: None, gathered: Vec::new(), destination }.write(job)
    }

    /// Also says whether its keys are known to be distinct.
    fn sort(&self, source: &Source, side: Side, is_declared: bool) -> Result<(Sorted, bool)> {
        let survey = Survey::of(self.job, source, self.order, self.core)?;
        if survey.is_sorted() {
            return Ok((Sorted(None), survey.rises_strictly()));
        }
        require!(!is_declared, "the {} side was declared sorted, and is not", side.name());
        let destination = Some(Destination::Worker { headroom: radix::headroom(self.job, probe::NAME) });
        let options = Options { destination, tuning: self.tuning.clone() };
        Ok((Sorted(Some(sort::within(self.job, source, self.order, survey.varying_bits(), &options)?)), false))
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

fn check_spans(build: &Source) -> Result<()> {
    require!(
        build.rows() < 1 << 32,
        "a build side that is sorted must have fewer than 2^32 rows; build from the other"
    );
    Ok(())
}
