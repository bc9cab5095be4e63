//! Chooses a lookup's build side, algorithm and scheme, from the sides' sizes and a sample.

use crosslane_runtime::schedule::Execution;
use crosslane_runtime::{Error, Result, require};

use super::options::Settings;
use super::survey::SurveyKeys;
use super::{JoinAlgorithm, JoinKind, JoinScheme, Side, build, probe, radix};
use crate::order::Natural;
use crate::row::{Payload, with_type};
use crate::source::Source;
use crate::{InstructionSet, Tuning};

/// Below this, looking at the keys takes longer than it could save.
const SAMPLED_ROWS: u64 = 1 << 18;

/// Whether a perfect table is small enough for keys that reach so far beyond the lowest.
pub(super) fn is_dense(reach: u64, rows: u64) -> bool {
    reach < (8 * rows).max(1024)
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Method {
    pub(super) algorithm: JoinAlgorithm,
    pub(super) scheme: JoinScheme,
    /// For an automatic scheme, whether the keys are worth a survey.
    pub(super) tries_perfect: bool,
    pub(super) looks_repeated: bool,
    /// If the hash join was not asked for, the budget from which a radix join may replace it.
    pub(super) radix_budget: Option<u64>,
    /// Whether it is the one that the report names.
    pub(super) is_first: bool,
}

/// A guess at one side. Everything that a result depends on is checked later.
#[derive(Clone, Copy, Debug, Default)]
struct Profile {
    rows: u64,
    is_sorted: bool,
    has_repeats: bool,
    is_dense: bool,
}

pub(super) struct Chooser {
    algorithm: JoinAlgorithm,
    scheme: JoinScheme,
    pub(super) build: Option<Side>,
    profiles: [Profile; 2],
    writes_rows: bool,
    is_on_gpu: bool,
    pub(super) radix_budget: u64,
}

impl Profile {
    /// The sample is one block from the middle, which takes one copy from a GPU and shows the order too.
    fn of(side: &Source, order: Natural, is_sampled: bool) -> Result<Self> {
        const SAMPLE_ROWS: u64 = 512;
        let (rows, first) = (side.rows(), side.rows().saturating_sub(SAMPLE_ROWS) / 2);
        let Some((chunk, sampled)) = side.segments(first..rows.min(first + SAMPLE_ROWS)).next().filter(|_| is_sampled)
        else {
            return Ok(Self { rows, ..Self::default() });
        };
        let keys = side.chunks[chunk][0].slice(sampled.start * order.width..sampled.end * order.width);
        with_type!(key K = order.width, {
            let mut keys = keys.cast::<K>()?.to_vec()?;
            let survey = InstructionSet::Portable.run(SurveyKeys { keys: bytemuck::cast_slice(&keys), order });
            keys.sort_unstable();
            // Sorted keys go on beyond the block.
            let is_dense = is_dense(survey.reach(), if survey.is_sorted() { keys.len() as u64 } else { rows });
            let has_repeats = keys.windows(2).any(|pair| pair[0].widen() == pair[1].widen());
            Ok(Self { rows, is_sorted: survey.is_sorted(), has_repeats, is_dense })
        })
    }
}

impl Chooser {
    pub(super) fn new(
        sides: [&Source; 2],
        order: Natural,
        settings: &Settings,
        tuning: &Tuning,
        (execution, writes_rows): (&Execution, bool),
    ) -> Result<Self> {
        // Setting an algorithm's own options asks for it.
        let is_placed = |phases: &[&str]| phases.iter().any(|phase| execution.places(phase));
        let wants_radix = is_placed(&radix::PHASES) || tuning.radix_bits.is_some();
        let wants_hash = is_placed(&[build::NAME, probe::NAME]) || settings.table_memory.is_some();
        let algorithm = match settings.algorithm {
            JoinAlgorithm::Auto if wants_radix => {
                require!(!wants_hash, "the options are those of both the radix and the hash join; name an algorithm");
                JoinAlgorithm::Radix
            }
            JoinAlgorithm::Auto if wants_hash => JoinAlgorithm::Hash,
            named => named,
        };
        // A sample from a GPU takes a hundredth of a large join's time, so it is taken only where it can matter.
        let is_perfect = settings.scheme == JoinScheme::Perfect;
        let only_counts = !writes_rows && algorithm == JoinAlgorithm::Radix && settings.scheme != JoinScheme::Chaining;
        let is_sampled = is_perfect || (!only_counts && sides.iter().any(|side| side.rows() >= SAMPLED_ROWS));
        let profile = |side: usize, is_sampled| {
            let profile = Profile::of(sides[side], order, is_sampled)?;
            Ok::<_, Error>(Profile { is_sorted: profile.is_sorted || settings.is_sorted[side], ..profile })
        };
        let shorter = usize::from(sides[1].rows() < sides[0].rows());
        let first = profile(shorter, is_sampled)?;
        let is_settled = settings.kind == JoinKind::Inner
            && settings.build.is_none()
            && !(first.is_sorted || first.has_repeats || is_perfect);
        let mut profiles = [first, profile(1 - shorter, is_sampled && !is_settled)?];
        profiles.rotate_left(shorter);
        let bytes = sides.iter().map(|side| side.rows() * side.row_bytes() as u64).sum();
        Ok(Self {
            algorithm,
            scheme: settings.scheme,
            build: settings.build,
            profiles,
            writes_rows,
            is_on_gpu: sides
                .iter()
                .flat_map(|side| side.views())
                .all(|view| !view.placement().memory.is_host_accessible()),
            radix_budget: radix::smallest_budget(bytes, tuning)?,
        })
    }

    /// For a lookup of pairs. `lone` is a side that probes anyway.
    pub(super) fn build_side(&self, lone: Option<Side>) -> Side {
        // Grouping repeated keys, or a second lookup, costs about as much as this many times the rows.
        const PENALTY: u64 = 4;
        let cost = |side: Side| {
            let Profile { rows, has_repeats, is_dense, .. } = self.profiles[side as usize];
            let probes_anyway = lone == Some(side) && self.scheme != JoinScheme::Perfect;
            (
                (has_repeats || !is_dense) && self.scheme == JoinScheme::Perfect,
                rows * PENALTY.pow(u32::from(has_repeats) + u32::from(probes_anyway)),
            )
        };
        self.build.unwrap_or(if cost(Side::Right) < cost(Side::Left) { Side::Right } else { Side::Left })
    }

    /// Whether to build from a side that is to be summed. A radix join's tables of counts need it to probe.
    pub(super) fn builds_summed(&self, side: Side) -> bool {
        let has_directory = matches!(self.scheme, JoinScheme::Chaining | JoinScheme::Perfect)
            || self.method(side, true).algorithm == JoinAlgorithm::Hash;
        self.build_side(None) == side && (self.build.is_some() || has_directory)
    }

    /// A perfect table is asked of the first lookup's build side only.
    pub(super) fn method(&self, build_side: Side, is_first: bool) -> Method {
        let (build, probe) = (self.profiles[build_side as usize], self.profiles[build_side.other() as usize]);
        let scheme = if self.scheme == JoinScheme::Perfect && !is_first { JoinScheme::Auto } else { self.scheme };
        let tries_perfect = scheme == JoinScheme::Auto && build.is_dense && probe.rows >= SAMPLED_ROWS;
        let algorithm = match self.algorithm {
            JoinAlgorithm::Auto
                if self.suits_one_table(build, probe, tries_perfect || scheme == JoinScheme::Perfect) =>
            {
                JoinAlgorithm::Hash
            }
            JoinAlgorithm::Auto
                if build.is_sorted
                    && probe.is_sorted
                    && scheme == JoinScheme::Auto
                    && build.rows <= u32::MAX.into() =>
            {
                JoinAlgorithm::SortMerge
            }
            JoinAlgorithm::Auto => JoinAlgorithm::Radix,
            named => named,
        };
        let radix_budget = (self.algorithm == JoinAlgorithm::Auto).then_some(self.radix_budget);
        Method { algorithm, scheme, tries_perfect, looks_repeated: build.has_repeats, radix_budget, is_first }
    }

    /// The limits are where the radix join overtakes on an H100, and on its host.
    fn suits_one_table(&self, build: Profile, probe: Profile, is_perfect: bool) -> bool {
        let most_rows = match (self.is_on_gpu, is_perfect) {
            // Only the table's bits are read.
            (true, true) if !self.writes_rows => (probe.rows / 16).clamp(1 << 22, 1 << 24),
            // Beyond the L1 cache a lookup takes two trips to the L2, which only saved launches make up for.
            (true, false) if probe.rows > 1 << 22 => 1 << 13,
            (true, _) => 1 << 20,
            // One thread builds the table, and all of them probe.
            (false, _) => {
                let within_cache = (probe.rows / 32).clamp(1 << 15, 1 << 16);
                if is_perfect { (probe.rows / 64).clamp(within_cache, 1 << 24) } else { within_cache }
            }
        };
        build.rows <= most_rows
    }
}
