//! Reduce and scan, over runs of adjacent keys with the same bits.

mod aggregate;
mod carry;
mod cpu;
mod ends;
pub(crate) mod gpu;
mod monoid;
mod nulls;
mod phase;
mod reduced;

use crosslane_runtime::schedule::{Execution, Outcome};
use crosslane_runtime::{Result, Runtime};

pub use self::aggregate::Aggregate;
use self::aggregate::Fold;
use self::ends::{AT_EDGE, Ends, INSIDE};
use self::gpu::GpuByKey;
use self::monoid::Total;
use self::nulls::Substitutes;
use self::phase::ByKeyPhase;
use crate::gpu::Algorithm;
use crate::options::{Options, options};
use crate::relation::Schema;
use crate::source::Source;
use crate::stream::Queued;
use crate::{GpuRelation, Input, OnStream, Relation, SortKey, Value, morsel};

/// Makes one row of each run of adjacent equal keys, by aggregating every value column. It does not sort.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Aggregate, Chunk, Column, Reduce, Relation};
///
/// let input = Relation::from(Chunk::new(vec![7u32, 7, 9], [Column::new(vec![1i64, 2, 4])])?);
/// let sums = Reduce::new(&input, Aggregate::Sum).run(&Runtime::new()?, &Execution::default())?.value;
/// assert_eq!((sums.keys_to_vec()?, sums.values_to_vec::<i64>(0)?), (vec![7, 9], vec![3, 4]));
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct Reduce<'a, I> {
    call: Call<'a, I>,
}

/// Gives each row the aggregate of the rows before it in its run, for every value column.
///
/// The result has the values alone, row for row with the input. Where no row comes before, an
/// exclusive scan gives 0 for a sum, and the type's last or first value for a minimum or a maximum;
/// it is never null.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Aggregate, Chunk, Column, Relation, Scan};
///
/// let input = Relation::from(Chunk::new(vec![7u32, 7, 9], [Column::new(vec![1i64, 2, 4])])?);
/// let sums = Scan::new(&input, Aggregate::Sum).inclusive(true).run(&Runtime::new()?, &Execution::default())?;
/// assert_eq!(sums.value.values_to_vec::<i64>(0)?, [1, 3, 4]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct Scan<'a, I> {
    call: Call<'a, I>,
}

options!(Reduce, call.options);
options!(Scan, call.options);

/// Mirrors `Mode` in kernels/src/scan_runs.cu.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Reduce,
    Inclusive,
    Exclusive,
}

impl Mode {
    fn phases(self) -> &'static [&'static str] {
        if self == Self::Reduce { &["reduce"] } else { &["scan", carry::PHASE] }
    }
}

/// What to do with some columns.
#[derive(Clone)]
struct Method {
    /// That of the keys, or 0 if all rows are one run.
    key_width: usize,
    folds: Vec<Fold>,
    mode: Mode,
    is_reversed: bool,
}

impl Method {
    fn output_widths(&self) -> Vec<usize> {
        let key_width = if self.mode == Mode::Reduce { self.key_width } else { 0 };
        std::iter::once(key_width).chain(self.folds.iter().map(|fold| fold.output_width())).collect()
    }

    fn identities(&self) -> Vec<Total> {
        self.folds.iter().map(|fold| fold.identity()).collect()
    }

    /// The result's columns, from those of the input.
    fn schema(&self, input: &Schema) -> Schema {
        let value_types = self.folds[..input.value_types.len()].iter().map(|fold| fold.output()).collect();
        Schema { value_types, nullable: if self.mode == Mode::Exclusive { Vec::new() } else { input.nullable.clone() } }
    }
}

struct Call<'a, I> {
    input: &'a I,
    aggregate: Aggregate,
    /// With no folds yet.
    method: Method,
    options: Options,
}

impl<'a, I: Input> Reduce<'a, I> {
    /// Keys are equal if their bits are.
    pub fn new(input: &'a I, aggregate: Aggregate) -> Self
    where
        I::Key: SortKey,
    {
        Self { call: Call::new(input, aggregate, size_of::<I::Key>(), Mode::Reduce) }
    }
}

impl<'a, I: Input> Scan<'a, I> {
    /// Exclusive and forward, within each run of keys with the same bits.
    pub fn new(input: &'a I, aggregate: Aggregate) -> Self
    where
        I::Key: SortKey,
    {
        Self { call: Call::new(input, aggregate, size_of::<I::Key>(), Mode::Exclusive) }
    }

    /// Exclusive and forward, over all rows. It does not read the keys, which may be `()`.
    pub fn plain(input: &'a I, aggregate: Aggregate) -> Self {
        Self { call: Call::new(input, aggregate, 0, Mode::Exclusive) }
    }

    /// Whether each row's own value counts.
    pub fn inclusive(mut self, is_inclusive: bool) -> Self {
        self.call.method.mode = if is_inclusive { Mode::Inclusive } else { Mode::Exclusive };
        self
    }

    /// Whether to go from the last row to the first.
    pub fn reverse(mut self, is_reversed: bool) -> Self {
        self.call.method.is_reversed = is_reversed;
        self
    }
}

macro_rules! calls {
    ($($operator:ident -> $key:ty, $phases:literal;)+) => {$(
        impl<I: Input> $operator<'_, I> {
            /// Finds the mistakes that running it would refuse.
            pub fn check(&self) -> Result<()> {
                self.call.method().map(drop)
            }
        }

        impl<K: Value> $operator<'_, Relation<K>> {
            #[doc = concat!("Runs it. ", $phases)]
            pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Relation<$key>>> {
                self.call.run(runtime, execution)
            }
        }

        impl<K: Value> $operator<'_, GpuRelation<K>> {
            /// Queues it, and returns at once. If a sum does not fit, every download that depends on it fails.
            pub fn queue(&self, on: &mut OnStream) -> Result<GpuRelation<$key>> {
                self.call.queue(on)
            }

            /// The scratch that [`queue`](Self::queue) needs.
            pub fn scratch_bytes(&self) -> Result<usize> {
                self.call.with_queued(|_, queued| queued.scratch_bytes())
            }
        }
    )+};
}
calls! {
    Reduce -> K, "Its one phase is `reduce`.";
    Scan -> (), "Its phases are `scan`, and `carry` for the runs that span morsels.";
}

impl<'a, I: Input> Call<'a, I> {
    fn new(input: &'a I, aggregate: Aggregate, key_width: usize, mode: Mode) -> Self {
        let method = Method { key_width, folds: Vec::new(), mode, is_reversed: false };
        Self { input, aggregate, method, options: Options::default() }
    }

    fn method(&self) -> Result<Method> {
        self.options.tuning.check()?;
        Ok(Method { folds: Fold::all(self.aggregate, self.input.value_types())?, ..self.method })
    }
}

impl<K: Value> Call<'_, Relation<K>> {
    fn run<Out: Value>(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Relation<Out>>> {
        let (mut method, input_schema) = (self.method()?, Schema::of(&[self.input]));
        let substitutes = Substitutes::new(runtime, self.input, &input_schema, &method.folds)?;
        let (mut source, schema) = (Source::new(self.input, 0..method.folds.len()), method.schema(&input_schema));
        if method.key_width == 0 {
            source = source.without_keys();
        }
        substitutes.replace(&mut source, &input_schema);
        if method.mode != Mode::Exclusive {
            substitutes.add_validity(&mut source, &mut method.folds, &schema);
        }

        let (phases, options, reduces) = (method.mode.phases(), &self.options, method.mode == Mode::Reduce);
        let demand = morsel::demand((phases[0], phases), source.views(), source.row_bytes(), true);
        let moved_bytes = source.row_bytes() + method.output_widths().iter().sum::<usize>();
        let algorithm = &GpuByKey::new(source.widths[0], method, &options.tuning);
        runtime.execute(execution, &demand, |job| {
            let most_rows = if reduces { u64::MAX } else { carry::most_rows(job, moved_bytes) };
            let phase = &ByKeyPhase { source: &source, algorithm, options, most_rows };
            let finished = job.run(phase)?;
            let chunks =
                if reduces { reduced::join(&algorithm.method, finished) } else { carry::join(job, phase, finished) }?;
            schema.relation(
                chunks.into_iter().map(|columns| schema.narrow_validity(columns)).collect::<Result<Vec<_>>>()?,
            )
        })
    }
}

impl<K: Value> Call<'_, GpuRelation<K>> {
    fn queue<Out: Value>(&self, on: &mut OnStream) -> Result<GpuRelation<Out>> {
        self.with_queued(|algorithm, queued| {
            let (result, folds) = (on.queue(queued)?, algorithm.method.folds.clone());
            if !folds[0].may_overflow() {
                return Ok(result);
            }
            on.checked(result, algorithm.summary_bytes(), move |summary| {
                Ends::check(&Ends::of(summary), &folds, AT_EDGE | INSIDE)
            })
        })
    }

    fn with_queued<R>(&self, then: impl FnOnce(&GpuByKey, Queued<K>) -> Result<R>) -> Result<R> {
        let mut method = self.method()?;
        let (schema, neutrals) =
            (method.schema(&self.input.schema), method.folds.iter().map(|fold| fold.neutral()).collect());
        method.folds.extend(schema.nullable.iter().map(|_| Fold::ANY));
        let algorithm = GpuByKey::new(size_of::<K>(), method, &self.options.tuning);
        then(&algorithm, Queued::new(&algorithm, &[self.input], schema).conforming(1).blanking(neutrals))
    }
}
