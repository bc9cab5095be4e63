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
    /// The key is the index. It is an error unless the build side's keys span at most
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
    pub(crate) const BOTH: [Self; 2] = [Self::Left, Self::Right];

    pub(crate) fn other(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }

    pub(crate) fn name(self) -> &'static str {
        ["left", "right"][self as usize]
    }
}

/// What the caller has said about how to join.
#[derive(Clone, Debug, Default)]
pub(crate) struct Method {
    pub(crate) algorithm: JoinAlgorithm,
    pub(crate) scheme: JoinScheme,
    pub(super) build: Option<Side>,
    /// Of the left, and of the right.
    pub(super) is_sorted: [bool; 2],
    pub(super) table_memory: Option<Placement>,
}
