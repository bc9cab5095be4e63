//! Takes batches out of the capsules of Arrow's PyCapsule interface.

use std::ffi::{CStr, c_int};
use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{Array, RecordBatch, RecordBatchOptions, StructArray};
use arrow_schema::{DataType, Schema, SchemaRef};
use crosslane::embed::sql::Rows;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::call::{ExecutionError, InputTypeError};

pub(crate) const STREAM: &CStr = c"arrow_array_stream";
pub(crate) const SCHEMA: &CStr = c"arrow_schema";
const ARRAY: &CStr = c"arrow_array";

pub(crate) fn no_table(cause: impl std::fmt::Display) -> PyErr {
    InputTypeError::new_err(format!("expected a table with columns of Arrow's types: {cause}"))
}

/// Reads all of it, which may run another engine's query or Python code.
pub(crate) fn read_stream(capsule: &Bound<PyCapsule>) -> PyResult<Rows> {
    let (py, stream) = (capsule.py(), capsule.pointer_checked(Some(STREAM))?.cast());
    // SAFETY: a capsule of this name holds a stream, which its consumer is to move out.
    let mut stream = unsafe { FFI_ArrowArrayStream::from_raw(stream.as_ptr()) };
    let (get_schema, get_next) = stream.get_schema.zip(stream.get_next).ok_or_else(|| no_table("it has been read"))?;
    let (mut described, mut batches) = (FFI_ArrowSchema::empty(), Vec::new());
    // SAFETY: the function is the stream's own.
    let status = unsafe { get_schema(&mut stream, &mut described) };
    check(status, &mut stream)?;
    let schema = columns(&described)?;
    loop {
        let mut array = FFI_ArrowArray::empty();
        // SAFETY: the function is the stream's own.
        let status = py.detach(|| unsafe { get_next(&mut stream, &mut array) });
        py.check_signals()?;
        check(status, &mut stream)?;
        if array.is_released() {
            return Ok(Rows::from_batches(schema, batches));
        }
        // SAFETY: every array of a stream has its schema.
        batches.push(unsafe { batch(array, &described, &schema) }?);
    }
}

pub(crate) fn read_batch(described: &Bound<PyCapsule>, array: &Bound<PyCapsule>) -> PyResult<Rows> {
    let (described, array) = (described.pointer_checked(Some(SCHEMA))?, array.pointer_checked(Some(ARRAY))?);
    // SAFETY: capsules of these names hold a schema, and an array of it which its consumer is to move out.
    unsafe {
        let (described, array) = (described.cast().as_ref(), FFI_ArrowArray::from_raw(array.cast().as_ptr()));
        let schema = columns(described)?;
        Ok(Rows::from_batches(schema.clone(), vec![batch(array, described, &schema)?]))
    }
}

fn check(status: c_int, stream: &mut FFI_ArrowArrayStream) -> PyResult<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: after a failure, the stream's own function gives null or a string that lasts until its next call.
    let cause = unsafe {
        let text = stream.get_last_error.map(|get| get(stream)).filter(|text| !text.is_null());
        text.map_or_else(|| format!("error {status}"), |text| CStr::from_ptr(text).to_string_lossy().into_owned())
    };
    Err(ExecutionError::new_err(format!("cannot read the table: {cause}")))
}

fn columns(described: &FFI_ArrowSchema) -> PyResult<SchemaRef> {
    match DataType::try_from(described).map_err(no_table)? {
        DataType::Struct(fields) => Ok(Arc::new(Schema::new(fields))),
        other => Err(no_table(format_args!("this is one column of {other}"))),
    }
}

/// # Safety
/// The array must be live, and as it is described.
unsafe fn batch(mut array: FFI_ArrowArray, described: &FFI_ArrowSchema, schema: &SchemaRef) -> PyResult<RecordBatch> {
    // SAFETY: passed on to the caller.
    let rows = unsafe {
        drop_buffers_of_nulls(&mut array, described);
        StructArray::from(from_ffi(array, described).map_err(no_table)?)
    };
    if rows.null_count() > 0 {
        return Err(no_table("some of its rows are null as a whole"));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    RecordBatch::try_new_with_options(schema.clone(), rows.into_parts().1, &options).map_err(no_table)
}

/// Polars gives a column of the type Null an empty place for a buffer, which arrow-rs refuses.
///
/// # Safety
/// As for [`batch`].
unsafe fn drop_buffers_of_nulls(array: &mut FFI_ArrowArray, described: &FFI_ArrowSchema) {
    if described.format() == "n" {
        array.n_buffers = 0;
    }
    for (index, child) in described.children().enumerate().take(array.num_children()) {
        // SAFETY: the array has so many children.
        unsafe { drop_buffers_of_nulls(&mut **array.children.add(index), child) };
    }
}
