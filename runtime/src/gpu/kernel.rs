//! A loaded kernel, and what a launch passes to it.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction_attribute::*};

use super::order::Access;
use super::{Context, Cubin, Gpu, cuda, driver};
use crate::{Pod, Result, require};

/// A kernel that is ready to launch on one GPU, from [`Gpu::kernel`].
#[derive(Clone, Debug)]
pub struct Kernel(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    module: Module,
    function: usize,
    name: String,
    /// Drivers from CUDA 12.4 on can tell.
    parameter_sizes: Option<Vec<usize>>,
}

#[derive(Debug)]
struct Module {
    context: Arc<Context>,
    handle: usize,
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub(super) blocks: usize,
    pub(super) threads: usize,
    pub(super) shared_bytes: usize,
}

impl Grid {
    /// So many blocks of so many threads. No blocks means no launch.
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// Gives each block this much `extern __shared__` memory.
    pub fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }
}

/// A kernel's argument: any plain value, or a [`Launchable`](super::Launchable) as a pointer.
pub trait Argument<'scope> {
    #[doc(hidden)]
    fn encode(&self) -> (&[u8], Option<Access>);
}

impl<T: Pod> Argument<'_> for T {
    fn encode(&self) -> (&[u8], Option<Access>) {
        (bytemuck::bytes_of(self), None)
    }
}

impl Kernel {
    pub(super) fn load(gpu: &Gpu, name: &str, cubin: &Cubin) -> Result<Self> {
        let _current = gpu.context().enter()?;
        let (mut handle, mut function, mut static_bytes) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
        // SAFETY: NVRTC made the image, and the pointers are to locals.
        let module = unsafe {
            cuda!(cuModuleLoadData(&mut handle, cubin.image.as_ptr().cast()))?;
            let module = Module { context: gpu.context().clone(), handle: handle as usize };
            cuda!(cuModuleGetFunction(&mut function, handle, cubin.symbol.as_ptr()))?;
            cuda!(cuFuncGetAttribute(&mut static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))?;
            let dynamic_bytes = gpu.properties().shared_bytes_per_block as i32 - static_bytes;
            cuda!(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_bytes))?;
            module
        };
        let parameter_size = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the driver is new enough for the call, which fails past the last parameter.
            unsafe { cuda!(cuFuncGetParamInfo(function, index, &mut offset, &mut size)) }.ok().map(|()| size)
        };
        let parameter_sizes = (driver::version()? >= 12_040).then(|| (0..).map_while(parameter_size).collect());
        Ok(Self(Arc::new(Loaded { module, function: function as usize, name: name.to_owned(), parameter_sizes })))
    }

    /// The name that it was compiled by.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its `CUfunction`, for raw driver calls.
    pub fn raw(&self) -> *mut std::ffi::c_void {
        self.0.function as _
    }

    pub(super) fn check(&self, gpu: &Gpu, sizes: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let name = self.name();
        require!(Arc::ptr_eq(&self.0.module.context, gpu.context()), "{name} was loaded for another GPU or runtime");
        if let Some(expected) = &self.0.parameter_sizes {
            require!(
                sizes.clone().eq(expected.iter().copied()),
                "{name} takes arguments of {expected:?} bytes, but was given {:?}",
                sizes.collect::<Vec<_>>()
            );
        }
        Ok(())
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the GPU holds its kernels until no scope or pending work is left to use them.
        let _ = unsafe { cuda!(in self.context, cuModuleUnload(self.handle as sys::CUmodule)) };
    }
}
