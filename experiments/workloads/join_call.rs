//! A join as an experiment asks for it, to be run on any two relations.

use crosslane_operators::{Chunk, Join, JoinAlgorithm, JoinKind, JoinScheme, Key, Relation, Side, Tuning};
use crosslane_runtime::Runtime;
use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Execution, Outcome};

use super::{join_reference, joined_rows};
use crate::config::Keys;
use crate::failure::Result;
use crate::measure::Verdict;

#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    kind: JoinKind,
    algorithm: JoinAlgorithm,
    scheme: JoinScheme,
    build: Option<Side>,
    is_sorted: [bool; 2],
}

#[derive(Clone, Copy)]
pub(super) enum Wanted {
    Totals(Option<Summed>),
    Rows { are_positions: bool, batch_rows: Option<u64> },
}

#[derive(Clone, Copy)]
pub(super) struct Summed {
    pub(super) side: Side,
    pub(super) column: usize,
    pub(super) scale: i8,
}

/// The rows of a join, and the sum if there is one.
pub(super) type Answer = (u64, Option<i128>);

/// All that a join takes but its inputs.
#[derive(Clone)]
pub(super) struct Call<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) execution: Execution,
    pub(super) options: Options,
    pub(super) tuning: Tuning,
    /// Of the table and of the result.
    pub(super) memories: [Option<Placement>; 2],
}

impl Options {
    pub(super) fn parse(keys: &Keys) -> Result<Self> {
        use JoinKind::*;
        let kinds =
            [("inner", Inner), ("left", Left), ("right", Right), ("full", Full), ("semi", Semi), ("anti", Anti)];
        let algorithms = [
            ("auto", JoinAlgorithm::Auto),
            ("radix", JoinAlgorithm::Radix),
            ("hash", JoinAlgorithm::Hash),
            ("sort-merge", JoinAlgorithm::SortMerge),
        ];
        let schemes = [
            ("auto", JoinScheme::Auto),
            ("chaining", JoinScheme::Chaining),
            ("linear", JoinScheme::Linear),
            ("perfect", JoinScheme::Perfect),
        ];
        let sorted = [("neither", [false; 2]), ("left", [true, false]), ("right", [false, true]), ("both", [true; 2])];
        Ok(Self {
            kind: keys.choice("kind", &kinds)?.unwrap_or_default(),
            algorithm: keys.choice("algorithm", &algorithms)?.unwrap_or_default(),
            scheme: keys.choice("scheme", &schemes)?.unwrap_or_default(),
            build: keys
                .choice("build", &[("auto", None), ("left", Some(Side::Left)), ("right", Some(Side::Right))])?
                .flatten(),
            is_sorted: keys.choice("sorted", &sorted)?.unwrap_or_default(),
        })
    }

    pub(super) fn join<K: Key>(self, [left, right]: [&Relation<K>; 2]) -> Join<'_, Relation<K>> {
        let join = Join::new(left, right).kind(self.kind).algorithm(self.algorithm).scheme(self.scheme);
        let sorted = [Side::Left, Side::Right].into_iter().filter(|&side| self.is_sorted[side as usize]);
        sorted.fold(self.build.into_iter().fold(join, Join::build), Join::sorted)
    }

    pub(super) fn without_perfect(self) -> Self {
        Self { scheme: if self.scheme == JoinScheme::Perfect { JoinScheme::Auto } else { self.scheme }, ..self }
    }

    /// A semi or anti join gives rows of the left side alone.
    pub(super) fn keeps_pairs(self) -> bool {
        !matches!(self.kind, JoinKind::Semi | JoinKind::Anti)
    }

    /// How many rows of the result hold a row of this side that has so many matches.
    pub(super) fn copies(self, side: Side, matches: u64) -> u64 {
        match (self.kind, side) {
            (JoinKind::Semi | JoinKind::Anti, Side::Right) => 0,
            (JoinKind::Semi, _) => matches.min(1),
            (JoinKind::Anti, _) => u64::from(matches == 0),
            (JoinKind::Full, _) | (JoinKind::Left, Side::Left) | (JoinKind::Right, Side::Right) => matches.max(1),
            _ => matches,
        }
    }
}

impl<'a> Call<'a> {
    /// An inner join on the CPUs.
    #[cfg(test)]
    pub(super) fn plain(runtime: &'a Runtime) -> Self {
        let (execution, (options, tuning, memories)) =
            (Execution::on(crosslane_runtime::schedule::Devices::Cpu), Default::default());
        Self { runtime, execution, options, tuning, memories }
    }

    fn join<'r, K: Key>(&self, sides: [&'r Relation<K>; 2]) -> Join<'r, Relation<K>> {
        let ([table, result], join) = (self.memories.clone(), self.options.join(sides).tuning(self.tuning.clone()));
        result.into_iter().fold(table.into_iter().fold(join, Join::table_memory), Join::result_memory)
    }

    pub(super) fn totals<K: Key>(
        &self,
        sides: [&Relation<K>; 2],
        summed: Option<(Side, usize)>,
    ) -> crosslane_runtime::Result<Outcome<Answer>> {
        let (join, Self { runtime, execution, .. }) = (self.join(sides), self);
        Ok(match summed {
            None => join.count(runtime, execution)?.map(|rows| (rows, None)),
            Some((side, column)) => join.sum(side, column, runtime, execution)?.map(|total| (total.rows, total.sum)),
        })
    }

    /// Also gives the rows, unless they went to `each` in batches.
    pub(super) fn answer<K: Key>(
        &self,
        sides: [&Relation<K>; 2],
        wanted: Wanted,
        each: impl FnMut(Chunk<K>) -> crosslane_runtime::Result<()>,
    ) -> crosslane_runtime::Result<Outcome<(Answer, Option<Relation<K>>)>> {
        let (are_positions, batch_rows) = match wanted {
            Wanted::Totals(summed) => {
                return Ok(self
                    .totals(sides, summed.map(|summed| (summed.side, summed.column)))?
                    .map(|answer| (answer, None)));
            }
            Wanted::Rows { are_positions, batch_rows } => (are_positions, batch_rows),
        };
        let (join, Self { runtime, execution, .. }) = (self.join(sides).positions(are_positions), self);
        Ok(match batch_rows {
            Some(most_rows) => join.batches(most_rows, runtime, execution, each)?.map(|rows| ((rows, None), None)),
            None => join.run(runtime, execution)?.map(|rows| ((rows.len(), None), Some(rows))),
        })
    }

    pub(super) fn check<K: Key>(
        &self,
        sides: [&Relation<K>; 2],
        wanted: Wanted,
        answers: &[Answer],
        rows: Option<&Relation<K>>,
    ) -> Result<Verdict> {
        match wanted {
            Wanted::Totals(summed) => join_reference::check(self, sides, summed, answers),
            Wanted::Rows { are_positions, .. } => {
                let mut check = joined_rows::Check::new(self, sides, are_positions)?;
                match rows {
                    Some(rows) => check.add(rows)?,
                    None => drop(self.answer(sides, wanted, |batch| check.add(&batch.into()))?),
                }
                Ok(check.verdict(answers))
            }
        }
    }
}
