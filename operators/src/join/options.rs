//! The choices that a join offers.

use crosslane_runtime::memory::Placement;

/// Which rows a join gives, as in SQL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinKind {
    /// Each pair of rows with equal keys.
    #[default]
    Inner,
    /// Those, and each left row that is in no pair, with nulls for the right's values.
    Left,
    /// The same for the right.
    Right,
    /// The same for both.
    Full,
    /// Each left row that has a match, once.
    Semi,
    /// Each left row that has none.
    Anti,
}

/// How a join is computed. The result is the same, but for the order of its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinAlgorithm {
    /// By the sides' sizes and a sample of their keys.
    #[default]
    Auto,
    /// Partitions both sides until their tables fit a cache. Its phases are `partition` and `join`.
    Radix,
    /// Builds one table. Its phases are `build` and `probe`.
    Hash,
    /// Sorts each side that is not sorted, and then has the phase `probe`.
    SortMerge,
}

/// How the tables of a radix or a hash join find a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum JoinScheme {
    /// By the keys and the algorithm.
    #[default]
    Auto,
    /// Keys with one hash form a list.
    Chaining,
    /// A key whose slot is taken tries further slots.
    Linear,
    /// The key is the index. It is an error unless the build side's keys are unique, and span at most
    /// eight values for each row, or 1024 in all.
    Perfect,
}

/// One of a join's two inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The first.
    Left,
    /// The second.
    Right,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }

    pub(crate) fn name(self) -> &'static str {
        ["left", "right"][self as usize]
    }
}

/// The options that are a join's own.
#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub(super) kind: JoinKind,
    pub(super) algorithm: JoinAlgorithm,
    pub(super) scheme: JoinScheme,
    pub(super) build: Option<Side>,
    pub(super) is_sorted: [bool; 2],
    pub(super) table_memory: Option<Placement>,
    pub(super) gives_positions: bool,
}

/// What becomes of the rows that probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kept {
    /// One row for each match.
    Pairs,
    /// One row, if it has any.
    Matched,
    /// One row, if it has none.
    Lone,
}

impl JoinKind {
    /// Every kind is made of these parts. One that names a side needs it to probe.
    pub(super) fn parts(self) -> &'static [(Kept, Option<Side>)] {
        const PAIRS: (Kept, Option<Side>) = (Kept::Pairs, None);
        const LONE: [(Kept, Option<Side>); 2] = [(Kept::Lone, Some(Side::Left)), (Kept::Lone, Some(Side::Right))];
        match self {
            Self::Inner => &[PAIRS],
            Self::Left => &[PAIRS, LONE[0]],
            Self::Right => &[PAIRS, LONE[1]],
            Self::Full => &[PAIRS, LONE[0], LONE[1]],
            Self::Semi => &[(Kept::Matched, Some(Side::Left))],
            Self::Anti => &[LONE[0]],
        }
    }

    pub(super) fn gives_right_values(self) -> bool {
        !matches!(self, Self::Semi | Self::Anti)
    }
}
