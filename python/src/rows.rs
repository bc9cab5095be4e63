//! A table's rows, from and to Arrow's PyCapsule interface and tensors.

use arrow_array::RecordBatchIterator;
use arrow_array::ffi::FFI_ArrowSchema;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use crosslane::embed::{self, sql};
use crosslane_operators::query::{Expression, Query, Table, Type};
use crosslane_runtime::Error;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::array::{Array, Place};
use crate::arrow::{self, SCHEMA, STREAM, no_table};
use crate::call::{InputError, ProcessLocal, call};
use crate::tensor::Tensor;

#[pyclass(frozen, module = "crosslane._native")]
pub(crate) struct Rows(ProcessLocal<sql::Rows>);

impl Rows {
    pub(crate) fn new(rows: sql::Rows) -> Self {
        Self(rows.into())
    }

    pub(crate) fn inner(&self) -> &sql::Rows {
        &self.0
    }
}

#[pymethods]
impl Rows {
    #[staticmethod]
    fn from_stream(capsule: &Bound<PyCapsule>) -> PyResult<Self> {
        arrow::read_stream(capsule).map(Self::new)
    }

    #[staticmethod]
    fn from_batch(schema: &Bound<PyCapsule>, array: &Bound<PyCapsule>) -> PyResult<Self> {
        arrow::read_batch(schema, array).map(Self::new)
    }

    /// Copies them, since a table's columns never change and a tensor's owner may write to it.
    #[staticmethod]
    fn from_tensors(py: Python, columns: Vec<(String, Bound<PyAny>)>) -> PyResult<Self> {
        let tensors =
            columns.iter().map(|(name, tensor)| Tensor::borrow(name, tensor)).collect::<PyResult<Vec<_>>>()?;
        let Some(first) = tensors.first() else { return Err(InputError::new_err("expected at least one column")) };
        tensors.iter().try_for_each(|tensor| first.expect_beside(tensor).and(first.expect_as_long(tensor)))?;
        call(py, |runtime, cancel| {
            let place = Place::new(runtime, first.gpu, cancel);
            let numbers = tensors.iter().map(|tensor| tensor.copied(&place)?.into_numbers(&tensor.name));
            let mut table = Table::zip(numbers.collect::<Result<Vec<_>, _>>()?)?;
            if tensors.iter().any(|tensor| tensor.data_type == Type::Boolean) {
                let typed = tensors.iter().enumerate().map(|(at, Tensor { name, data_type, .. })| {
                    (name.as_str(), Expression::column_at(at, name).cast(data_type.clone()))
                });
                table = place.run(Query::scan(&table).project(typed)?)?;
            }
            Ok(Self::new(sql::Rows::from_table(table)?))
        })
    }

    fn __len__(&self) -> usize {
        self.0.count() as usize
    }

    fn names(&self) -> Vec<String> {
        self.0.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    fn gpu(&self) -> Option<usize> {
        self.0.gpu()
    }

    fn column(&self, py: Python, name: &str) -> PyResult<Array> {
        call(py, |runtime, cancel| {
            let names = sql::names::Names::from_iter(self.0.schema().fields().iter().map(|it| it.name().as_str()));
            let column = self.0.select(&[names.find(name).map_err(Error::Invalid)?])?;
            let place = Place::new(runtime, self.0.gpu(), cancel);
            Ok(place.export(place.values(column.table()?)?)?)
        })
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        PyCapsule::new_with_value(py, FFI_ArrowSchema::try_from(&**self.0.schema()).map_err(no_table)?, SCHEMA)
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let batches = call(py, |_, _| Ok(self.0.batches()?))?;
        let reader = RecordBatchIterator::new(batches.into_iter().map(Ok), self.0.schema().clone());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), STREAM)
    }

    fn text(&self, py: Python, most_rows: usize) -> PyResult<String> {
        call(py, |_, _| embed::as_text(&self.0, most_rows))
    }

    fn html(&self, py: Python, most_rows: usize) -> PyResult<String> {
        call(py, |_, _| embed::as_html(&self.0, most_rows))
    }
}
