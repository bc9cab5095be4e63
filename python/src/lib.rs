//! `crosslane._native`, the extension module under the Python package in `python/crosslane`.
//!
//! The package has the names that users see, with their docstrings. `_native.pyi` declares what this module gives it.

// Its tests are in Python, since a test program would have to link an interpreter.
#![cfg(not(test))]

mod array;
mod arrow;
mod call;
mod connection;
mod dlpack;
mod interrupt;
mod operators;
mod rows;
mod tensor;

/// The system's allocator would have the pages of a file's decoded columns faulted in again and again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use crosslane::embed;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::array::Array;
    use crate::call::{call, parse_json, raise};
    #[pymodule_export]
    use crate::connection::{Connection, ResultLine};
    #[pymodule_export]
    use crate::operators::{argsort, combine, group_by, join, partition, sort, unique};
    #[pymodule_export]
    use crate::rows::Rows;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn main(py: Python, program: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| embed::main_as(program, arguments))
    }

    #[pyfunction]
    fn add_nvrtc_folders(folders: Vec<PathBuf>) {
        crosslane_runtime::gpu::add_nvrtc_folders(folders);
    }

    #[pyfunction]
    fn trim(py: Python) -> PyResult<()> {
        call(py, |runtime, _| {
            runtime.trim();
            Ok(())
        })
    }

    #[pyfunction]
    fn experiment_file(keys: &str) -> PyResult<String> {
        embed::experiment_file(&parse_json(keys)?).map_err(raise)
    }

    #[pyfunction]
    fn results(py: Python, folder: PathBuf, title: &str) -> PyResult<(Rows, String)> {
        call(py, |_, _| Ok((Rows::new(embed::points(&folder)?), embed::page(&folder, title)?)))
    }
}
