//! One GPU: its properties, pools, kernels and spare streams.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUdevice_attribute::*};

use super::compile::Digest;
use super::driver::attribute;
use super::{Context, Kernel, Source, Stream, cuda, driver};
use crate::memory::{Caches, DeviceAllocator, DevicePool, HybridAllocator, Memory, Placement, Pool, UnifiedAllocator};
use crate::topology::Topology;
use crate::{Error, Result, lock, require};

const OLDEST_ARCHITECTURE: u32 = 75;

/// What a GPU is and can do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// The product's name.
    pub name: String,
    /// The PCI address, such as `0000:3b:00.0`.
    pub pci: String,
    /// The compute capability, such as 90 for `sm_90`.
    pub architecture: u32,
    /// The number of streaming multiprocessors.
    pub multiprocessors: usize,
    /// The most shared memory that one block can have.
    pub shared_bytes_per_block: usize,
    /// The size of the L2 cache.
    pub l2_bytes: usize,
    /// The size of its memory.
    pub memory_bytes: u64,
    /// Whether kernels can read pageable host memory at all.
    pub reaches_pageable: bool,
    /// Whether they do so through the host's page tables, as on Grace Hopper.
    pub coherent: bool,
}

/// A GPU, from [`Runtime::gpu`](crate::Runtime::gpu). Clones share everything.
#[derive(Clone)]
pub struct Gpu(Arc<Shared>);

struct Shared {
    context: Arc<Context>,
    properties: Properties,
    node: usize,
    reaches_pinned: bool,
    allocator: Arc<DevicePool>,
    device: Pool,
    unified: Pool,
    hybrid: Pool,
    caches: Caches,
    kernels: Mutex<HashMap<(Digest, String), Arc<Slot>>>,
    compile_time: Mutex<Duration>,
    spare_streams: Mutex<Vec<(String, Stream)>>,
    sync_launches: AtomicBool,
    is_sanitized: bool,
}

/// Whoever holds the lock is compiling the kernel. A source that did not compile is remembered too, so that each later
/// call does not wait for NVRTC.
type Slot = Mutex<Option<Result<Kernel>>>;

impl Gpu {
    pub(crate) fn new(context: Arc<Context>, topology: &Arc<Topology>) -> Result<Self> {
        let properties = Properties::query(context.ordinal() as i32)?;
        if properties.architecture < OLDEST_ARCHITECTURE {
            let cause = format!("{} is sm_{}", properties.name, properties.architecture);
            return Err(Error::unavailable(cause, format!("use a GPU of sm_{OLDEST_ARCHITECTURE} or later")));
        }
        let on_bus = topology.gpus().iter().find(|gpu| gpu.pci == properties.pci);
        let node = on_bus.map_or(topology.cpus()[0].node, |gpu| gpu.node);
        let allocator = DevicePool::new(&context)?;
        let hybrid = HybridAllocator {
            context: context.clone(),
            device: allocator.clone(),
            topology: topology.clone(),
            nearest_node: node,
        };
        let unified = UnifiedAllocator::new(context.clone(), allocator.clone(), topology.clone())?;
        let same_address = CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM;
        let is_on = |variable| std::env::var_os(variable).is_some_and(|value| value == "1");
        Ok(Self(Arc::new(Shared {
            reaches_pinned: attribute(context.ordinal() as i32, same_address)? != 0,
            device: Pool::new(Memory::Device, allocator.clone()),
            unified: Pool::new(Memory::Unified, unified),
            hybrid: Pool::new(Memory::Hybrid, Arc::new(hybrid)),
            caches: Caches::default(),
            kernels: Mutex::default(),
            compile_time: Mutex::default(),
            spare_streams: Mutex::default(),
            sync_launches: is_on("CROSSLANE_SYNC_LAUNCHES").into(),
            is_sanitized: is_on("CROSSLANE_SANITIZED"),
            context,
            properties,
            node,
            allocator,
        })))
    }

    /// Its number among the GPUs that CUDA sees.
    pub fn ordinal(&self) -> usize {
        self.0.context.ordinal()
    }

    /// What it is and can do.
    pub fn properties(&self) -> &Properties {
        &self.0.properties
    }

    /// Its nearest NUMA node.
    pub fn node(&self) -> usize {
        self.0.node
    }

    /// The bytes of device memory that buffers can still have, with those that [caches](crate::memory::GpuCache) would give up.
    pub fn free_memory(&self) -> Result<u64> {
        self.free_memory_within(Duration::ZERO)
    }

    /// The same for a budget, which other users of the card can outdate at any time anyway. Asking
    /// the driver takes as long as a small kernel, so calls in quick succession share one answer.
    pub(crate) fn recently_free_memory(&self) -> Result<u64> {
        self.free_memory_within(Duration::from_millis(10))
    }

    fn free_memory_within(&self, age: Duration) -> Result<u64> {
        let free = match self.0.allocator.foreign.get() {
            Some(allocator) => allocator.free_bytes(),
            None => self.0.allocator.free_memory(age)?.saturating_sub(driver::RESERVE_BYTES),
        };
        let free = free.saturating_sub(self.0.unified.usage().current).min(self.0.device.headroom());
        Ok(free + self.0.caches.idle_bytes())
    }

    /// Takes all further device memory from the host program's allocator, so that the two do not compete for the card.
    /// Unified and hybrid memory still come from the driver.
    pub fn use_allocator(&self, allocator: impl DeviceAllocator) -> Result<()> {
        let is_first = self.0.allocator.foreign.set(Arc::new(allocator)).is_ok();
        require!(is_first, "GPU {} already has an allocator of the program's", self.ordinal());
        self.0.device.trim();
        Ok(())
    }

    pub(crate) fn caches(&self) -> &Caches {
        &self.0.caches
    }

    /// Whether its kernels can address memory with this placement.
    pub fn reaches(&self, placement: &Placement) -> bool {
        match placement.memory {
            Memory::Pageable => self.0.properties.reaches_pageable,
            Memory::Pinned => self.0.reaches_pinned,
            Memory::Unified => true,
            Memory::Device | Memory::Hybrid => placement.gpu == self.ordinal(),
        }
    }

    /// Its `CUcontext`, for raw driver calls.
    pub fn raw_context(&self) -> *mut c_void {
        self.0.context.handle().cast()
    }

    /// A new stream, which Nsight shows by this name.
    pub fn stream(&self, name: &str) -> Result<Stream> {
        Stream::new(&self.0.context, name)
    }

    /// Waits for all the work of its context, which includes that of the host program's own streams.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the call has no preconditions.
        unsafe { cuda!(in self.context(), cuCtxSynchronize()) }
    }

    /// Compiles a `__global__` function, such as `scale` or `scale<float, 4>`, for this GPU.
    ///
    /// Each kernel is then kept in memory and on disk.
    pub fn kernel(&self, source: &Source, name: &str) -> Result<Kernel> {
        let slot = self.slot(source, name);
        let mut slot = lock(&slot);
        if let Some(kernel) = &*slot {
            return kernel.clone();
        }
        let start = Instant::now();
        let kernel = match source.compile(name, self.properties().architecture) {
            Ok(cubin) => Ok(Kernel::load(self, name, &cubin)?),
            Err(error) => Err(error),
        };
        *lock(&self.0.compile_time) += start.elapsed();
        slot.insert(kernel).clone()
    }

    pub(super) fn knows_kernel(&self, source: &Source, name: &str) -> bool {
        self.slot(source, name).try_lock().is_ok_and(|slot| slot.is_some())
    }

    fn slot(&self, source: &Source, name: &str) -> Arc<Slot> {
        lock(&self.0.kernels).entry((source.digest(), name.to_owned())).or_default().clone()
    }

    /// Waits after every launch, so that an error names the kernel that failed. The environment
    /// variable `CROSSLANE_SYNC_LAUNCHES=1` does the same.
    pub fn set_sync_launches(&self, enabled: bool) {
        self.0.sync_launches.store(enabled, Relaxed);
    }

    /// Whether `CROSSLANE_SANITIZED=1` asks for work that Compute Sanitizer can follow, though it is slower.
    pub fn is_sanitized(&self) -> bool {
        self.0.is_sanitized
    }

    /// Runs `work` between `cuProfilerStart` and `cuProfilerStop`.
    pub fn profile<R>(&self, work: impl FnOnce() -> R) -> Result<R> {
        // SAFETY: the call has no preconditions.
        unsafe { cuda!(in self.context(), cuProfilerStart()) }?;
        let result = work();
        // SAFETY: the call has no preconditions.
        unsafe { cuda!(in self.context(), cuProfilerStop()) }?;
        Ok(result)
    }

    pub(crate) fn syncs_launches(&self) -> bool {
        self.0.sync_launches.load(Relaxed)
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    pub(crate) fn pool(&self, memory: Memory) -> &Pool {
        match memory {
            Memory::Unified => &self.0.unified,
            Memory::Hybrid => &self.0.hybrid,
            _ => &self.0.device,
        }
    }

    pub(crate) fn compile_time(&self) -> Duration {
        *lock(&self.0.compile_time)
    }

    /// A stream for this role. Creating one takes longer than a small phase, so they are reused.
    pub(crate) fn take_stream(&self, role: &str) -> Result<Stream> {
        let spare = lock(&self.0.spare_streams).extract_if(.., |spare| spare.0 == role).next();
        spare.map_or_else(|| self.stream(&format!("gpu:{} {role}", self.ordinal())), |spare| Ok(spare.1))
    }

    pub(crate) fn return_stream(&self, role: &str, stream: Stream) {
        lock(&self.0.spare_streams).push((role.to_owned(), stream));
    }
}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Gpu").field(&self.ordinal()).field(&self.properties().name).finish()
    }
}

impl Properties {
    fn query(device: sys::CUdevice) -> Result<Self> {
        let (mut name, mut pci, mut memory_bytes) = ([0 as c_char; 256], [0 as c_char; 32], 0);
        // SAFETY: the lengths leave a final zero in each array.
        let [name, pci] = unsafe {
            cuda!(cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device))?;
            cuda!(cuDeviceGetPCIBusId(pci.as_mut_ptr(), pci.len() as i32 - 1, device))?;
            cuda!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
            [name.as_ptr(), pci.as_ptr()].map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        let get = |name| attribute(device, name);
        Ok(Self {
            name,
            pci: pci.to_lowercase(),
            architecture: driver::architecture(device)?,
            multiprocessors: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes_per_block: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            l2_bytes: get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            memory_bytes: memory_bytes as u64,
            reaches_pageable: get(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)? != 0,
            coherent: get(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)? != 0,
        })
    }
}
