//! Runs an epoch on a GPU, with the caller's own procedure.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::EXECUTE_EPOCH;
use crosslane_runtime::gpu::{Gpu, Grid, Kernel, Stream};
use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::{Result, Runtime};

use super::fault::Fault;
use super::store::Store;
use super::{Epoch, Executed};
use crate::kernel::Instance;
use crate::tuning::Knob;
use crate::{Tuning, Value, Versions};

const THREADS: usize = 256;
/// For each multiprocessor. More gain little without skew, and under skew their polling slows the oldest transaction.
const USUAL_BLOCKS: usize = 3;

/// `Control` in kernels/src/device/transaction.cuh, whose first two are a fault and its transaction.
const CONTROL_WORDS: usize = 33;

/// CUDA source that does on the GPU what the closure of an [`Execute`](crate::Execute) does on the CPU.
///
/// Its function has the form `bool name(Transaction&, const Arguments&, Output&)`, and returns false to
/// abort. The two types are plain ones laid out as `A` and `O`, or empty for `()`. A `Transaction` has
/// `const R& read<R>()` and `R& write<R>()`, whose result is good until the next operation. `R` must have
/// the size of the table's records and, if both are numbers, their type.
///
/// ```
/// let source = "bool add(Transaction& transaction, const int& amount, int& balance) {
///                 balance = transaction.write<int>() += amount;
///                 return balance >= 0;
///               }";
/// // SAFETY: it touches only its arguments and its record.
/// let add = unsafe { crosslane_operators::CudaProcedure::<i32, i32>::new(source, "add") };
/// ```
#[derive(Clone, Debug)]
pub struct CudaProcedure<A, O> {
    source: Arc<str>,
    /// The threads that run each transaction.
    width: usize,
    types: PhantomData<fn(A) -> O>,
}

impl<A: Value, O: Value> CudaProcedure<A, O> {
    /// One thread runs each transaction, which suits small records.
    ///
    /// It compiles on first use. An error then shows the lines of `source` as those of `procedure.cu`.
    ///
    /// # Safety
    /// The function must return, and touch no memory but its own, its arguments and its current record.
    pub unsafe fn new(source: &str, function: &str) -> Self {
        Self::of_width(source, function, 1)
    }

    /// The 32 threads of a warp run each transaction together, and can share the work on a large record
    /// by `transaction.lane()`. The result and the output are those of lane 0.
    ///
    /// # Safety
    /// As for [`CudaProcedure::new`]. All lanes must also perform each operation together.
    pub unsafe fn for_warps(source: &str, function: &str) -> Self {
        Self::of_width(source, function, 32)
    }

    /// Finds the mistakes in the source, for an architecture such as 90. It needs NVRTC, but no GPU.
    pub fn check(&self, architecture: u32) -> Result<()> {
        self.instance(USUAL_BLOCKS).compile(architecture).map(drop)
    }

    fn of_width(source: &str, function: &str, width: usize) -> Self {
        let source = format!(
            "using Transaction = TransactionOf<{width}>;\n\
             namespace user {{\n#line 1 \"procedure.cu\"\n{source}\n#line 1 \"user.cuh\"\n}}\n\
             constexpr auto user_procedure = user::{function};\n"
        );
        Self { source: source.into(), width, types: PhantomData }
    }

    fn instance(&self, blocks: usize) -> Instance {
        let (arguments, alignment, output) = (size_of::<A>(), align_of::<A>(), size_of::<O>());
        Instance::new(EXECUTE_EPOCH, format_args!("{arguments}, {alignment}, {output}, {THREADS}, {blocks}"))
            .with_user(Some(self.source.clone()))
    }
}

/// Mirrors `Epoch` in kernels/src/device/transaction.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawEpoch {
    starts: u64,
    records: u64,
    plan: u64,
    control: u64,
    transactions: u64,
    patience_nanoseconds: u64,
}

pub(super) struct GpuExecutor<'a> {
    pub(super) gpu: &'a Gpu,
    stream: Stream,
    kernel: Kernel,
    width: usize,
    most_blocks: usize,
    control: Buffer<u32>,
    fault: Buffer<u32>,
}

impl<'a> GpuExecutor<'a> {
    pub(super) fn new<A: Value, O: Value>(
        runtime: &Runtime,
        gpu: &'a Gpu,
        procedure: &CudaProcedure<A, O>,
        tuning: &Tuning,
    ) -> Result<Self> {
        let blocks = tuning.get(Knob::ExecuteBlocks).unwrap_or(USUAL_BLOCKS);
        Ok(Self {
            gpu,
            stream: gpu.stream("execute")?,
            kernel: procedure.instance(blocks).load(gpu)?,
            width: procedure.width,
            most_blocks: blocks * gpu.properties().multiprocessors,
            control: runtime.buffer(CONTROL_WORDS, &Placement::device(gpu.ordinal()))?,
            fault: runtime.buffer(2, &Placement::pinned().gpu(gpu.ordinal()))?,
        })
    }

    /// # Safety
    /// The GPU must have the store to itself, and the plan must be this epoch's, within that store. The
    /// types must be those of the procedure.
    pub(super) unsafe fn execute<A: Value, O: Value>(
        &mut self,
        (store, patience): (Store, Duration),
        (epoch, plan): (&Epoch<A>, &Buffer<Versions>),
        executed: &mut Executed<O>,
    ) -> Result<()> {
        // Under Compute Sanitizer, a thread that waits can hold up the others of its warp for good.
        let threads = if self.gpu.is_sanitized() { self.width } else { THREADS };
        let grid = Grid::new((epoch.len() * self.width).div_ceil(threads).min(self.most_blocks), threads);
        self.gpu.scope(|scope| {
            let (queue, control) = (scope.queue_on(&self.stream)?, scope.lend_mut(&mut self.control).launchable()?);
            let raw = RawEpoch {
                starts: scope.lend(&epoch.starts).launchable()?.address(),
                records: scope.lend(epoch.records()).launchable()?.address(),
                plan: scope.lend(plan).launchable()?.address(),
                control: control.address(),
                transactions: epoch.len() as u64,
                patience_nanoseconds: patience.as_nanos().try_into().unwrap_or(u64::MAX),
            };
            let arguments = scope.lend(&epoch.arguments).launchable()?;
            let outputs = scope.lend_mut(&mut executed.outputs).launchable()?;
            let commits = scope.lend_mut(&mut executed.commits).launchable()?;
            queue.fill(&control, 0)?;
            // SAFETY: the caller vouches for the store and the plan, and the procedure's author for the rest.
            unsafe { queue.launch(&self.kernel, grid, &[&store, &raw, &arguments, &outputs, &commits]) }?;
            queue.copy(&control.slice(0..2), &scope.lend_mut(&mut self.fault))
        })?;
        let (code, transaction) = (self.fault.as_slice()?[0], self.fault.as_slice()?[1] as usize);
        let fault = [Fault::Stalled, Fault::Undeclared].into_iter().find(|&fault| fault as u32 == code);
        fault.map_or(Ok(()), |fault| Err(fault.error(transaction, patience)))
    }
}

#[cfg(test)]
pub(crate) fn instances() -> [Instance; 2] {
    let source =
        "struct None {}; bool f(Transaction& t, const int& a, None&) { return t.write<int>() += t.read<int>() + a; }";
    [1, 32].map(|width| CudaProcedure::<i32, ()>::of_width(source, "f", width).instance(USUAL_BLOCKS))
}
