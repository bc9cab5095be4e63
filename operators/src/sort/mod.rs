//! Stable sorting.
//!
//! CPUs first partition plain keys by range, into groups that each fit a cache. Workers then sort
//! whole groups. What cannot be grouped, or is too large for a worker, is sorted in runs, and a last
//! phase cuts those at common pivots and sorts each slice.

mod cpu_compare;
pub(crate) mod cpu_radix;
#[cfg(target_arch = "x86_64")]
mod cpu_vector;
pub(crate) mod gpu;
mod gpu_radix;
pub(crate) mod key_ranges;
mod order_by;
mod phase;
mod plan;
mod runs;
mod spans;
mod top_k;

use std::ops::Range;
use std::sync::Arc;

use crosslane_runtime::schedule::{Execution, Job, Outcome};
use crosslane_runtime::{Result, Runtime, require};

use self::cpu_compare::Comparator;
use self::gpu::GpuSort;
pub use self::order_by::OrderKey;
pub(crate) use self::order_by::by_word;
use self::plan::{Method, Plan};
pub(crate) use self::top_k::order_by;
use crate::morsel::Columns;
use crate::options::{Options, options};
use crate::order::{GpuFunction, Natural, Typed};
use crate::relation::{Erased, Schema};
use crate::row::{Format, with_type};
use crate::source::Source;
use crate::stream::Queued;
use crate::{CudaFunction, GpuRelation, Input, OnStream, Relation, SortKey, Value, ValueType};

/// Sorts rows by their keys, as part of another operator. The keys' ranks differ only in so many low bits.
fn within(job: &Job, rows: &Source, order: Natural, varying_bits: u32, options: &Options) -> Result<Vec<Columns>> {
    Plan { method: Method::Radix(order), on_gpu: Some(order.raised(varying_bits)), options }.run(job, rows)
}

/// How to sort. The result is the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SortAlgorithm {
    /// A radix sort, unless there is a comparator.
    #[default]
    Auto,
    /// By the keys' digits.
    Radix,
    /// By comparing keys.
    Merge,
}

/// Sorts a relation by its keys. Ties keep their order, in both directions.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Relation, Sort};
///
/// let (runtime, execution) = (Runtime::new()?, Execution::default());
/// let input = Relation::from(vec![5u32, 7, 5, 7]);
/// let sorted = Sort::new(&input).descending(true).argsort(true).run(&runtime, &execution)?.value;
/// assert_eq!(sorted.keys_to_vec()?, [7, 7, 5, 5]);
/// assert_eq!(sorted.values_to_vec::<u64>(0)?, [1, 3, 0, 2]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct Sort<'a, I> {
    input: &'a I,
    keys: Keys<'a>,
    is_descending: bool,
    is_argsort: bool,
    bits: Option<Range<u32>>,
    algorithm: SortAlgorithm,
    options: Options,
}

options!(Sort, options);

enum Keys<'a> {
    Numbers(ValueType),
    /// Ascending and descending.
    Compared([Arc<dyn Comparator + 'a>; 2], Option<GpuFunction>),
}

impl<'a, I: Input> Sort<'a, I> {
    /// In the keys' own order, ascending. For floats that is the order of `total_cmp`.
    pub fn new(input: &'a I) -> Self
    where
        I::Key: SortKey,
    {
        Self::of(input, Keys::Numbers(I::Key::TYPE))
    }

    /// By a comparator over any records. Without its twin for the GPU, the operator runs on CPUs only.
    ///
    /// One that is not a strict weak order gives an error or unspecified rows of the input, and
    /// nothing worse.
    pub fn by(
        input: &'a I,
        is_less: impl Fn(&I::Key, &I::Key) -> bool + Send + Sync + 'a,
        on_gpu: Option<&CudaFunction<I::Key>>,
    ) -> Self {
        let shared = Arc::new(is_less);
        let is_less = shared.clone();
        let ascending = Arc::new(Typed::new(move |a: &I::Key, b: &I::Key| is_less(a, b)));
        let descending = Arc::new(Typed::new(move |a: &I::Key, b: &I::Key| shared(b, a)));
        Self::of(input, Keys::Compared([ascending, descending], on_gpu.map(CudaFunction::on_gpu)))
    }

    fn of(input: &'a I, keys: Keys<'a>) -> Self {
        let (algorithm, options) = Default::default();
        Self { input, keys, is_descending: false, is_argsort: false, bits: None, algorithm, options }
    }

    /// Whether the largest key comes first.
    pub fn descending(self, is_descending: bool) -> Self {
        Self { is_descending, ..self }
    }

    /// Whether the result has, in place of the values, one `u64` column of each row's position in the input.
    pub fn argsort(self, is_argsort: bool) -> Self {
        Self { is_argsort, ..self }
    }

    /// Goes by these bits alone, counted from the least significant.
    ///
    /// They are those of the unsigned number that has the key's place in the order: a signed key has
    /// its sign flipped, and a negative float all of its bits.
    pub fn bits(self, bits: Range<u32>) -> Self {
        Self { bits: Some(bits), ..self }
    }

    /// Chooses the algorithm.
    pub fn algorithm(self, algorithm: SortAlgorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Finds the mistakes that running it would refuse.
    pub fn check(&self) -> Result<()> {
        self.method().map(drop)
    }

    fn method(&self) -> Result<(Method<'a>, Option<GpuFunction>)> {
        self.options.tuning.check()?;
        let mut order = match &self.keys {
            Keys::Numbers(number) => Natural::of(*number).reversed(self.is_descending),
            Keys::Compared(comparators, on_gpu) => {
                require!(self.bits.is_none(), "a sort by a comparator takes no bit range");
                require!(self.algorithm != SortAlgorithm::Radix, "a radix sort takes no comparator");
                let on_gpu =
                    on_gpu.clone().map(|function| if self.is_descending { function.reversed() } else { function });
                return Ok((Method::Compare(comparators[usize::from(self.is_descending)].clone()), on_gpu));
            }
        };
        if let Some(bits) = self.bits.clone() {
            require!(
                bits.start <= bits.end && bits.end <= order.bits(),
                "bits {bits:?} are not within a key's 0..{}",
                order.bits()
            );
            order = order.on_bits(bits);
        }
        let method = match self.algorithm {
            SortAlgorithm::Merge => with_type!(key W = order.width, {
                Method::Compare(Arc::new(Typed::new(move |a: &W, b: &W| order.rank(*a) < order.rank(*b))))
            }),
            _ => Method::Radix(order),
        };
        Ok((method, Some(order.on_gpu())))
    }

    fn plan(&self) -> Result<Plan<'_>> {
        self.method().map(|(method, on_gpu)| Plan { method, on_gpu, options: &self.options })
    }

    fn value_types(&self) -> &[ValueType] {
        if self.is_argsort { &[ValueType::U64] } else { self.input.value_types() }
    }
}

impl<K: Value> Sort<'_, Relation<K>> {
    /// Runs it. Its phases are `partition`, which only CPUs run, `sort` and `merge`.
    pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Relation<K>>> {
        let plan = self.plan()?;
        let schema =
            if self.is_argsort { Schema::without_nulls(self.value_types()) } else { Schema::of(&[self.input]) };
        let erased = Erased::new(self.input, &schema);
        let mut source = if self.is_argsort { Source::new(self.input, []) } else { erased.source() };
        source.is_numbered = self.is_argsort;
        runtime.execute(execution, &plan.demand(&source), |job| schema.relation(plan.run(job, &source)?))
    }
}

impl<K: Value> Sort<'_, GpuRelation<K>> {
    /// Queues it, and returns at once.
    pub fn queue(&self, on: &mut OnStream) -> Result<GpuRelation<K>> {
        on.queue(Queued::new(&self.queued()?, &[self.input], self.schema()))
    }

    /// The scratch that [`queue`](Self::queue) needs.
    pub fn scratch_bytes(&self) -> Result<usize> {
        Queued::new(&self.queued()?, &[self.input], self.schema()).scratch_bytes()
    }

    fn schema(&self) -> Schema {
        if self.is_argsort { Schema::without_nulls(self.value_types()) } else { self.input.schema.clone() }
    }

    fn queued(&self) -> Result<GpuSort<'_>> {
        let widths = self.input.widths();
        let format = Format::new(widths[..if self.is_argsort { 1 } else { widths.len() }].to_vec(), self.is_argsort);
        Ok(GpuSort { widths, ..self.plan()?.on_gpu(format, 0)? })
    }
}
