//! Merge and the set operations, on sorted multisets.

mod cpu;
#[cfg(target_arch = "x86_64")]
mod cpu_vector;
pub(crate) mod gpu;
pub(crate) mod path;
mod phase;

use crosslane_runtime::schedule::{Execution, Outcome};
use crosslane_runtime::{Result, Runtime, require};

use self::cpu::{CpuMerge, Order};
use self::gpu::GpuMerge;
use self::phase::MergePhase;
use crate::cpu::Core;
use crate::gpu::Carrier;
use crate::morsel::{self, Columns};
use crate::options::{Options, options};
use crate::order::{GpuFunction, Natural, Typed};
use crate::relation::sealed::Ordered;
use crate::relation::{Erased, Schema};
use crate::row::Format;
use crate::source::Source;
use crate::stream::Queued;
use crate::{CudaFunction, GpuRelation, Input, OnStream, Relation, SortKey, Value};

/// What to keep of a key with `m` copies on the left and `n` on the right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SetOperation {
    /// The left's first `min(m, n)`.
    Intersection,
    /// All of the left's, and then the right's last `n - m`.
    Union,
    /// The left's last `m - n`.
    Difference,
    /// The last `|m - n|` of the longer run.
    SymmetricDifference,
}

/// The i-th copies of a key on the two sides form a pair, of which the left row can be kept.
#[derive(Clone, Copy)]
struct Kept {
    left: bool,
    right: bool,
    pairs: bool,
}

impl Kept {
    fn of(operation: SetOperation) -> Self {
        let (left, right, pairs) = match operation {
            SetOperation::Intersection => (false, false, true),
            SetOperation::Union => (true, true, true),
            SetOperation::Difference => (true, false, false),
            SetOperation::SymmetricDifference => (true, true, false),
        };
        Self { left, right, pairs }
    }
}

/// The most rows that a set operation, or else a merge, makes of so many.
fn capacity(kept: Option<Kept>, [left, right]: [usize; 2]) -> usize {
    match kept {
        Some(Kept { left: false, .. }) => left.min(right),
        Some(Kept { right: false, .. }) => left,
        _ => left + right,
    }
}

/// Merges two sorted relations with the same columns, taking the left on ties. With a
/// [`SetOperation`] it keeps only some of the rows. An intersection and a difference keep none of the
/// right's, so they read only its keys, and its values may be any.
///
/// Inputs that are out of order give unspecified rows of theirs, and nothing worse.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Merge, Relation, SetOperation};
///
/// let (runtime, execution) = (Runtime::new()?, Execution::default());
/// let (left, right) = (Relation::from(vec![1u32, 2, 2]), Relation::from(vec![2u32, 3]));
/// assert_eq!(Merge::new(&left, &right).run(&runtime, &execution)?.value.keys_to_vec()?, [1, 2, 2, 2, 3]);
/// let union = Merge::new(&left, &right).operation(SetOperation::Union);
/// assert_eq!(union.count(&runtime, &execution)?.value, 4);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct Merge<'a, I> {
    sides: [&'a I; 2],
    order: Box<dyn Order + 'a>,
    natural: Option<Natural>,
    on_gpu: Option<GpuFunction>,
    kept: Option<Kept>,
    options: Options,
}

options!(Merge, options);

impl<'a, I: Input> Merge<'a, I> {
    /// Of keys in ascending order.
    pub fn new(left: &'a I, right: &'a I) -> Self
    where
        I::Key: SortKey,
    {
        let natural = Some(Natural::of(I::Key::TYPE));
        Self { natural, on_gpu: natural.map(Natural::on_gpu), ..Self::by(left, right, I::Key::is_less, None) }
    }

    /// Of keys in the order of a comparator. Without its twin for the GPU, the operator runs on CPUs only.
    pub fn by(
        left: &'a I,
        right: &'a I,
        is_less: impl Fn(&I::Key, &I::Key) -> bool + Send + Sync + 'a,
        on_gpu: Option<&CudaFunction<I::Key>>,
    ) -> Self {
        let (order, on_gpu) = (Box::new(Typed::new(is_less)), on_gpu.map(CudaFunction::on_gpu));
        Self { sides: [left, right], order, natural: None, on_gpu, kept: None, options: Options::default() }
    }

    /// Keeps only the rows of a set operation.
    pub fn operation(self, operation: SetOperation) -> Self {
        Self { kept: Some(Kept::of(operation)), ..self }
    }

    /// Finds the mistakes that running it would refuse.
    pub fn check(&self) -> Result<()> {
        let [left, right] = self.sides.map(Input::value_types);
        require!(left == right || !self.keeps_right(), "the left has values of {left:?}, and the right of {right:?}");
        self.options.tuning.check()
    }

    fn keeps_right(&self) -> bool {
        self.kept.is_none_or(|kept| kept.right)
    }

    fn on_gpu(&self, widths: [Vec<usize>; 2], format: Format, only_counts: bool) -> Option<GpuMerge<'_>> {
        let carrier = Carrier::new(format, self.on_gpu.clone()?);
        Some(GpuMerge { widths, carrier, kept: self.kept, only_counts, tuning: &self.options.tuning })
    }
}

impl<K: Value> Merge<'_, Relation<K>> {
    /// Runs it. Its one phase is `merge`.
    pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Relation<K>>> {
        self.check()?;
        let schema = Schema::of(&self.sides[..1 + usize::from(self.keeps_right())]);
        let (left, right) =
            (Erased::new(self.sides[0], &schema), self.keeps_right().then(|| Erased::new(self.sides[1], &schema)));
        let right = right.as_ref().map_or_else(|| Source::new(self.sides[1], []), Erased::source);
        self.execute([left.source(), right], false, runtime, execution, |_, chunks| schema.relation(chunks))
    }

    /// The number of rows that [`run`](Self::run) would give. It reads only the keys.
    pub fn count(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<u64>> {
        self.execute(self.sides.map(|side| Source::new(side, [])), true, runtime, execution, |rows, _| Ok(rows))
    }

    fn execute<R>(
        &self,
        [left, right]: [Source; 2],
        only_counts: bool,
        runtime: &Runtime,
        execution: &Execution,
        finish: impl Fn(u64, Vec<Columns>) -> Result<R>,
    ) -> Result<Outcome<R>> {
        let format = Format { gathers: left.format().gathers || right.format().gathers, ..left.format() };
        let on_gpu = self.on_gpu([left.widths.clone(), right.widths.clone()], format, only_counts);
        let names = (if only_counts { "count" } else { phase::NAME }, &[phase::NAME][..]);
        let demand = morsel::demand(names, left.views().chain(right.views()), left.row_bytes(), on_gpu.is_some());
        let (options, sides) = (&self.options, [&left, &right]);
        let instructions = Core::new(runtime.topology(), &options.tuning).instructions;
        let on_cpu = CpuMerge { order: &*self.order, natural: self.natural, kept: self.kept, instructions };
        let mut phase = MergePhase { sides, on_cpu, only_counts, on_gpu, options, work: Vec::new() };
        phase.work = phase.stretches()?;
        runtime.execute(execution, &demand, |job| job.run(&phase).and_then(|(rows, chunks)| finish(rows, chunks)))
    }
}

impl<K: Value> Merge<'_, GpuRelation<K>> {
    /// Queues it, and returns at once.
    pub fn queue(&self, on: &mut OnStream) -> Result<GpuRelation<K>> {
        on.queue(self.with_sides(&self.queued(false)?))
    }

    /// Queues the count alone. It is the length of a relation with no columns.
    pub fn queue_count(&self, on: &mut OnStream) -> Result<GpuRelation<()>> {
        on.queue(Queued::new(&self.queued(true)?, &self.sides, Schema::default()))
    }

    /// The scratch that [`queue`](Self::queue) needs. It is enough for the count too.
    pub fn scratch_bytes(&self) -> Result<usize> {
        self.with_sides(&self.queued(false)?).scratch_bytes()
    }

    fn with_sides<'a>(&'a self, merge: &'a GpuMerge) -> Queued<'a, K> {
        Queued::new(merge, &self.sides, self.schema()).conforming(1 + usize::from(self.keeps_right()))
    }

    /// A column may have nulls if it may on a side whose rows are kept.
    fn schema(&self) -> Schema {
        let [left, right] = self.sides.map(|side| &side.schema);
        let is_nullable =
            |value: &usize| left.nullable.contains(value) || self.keeps_right() && right.nullable.contains(value);
        left.with_nullable(&Vec::from_iter((0..left.value_types.len()).filter(is_nullable)))
    }

    fn queued(&self, only_counts: bool) -> Result<GpuMerge<'_>> {
        self.check()?;
        let mut widths = self.sides.map(GpuRelation::widths);
        if self.keeps_right() && !only_counts {
            widths.fill(self.schema().unpacked_widths::<K>());
        }
        let format = Format::new(widths[0][..if only_counts { 1 } else { widths[0].len() }].to_vec(), false);
        morsel::gpu_code(self.on_gpu(widths, format, only_counts))
    }
}
