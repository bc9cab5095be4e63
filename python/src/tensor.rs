//! Another library's tensor, borrowed through DLPack for the length of a call.

use std::sync::{Arc, LazyLock};

use crosslane_operators::query::Type;
use crosslane_runtime::gpu::{Gpu, Grid, Source, Stream};
use crosslane_runtime::memory::Buffer;
use crosslane_runtime::{Result, require};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rayon::prelude::*;

use crate::array::{Place, Values};
use crate::call::{InputError, InputTypeError};
use crate::dlpack::{LEGACY_STREAM, Loan, VERSION, device};

/// It has one dimension, and may have any stride.
pub(crate) struct Tensor {
    /// What messages call it.
    pub(crate) name: String,
    pub(crate) data_type: Type,
    pub(crate) gpu: Option<usize>,
    loan: Arc<Loan>,
}

/// The elements of a contiguous tensor on the host.
struct HostBytes(Arc<Loan>, usize);

impl AsRef<[u8]> for HostBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the loan keeps so many bytes alive, and their owner must not write to them during a call.
        unsafe { std::slice::from_raw_parts(self.0.address as *const u8, self.1) }
    }
}

impl Tensor {
    pub(crate) fn borrow(name: &str, object: &Bound<PyAny>) -> PyResult<Self> {
        let (py, expected) = (object.py(), |what: String| InputTypeError::new_err(format!("`{name}` must {what}")));
        let Some(ask_device) = object.getattr_opt(intern!(py, "__dlpack_device__"))? else {
            let found = object.get_type().fully_qualified_name()?;
            return Err(expected(format!("be a NumPy array or a tensor with `__dlpack__`, not a `{found}`")));
        };
        // DLPack would hand over the values under a mask, too.
        if object.hasattr(intern!(py, "recordmask"))? {
            return Err(expected("be an array without a mask; fill or compress it".to_owned()));
        }
        let gpu = match ask_device.call0()?.extract::<(i32, usize)>()? {
            (device::CPU | device::CUDA_HOST, _) => None,
            (device::CUDA | device::CUDA_MANAGED, ordinal) => Some(ordinal),
            (other, _) => return Err(expected(format!("be on the CPU or a CUDA GPU, not on DLPack's device {other}"))),
        };
        let of_numbers = |found| expected(format!("hold integers, float32, float64 or bool{found}"));
        let loan = match ask_for_capsule(object, gpu.is_some()) {
            Err(refusal)
                if refusal.is_instance_of::<PyBufferError>(py) || refusal.is_instance_of::<PyTypeError>(py) =>
            {
                return Err(of_numbers(format!(" that DLPack can pass: {}", refusal.value(py))));
            }
            capsule => Loan::take(capsule?.cast()?)?,
        };
        let data_type = loan.data_type.column_type().ok_or_else(|| of_numbers(format!(", not {}", loan.data_type)))?;
        if loan.shape.len() != 1 {
            return Err(InputError::new_err(format!(
                "`{name}` must have one dimension, not the shape {:?}",
                loan.shape
            )));
        }
        Ok(Self { name: name.to_owned(), data_type, gpu, loan: Arc::new(loan) })
    }

    fn len(&self) -> usize {
        self.loan.shape[0] as usize
    }

    /// The name of its type in NumPy.
    pub(crate) fn dtype(&self) -> impl std::fmt::Display {
        self.loan.data_type
    }

    pub(crate) fn expect_beside(&self, other: &Self) -> PyResult<()> {
        let [here, there] = [self, other].map(|it| it.gpu.map_or("the CPU".to_owned(), |gpu| format!("GPU {gpu}")));
        let misplaced = || format!("`{}` must be on {here}, as `{}` is, and not on {there}", other.name, self.name);
        if self.gpu == other.gpu { Ok(()) } else { Err(InputTypeError::new_err(misplaced())) }
    }

    pub(crate) fn expect_as_long(&self, other: &Self) -> PyResult<()> {
        let (own, found) = (self.len(), other.len());
        let differs = || format!("`{}` must have {own} elements, as `{}` does, and not {found}", other.name, self.name);
        if own == found { Ok(()) } else { Err(InputError::new_err(differs())) }
    }

    /// Its elements side by side, in its own memory if they are so already.
    pub(crate) fn values(&self, place: &Place) -> Result<Values> {
        let (Loan { address, stride, .. }, width) = (&*self.loan, self.loan.data_type.bytes());
        if *stride != 1 || !address.is_multiple_of(width) || self.len() == 0 {
            return self.copied(place);
        }
        let bytes = match self.ready_gpu(place)? {
            None => Buffer::shared(HostBytes(self.loan.clone(), self.len() * width)),
            // SAFETY: the loan keeps the elements alive, their producer's work on them is done, and operators only read them.
            Some(gpu) => unsafe { Buffer::from_raw_device(gpu, *address as u64, self.len() * width) },
        };
        Ok(Values { data_type: self.data_type.clone(), bytes: bytes.keeping(self.loan.clone()) })
    }

    /// Its elements side by side, in memory of ours.
    pub(crate) fn copied(&self, place: &Place) -> Result<Values> {
        let width = self.loan.data_type.bytes();
        let mut bytes = place.runtime.buffer(self.len().saturating_mul(width), &place.placement)?;
        match (self.ready_gpu(place)?, width) {
            (Some(gpu), _) => self.compact_on_gpu(gpu, &mut bytes)?,
            (None, 1) => self.compact::<1>(bytes.as_mut_slice()?),
            (None, 2) => self.compact::<2>(bytes.as_mut_slice()?),
            (None, 4) => self.compact::<4>(bytes.as_mut_slice()?),
            (None, _) => self.compact::<8>(bytes.as_mut_slice()?),
        }
        Ok(Values { data_type: self.data_type.clone(), bytes })
    }

    /// Waits for the stream on which the producer has put its elements in place. Operators use streams of their own.
    fn ready_gpu<'a>(&self, place: &Place<'a>) -> Result<Option<&'a Gpu>> {
        let gpu = self.gpu.map(|ordinal| place.runtime.gpu(ordinal)).transpose()?;
        gpu.iter().try_for_each(|gpu| legacy_stream(gpu).wait())?;
        Ok(gpu)
    }

    fn compact<const WIDTH: usize>(&self, target: &mut [u8]) {
        const FEWEST_FOR_A_THREAD: usize = 1 << 16;
        let Loan { address, stride, .. } = *self.loan;
        let elements = target.as_chunks_mut::<WIDTH>().0.par_iter_mut().with_min_len(FEWEST_FOR_A_THREAD);
        elements.enumerate().for_each(|(index, element)| {
            // SAFETY: the loan keeps this element alive, and an array of bytes needs no alignment.
            *element = unsafe { *(address as *const [u8; WIDTH]).offset(index as isize * stride as isize) };
        });
    }

    fn compact_on_gpu(&self, gpu: &Gpu, target: &mut Buffer<u8>) -> Result<()> {
        const THREADS: usize = 256;
        static SOURCE: LazyLock<Source> = LazyLock::new(|| Source::new("compact.cu", include_str!("compact.cu")));
        let (Loan { address, stride, .. }, width) = (&*self.loan, self.loan.data_type.bytes());
        require!(address.is_multiple_of(width), "`{}` must be aligned for {}", self.name, self.dtype());
        let word = ["char", "short", "int", "long long"][width.ilog2() as usize];
        let (kernel, length) = (gpu.kernel(&SOURCE, &format!("compact<{word}>"))?, self.len() as i64);
        gpu.scope(|scope| {
            let (queue, target) = (scope.queue_on(&legacy_stream(gpu))?, scope.lend_mut(target).launchable()?);
            let grid = Grid::new(self.len().div_ceil(THREADS), THREADS);
            // SAFETY: the kernel reads only the tensor's elements, which the loan keeps alive, and writes as many.
            unsafe { queue.launch(&kernel, grid, &[&(*address as u64), stride, &length, &target]) }
        })
    }
}

fn legacy_stream(gpu: &Gpu) -> Stream {
    // SAFETY: every context has this stream, and it is the same on every thread.
    unsafe { Stream::from_raw(gpu, LEGACY_STREAM as _) }
}

/// The producer makes the legacy stream wait for its own. That is most often the same stream, and then costs nothing.
fn ask_for_capsule<'py>(object: &Bound<'py, PyAny>, is_on_gpu: bool) -> PyResult<Bound<'py, PyAny>> {
    let (py, options) = (object.py(), PyDict::new(object.py()));
    if is_on_gpu {
        options.set_item(intern!(py, "stream"), LEGACY_STREAM)?;
    }
    options.set_item(intern!(py, "max_version"), VERSION)?;
    match object.call_method(intern!(py, "__dlpack__"), (), Some(&options)) {
        // DLPack says to ask a producer from before its version 1 again.
        Err(refusal) if refusal.get_type(py).is(py.get_type::<PyTypeError>()) => {
            options.del_item("max_version")?;
            object.call_method("__dlpack__", (), Some(&options))
        }
        capsule => capsule,
    }
}
