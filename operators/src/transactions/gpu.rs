//! Runs an epoch on a GPU, with the caller's own procedure.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use crosslane_kernels::EXECUTE_EPOCH;
use crosslane_runtime::gpu::{Argument, Gpu, Grid, Kernel, Stream};
use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::{Result, Runtime};

use super::fault::Fault;
use super::store::Store;
use super::work::Work;
use crate::kernel::Instance;
use crate::tuning::Knob;
use crate::{Tuning, Value};

const THREADS: usize = 256;
/// For each multiprocessor. More gain little without skew, and under skew their polling slows the oldest transaction.
const USUAL_BLOCKS: usize = 4;

/// CUDA source that does on the GPU what the closure of an [`Execute`](crate::Execute) does on the CPU.
///
/// Its function has the form `bool name(Transaction&, const Arguments&, Output&)`, and returns false to
/// abort. The two types are plain ones laid out as `A` and `O`, or empty for `()`. A `Transaction` has
/// `const R& read<R>()` and `R& write<R>()`, whose result is good until the next operation. `R` must have
/// the size of the table's records and, if both are numbers, their type. Its other methods are those of the CPU's
/// [`Transaction`](crate::Transaction), as `docs/transactions.md` lists.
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
    pub(super) erased: GpuProcedure,
    types: PhantomData<fn(A) -> O>,
}

#[derive(Clone, Debug)]
pub(super) struct GpuProcedure {
    /// The text of `user.cuh`.
    pub(super) source: Arc<str>,
    /// The threads that run each transaction.
    pub(super) width: usize,
    pub(super) arguments: Layout,
    pub(super) output_bytes: usize,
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
        self.erased.usual_instance().compile(architecture).map(drop)
    }

    fn of_width(source: &str, function: &str, width: usize) -> Self {
        let source = format!("{}constexpr auto user_procedure = user::{function};\n", in_namespace(source, width));
        let (arguments, output_bytes) = (Layout::new::<A>(), size_of::<O>());
        Self { erased: GpuProcedure { source: source.into(), width, arguments, output_bytes }, types: PhantomData }
    }
}

/// The caller's source, where its names cannot clash with those of the kernel.
pub(super) fn in_namespace(source: &str, width: usize) -> String {
    format!(
        "using Transaction = TransactionOf<{width}>;\n\
         namespace user {{\n#line 1 \"procedure.cu\"\n{source}\n#line 1 \"user.cuh\"\n}}\n"
    )
}

impl GpuProcedure {
    pub(super) fn usual_instance(&self) -> Instance {
        self.instance(USUAL_BLOCKS)
    }

    fn instance(&self, blocks: usize) -> Instance {
        let (arguments, alignment, output) = (self.arguments.size(), self.arguments.align(), self.output_bytes);
        Instance::new(EXECUTE_EPOCH, format_args!("{arguments}, {alignment}, {output}, {THREADS}, {blocks}"))
            .with_user(Some(self.source.clone()))
    }
}

/// What a kernel leaves for the host. Mirrors the start of `Control` in kernels/src/device/epoch.cuh.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Control {
    fault: u32,
    faulty_transaction: u32,
    /// The complement of a transaction's number, or 0.
    spoiler: u32,
    unused: u32,
    pub(super) logged: [u64; 2],
}

impl Control {
    const WORDS_ON_GPU: usize = 34;

    /// The first transaction that was deferred after its additions had been settled.
    pub(super) fn spoiler(&self) -> Option<usize> {
        (self.spoiler != 0).then_some(!self.spoiler as usize)
    }
}

/// A kernel's arguments, with addresses for its arrays.
pub(super) type Arguments<'a> = &'a [&'a dyn for<'scope> Argument<'scope>];

pub(super) struct GpuExecutor<'a> {
    pub(super) gpu: &'a Gpu,
    pub(super) stream: Stream,
    kernel: Kernel,
    width: usize,
    most_blocks: usize,
    patience: Duration,
    control: Buffer<u32>,
    control_on_host: Buffer<u32>,
}

impl<'a> GpuExecutor<'a> {
    pub(super) fn new(
        (runtime, gpu): (&Runtime, &'a Gpu),
        procedure: &GpuProcedure,
        tuning: &Tuning,
        patience: Duration,
    ) -> Result<Self> {
        let blocks = tuning.get(Knob::ExecuteBlocks).unwrap_or(USUAL_BLOCKS);
        Ok(Self {
            gpu,
            stream: gpu.stream("execute")?,
            kernel: procedure.instance(blocks).load(gpu)?,
            width: procedure.width,
            most_blocks: blocks * gpu.properties().multiprocessors,
            patience,
            control: runtime.buffer(Control::WORDS_ON_GPU, &Placement::device(gpu.ordinal()))?,
            control_on_host: runtime.buffer(size_of::<Control>() / 4, &Placement::pinned().gpu(gpu.ordinal()))?,
        })
    }

    /// # Safety
    /// The GPU must have the store and the work's arrays to itself. Those must have the types of the procedure, and the
    /// plan must be this epoch's, within that store.
    pub(super) unsafe fn execute(&mut self, store: Store, work: Work) -> Result<()> {
        // Under Compute Sanitizer, a thread that waits can hold up the others of its warp for good.
        let threads = if self.gpu.is_sanitized() { self.width } else { THREADS };
        let blocks = (work.transactions as usize * self.width).div_ceil(threads).min(self.most_blocks);
        // SAFETY: the caller vouches for the store and the work, and the procedure's author for the rest.
        unsafe { self.launch(&self.kernel.clone(), Grid::new(blocks, threads), &[&store, &work]) }.map(drop)
    }

    /// Runs a kernel that takes a [`Control`] after these arguments. It is an error if that then has a fault.
    ///
    /// # Safety
    /// It must meet the terms of [`Queue::launch`](crosslane_runtime::gpu::Queue::launch).
    pub(super) unsafe fn launch(&mut self, kernel: &Kernel, grid: Grid, arguments: Arguments) -> Result<Control> {
        self.gpu.scope(|scope| {
            let (queue, control) = (scope.queue_on(&self.stream)?, scope.lend_mut(&mut self.control).launchable()?);
            let all = arguments.iter().map(|&argument| argument as &dyn Argument).chain([&control as &dyn Argument]);
            queue.fill(&control, 0)?;
            // SAFETY: passed on to the caller.
            unsafe { queue.launch(kernel, grid, &Vec::from_iter(all)) }?;
            queue.copy(&control.slice(0..self.control_on_host.len()), &scope.lend_mut(&mut self.control_on_host))
        })?;
        let control: Control = bytemuck::pod_read_unaligned(bytemuck::cast_slice(self.control_on_host.as_slice()?));
        let error = |fault: Fault| fault.error(control.faulty_transaction as usize, self.patience);
        Fault::of_code(control.fault).map(error).map_or(Ok(control), Err)
    }
}

#[cfg(test)]
pub(crate) fn instances() -> Vec<Instance> {
    let source =
        "struct None {}; bool f(Transaction& t, const int& a, None&) { return t.write<int>() += t.read<int>() + a; }";
    let of_width = |width| CudaProcedure::<i32, ()>::of_width(source, "f", width).erased.usual_instance();
    [1, 32].map(of_width).into_iter().chain(super::procedures::instances()).collect()
}
