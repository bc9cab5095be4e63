//! Joins. One side is a pipeline's sink, and probing it is a step in the other side's pipeline. So writing the rows,
//! counting them and grouping them are only different sinks.
//!
//! ```text
//! build side ─▶ keys.rs: a word for each key ─▶ build.rs ─┬ hash/: a table
//!                                                         ├ radix/: the same of partitioned rows
//!                                                         └ sort_merge/: the words in order
//! probe side ─▶ keys.rs ─▶ probe.rs: instructions that find a row of the key and fetch its columns ─▶ any sink
//!                             └ where build keys repeat ─▶ members.rs, expand.rs: a new flow, with a row for each pair
//! ```
//!
//! A join without keys is the same, with all build rows under one key. choose.rs makes every choice. A build side that no
//! GPU can hold goes through rounds.rs, and totals/ has the one shortcut, for a count or a sum. [`Join`] is in operator/.

mod build;
pub(crate) mod choose;
mod expand;
mod hash;
mod keys;
mod members;
mod operator;
mod options;
mod probe;
mod radix;
mod rounds;
mod sort_merge;
mod totals;

use std::sync::Arc;

pub(crate) use self::build::Built;
pub use self::operator::{Join, JoinTable};
pub(crate) use self::options::Method;
pub use self::options::{JoinAlgorithm, JoinKind, JoinScheme, Side};
pub(crate) use self::probe::Portion;
pub use self::totals::Sum;
pub(crate) use self::totals::Summed;
use crate::expression::Expression;
use crate::table::Field;

/// The names of the phases, which callers can place.
mod phase {
    pub(super) use crate::partition::phase::NAME as PARTITION;
    pub(super) const JOIN: &str = "join";
    pub(super) const BUILD: &str = "build";
    pub(super) const PROBE: &str = "probe";
    pub(super) const SURVEY: &str = "survey";
    pub(super) const WRITE: &str = "write";
    pub(super) const OF_RADIX: [&str; 2] = [PARTITION, JOIN];
    pub(super) const ALL: [&str; 8] = [PARTITION, JOIN, BUILD, PROBE, SURVEY, WRITE, "sort", "merge"];
}

#[derive(Clone, Debug)]
pub(crate) struct EquiJoin {
    pub(crate) kind: Kind,
    /// Each over its own side's columns. The two have the same type.
    pub(crate) keys: Vec<[Expression; 2]>,
    pub(crate) nulls_equal: bool,
    /// Over the left's columns, followed by the right's.
    pub(crate) condition: Option<Expression>,
    pub(crate) method: Method,
    pub(crate) build: Side,
    /// Of the left, and of the right.
    pub(crate) profiles: [Profile; 2],
    /// Whether most probe rows are expected to find no match.
    pub(crate) is_selective: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    /// A row for each match, and for each unmatched row of the sides that it keeps.
    Pairs {
        keeps: [bool; 2],
    },
    Semi,
    Anti,
    /// Each left row, with a further column of this name that says whether it has a match.
    Mark(Arc<str>),
}

/// What is expected of one side. Nothing but speed depends on it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Profile {
    pub(crate) rows: u64,
    /// The rows that its pipeline starts from.
    pub(crate) scanned: u64,
    /// Whether those are known to be in the host's memory.
    pub(crate) is_on_host: bool,
    pub(crate) is_sorted: bool,
    pub(crate) has_repeats: bool,
}

/// Which columns of one side a join uses.
#[derive(Clone, Debug)]
pub(crate) struct Used {
    /// By its condition, or by whatever reads its result.
    pub(crate) carried: Vec<bool>,
    /// Those, and the ones in its keys.
    pub(crate) read: Vec<bool>,
}

impl Kind {
    pub(crate) const INNER: Self = Self::Pairs { keeps: [false; 2] };

    /// Whether a row of this side can be in the result without a match.
    pub(crate) fn keeps(&self, side: Side) -> bool {
        match self {
            Self::Pairs { keeps } => keeps[side as usize],
            Self::Semi => false,
            Self::Anti | Self::Mark(_) => side == Side::Left,
        }
    }

    pub(crate) fn has_pairs(&self) -> bool {
        matches!(self, Self::Pairs { .. })
    }
}

impl From<JoinKind> for Kind {
    fn from(kind: JoinKind) -> Self {
        match kind {
            JoinKind::Inner => Self::INNER,
            JoinKind::Left => Self::Pairs { keeps: [true, false] },
            JoinKind::Right => Self::Pairs { keeps: [false, true] },
            JoinKind::Full => Self::Pairs { keeps: [true, true] },
            JoinKind::Semi => Self::Semi,
            JoinKind::Anti => Self::Anti,
        }
    }
}

impl EquiJoin {
    /// One of which nothing is expected yet, and in which a null equals nothing.
    pub(crate) fn new(kind: Kind, keys: Vec<[Expression; 2]>, condition: Option<Expression>) -> Self {
        let (method, profiles) = Default::default();
        Self { kind, keys, nulls_equal: false, condition, method, build: Side::Right, profiles, is_selective: false }
    }

    pub(crate) fn keys_of(&self, side: Side) -> impl Iterator<Item = &Expression> {
        self.keys.iter().map(move |pair| &pair[side as usize])
    }

    /// For a side with these columns, of which some are carried.
    pub(crate) fn used(&self, side: Side, fields: &[Field], carried: Vec<bool>) -> Used {
        let mut read = carried.clone();
        self.keys_of(side).flat_map(|key| key.columns(fields)).for_each(|column| read[column] = true);
        Used { carried, read }
    }

    fn profile(&self, side: Side) -> Profile {
        self.profiles[side as usize]
    }

    /// Whether it must go through the rows of a key, and not only know that there are some.
    fn lists_matches(&self) -> bool {
        self.kind.has_pairs() || self.condition.is_some()
    }
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware, tuning: &crate::Tuning) -> Vec<crate::kernel::Instance> {
    let groups =
        [totals::instances(hardware, tuning), hash::instances(), radix::instances(), operator::instances(hardware)];
    groups
        .into_iter()
        .flatten()
        .chain([sort_merge::instance(crate::order::Natural::of(crate::ValueType::I64))])
        .collect()
}

/// Runs something as an operator, under a seed that a test can aim its keys at.
#[cfg(test)]
fn with_seed<R>(
    seed: u64,
    devices: crosslane_runtime::schedule::Devices,
    tuning: &crate::Tuning,
    run: impl Fn(&crate::pipeline::Context) -> crate::Result<R>,
) -> R {
    use crosslane_runtime::{Runtime, memory::Placement, schedule::Demand, schedule::Execution};
    let outcome = Runtime::new().unwrap().execute(&Execution::on(devices), &Demand::new("join", &phase::ALL), |job| {
        operator::in_context(job, tuning, &Placement::pageable(), |mut context| {
            context.seed = seed;
            run(&context)
        })
    });
    outcome.unwrap().value
}
