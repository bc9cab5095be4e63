//! The sink of a build side's pipeline.
//!
//! Its rows are stored, and an index finds one of them for each key, as that key's *representative*. If keys repeat, the
//! index also leads from there to the others. So no build sorts for that reason, or starts again.

use crosslane_runtime::{Result, require};

use super::choose::{self, MOST_BUILD_ROWS};
use super::hash::Table;
use super::keys::{self, KeyColumn, Packed, Packing};
use super::radix::{self, Digits, Matcher};
use super::rounds::Rounds;
use super::sort_merge::SortedWords;
use super::{EquiJoin, JoinAlgorithm, Kind, Side, Used, phase};
use crate::expression::{Expression, Program, Register, Value};
use crate::pipeline::{Context, Flow, Kept, Restored, Stored};

/// What a build side's pipeline leaves.
pub(crate) enum Built {
    Whole(Box<BuildSide>),
    InRounds(Box<Rounds>),
}

pub(crate) struct BuildSide {
    /// Their one word is the key's. If that is a hash, their extras are the key's columns.
    pub(super) rows: Stored,
    pub(super) packing: Packing,
    pub(super) index: Index,
}

pub(super) enum Index {
    /// There are no rows.
    Empty,
    Hash(Table),
    /// With the digits by which the probe side is to be partitioned.
    Radix(Table, Digits),
    /// A radix join's index on a GPU, which looks up whole partitioned sides.
    Matched(Matcher),
    SortMerge(SortedWords),
}

#[derive(Clone, Copy)]
pub(super) struct Lookup {
    pub(super) found: Register,
    /// It is unspecified where nothing was found.
    pub(super) row: Register,
}

/// How an index finds the rows of a word.
pub(super) trait Finder {
    fn has_repeats(&self) -> bool;

    /// A test that is cheaper than a look-up, and that every word in the index passes.
    fn may_have(&self, _: &mut Program, _word: Register) -> Register {
        Register::ONE
    }

    /// Finds the word's representative.
    fn look_up(&self, flow: &mut Flow, word: Register) -> Lookup;

    /// The same in a scan of the build rows themselves.
    fn own_representative(&self, flow: &mut Flow, word: Register) -> Register {
        self.look_up(flow, word).row
    }

    /// They are there if keys repeat and the join lists matches.
    fn copies(&self) -> &dyn Copies;
}

/// Leads from a representative to the rows that it stands for.
pub(super) trait Copies {
    /// Their number, with the representative itself.
    fn count(&self, program: &mut Program, representative: Register) -> Register;

    /// One of them, by its rank.
    fn member(&self, program: &mut Program, representative: Register, rank: Register) -> Register;
}

impl EquiJoin {
    pub(crate) fn build(&self, context: &Context, mut flow: Flow, used: &Used) -> Result<Built> {
        let is_radix = self.method.algorithm == JoinAlgorithm::Radix;
        let context = &context.for_pipeline_of(if is_radix { phase::PARTITION } else { phase::BUILD });
        context.job.note("build", self.build.name());
        Ok(match Rounds::plan(self, context, &mut flow, used)? {
            Some(rounds) => Built::InRounds(rounds.into()),
            None => Built::Whole(self.build_whole(context, flow, used)?.into()),
        })
    }

    pub(crate) fn build_whole(&self, context: &Context, input: Flow, used: &Used) -> Result<BuildSide> {
        let mut flow = input.clone().keeping_order(self.may_merge());
        let mut keys = keys::bind(&mut flow, self.keys_of(self.build))?;
        if !self.nulls_equal && !self.kind.keeps(self.build) {
            keys::drop_nulls(&mut flow, &mut keys);
        }
        let packing = Packing::new(KeyColumn::all(&mut flow, &keys), self, context.seed);
        let words = &[packing.pack(&mut flow.program, &keys).word];
        let extras = if packing.range.is_none() { &keys[..] } else { &[] };
        let mut rows = Stored::new(context, flow, Kept { columns: &used.carried, words, extras })?;
        context.needs_rows()?;
        require!(rows.rows() <= MOST_BUILD_ROWS, "one table of a join holds at most {MOST_BUILD_ROWS} rows");
        rows.encode_text(choose::MOST_ENCODED_ROWS)?;
        let index = if rows.rows() == 0 { Index::Empty } else { self.index(context, &mut rows, packing.range)? };
        let side = BuildSide { rows, packing, index };
        match side.has_collision(context)? {
            false => Ok(side),
            true => self.build_whole(&context.reseeded(), input, used),
        }
    }

    /// It also puts the rows in one chunk, and in the order that the index wants.
    fn index(&self, context: &Context, rows: &mut Stored, range: Option<u128>) -> Result<Index> {
        let layout = self.choose_layout(rows.rows(), range)?;
        let (algorithm, building) = (self.choose_algorithm(context, rows, layout), &context.in_phase(phase::BUILD));
        if algorithm == JoinAlgorithm::SortMerge {
            context.job.note("algorithm", "sort-merge");
            return SortedWords::new(self, building, rows).map(Index::SortMerge);
        }
        if algorithm == JoinAlgorithm::Radix {
            context.job.note("algorithm", "radix");
            return radix::build(self, context, rows, self.partitioned_layout(rows, layout)?);
        }
        context.job.note("algorithm", "hash");
        *rows = rows.contiguous(building)?;
        if self.fetches_records(rows) {
            rows.records = rows.interleaved(context)?.contiguous(building)?.pieces(0).next().cloned();
            context.job.note("values", "a row at a time");
        }
        let table = Table::build(building, rows, layout, self.lists_matches())?;
        self.method
            .table_memory
            .iter()
            .try_fold(table, |table, memory| table.placed(context.job.runtime(), memory))
            .map(Index::Hash)
    }

    /// Stores a flow's rows, and gives them with the position of one row that has the same keys as each.
    pub(crate) fn representatives(
        context: &Context,
        flow: Flow,
        keys: &[Expression],
        used: Vec<bool>,
    ) -> Result<(Flow, Register, BuildSide)> {
        let mut join = Self::new(Kind::Semi, keys.iter().map(|key| [key.clone(), key.clone()]).collect(), None);
        (join.nulls_equal, join.build, join.method.algorithm) = (true, Side::Left, JoinAlgorithm::Hash);
        let used = join.used(Side::Left, &flow.fields, used);
        let side = join.build_whole(context, flow, &used)?;
        let (flow, representative) = side.scan_with_representatives();
        Ok((flow, representative, side))
    }
}

impl Built {
    /// Drops rows whose keys are not here, if the index can tell that of single rows.
    pub(crate) fn reduce<'a>(&self, mut flow: Flow, keys: impl IntoIterator<Item = &'a Expression>) -> Result<Flow> {
        if let Self::Whole(side) = self
            && !matches!(side.index, Index::Matched(_))
        {
            side.look_up(&mut flow, keys, true)?;
        }
        Ok(flow)
    }

    pub(super) fn may_repeat_keys(&self) -> bool {
        !matches!(self, Self::Whole(side) if side.repeating().is_none())
    }
}

impl BuildSide {
    fn finder(&self) -> Option<&dyn Finder> {
        match &self.index {
            Index::Empty => None,
            Index::Hash(table) | Index::Radix(table, _) => Some(table),
            Index::Matched(matcher) => Some(matcher),
            Index::SortMerge(words) => Some(words),
        }
    }

    /// Its index, if any key repeats.
    pub(super) fn repeating(&self) -> Option<&dyn Finder> {
        self.finder().filter(|finder| finder.has_repeats())
    }

    /// Finds the representative of each row's key. Where a row has none, the look-up says so, or else the row is dropped.
    pub(super) fn look_up<'a>(
        &self,
        flow: &mut Flow,
        keys: impl IntoIterator<Item = &'a Expression>,
        drops_misses: bool,
    ) -> Result<Lookup> {
        let mut lookup = Lookup { found: Register::ZERO, row: Register::ZERO };
        if let Some(finder) = self.finder() {
            let keys = keys::bind(flow, keys)?;
            let Packed { word, is_possible } = self.packing.pack(&mut flow.program, &keys);
            let may_have = if drops_misses { finder.may_have(&mut flow.program, word) } else { Register::ONE };
            flow.keep(may_have);
            let (Lookup { found, row }, program) = (finder.look_up(flow, word), &mut flow.program);
            let (found, is_same) = (program.and(is_possible, found), self.has_key(program, row, &keys));
            lookup = Lookup { found: program.and(found, is_same), row };
        }
        if drops_misses {
            flow.keep(std::mem::replace(&mut lookup.found, Register::ONE));
        }
        Ok(lookup)
    }

    /// Its rows, each with its representative.
    pub(super) fn scan_with_representatives(&self) -> (Flow, Register) {
        let (mut flow, Restored { words, .. }) = self.rows.scan();
        let representative = match self.repeating() {
            Some(finder) => finder.own_representative(&mut flow, words[0]),
            None => flow.position(),
        };
        (flow, representative)
    }

    /// The columns of a row's key, which must be too wide for a word.
    pub(crate) fn key_of(&self, program: &mut Program, row: Register) -> Vec<Value> {
        self.rows.fetch(program, row).extras
    }

    /// Whether a row, whose word is that of these keys, has the very keys.
    fn has_key(&self, program: &mut Program, row: Register, keys: &[Value]) -> Register {
        let own = if self.packing.range.is_none() { self.key_of(program, row) } else { Vec::new() };
        keys::are_equal(program, keys, &own)
    }

    /// Whether two different keys have the same hash, which happens for about one seed in 2^65 / rows².
    fn has_collision(&self, context: &Context) -> Result<bool> {
        if self.repeating().is_none() || self.packing.range.is_some() {
            return Ok(false);
        }
        let (mut flow, representative) = self.scan_with_representatives();
        let position = flow.position();
        let keys = self.key_of(&mut flow.program, position);
        let is_same = self.has_key(&mut flow.program, representative, &keys);
        let differs = flow.program.not(is_same);
        flow.keep(differs);
        Ok(Stored::new(context, flow, Kept::default())?.rows() > 0)
    }
}

#[cfg(test)]
mod tests {
    use crosslane_runtime::schedule::Devices;

    use super::*;
    use crate::Tuning;
    use crate::expression::{column, hash_words};
    use crate::join::with_seed;
    use crate::table::Column;

    #[test]
    fn keys_whose_hashes_collide_get_another_seed() {
        const SEED: u64 = 0x1234_5678_9abc_def1;
        let hash = |word| hash_words([word].into_iter(), SEED);
        let (first, second) = ([0, u64::MAX], [0, hash(0) ^ hash(u64::MAX)]);
        let rows = crate::table::Table::new([("a", Column::new(first)), ("b", Column::new(second))]).unwrap();
        let keys = ["a", "b"].map(|name| [column(name), column(name)]).into();
        let (join, used) =
            (EquiJoin::new(Kind::INNER, keys, None), Used { carried: vec![false; 2], read: vec![true; 2] });
        let side = with_seed(SEED, Devices::Cpu, &Tuning::default(), |context| {
            join.build_whole(context, Flow::scan(rows.clone()), &used)
        });
        assert!(side.packing.seed != SEED && side.repeating().is_none());
    }
}
