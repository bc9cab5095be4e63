//! Plain arrays of numbers on the host or on a GPU: as operators take and give them, and as other libraries get them.

use std::sync::Arc;

use crosslane_operators::query::{Column, Expression, Query, Table, Type, column};
use crosslane_runtime::gpu::Gpu;
use crosslane_runtime::memory::{Buffer, Placement};
use crosslane_runtime::schedule::{Cancel, Devices, Execution};
use crosslane_runtime::{Result, Runtime};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::call::{GivesWay, ProcessLocal, call};
use crate::dlpack::{DataType, Loan, VERSION, device};

/// Numbers side by side. A truth value takes a byte.
pub(crate) struct Values {
    pub(crate) data_type: Type,
    pub(crate) bytes: Buffer<u8>,
}

/// Where a call's tensors are, and so where it runs and leaves its results.
pub(crate) struct Place<'a> {
    pub(crate) runtime: &'a Runtime,
    pub(crate) execution: Execution,
    pub(crate) placement: Placement,
    gpu: Option<usize>,
}

impl Values {
    /// The same bytes as another type of that width.
    pub(crate) fn taken_as(self, data_type: Type) -> Self {
        Self { data_type, ..self }
    }

    /// A table of one column, which has truth values as the numbers 0 and 1.
    pub(crate) fn into_numbers(self, name: &str) -> Result<Table> {
        let data_type = if self.data_type == Type::Boolean { Type::UInt8 } else { self.data_type };
        Table::new([(name, Column::from_buffer(data_type, self.bytes)?)])
    }
}

impl<'a> Place<'a> {
    /// Tensors on a GPU stay there. Those on the host may use the whole machine.
    pub(crate) fn new(runtime: &'a Runtime, gpu: Option<usize>, cancel: &Cancel) -> Self {
        let (execution, placement) = match gpu {
            Some(ordinal) => (Execution::on(Devices::Gpu).gpus([ordinal]), Placement::device(ordinal)),
            None => (Execution::default(), Placement::pageable()),
        };
        Self { runtime, execution: execution.cancel_with(cancel.clone()), placement, gpu }
    }

    pub(crate) fn run(&self, query: Query) -> Result<Table> {
        Ok(query.result_memory(self.placement.clone()).run(self.runtime, &self.execution)?.value)
    }

    /// Those of a table's one column.
    pub(crate) fn values(&self, table: Table) -> Result<Values> {
        let data_type = table.fields()[0].data_type().clone();
        Ok(Values { data_type, bytes: table.into_buffer(self.runtime, &self.execution, &self.placement)? })
    }

    /// A function of each value.
    pub(crate) fn map(&self, values: Values, function: impl FnOnce(Expression) -> Expression) -> Result<Values> {
        self.values(self.run(Query::scan(&values.into_numbers("x")?).project([("x", function(column("x")))])?)?)
    }

    /// It is an error if the type does not hold a value.
    pub(crate) fn cast(&self, values: Values, to: &Type) -> Result<Values> {
        if values.data_type == *to { Ok(values) } else { self.map(values, |value| value.cast(to.clone())) }
    }

    pub(crate) fn export(&self, values: Values) -> Result<Array> {
        let gpu = self.gpu.map(|ordinal| self.runtime.gpu(ordinal).cloned()).transpose()?;
        Ok(Array(Arc::new(Exported { values, gpu, _afterwards: GivesWay }.into())))
    }
}

struct Exported {
    values: Values,
    gpu: Option<Gpu>,
    _afterwards: GivesWay,
}

impl Drop for Exported {
    /// A consumer may let go of a tensor while its kernels are still queued, on streams that we do not know.
    fn drop(&mut self) {
        self.gpu.iter().for_each(|gpu| _ = gpu.wait());
    }
}

/// An array of one dimension, on the host or on a GPU, that any library can take with its `from_dlpack`.
#[pyclass(frozen, module = "crosslane")]
pub(crate) struct Array(Arc<ProcessLocal<Exported>>);

impl Array {
    fn data_type(&self) -> DataType {
        DataType::of(&self.0.values.data_type)
    }

    fn gpu(&self) -> Option<usize> {
        self.0.gpu.as_ref().map(Gpu::ordinal)
    }

    fn copied(&self, py: Python, gpu: Option<usize>) -> PyResult<Self> {
        call(py, |runtime, cancel| {
            let (place, Values { data_type, bytes: own }) = (Place::new(runtime, gpu, cancel), &self.0.values);
            let mut bytes = runtime.buffer(own.len(), &place.placement)?;
            // An earlier consumer may be writing to it.
            self.0.gpu.iter().try_for_each(Gpu::wait)?;
            bytes.write(0, own)?;
            Ok(place.export(Values { data_type: data_type.clone(), bytes })?)
        })
    }
}

#[pymethods]
impl Array {
    /// The name of its type, such as "int64".
    #[getter]
    fn dtype(&self) -> String {
        self.data_type().to_string()
    }

    fn __len__(&self) -> usize {
        self.0.values.bytes.len() / self.data_type().bytes()
    }

    fn __repr__(&self) -> String {
        let place = self.gpu().map_or("the CPU".to_owned(), |gpu| format!("GPU {gpu}"));
        format!("<crosslane.Array of {} {} on {place}>", self.__len__(), self.data_type())
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        self.gpu().map_or((device::CPU, 0), |gpu| (device::CUDA, gpu as i32))
    }

    /// The elements are in place already, so no stream of the consumer's has anything to wait for.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        #[expect(unused_variables, reason = "it is a keyword of the protocol")] stream: Option<Bound<PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let array = match (dl_device.filter(|&wanted| wanted != self.__dlpack_device__()), copy) {
            (None, Some(true)) => self.copied(py, self.gpu())?,
            (None, _) => Self(self.0.clone()),
            (Some(_), Some(false)) => return Err(PyBufferError::new_err("that device would take a copy")),
            (Some((device::CPU, _)), _) => self.copied(py, None)?,
            (Some((device::CUDA, gpu)), _) => self.copied(py, Some(gpu as usize))?,
            (Some(_), _) => return Err(PyBufferError::new_err("expected the CPU or a CUDA GPU")),
        };
        let loan = Loan {
            address: array.0.values.bytes.address(),
            device: array.__dlpack_device__().into(),
            data_type: array.data_type(),
            shape: vec![array.__len__() as i64],
            stride: 1,
            owner: Box::new(array.0),
        };
        loan.give(py, max_version.is_some_and(|version| version >= VERSION))
    }

    /// Lets `numpy.asarray` take it. One on a GPU is copied to the host.
    #[pyo3(signature = (*arguments, **options))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        arguments: &Bound<'py, PyTuple>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let on_host = if self.gpu().is_some() { self.copied(py, None)? } else { Self(self.0.clone()) };
        py.import("numpy")?.call_method1("from_dlpack", (on_host,))?.call_method("__array__", arguments, options)
    }
}
