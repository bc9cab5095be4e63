//! Select and unique, which both keep some rows in their order.

mod cpu;
pub(crate) mod gpu;
mod phase;

use crosslane_runtime::schedule::{Execution, Outcome};
use crosslane_runtime::{Result, Runtime};

use self::cpu::{Equality, Predicate, Test};
use self::gpu::GpuSelect;
use self::phase::SelectPhase;
use crate::gpu::Carrier;
use crate::options::{Options, options};
use crate::order::{GpuFunction, Typed};
use crate::relation::{Erased, Schema};
use crate::row::{Format, with_type};
use crate::stream::Queued;
use crate::{CudaFunction, GpuRelation, Input, OnStream, Relation, SortKey, Value, morsel};

/// Keeps the rows whose keys pass a test, in their order.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Relation, Select};
///
/// let input = Relation::from(vec![5u32, 2, 7]);
/// let odd = Select::by(&input, |key| key % 2 == 1, None).run(&Runtime::new()?, &Execution::default())?;
/// assert_eq!(odd.value.keys_to_vec()?, [5, 7]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct Select<'a, I> {
    filter: Filter<'a, I>,
}

/// Keeps the first row of each run of adjacent equal keys. It does not sort.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Relation, Unique};
///
/// let input = Relation::from(vec![1u32, 1, 2, 1]);
/// let firsts = Unique::new(&input).run(&Runtime::new()?, &Execution::default())?;
/// assert_eq!(firsts.value.keys_to_vec()?, [1, 2, 1]);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct Unique<'a, I> {
    filter: Filter<'a, I>,
}

options!(Select, filter.options);
options!(Unique, filter.options);

struct Filter<'a, I> {
    input: &'a I,
    test: Box<dyn Test + 'a>,
    on_gpu: Option<GpuFunction>,
    options: Options,
}

impl<'a, I: Input> Select<'a, I> {
    /// By a predicate. Without its twin for the GPU, the operator runs on CPUs only.
    pub fn by(
        input: &'a I,
        is_kept: impl Fn(&I::Key) -> bool + Send + Sync + 'a,
        on_gpu: Option<&CudaFunction<I::Key>>,
    ) -> Self {
        Self { filter: Filter::new(input, Predicate(Typed::new(is_kept)), on_gpu.map(CudaFunction::on_gpu)) }
    }
}

impl<'a, I: Input> Unique<'a, I> {
    /// Keys are equal if their bits are, so the two zeros of a float differ.
    pub fn new(input: &'a I) -> Self
    where
        I::Key: SortKey,
    {
        let (width, on_gpu) = (size_of::<I::Key>(), Some(GpuFunction::same_bits(size_of::<I::Key>())));
        Self { filter: with_type!(key W = width, Filter::new(input, Equality(Typed::new(W::eq)), on_gpu)) }
    }

    /// By an equality, which is asked about each row and the one before it, in their order. Without
    /// its twin for the GPU, the operator runs on CPUs only.
    pub fn by(
        input: &'a I,
        is_same: impl Fn(&I::Key, &I::Key) -> bool + Send + Sync + 'a,
        on_gpu: Option<&CudaFunction<I::Key>>,
    ) -> Self {
        Self { filter: Filter::new(input, Equality(Typed::new(is_same)), on_gpu.map(CudaFunction::on_gpu)) }
    }
}

macro_rules! calls {
    ($($operator:ident $phase:literal),+) => {$(
        impl<I: Input> $operator<'_, I> {
            /// Finds the mistakes that running it would refuse.
            pub fn check(&self) -> Result<()> {
                self.filter.options.tuning.check()
            }
        }

        impl<K: Value> $operator<'_, Relation<K>> {
            #[doc = concat!("Runs it. Its one phase is `", $phase, "`.")]
            pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<Relation<K>>> {
                self.check()?;
                self.filter.run(&[$phase], runtime, execution)
            }
        }

        impl<K: Value> $operator<'_, GpuRelation<K>> {
            /// Queues it, and returns at once.
            pub fn queue(&self, on: &mut OnStream) -> Result<GpuRelation<K>> {
                self.check()?;
                on.queue(Queued::alike(&self.filter.queued()?, self.filter.input))
            }

            /// The scratch that [`queue`](Self::queue) needs.
            pub fn scratch_bytes(&self) -> Result<usize> {
                Queued::alike(&self.filter.queued()?, self.filter.input).scratch_bytes()
            }
        }
    )+};
}
calls!(Select "select", Unique "unique");

impl<'a, I> Filter<'a, I> {
    fn new(input: &'a I, test: impl Test + 'a, on_gpu: Option<GpuFunction>) -> Self {
        Self { input, test: Box::new(test), on_gpu, options: Options::default() }
    }

    fn on_gpu(&self, format: Format) -> Option<GpuSelect<'_>> {
        let carrier = Carrier::new(format, self.on_gpu.clone()?);
        Some(GpuSelect {
            carrier,
            is_unique: self.test.equality().is_some(),
            continues: false,
            tuning: &self.options.tuning,
        })
    }
}

impl<K: Value> Filter<'_, Relation<K>> {
    fn run(
        &self,
        phases: &'static [&'static str; 1],
        runtime: &Runtime,
        execution: &Execution,
    ) -> Result<Outcome<Relation<K>>> {
        let schema = Schema::of(&[self.input]);
        let erased = Erased::new(self.input, &schema);
        let source = &erased.source();
        let on_gpu = self.on_gpu(source.format());
        let demand = morsel::demand((phases[0], phases), source.views(), source.row_bytes(), on_gpu.is_some());
        let phase = SelectPhase { name: phases[0], source, test: &*self.test, on_gpu, options: &self.options };
        runtime.execute(execution, &demand, |job| schema.relation(job.run(&phase)?))
    }
}

impl<K: Value> Filter<'_, GpuRelation<K>> {
    fn queued(&self) -> Result<GpuSelect<'_>> {
        morsel::gpu_code(self.on_gpu(Format::new(self.input.widths(), false)))
    }
}
