//! [`Join`], the face of the engine's join for relations.

mod inputs;
mod rows;
mod stream;
mod table;

use crosslane_runtime::memory::Placement;
use crosslane_runtime::schedule::{Demand, Execution, Job, Outcome};
use crosslane_runtime::{Error, Result, Runtime, require};

use self::inputs::Inputs;
use self::rows::Writer;
#[cfg(test)]
pub(super) use self::stream::instances;
pub use self::table::JoinTable;
use super::{Built, JoinAlgorithm, JoinKind, JoinScheme, Kind, Method, Side, Sum, Summed, phase, totals};
use crate::morsel::smallest_gpu_bytes;
use crate::options::{Options, options};
use crate::pipeline::{Context, DryRun};
use crate::{Chunk, Input, Key, Relation, Tuning, ValueType};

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
    /// Of the right side, if it comes from a [`JoinTable`].
    built: Option<&'a Built>,
    kind: JoinKind,
    method: Method,
    gives_positions: bool,
    options: Options,
}

options!(Join, options);

impl<'a, I: Input<Key: Key>> Join<'a, I> {
    /// The inner join of these two.
    pub fn new(left: &'a I, right: &'a I) -> Self {
        let (kind, method, options) = Default::default();
        Self { sides: [left, right], built: None, kind, method, gives_positions: false, options }
    }

    /// Sets which rows it gives.
    pub fn kind(mut self, kind: JoinKind) -> Self {
        self.kind = kind;
        self
    }

    /// Sets the algorithm.
    pub fn algorithm(mut self, algorithm: JoinAlgorithm) -> Self {
        self.method.algorithm = algorithm;
        self
    }

    /// Sets how the tables of a radix or a hash join find a key.
    pub fn scheme(mut self, scheme: JoinScheme) -> Self {
        self.method.scheme = scheme;
        self
    }

    /// Sets the side in which the other looks for its matches.
    ///
    /// A summed side that repeats keys has to look in the other regardless. The report says which was built.
    pub fn build(mut self, side: Side) -> Self {
        self.method.build = Some(side);
        self
    }

    /// Declares that a side's keys ascend, so that it is never sorted.
    ///
    /// If a sort-merge join finds otherwise, that is an error.
    pub fn sorted(mut self, side: Side) -> Self {
        self.method.is_sorted[side as usize] = true;
        self
    }

    /// Puts a hash join's table here, where workers probe it if they can reach it. By default each
    /// GPU that has room, and each node, gets a copy.
    pub fn table_memory(mut self, placement: Placement) -> Self {
        self.method.table_memory = Some(placement);
        self
    }

    /// Whether each side gives, in place of its values, one `u64` column of its rows' positions.
    pub fn positions(mut self, gives_positions: bool) -> Self {
        self.gives_positions = gives_positions;
        self
    }

    /// Finds the mistakes in the options that running it would refuse.
    pub fn check(&self) -> Result<()> {
        let Method { algorithm, scheme, table_memory, .. } = &self.method;
        let may_hash = matches!(algorithm, JoinAlgorithm::Auto | JoinAlgorithm::Hash);
        require!(
            *algorithm != JoinAlgorithm::SortMerge || *scheme == JoinScheme::Auto,
            "a sort-merge join has no tables, and so no scheme"
        );
        require!(
            may_hash || (table_memory.is_none() && self.built.is_none()),
            "only a hash join has one table to place or to keep"
        );
        self.options.tuning.check()
    }

    fn value_types_of(&self, side: Side) -> &[ValueType] {
        match side {
            Side::Right if !Kind::from(self.kind).has_pairs() => &[],
            _ if self.gives_positions => &[ValueType::U64],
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
        Self { built: Some(&right.built), ..Self::new(left, right.relation).table_memory(right.memory.clone()) }
    }

    /// Counts the rows, without listing them.
    pub fn count(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<u64>> {
        Ok(self
            .execute(runtime, execution, false, |context, inputs| inputs.total(context, None))?
            .map(|total| total.rows))
    }

    /// The same, with the sum over them of an integer value column of one side.
    pub fn sum(&self, side: Side, column: usize, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Sum>> {
        use ValueType::*;
        let value_type = self.sides[side as usize].value_type(column)?;
        require!(
            matches!(value_type, U32 | U64 | I32 | I64),
            "a join sums integers of 32 or 64 bits, not {value_type:?}"
        );
        require!(
            side == Side::Left || Kind::from(self.kind).has_pairs(),
            "a semi or anti join has no values of the right side to sum"
        );
        self.execute(runtime, execution, false, |context, inputs| {
            inputs.total(context, Some(Summed { side, column: 1 + column }))
        })
    }

    /// Gives all rows. If they cannot fit, it says how many they are and writes none.
    pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Relation<K>>> {
        self.execute(runtime, execution, true, |context, inputs| {
            Relation::with_types(self.value_types(), Writer::new(self, inputs, execution).all(context)?)
        })
    }

    /// Hands the rows to a callback on this thread, at most `most_rows` at a time, and gives their number.
    ///
    /// However many they are, it holds one batch for each worker, and about a copy of the inputs.
    pub fn batches(
        &self,
        most_rows: u64,
        runtime: &Runtime,
        execution: &Execution,
        each: impl FnMut(Chunk<K>) -> Result<()>,
    ) -> Result<Outcome<u64>> {
        require!(most_rows > 0, "a batch needs at least one row");
        let state = std::cell::RefCell::new((each, None::<Error>));
        self.execute(runtime, execution, true, |context, inputs| {
            let ((each, failure), mut rows) = (&mut *state.borrow_mut(), 0);
            // Starting again on the CPUs would hand over some rows twice.
            failure.clone().map_or(Ok(()), Err)?;
            let written = Writer::new(self, inputs, execution).batches(context, most_rows, &mut |batch| {
                rows += batch.len() as u64;
                each(batch)
            });
            written.inspect_err(|error| *failure = (rows > 0).then(|| error.clone())).map(|()| rows)
        })
    }

    fn execute<R>(
        &self,
        runtime: &Runtime,
        execution: &Execution,
        writes_rows: bool,
        run: impl Fn(&Context, &Inputs) -> Result<R>,
    ) -> Result<Outcome<R>> {
        self.check()?;
        let (inputs, tuning) = (Inputs::new(self, execution, writes_rows)?, &self.options.tuning);
        // Calls that write rows take longer than those that do not.
        let named = |names: [&'static str; 2], rate| {
            Demand::new(names[usize::from(writes_rows)], &phase::ALL).cpu_bytes_per_second(rate)
        };
        let (demand, budget) = match inputs.join.likely_algorithm() {
            JoinAlgorithm::SortMerge => (named(["merge totals", "merge join"], 0.5e9).exchanges_data(), 0),
            JoinAlgorithm::Radix => {
                let bytes = self.sides.iter().map(|side| side.bytes()).sum();
                let rate = if writes_rows { 0.4e9 } else { 0.8e9 };
                (named(["radix totals", "radix join"], rate).exchanges_data(), totals::smallest_budget(bytes, tuning)?)
            }
            _ => (named(["hash totals", "hash join"], 2e9), 0),
        };
        let row_bytes = size_of::<K>() + self.value_types().iter().map(|it| it.width()).sum::<usize>();
        let for_rows = smallest_gpu_bytes(0, WORKING_ROW_BYTES.max(if writes_rows { row_bytes as u64 } else { 0 }));
        let demand = demand.smallest_gpu_bytes(budget.max(for_rows));
        let home = self.options.placement().cloned().unwrap_or_else(|| inputs.beside());
        runtime.execute(execution, &demand.inputs(self.sides.iter().flat_map(|side| side.views())), |job| {
            in_context(job, tuning, &home, |context| run(&context, &inputs.clone().surveyed(&context)?))
        })
    }
}

/// What a sort takes for each row of a key and a position, which is the most of any phase but `write`.
const WORKING_ROW_BYTES: u64 = 32;

/// An operator has too few pipelines to gain from a dry run.
pub(super) fn in_context<R>(
    job: &Job,
    tuning: &Tuning,
    home: &Placement,
    run: impl FnOnce(Context) -> Result<R>,
) -> Result<R> {
    run(Context::new(job, tuning, home, &DryRun::new(&|_| {})).in_phase(phase::BUILD))
}
