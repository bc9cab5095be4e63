//! Finds the CUDA driver, and turns its status codes into errors.

use std::ffi::CStr;
use std::sync::LazyLock;

use cudarc::driver::sys::{self, CUmemLocationType, CUresult};

use crate::{Error, Result};

/// CUDA 12.2 brought the calls that place memory on a host NUMA node.
const OLDEST_VERSION: i32 = 12_020;

/// Device memory that is left to the driver, for loading kernels and for its own rounding.
pub(crate) const RESERVE_BYTES: u64 = 512 << 20;

/// Makes a driver call, in a context if one is named, and gives an error that names the call.
macro_rules! cuda {
    (in $context:expr, $($call:tt)+) => {
        $context.enter().and_then(|_current| cuda!($($call)+))
    };
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::gpu::driver::check(stringify!($function), ::cudarc::driver::sys::$function($($argument),*))
    };
}
pub(crate) use cuda;

pub(crate) fn check(call: &str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = std::ptr::null();
    // SAFETY: the driver leaves the pointer null, or points it at a static string.
    let meaning = unsafe {
        let _ = sys::cuGetErrorString(status, &mut text);
        if text.is_null() { c"no description" } else { CStr::from_ptr(text) }
    };
    let cause = format!("{} ({status:?})", meaning.to_string_lossy());
    // These are the codes after which the driver's manual says that the process must end.
    let fault = matches!(status as u32, 700 | 702 | 710 | 714..=719);
    Err(Error::Cuda { call: call.to_owned(), cause, fault })
}

#[derive(Clone, Copy)]
struct Driver {
    version: i32,
    devices: usize,
}

static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(|| {
    // SAFETY: loading NVIDIA's library runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::unavailable("no NVIDIA driver was found (libcuda.so.1)", "install one, or run on the CPU"));
    }
    let (mut version, mut devices) = (0, 0);
    // SAFETY: the library is present, and every version has these calls.
    unsafe {
        match sys::cuInit(0) {
            CUresult::CUDA_ERROR_STUB_LIBRARY => {
                let remedy = "take its `stubs` folder off LD_LIBRARY_PATH, and install a driver";
                return Err(Error::unavailable("libcuda is the CUDA toolkit's stub", remedy));
            }
            CUresult::CUDA_ERROR_NO_DEVICE => {}
            CUresult::CUDA_SUCCESS => {
                cuda!(cuDriverGetVersion(&mut version))?;
                cuda!(cuDeviceGetCount(&mut devices))?;
            }
            status => {
                let cause = format!("the NVIDIA driver did not start ({status:?})");
                return Err(Error::unavailable(cause, "check that nvidia-smi works"));
            }
        }
    }
    if devices == 0 {
        let remedy = "check CUDA_VISIBLE_DEVICES, and that a container was given its GPUs";
        return Err(Error::unavailable("the NVIDIA driver sees no GPU", remedy));
    }
    if version < OLDEST_VERSION {
        let cause = format!("the NVIDIA driver supports only CUDA {}.{}", version / 1000, version % 1000 / 10);
        return Err(Error::unavailable(cause, "update it to 535 or later"));
    }
    Ok(Driver { version, devices: devices as usize })
});

pub(crate) fn device_count() -> Result<usize> {
    Ok(DRIVER.clone()?.devices)
}

/// The newest CUDA that the driver supports, as 1000 × major + 10 × minor.
pub(crate) fn version() -> Result<i32> {
    Ok(DRIVER.clone()?.version)
}

/// Whether it has `cuMemcpyBatchAsync_v2`.
pub(crate) fn batches_copies() -> bool {
    version().is_ok_and(|version| version >= 13_000)
}

pub(crate) fn gpu_location(ordinal: usize) -> sys::CUmemLocation {
    sys::CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: ordinal as i32 }
}

pub(crate) fn node_location(node: usize) -> sys::CUmemLocation {
    sys::CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, id: node as i32 }
}

pub(crate) fn host_location() -> sys::CUmemLocation {
    sys::CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST, id: 0 }
}
