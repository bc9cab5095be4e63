//! Your own code for a morsel, run on all CPUs and GPUs at once.

use std::ops::RangeInclusive;

use crosslane_runtime::gpu::{Argument, Grid, Source as CudaSource};
use crosslane_runtime::memory::View;
use crosslane_runtime::schedule::*;
use crosslane_runtime::{Error, Pod, Result, Runtime};

use crate::cpu::{Core, Isa, Vectorised};
use crate::source::{Source, scan_morsel_rows};
use crate::{Relation, Tuning, Value, ValueType};

const PHASE: &str = "pipeline";

/// Some consecutive rows of a pipeline's input, on the host.
#[derive(Debug)]
pub struct Batch<'a> {
    /// The keys, the values and then the shared arrays.
    arrays: &'a [&'a [u8]],
    types: &'a [ValueType],
    value_columns: usize,
}

impl<'a> Batch<'a> {
    /// The keys.
    pub fn keys<T: Value>(&self) -> Result<&'a [T]> {
        self.array(Some(0))
    }

    /// One value column. Validity bitmaps are not consulted.
    pub fn values<T: Value>(&self, column: usize) -> Result<&'a [T]> {
        self.array((column < self.value_columns).then(|| 1 + column))
    }

    /// The whole of one array that was given to [`Pipeline::share`], in the order of those calls.
    pub fn shared<T: Value>(&self, index: usize) -> Result<&'a [T]> {
        self.array(index.checked_add(1 + self.value_columns))
    }

    fn array<T: Value>(&self, index: Option<usize>) -> Result<&'a [T]> {
        let typed = index.filter(|&index| self.types.get(index) == Some(&ValueType::of::<T>()));
        (typed.and_then(|index| bytemuck::try_cast_slice(self.arrays[index]).ok())).ok_or_else(|| {
            Error::Invalid(format!("the batch has no such array of {:?}; it has {:?}", T::TYPE, self.types))
        })
    }
}

/// A `__global__` function that does for a morsel what a pipeline's closure does.
#[derive(Clone, Debug)]
pub struct MorselKernel {
    source: CudaSource,
    name: String,
}

impl MorselKernel {
    /// The function is declared as
    ///
    /// ```cpp
    /// __global__ void name(unsigned rows, Result* result, const Key* keys, const Value* values...,
    ///                      const Shared* shared, unsigned long long shared_length...)
    /// ```
    ///
    /// with a pointer for each value column, and a pointer and a length for each shared array. It
    /// is launched with blocks of 256 threads, in a grid of any size, and should stride over the
    /// rows. `*result` starts as the pipeline's initial value.
    ///
    /// # Safety
    /// Wherever it is used, the function must be declared with the types of that pipeline, stay
    /// within those arrays, and write only to `*result`.
    pub unsafe fn new(source: CudaSource, name: &str) -> Self {
        Self { source, name: name.to_owned() }
    }
}

/// Reduces a relation to one value, with your own code for each morsel. Its one phase is `pipeline`.
///
/// It has all that the built-in operators have: any devices and placements, inputs larger than a
/// GPU, budgets, cancellation and a report. `examples/pipeline.rs` shows one with a kernel.
///
/// ```
/// use crosslane_operators::runtime::{Runtime, schedule::Execution};
/// use crosslane_operators::{Pipeline, Relation};
///
/// let input = Relation::from(vec![3u32, 9, 4]);
/// let largest = Pipeline::new(&input, 0, |batch| Ok(*batch.keys::<u32>()?.iter().max().unwrap_or(&0)), u32::max);
/// assert_eq!(largest.run(&Runtime::new()?, &Execution::default())?.value, 9);
/// # Ok::<(), crosslane_operators::Error>(())
/// ```
pub struct Pipeline<'a, T, OnCpu, Combine> {
    source: Source<'a>,
    shared: Vec<View<'a, u8>>,
    /// Of the keys, the values and the shared arrays.
    types: Vec<ValueType>,
    initial: T,
    on_cpu: OnCpu,
    on_gpu: Option<MorselKernel>,
    combine: Combine,
}

impl<'a, T, OnCpu, Combine> Pipeline<'a, T, OnCpu, Combine>
where
    T: Pod + Sync,
    OnCpu: Fn(&Batch) -> Result<T> + Sync,
    Combine: Fn(T, T) -> T + Sync,
{
    /// `on_cpu` computes one morsel's result, and `combine` joins two results, the earlier rows'
    /// first. It must be associative, with `initial` as its identity.
    ///
    /// A closure marked `#[inline(always)]` is also compiled for AVX2 and AVX-512.
    pub fn new<K: Value>(input: &'a Relation<K>, initial: T, on_cpu: OnCpu, combine: Combine) -> Self {
        let source = Source::new(input, 0..input.value_types().len());
        let types = [ValueType::of::<K>()].into_iter().chain(input.value_types().iter().copied()).collect();
        Self { source, shared: Vec::new(), types, initial, on_cpu, on_gpu: None, combine }
    }

    /// Lets GPUs take part.
    pub fn on_gpu(self, kernel: MorselKernel) -> Self {
        Self { on_gpu: Some(kernel), ..self }
    }

    /// Gives every morsel the whole of an array, such as a lookup table. Each node and GPU gets a copy.
    pub fn share<S: Value>(mut self, array: impl Into<View<'a, S>>) -> Self {
        self.shared.push(array.into().as_bytes());
        self.types.push(ValueType::of::<S>());
        self
    }

    /// Runs it. A morsel may be computed again, if `auto` has to start over on the CPUs.
    pub fn run(&self, runtime: &Runtime, execution: &Execution) -> Result<Outcome<T>> {
        let resident: usize = self.shared.iter().map(View::len).sum::<usize>() + 4 * size_of::<T>();
        let mut demand = Demand::new(std::any::type_name::<OnCpu>(), &[PHASE])
            .inputs(self.source.chunks.iter().flatten().chain(&self.shared).copied())
            .smallest_gpu_bytes(((resident + (self.source.row_bytes() << 15)) as u64).next_multiple_of(1 << 20));
        if self.on_gpu.is_none() {
            demand = demand.cpu_only();
        }
        runtime.execute(execution, &demand, |job| {
            let shared = self.shared.iter().map(|&array| job.replicate(PHASE, &[array])).collect::<Result<_>>()?;
            job.run(&Running { pipeline: self, shared, core: Core::new(runtime.topology(), &Tuning::default()) })
        })
    }
}

struct Running<'a, P> {
    pipeline: &'a P,
    shared: Vec<Replicas<'a>>,
    core: Core,
}

struct Call<'a, OnCpu>(&'a OnCpu, &'a Batch<'a>);

impl<R, OnCpu: Fn(&Batch) -> R> Vectorised for Call<'_, OnCpu> {
    type Output = R;

    #[inline(always)]
    fn run(self, _: impl Isa) -> R {
        (*self.0)(self.1)
    }
}

impl<T, OnCpu, Combine> Phase for Running<'_, Pipeline<'_, T, OnCpu, Combine>>
where
    T: Pod + Sync,
    OnCpu: Fn(&Batch) -> Result<T> + Sync,
    Combine: Fn(T, T) -> T + Sync,
{
    type Morsel = RowRange;
    type Output = T;

    fn name(&self) -> &'static str {
        PHASE
    }

    fn work(&self) -> Vec<RowRange> {
        self.pipeline.source.work.clone()
    }

    fn morsel_rows(&self, work: &RowRange, worker: Worker) -> RangeInclusive<u64> {
        scan_morsel_rows(work.location, worker, self.pipeline.source.row_bytes())
    }

    fn cut(&self, work: &RowRange, size: Size) -> Result<(RowRange, Vec<RowRange>)> {
        Ok(work.cut(size))
    }

    fn needs(&self, morsel: &RowRange, worker: Worker) -> Result<Needs<'_>> {
        let needs = self
            .shared
            .iter()
            .fold(self.pipeline.source.inputs(morsel), |needs, array| needs.shared(array.near(worker)));
        Ok(needs.output(size_of::<T>().next_multiple_of(4), Destination::Host))
    }

    fn run(&self, _: &RowRange, mut task: CpuTask) -> Result<()> {
        let Pipeline { source, types, on_cpu, .. } = self.pipeline;
        let arrays = &[task.inputs.concat(), task.shared].concat();
        let batch = Batch { arrays, types, value_columns: source.widths.len() - 1 };
        let result = self.core.instructions.run(Call(on_cpu, &batch))?;
        task.outputs[0][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&result));
        Ok(())
    }

    fn queue(&self, morsel: &RowRange, task: GpuTask) -> Result<()> {
        const THREADS: usize = 256;
        const BLOCKS_PER_MULTIPROCESSOR: usize = 8;
        let (Pipeline { types, initial, on_gpu, .. }, queue) = (self.pipeline, task.queue);
        let Some(MorselKernel { source: cuda, name }) = on_gpu else {
            unreachable!("without a kernel, the demand is CPU-only")
        };
        let (result, mut filled) = (task.outputs[0].cast::<u32>()?, 0);
        for equal_words in bytemuck::pod_collect_to_vec::<u8, u32>(bytemuck::bytes_of(initial)).chunk_by(u32::eq) {
            queue.fill(&result.slice(filled..filled + equal_words.len()), equal_words[0])?;
            filled += equal_words.len();
        }

        let (rows, columns, shared) = (morsel.rows.len() as u32, &task.inputs, &task.shared);
        let lengths = Vec::from_iter(
            shared.iter().zip(&types[columns.len()..]).map(|(array, of)| (array.len() / of.width()) as u64),
        );
        let mut arguments: Vec<&dyn Argument> = vec![&rows, &result];
        arguments.extend(columns.iter().map(|column| column as &dyn Argument));
        arguments.extend(shared.iter().zip(&lengths).flat_map(|(array, length)| [array as &dyn Argument, length]));
        let blocks = morsel
            .rows
            .len()
            .div_ceil(THREADS)
            .min(queue.gpu().properties().multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
        // SAFETY: these are the arguments that `MorselKernel::new` was promised the kernel takes.
        unsafe { queue.launch(&queue.gpu().kernel(cuda, name)?, Grid::new(blocks, THREADS), &arguments) }
    }

    fn combine(&self, finished: Vec<Finished<RowRange>>) -> Result<T> {
        finished.iter().try_fold(self.pipeline.initial, |so_far, morsel| {
            Ok((self.pipeline.combine)(
                so_far,
                bytemuck::pod_read_unaligned(&morsel.outputs[0].as_slice()?[..size_of::<T>()]),
            ))
        })
    }
}
