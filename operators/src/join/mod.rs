//! Equi-joins.
//!
//! Every kind is made of lookups, in which each row of one side finds its matches in the other.
//! The algorithms differ only in how they do that.

mod build;
mod choose;
mod co_partitions;
mod count;
mod directory;
mod grouping;
pub(crate) mod hash;
mod hits;
mod lookup;
mod options;
mod partition_lookup;
mod plan;
mod probe;
mod radix;
mod refine;
mod rows;
mod sides;
mod sink;
mod sorted;
mod stream;
mod sum;
mod survey;
mod table;
mod totals;
mod write;

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Execution, Outcome};
use crosslane_runtime::{Result, Runtime, require};

use self::build::HashTable;
use self::choose::Chooser;
use self::grouping::Spanned;
use self::options::Settings;
pub use self::options::{JoinAlgorithm, JoinKind, JoinScheme, Side};
use self::plan::Plan;
use self::rows::{RawChunk, RowJoin, SideValues};
use self::sides::Sides;
pub use self::sum::Sum;
pub use self::table::JoinTable;
use crate::options::{Options, options};
use crate::order::Natural;
use crate::relation::{Erased, Schema};
use crate::row::Shape;
use crate::source::Source;
use crate::{Chunk, Input, Key, Relation, Value, ValueType};

type Shapes = Sides<Shape>;

/// Joins two relations on equal keys, as in SQL.
///
/// A row of the result has the key, the left's values, and then the right's unless the join is semi
/// or anti. Their order is unspecified. The time grows with the inputs and with the rows that are
/// written, however the keys repeat.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Chunk, Column, Join, JoinKind, Relation, Side};
///
/// let (runtime, execution, orders) = (Runtime::new()?, Execution::default(), Relation::from(vec![1i64, 2]));
/// let items = Chunk::new(vec![1i64, 1, 3], [Column::new(vec![10i32, 20, 40])])?.into();
/// let total = Join::new(&orders, &items).sum(Side::Right, 0, &runtime, &execution)?.value;
/// assert_eq!((total.rows, total.sum), (2, Some(30)));
/// let orphans = Join::new(&items, &orders).kind(JoinKind::Anti).run(&runtime, &execution)?.value;
/// assert_eq!(orphans.values_to_vec::<i32>(0)?, [40]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct Join<'a, I> {
    sides: [&'a I; 2],
    table: Option<&'a (HashTable, Spanned)>,
    settings: Settings,
    options: Options,
}

options!(Join, options);

impl<'a, I: Input<Key: Key>> Join<'a, I> {
    /// The inner join of these two.
    pub fn new(left: &'a I, right: &'a I) -> Self {
        Self { sides: [left, right], table: None, settings: Settings::default(), options: Options::default() }
    }

    /// Sets which rows it gives.
    pub fn kind(mut self, kind: JoinKind) -> Self {
        self.settings.kind = kind;
        self
    }

    /// Sets the algorithm.
    pub fn algorithm(mut self, algorithm: JoinAlgorithm) -> Self {
        self.settings.algorithm = algorithm;
        self
    }

    /// Sets how the tables of a radix or a hash join find a key.
    pub fn scheme(mut self, scheme: JoinScheme) -> Self {
        self.settings.scheme = scheme;
        self
    }

    /// Sets the side in which the other looks for its pairs.
    ///
    /// A side whose unmatched rows are wanted, or the left of a semi join, has to look in the other
    /// regardless. So has a summed side that repeats keys. The report says which was built.
    pub fn build(mut self, side: Side) -> Self {
        self.settings.build = Some(side);
        self
    }

    /// Declares that a side's keys ascend, so that it is never sorted.
    ///
    /// If a sort-merge join finds otherwise, that is an error. On a stream it gives unspecified rows.
    pub fn sorted(mut self, side: Side) -> Self {
        self.settings.is_sorted[side as usize] = true;
        self
    }

    /// Puts a hash join's table here, where workers probe it if they can reach it. By default each
    /// GPU that has room, and each node, gets a copy.
    pub fn table_memory(mut self, placement: Placement) -> Self {
        self.settings.table_memory = Some(placement);
        self
    }

    /// Whether each side gives, in place of its values, one `u64` column of its rows' positions.
    pub fn positions(mut self, gives_positions: bool) -> Self {
        self.settings.gives_positions = gives_positions;
        self
    }

    /// Finds the mistakes in the options that running it would refuse.
    pub fn check(&self) -> Result<()> {
        let Settings { algorithm, scheme, table_memory, .. } = &self.settings;
        let may_hash = matches!(algorithm, JoinAlgorithm::Auto | JoinAlgorithm::Hash);
        require!(
            *algorithm != JoinAlgorithm::SortMerge || *scheme == JoinScheme::Auto,
            "a sort-merge join has no tables, and so no scheme"
        );
        require!(
            may_hash || (table_memory.is_none() && self.table.is_none()),
            "only a hash join has one table to place or to keep"
        );
        self.options.tuning.check()
    }

    fn value_types_of(&self, side: Side) -> &[ValueType] {
        match side {
            Side::Right if !self.settings.kind.gives_right_values() => &[],
            _ if self.settings.gives_positions => &[ValueType::U64],
            _ => self.sides[side as usize].value_types(),
        }
    }

    fn value_types(&self) -> Vec<ValueType> {
        [Side::Left, Side::Right].map(|side| self.value_types_of(side)).concat()
    }
}

impl<'a, K: Key> Join<'a, Relation<K>> {
    /// The same as [`Join::new`] with the table's relation on the right, but with no table to build.
    pub fn with_table(left: &'a Relation<K>, right: &'a JoinTable<K>) -> Self {
        Self { table: right.table.as_ref(), ..Self::new(left, right.relation) }
    }

    /// Counts the rows, without listing them.
    pub fn count(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<u64>> {
        let total = self.plan(execution, false)?.run(|plan| sum::run(plan, self.sides, None, (runtime, execution)))?;
        Ok(total.map(|total| total.rows))
    }

    /// The same, with the sum over them of an integer value column of one side.
    pub fn sum(&self, side: Side, column: usize, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Sum>> {
        self.plan(execution, false)?.run(|plan| sum::run(plan, self.sides, Some((side, column)), (runtime, execution)))
    }

    /// Gives all rows. If they cannot fit, it says how many they are and writes none.
    pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Relation<K>>> {
        let mut outcome = self.with_rows(execution, |join| join.whole((runtime, execution)))?;
        let chunks = outcome.value.drain(..).map(typed_chunk).collect::<Result<_>>()?;
        let relation = Relation::with_types(self.value_types(), chunks)?;
        Ok(outcome.map(|_| relation))
    }

    /// Hands the rows to a callback on this thread, at most `most_rows` at a time, and gives their number.
    ///
    /// However many they are, it holds one batch for each worker, and about a copy of the inputs.
    pub fn batches(
        &self,
        most_rows: u64,
        runtime: &Runtime,
        execution: &Execution,
        mut each: impl FnMut(Chunk<K>) -> Result<()>,
    ) -> Result<Outcome<u64>> {
        require!(most_rows > 0, "a batch needs at least one row");
        self.with_rows(execution, |join| {
            join.batches((runtime, execution), most_rows, &mut |chunk| each(typed_chunk(chunk)?))
        })
    }

    fn plan(&self, execution: &Execution, writes_rows: bool) -> Result<Plan<'_>> {
        self.check()?;
        let (order, sides) =
            (Natural::of(K::TYPE), self.sides.map(|side| Source::new(side, 0..side.value_types().len())));
        let chooser =
            Chooser::new(sides.each_ref(), order, &self.settings, &self.options.tuning, (execution, writes_rows))?;
        Ok(Plan {
            order,
            settings: &self.settings,
            options: &self.options,
            table: self.table,
            sides,
            chooser,
            refused: None.into(),
        })
    }

    fn with_rows<R>(&self, execution: &Execution, mut run: impl FnMut(RowJoin) -> Result<R>) -> Result<R> {
        const SIDES: [Side; 2] = [Side::Left, Side::Right];
        let is_positions = |side| self.settings.gives_positions && !self.value_types_of(side).is_empty();
        let schemas = SIDES.map(|side| match self.value_types_of(side) {
            types if types.is_empty() || is_positions(side) => Schema::without_nulls(types),
            _ => Schema::of(&[self.sides[side as usize]]),
        });
        let erased = SIDES.map(|side| Erased::new(self.sides[side as usize], &schemas[side as usize]));
        let values = SIDES.map(|side| {
            let all = if is_positions(side) {
                Source::new(self.sides[side as usize], [])
            } else {
                erased[side as usize].source()
            };
            SideValues::new(
                &schemas[side as usize],
                all,
                is_positions(side),
                side == Side::Right && self.table.is_some(),
            )
        });
        self.plan(execution, true)?.run(|plan| run(RowJoin::new(plan, &values)))
    }
}

fn typed_chunk<K: Value>((keys, values): RawChunk) -> Result<Chunk<K>> {
    Chunk::new(keys.cast::<K>()?, values)
}

#[cfg(test)]
pub(crate) fn instances(hardware: crate::kernel::Hardware, tuning: &crate::Tuning) -> Vec<crate::kernel::Instance> {
    use self::directory::{Directory, Scheme};
    let (order, mut all) = (Natural::of(ValueType::I64), count::gpu::instances(hardware, tuning));
    let schemes = [Scheme::Chaining, Scheme::Linear, Scheme::Perfect { lowest: 0, reach: 9 }];
    for (scheme, shape) in schemes.into_iter().cycle().zip(Shape::all().chain([Shape { key: 8, payload: 8 }])) {
        let directory = Directory::whole(scheme, shape, 10);
        let tables = partition_lookup::BlockTables::new(scheme, Sides { build: shape, probe: shape }, hardware, tuning);
        let probes =
            [probe::table_kernel(&directory, shape, "Numbered", hardware, tuning), tables.kernel(hardware, tuning)];
        all.extend(probes.map(|kernel| kernel.unwrap().0).into_iter().chain([build::instance(&directory, "Columns")]));
    }
    all.extend(count::tiled::instances(hardware, tuning));
    all.extend(stream::instances(hardware, tuning));
    all.push(survey::instance(order));
    all.extend(hash::instances());
    all
}
