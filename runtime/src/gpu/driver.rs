//! Finds the CUDA driver, and turns its status codes into errors.

use std::ffi::CStr;
use std::sync::LazyLock;

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUmemLocationType, CUresult};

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
    Err(Error::Cuda { call: call.to_owned(), cause, fault: is_fatal(status) })
}

/// Whether `cuda.h` says that the context cannot be used after this status.
fn is_fatal(status: CUresult) -> bool {
    use CUresult::*;
    matches!(
        status,
        CUDA_ERROR_CONTAINED
            | CUDA_ERROR_ILLEGAL_ADDRESS
            | CUDA_ERROR_LAUNCH_TIMEOUT
            | CUDA_ERROR_ASSERT
            | CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUDA_ERROR_MISALIGNED_ADDRESS
            | CUDA_ERROR_INVALID_ADDRESS_SPACE
            | CUDA_ERROR_INVALID_PC
            | CUDA_ERROR_LAUNCH_FAILED
            | CUDA_ERROR_TENSOR_MEMORY_LEAK
            | CUDA_ERROR_MPS_CLIENT_TERMINATED
            | CUDA_ERROR_EXTERNAL_DEVICE
    )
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

pub(crate) fn major_and_minor() -> Result<(u32, u32)> {
    version().map(|version| (version as u32 / 1000, version as u32 % 1000 / 10))
}

pub(crate) fn attribute(device: sys::CUdevice, name: sys::CUdevice_attribute) -> Result<usize> {
    let mut value = 0;
    // SAFETY: the caller has counted the devices, so the driver is loaded, and the pointer is to a local.
    unsafe { cuda!(cuDeviceGetAttribute(&mut value, name, device)) }?;
    Ok(value as usize)
}

/// A device's compute capability, such as 90 for `sm_90`.
pub(super) fn architecture(device: sys::CUdevice) -> Result<u32> {
    let major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    Ok((10 * major + attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32)
}

pub(super) fn newest_architecture() -> Result<u32> {
    (0..device_count()?).try_fold(0, |newest, device| Ok(architecture(device as i32)?.max(newest)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_statuses_that_end_a_context_are_fatal() {
        use CUresult::*;
        let fatal = [CUDA_ERROR_CONTAINED, CUDA_ERROR_TENSOR_MEMORY_LEAK, CUDA_ERROR_MPS_CLIENT_TERMINATED];
        assert!(fatal.into_iter().chain([CUDA_ERROR_EXTERNAL_DEVICE, CUDA_ERROR_ILLEGAL_ADDRESS]).all(is_fatal));
        assert!(![CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES].into_iter().any(is_fatal));
    }
}
