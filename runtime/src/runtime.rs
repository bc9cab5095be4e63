//! The owner of the topology, the pools, the worker threads and the GPUs.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::gpu::{Compilers, Context, Gpu, Nvrtc, driver};
use crate::memory::{Buffer, HostAllocator, Memory, Placement, Pool};
use crate::schedule::{Threads, Timeline, Timings, Turns};
use crate::topology::Topology;
use crate::{Error, Pod, Result, require};

/// One machine's processors and memory. Clones share everything, and any thread may use one.
///
/// ```
/// use crosslane_runtime::{Runtime, memory::{Numa, Placement}};
///
/// let runtime = Runtime::new()?;
/// let spread = Placement::pageable().numa(Numa::Interleave);
/// let buffer = runtime.buffer_from(&[1u32, 2, 3], &spread)?;
/// assert_eq!(buffer.as_slice()?, [1, 2, 3]);
/// # Ok::<(), crosslane_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Runtime {
    shared: Arc<Shared>,
    account: Option<Arc<Account>>,
}

/// Counts so many bytes until what it gives is dropped, or refuses them.
type Account = dyn Fn(u64) -> Result<Box<dyn Send + Sync>> + Send + Sync;

struct Shared {
    compilers: Compilers,
    topology: Arc<Topology>,
    threads: Threads,
    timings: Timings,
    timeline: Timeline,
    turns: Turns,
    pageable: Pool,
    pinned: Pool,
    gpus: OnceLock<Vec<OnceLock<Gpu>>>,
}

impl Runtime {
    /// A runtime over the CPUs and nodes that this process may use.
    pub fn new() -> Result<Self> {
        Ok(Self::with_topology(Topology::detect()?))
    }

    /// A runtime over a given topology. Nothing is really bound unless it is this machine's.
    pub fn with_topology(topology: Topology) -> Self {
        let topology = Arc::new(topology);
        let host = HostAllocator::new(topology.clone());
        let shared = Arc::new(Shared {
            compilers: Compilers::default(),
            threads: Threads::new(topology.clone()),
            pageable: Pool::new(Memory::Pageable, host.clone()),
            pinned: Pool::new(Memory::Pinned, host),
            timings: Timings::default(),
            timeline: Timeline::default(),
            turns: Turns::default(),
            gpus: OnceLock::new(),
            topology,
        });
        Self { shared, account: None }
    }

    /// The same runtime, but each buffer that is allocated through this one in the host's memory is first put to `reserve`.
    /// That may refuse so many bytes. What it gives otherwise is dropped with the buffer.
    ///
    /// ```
    /// use crosslane_runtime::memory::{Memory, Placement};
    /// use crosslane_runtime::{Error, Runtime};
    ///
    /// let small = |bytes| if bytes <= 100 { Ok(()) } else { Err(Error::out_of_memory(Memory::Pageable, bytes, 100)) };
    /// assert!(Runtime::new()?.accounted(small).buffer::<u8>(101, &Placement::pageable()).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn accounted<Reservation: Send + Sync + 'static>(
        &self,
        reserve: impl Fn(u64) -> Result<Reservation> + Send + Sync + 'static,
    ) -> Self {
        Self { shared: self.shared.clone(), account: Some(Arc::new(move |bytes| Ok(Box::new(reserve(bytes)?)))) }
    }

    /// The machine.
    pub fn topology(&self) -> &Topology {
        &self.shared.topology
    }

    /// How many GPUs CUDA sees: at least one, or an error that says why there are none.
    pub fn gpu_count(&self) -> Result<usize> {
        driver::device_count()
    }

    /// Checks that there is a GPU, and an NVRTC whose kernels its driver accepts.
    pub fn check_cuda(&self) -> Result<()> {
        driver::version().and_then(|_| Nvrtc::get()).map(drop)
    }

    /// The newest CUDA that the driver supports, as major and minor.
    pub fn driver_version(&self) -> Result<(u32, u32)> {
        driver::major_and_minor()
    }

    /// The version of the NVRTC that compiles the kernels, as major and minor.
    pub fn nvrtc_version(&self) -> Result<(u32, u32)> {
        Nvrtc::get().map(|nvrtc| nvrtc.version)
    }

    /// The GPU with this CUDA ordinal, in its primary context unless another was adopted.
    pub fn gpu(&self, ordinal: usize) -> Result<&Gpu> {
        let slot = self.gpu_slot(ordinal)?;
        if let Some(gpu) = slot.get() {
            return Ok(gpu);
        }
        let gpu = Gpu::new(Context::primary(ordinal)?, &self.shared.topology)?;
        Ok(slot.get_or_init(|| gpu))
    }

    /// Uses the caller's `CUcontext` for its GPU. Call it before anything else uses that GPU.
    ///
    /// # Safety
    /// The context must be valid, and outlive this runtime and everything made from it.
    pub unsafe fn adopt_context(&self, context: *mut c_void) -> Result<&Gpu> {
        // SAFETY: passed on to the caller.
        let gpu = Gpu::new(unsafe { Context::adopt(context) }?, &self.shared.topology)?;
        let ordinal = gpu.ordinal();
        require!(
            self.gpu_slot(ordinal)?.set(gpu).is_ok(),
            "GPU {ordinal} is already in use by this runtime; adopt its context first"
        );
        self.gpu(ordinal)
    }

    fn gpu_slot(&self, ordinal: usize) -> Result<&OnceLock<Gpu>> {
        let count = self.gpu_count()?;
        let slots = self.shared.gpus.get_or_init(|| (0..count).map(|_| OnceLock::new()).collect());
        slots.get(ordinal).ok_or_else(|| {
            Error::unavailable(format!("there is no GPU {ordinal}"), format!("CUDA sees GPUs 0 to {}", count - 1))
        })
    }

    /// The GPUs that have been used so far.
    pub fn open_gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.shared.gpus.get().into_iter().flatten().filter_map(OnceLock::get)
    }

    /// The pool that serves a placement.
    pub fn pool(&self, placement: &Placement) -> Result<&Pool> {
        Ok(match placement.memory {
            Memory::Pageable => &self.shared.pageable,
            Memory::Pinned => &self.shared.pinned,
            on_gpu => self.gpu(placement.gpu)?.pool(on_gpu),
        })
    }

    /// A buffer of `len` elements with unspecified values.
    pub fn buffer<T: Pod>(&self, len: usize, placement: &Placement) -> Result<Buffer<T>> {
        let gpu = (placement.memory != Memory::Pageable).then(|| self.gpu(placement.gpu)).transpose()?;
        let placement = placement.resolve(self.topology(), gpu.map(Gpu::node))?;
        let (pool, bytes) = (self.pool(&placement)?, (len as u64).saturating_mul(size_of::<T>() as u64));
        let allocate = || pool.allocate(len, placement.clone(), gpu.map(Gpu::context));
        if matches!(placement.memory, Memory::Pageable | Memory::Pinned) {
            let reservation = self.account.as_ref().filter(|_| len > 0).map(|reserve| reserve(bytes)).transpose()?;
            return Ok(reservation.into_iter().fold(allocate()?, Buffer::keeping));
        }
        loop {
            match allocate() {
                // Fragments can make an allocation fail though enough bytes are free.
                Err(Error::OutOfMemory { needed, free, .. })
                    if gpu.is_some_and(|gpu| gpu.caches().evict(needed.saturating_sub(free).max(1)) > 0) => {}
                outcome => return outcome,
            }
        }
    }

    /// A buffer that holds a copy of `values`.
    pub fn buffer_from<T: Pod>(&self, values: &[T], placement: &Placement) -> Result<Buffer<T>> {
        let mut buffer = self.buffer(values.len(), placement)?;
        buffer.write(0, values)?;
        Ok(buffer)
    }

    /// Returns the unused memory of every pool to the system, and empties the [caches](crate::memory::GpuCache).
    pub fn trim(&self) {
        self.open_gpus().for_each(|gpu| _ = gpu.caches().evict(u64::MAX));
        [&self.shared.pageable, &self.shared.pinned].into_iter().for_each(Pool::trim);
        self.trim_gpus();
    }

    /// Returns only the GPUs' unused memory, for another library to use, and keeps the caches.
    pub fn trim_gpus(&self) {
        self.open_gpus().for_each(|gpu| gpu.pool(Memory::Device).trim());
    }

    /// Calls `work` with the index of each of `cpus`, on the worker pinned to that CPU, and waits.
    pub fn on_cpus(&self, cpus: &[usize], work: impl Fn(usize) + Sync) -> Result<()> {
        let known = |id: &usize| self.topology().cpus().iter().find(|cpu| cpu.id == *id).copied();
        let found: Vec<_> = cpus.iter().filter_map(known).collect();
        let is_distinct = (1..cpus.len()).all(|index| !cpus[..index].contains(&cpus[index]));
        require!(found.len() == cpus.len() && is_distinct, "{cpus:?} are not distinct CPUs that this process may use");
        self.threads().on_each(&found, &work)
    }

    /// Within [`Runtime::on_cpus`], first does what other calls have queued for this worker.
    pub fn yield_to_other_calls(&self) {
        rayon::yield_local();
    }

    /// The bytes of host memory that can still be had, on the allowed nodes and within the cgroup's limit.
    pub fn free_host_memory(&self) -> u64 {
        let idle = self.shared.pageable.usage().idle() + self.shared.pinned.usage().idle();
        crate::memory::host_available(self.topology()) + idle
    }

    /// The time spent so far in compiling and loading kernels.
    pub fn compile_time(&self) -> Duration {
        self.open_gpus().map(Gpu::compile_time).sum()
    }

    pub(crate) fn compilers(&self) -> &Compilers {
        &self.shared.compilers
    }

    pub(crate) fn threads(&self) -> &Threads {
        &self.shared.threads
    }

    pub(crate) fn timeline(&self) -> &Timeline {
        &self.shared.timeline
    }

    pub(crate) fn turns(&self) -> &Turns {
        &self.shared.turns
    }

    pub(crate) fn timings(&self) -> &Timings {
        &self.shared.timings
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Runtime").field("topology", self.topology()).finish_non_exhaustive()
    }
}
