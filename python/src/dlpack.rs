//! DLPack's structs, and the capsules in which they pass between libraries. The layouts are those of its version 1.

use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null_mut};

use crosslane_operators::query::Type;
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

pub(crate) const VERSION: (u32, u32) = (1, 0);

/// The numbers of the kinds of device.
pub(crate) mod device {
    pub(crate) const CPU: i32 = 1;
    pub(crate) const CUDA: i32 = 2;
    pub(crate) const CUDA_HOST: i32 = 3;
    pub(crate) const CUDA_MANAGED: i32 = 13;
}

/// The number of CUDA's legacy default stream, in DLPack and as a `CUstream`.
pub(crate) const LEGACY_STREAM: usize = 1;

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

const KINDS: [&str; 7] = ["int", "uint", "float", "handle", "bfloat", "complex", "bool"];

/// Each type that Crosslane takes, with its code and its bits.
const TYPES: [(Type, u8, u8); 11] = [
    (Type::Int8, 0, 8),
    (Type::Int16, 0, 16),
    (Type::Int32, 0, 32),
    (Type::Int64, 0, 64),
    (Type::UInt8, 1, 8),
    (Type::UInt16, 1, 16),
    (Type::UInt32, 1, 32),
    (Type::UInt64, 1, 64),
    (Type::Float32, 2, 32),
    (Type::Float64, 2, 64),
    (Type::Boolean, 6, 8),
];

impl DataType {
    /// # Panics
    /// If it is no integer, float or truth value.
    pub(crate) fn of(data_type: &Type) -> Self {
        let (_, code, bits) = TYPES.into_iter().find(|(own, ..)| own == data_type).expect("an array holds numbers");
        Self { code, bits, lanes: 1 }
    }

    pub(crate) fn column_type(self) -> Option<Type> {
        TYPES.into_iter().map(|(own, ..)| own).find(|own| Self::of(own) == self)
    }

    pub(crate) fn bytes(self) -> usize {
        usize::from(self.bits / 8)
    }
}

impl std::fmt::Display for DataType {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (KINDS.get(usize::from(self.code)), self.lanes) {
            (Some(&"bool"), 1) => formatter.write_str("bool"),
            (Some(kind), 1) => write!(formatter, "{kind}{}", self.bits),
            _ => write!(formatter, "DLPack's type {} of {} × {} bits", self.code, self.lanes, self.bits),
        }
    }
}

/// `DLTensor`.
#[repr(C)]
struct Header {
    data: *mut c_void,
    device: [i32; 2],
    dimensions: i32,
    data_type: DataType,
    shape: *const i64,
    /// They count elements. Null stands for those of a contiguous tensor.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`, which libraries from before version 1 have.
#[repr(C)]
struct Legacy {
    header: Header,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    header: Header,
}

trait Managed: Sized + 'static {
    /// The names of its capsule, before and after a consumer has taken it.
    const NAMES: [&'static CStr; 2];

    fn new(header: Header, deleter: unsafe extern "C" fn(*mut Self)) -> Self;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
    /// Another major version may have another layout.
    fn header(&self) -> Option<&Header>;
}

impl Managed for Legacy {
    const NAMES: [&'static CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(header: Header, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { header, context: null_mut(), deleter: Some(deleter) }
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn header(&self) -> Option<&Header> {
        Some(&self.header)
    }
}

impl Managed for Versioned {
    const NAMES: [&'static CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(header: Header, deleter: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { version: VERSION.into(), context: null_mut(), deleter: Some(deleter), flags: 0, header }
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }

    fn header(&self) -> Option<&Header> {
        (self.version[0] == VERSION.0).then_some(&self.header)
    }
}

/// A tensor's memory, and what keeps that alive.
pub(crate) struct Loan {
    pub(crate) address: usize,
    /// Its kind and its number.
    pub(crate) device: [i32; 2],
    pub(crate) data_type: DataType,
    pub(crate) shape: Vec<i64>,
    /// That of its last dimension, in elements.
    pub(crate) stride: i64,
    #[expect(dead_code, reason = "held for its `Drop`")]
    pub(crate) owner: Box<dyn Send + Sync>,
}

/// Gives a managed tensor back to its producer when it is dropped.
struct Taken<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets any thread call a deleter, and nothing writes to the struct.
unsafe impl<M: Managed> Send for Taken<M> {}
// SAFETY: as above.
unsafe impl<M: Managed> Sync for Taken<M> {}

impl<M: Managed> Drop for Taken<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours, and this is its last use.
        unsafe { self.0.as_ref().deleter().inspect(|delete| delete(self.0.as_ptr())) };
    }
}

/// A managed tensor of ours. The struct comes first, so that a pointer to it is one to the whole.
#[repr(C)]
struct Given<M> {
    managed: M,
    loan: Box<Loan>,
}

impl Loan {
    /// Takes the tensor out of what `__dlpack__` gave.
    pub(crate) fn take(capsule: &Bound<PyCapsule>) -> PyResult<Self> {
        match capsule.is_valid_checked(Some(Versioned::NAMES[0])) {
            true => Self::take_as::<Versioned>(capsule),
            false => Self::take_as::<Legacy>(capsule),
        }
    }

    fn take_as<M: Managed>(capsule: &Bound<PyCapsule>) -> PyResult<Self> {
        let managed = capsule.pointer_checked(Some(M::NAMES[0]))?.cast::<M>();
        // SAFETY: a capsule of that name holds such a struct, with a size and perhaps a stride for each dimension. Its new
        // name, which is static, tells the capsule that the struct is now ours.
        unsafe {
            ffi::PyCapsule_SetName(capsule.as_ptr(), M::NAMES[1].as_ptr());
            let owner = Box::new(Taken(managed));
            let header = managed.as_ref().header().ok_or_else(|| PyBufferError::new_err("expected DLPack 1"))?;
            let shape = Vec::from_iter((0..header.dimensions as usize).map(|at| *header.shape.add(at)));
            let last = shape.len().checked_sub(1).filter(|_| !header.strides.is_null());
            let stride = last.map_or(1, |last| *header.strides.add(last));
            let address = header.data as usize + header.byte_offset as usize;
            Ok(Self { address, device: header.device, data_type: header.data_type, shape, stride, owner })
        }
    }

    /// What `__dlpack__` gives for a tensor of one dimension.
    pub(crate) fn give(self, py: Python<'_>, is_versioned: bool) -> PyResult<Bound<'_, PyCapsule>> {
        if is_versioned { self.give_as::<Versioned>(py) } else { self.give_as::<Legacy>(py) }
    }

    fn give_as<M: Managed>(self, py: Python<'_>) -> PyResult<Bound<'_, PyCapsule>> {
        unsafe extern "C" fn delete<M>(managed: *mut M) {
            // SAFETY: the pointer came from such a box, and a consumer deletes it once.
            drop(unsafe { Box::from_raw(managed.cast::<Given<M>>()) });
        }
        unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut ffi::PyObject) {
            // SAFETY: Python passes a live capsule, which still owns the tensor if it has its first name.
            unsafe {
                if ffi::PyCapsule_IsValid(capsule, M::NAMES[0].as_ptr()) != 0 {
                    delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAMES[0].as_ptr()).cast());
                }
            }
        }
        let loan = Box::new(self);
        let header = Header {
            data: if loan.shape == [0] { null_mut() } else { loan.address as *mut c_void },
            device: loan.device,
            dimensions: 1,
            data_type: loan.data_type,
            shape: loan.shape.as_ptr(),
            strides: &raw const loan.stride,
            byte_offset: 0,
        };
        let given = NonNull::from(Box::leak(Box::new(Given { managed: M::new(header, delete::<M>), loan })));
        // SAFETY: the struct lives until the capsule or its consumer deletes it, which any thread may do.
        unsafe {
            PyCapsule::new_with_pointer_and_destructor(py, given.cast(), M::NAMES[0], Some(delete_unless_taken::<M>))
        }
    }
}
