//! Deals with a build side that repeats keys, since directories hold one row for each.
//!
//! The side is sorted, and each distinct key goes in with the span of its rows. So a heavy key costs
//! a table one slot.

use std::sync::Arc;

use crosslane_runtime::schedule::Destination;
use crosslane_runtime::{Result, require};

use super::hits::{Faults, Weight};
use super::lookup::{Goal, Lookup, REMEDY};
use super::options::Kept;
use super::sorted::{Search, Yield};
use super::survey::Survey;
use super::write::{self, Carried, Expansion, Writer};
use super::{JoinScheme, Side, Sides, probe, radix};
use crate::morsel::Columns;
use crate::options::Options;
use crate::row::Shape;
use crate::sort;
use crate::source::Source;

/// A side in the order of its keys: a copy, unless it came so.
#[derive(Debug, Default)]
pub(super) struct Sorted(Option<Vec<Columns>>);

/// If the values are spans, the rows that they lead into.
pub(super) type Spanned = Option<Arc<Sorted>>;

impl Sorted {
    pub(super) fn source<'a>(&'a self, original: &Source<'a>) -> Source<'a> {
        self.0.as_ref().map_or_else(
            || original.clone(),
            |chunks| Source::of_columns(original.format().output_widths(), chunks.iter()),
        )
    }
}

impl Lookup<'_> {
    /// Makes an attempt with the build side as it is, and if that is void with its distinct keys and their spans.
    pub(super) fn with_distinct<T>(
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
    pub(super) fn sort(&self, source: &Source, side: Side, is_declared: bool) -> Result<(Sorted, bool)> {
        let survey = Survey::of(self.job, source, self.order, self.core)?;
        if survey.is_sorted() {
            return Ok((Sorted(None), survey.rises_strictly()));
        }
        require!(!is_declared, "the {} side was declared sorted, and is not", side.name());
        let destination = Some(Destination::Worker { headroom: radix::headroom(self.job, probe::NAME) });
        let options = Options { destination, tuning: self.tuning.clone() };
        Ok((Sorted(Some(sort::within(self.job, source, self.order, survey.varying_bits(), &options)?)), false))
    }
}

pub(super) fn check_spans(build: &Source) -> Result<()> {
    require!(
        build.rows() < 1 << 32,
        "a build side that is sorted must have fewer than 2^32 rows; build from the other"
    );
    Ok(())
}
