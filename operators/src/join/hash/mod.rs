//! The hash join of a query. One side is a pipeline's sink, and probing it is a step in the other side's pipeline.
//!
//! ```text
//! build side ─▶ keys.rs: a word for each key ─▶ table.rs: from a key to one of its rows, and on to the others
//! probe side ─▶ keys.rs ─▶ probe.rs: instructions that find that row and fetch its columns ─▶ any sink
//!                             └ where build keys repeat ─▶ expand.rs: a new flow, with a row for each pair
//! ```
//!
//! A join without keys is the same, with all build rows under one key.

mod cpu;
mod expand;
mod gpu;
mod keys;
mod probe;
mod table;

use std::sync::Arc;

use crosslane_runtime::{Result, require};

#[cfg(test)]
pub(super) use self::gpu::instances;
use self::keys::{Packed, Packing};
use self::table::{Lookup, MOST_ROWS, Shape, Table};
use super::Side;
use crate::expression::{Expression, Program, Register, Value};
use crate::pipeline::{Context, Flow, Stored};
use crate::table::{Codes, Type};

#[derive(Clone, Debug)]
pub(crate) struct HashJoin {
    pub(crate) kind: Kind,
    /// Each over its own side's columns. The two have the same type.
    pub(crate) keys: Vec<[Expression; 2]>,
    pub(crate) nulls_equal: bool,
    /// Over the left's columns, followed by the right's.
    pub(crate) condition: Option<Expression>,
    pub(crate) build: Side,
    /// A guess at the rows that probe, which says how much memory is worth spending on a faster table.
    pub(crate) probe_rows: u64,
    /// Whether most of those are expected to find no match.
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
}

/// Which columns of one side a join uses.
#[derive(Clone, Debug)]
pub(crate) struct Used {
    /// By its condition, or by whatever reads its result.
    pub(crate) carried: Vec<bool>,
    /// Those, and the ones in its keys.
    pub(crate) read: Vec<bool>,
}

/// The rows of a join's build side, and the table that finds them.
pub(crate) struct BuildSide {
    /// Their extras are the key's word, followed by the key's columns if that word is a hash.
    rows: Stored,
    packing: Packing,
    /// There is none if there are no rows.
    table: Option<Table>,
}

impl HashJoin {
    pub(crate) fn keys_of(&self, side: Side) -> impl Iterator<Item = &Expression> {
        self.keys.iter().map(move |pair| &pair[side as usize])
    }

    /// Whether it must go through the rows of a key, and not only know that there are some.
    fn lists_matches(&self) -> bool {
        matches!(self.kind, Kind::Pairs { .. }) || self.condition.is_some()
    }

    /// The sink of the build side's pipeline.
    pub(crate) fn build(&self, context: &Context, input: Flow, used: &Used) -> Result<BuildSide> {
        let mut flow = input.clone();
        let mut keys = keys::bind(&mut flow, self.keys_of(self.build))?;
        if !self.nulls_equal && !self.kind.keeps(self.build) {
            keys.iter_mut().for_each(|key| flow.keep(std::mem::replace(&mut key.valid, Register::ONE)));
        }
        let packing = Packing::new(&keys, self.nulls_equal, context.seed);
        let word = packing.pack(&mut flow.program, &keys).word;
        let word = Value::new(if word.bounds.width() <= 4 { Type::UInt32 } else { Type::UInt64 }, word);
        let extras = std::iter::once(word).chain(keys.into_iter().filter(|_| packing.range.is_none()));
        let mut rows = Stored::new(context, flow, &used.carried, extras.collect())?;
        context.needs_rows()?;
        require!(rows.table.rows() <= MOST_ROWS, "the smaller side of a join may have at most {MOST_ROWS} rows");
        rows.table = rows.table.contiguous(context.job.runtime())?;
        encode_small_text(&mut rows)?;

        let finds_rows = self.lists_matches() || self.build == Side::Left && !matches!(self.kind, Kind::Pairs { .. });
        let shape = Shape {
            range: packing.range,
            probe_rows: self.probe_rows,
            is_selective: self.is_selective && !self.kind.keeps(self.build.other()),
            finds_rows,
            lists_rows: self.lists_matches(),
        };
        let words = rows.table.column(rows.kept().end).next();
        let table = words.map(|words| Table::build(context, words, shape)).transpose()?;
        let side = BuildSide { rows, packing, table };
        match side.has_collision(context)? {
            false => Ok(side),
            true => self.build(&context.reseeded(), input, used),
        }
    }
}

/// Many probe rows share each row of a small build side. With codes for its text, they group and sort as numbers do.
fn encode_small_text(rows: &mut Stored) -> Result<()> {
    const MOST_ENCODED_ROWS: u64 = 1024;
    for column in rows.kept().filter(|_| (1..=MOST_ENCODED_ROWS).contains(&rows.table.rows())).collect::<Vec<_>>() {
        let field = &rows.table.fields[column];
        if field.data_type.is_text_or_bytes() && field.dictionary.is_none() {
            rows.table = rows.table.with_dictionary(column, Codes::Sorted)?;
        }
    }
    Ok(())
}

impl BuildSide {
    /// Finds the representative of each row's key. Where a row has none, the look-up says so, or else the row is dropped.
    fn look_up<'a>(
        &self,
        flow: &mut Flow,
        keys: impl IntoIterator<Item = &'a Expression>,
        drops_misses: bool,
    ) -> Result<Lookup> {
        let mut lookup = Lookup { found: Register::ZERO, row: Register::ZERO };
        if let Some(table) = &self.table {
            let keys = keys::bind(flow, keys)?;
            let Packed { word, is_possible } = self.packing.pack(&mut flow.program, &keys);
            let may_have = if drops_misses { table.may_have(&mut flow.program, word) } else { Register::ONE };
            flow.keep(may_have);
            let (Lookup { found, row }, program) = (table.look_up(&mut flow.program, word), &mut flow.program);
            let (found, is_same) = (program.and(is_possible, found), self.has_key(program, row, &keys));
            lookup = Lookup { found: program.and(found, is_same), row };
        }
        if drops_misses {
            flow.keep(std::mem::replace(&mut lookup.found, Register::ONE));
        }
        Ok(lookup)
    }

    /// Keeps the rows whose keys are here.
    pub(crate) fn reduce<'a>(&self, mut flow: Flow, keys: impl IntoIterator<Item = &'a Expression>) -> Result<Flow> {
        self.look_up(&mut flow, keys, true).map(|_| flow)
    }

    /// Whether a row, whose word is that of these keys, has the very keys.
    fn has_key(&self, program: &mut Program, row: Register, keys: &[Value]) -> Register {
        match self.packing.range {
            Some(_) => Register::ONE,
            None => {
                let (_, extras) = self.rows.fetch(program, row);
                keys::are_equal(program, keys, &extras[1..])
            }
        }
    }

    /// Whether two different keys have the same hash, which happens for about one seed in 2^65 / rows².
    fn has_collision(&self, context: &Context) -> Result<bool> {
        let Some(table) = self.table.as_ref().filter(|table| table.has_repeats && self.packing.range.is_none()) else {
            return Ok(false);
        };
        let (mut flow, extras) = self.rows.scan();
        let representative = table.look_up(&mut flow.program, extras[0].data).row;
        let is_same = self.has_key(&mut flow.program, representative, &extras[1..]);
        let differs = flow.program.not(is_same);
        flow.keep(differs);
        Ok(Stored::new(context, flow, &[], Vec::new())?.table.rows() > 0)
    }
}

#[cfg(test)]
mod tests {
    use crosslane_runtime::Runtime;
    use crosslane_runtime::memory::Placement;
    use crosslane_runtime::schedule::{Demand, Devices, Execution};

    use super::*;
    use crate::Tuning;
    use crate::expression::{column, hash_words};
    use crate::pipeline::DryRun;
    use crate::table::Column;

    #[test]
    fn keys_whose_hashes_collide_get_another_seed() {
        const SEED: u64 = 0x1234_5678_9abc_def1;
        let hash = |word| hash_words([word].into_iter(), SEED);
        let (first, second) = ([0, u64::MAX], [0, hash(0) ^ hash(u64::MAX)]);
        let rows = crate::table::Table::new([("a", Column::new(first)), ("b", Column::new(second))]).unwrap();
        let keys = ["a", "b"].map(|name| [column(name), column(name)]).into();
        let join = HashJoin {
            kind: Kind::INNER,
            keys,
            nulls_equal: false,
            condition: None,
            build: Side::Right,
            probe_rows: 0,
            is_selective: false,
        };
        let demand = Demand::new("query", &[Context::PHASE]);
        let outcome = Runtime::new().unwrap().execute(&Execution::on(Devices::Cpu), &demand, |job| {
            let (tuning, home, dry_run) = (Tuning::default(), Placement::pageable(), DryRun::new(&|_| {}));
            let mut context = Context::new(job, &tuning, &home, &dry_run);
            context.seed = SEED;
            join.build(&context, Flow::scan(rows.clone()), &Used { carried: vec![false; 2], read: vec![true; 2] })
        });
        let side = outcome.unwrap().value;
        assert!(side.packing.seed != SEED && !side.table.unwrap().has_repeats);
    }
}
