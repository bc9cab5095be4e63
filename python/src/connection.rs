//! A session of SQL.

use crosslane::embed::{self, Source, sql::Statement};
use pyo3::prelude::*;

use crate::call::{InputError, ProcessLocal, call, parse_json};
use crate::rows::Rows;

#[pyclass(frozen, module = "crosslane._native")]
pub(crate) struct Connection(ProcessLocal<embed::Connection>);

#[pyclass(frozen, module = "crosslane._native")]
pub(crate) struct ResultLine(embed::ResultLine);

#[pymethods]
impl ResultLine {
    fn to_json(&self) -> String {
        self.0.to_json().to_string()
    }
}

/// A table's name, its rows unless the keys say where they are, and its keys as JSON.
type Given<'py> = (String, Option<Bound<'py, Rows>>, String);

fn source((name, rows, keys): Given) -> PyResult<Source> {
    Ok(Source { name, rows: rows.map(|rows| rows.get().inner().clone()), keys: parse_json(&keys)? })
}

#[pymethods]
impl Connection {
    #[new]
    fn new(py: Python, keys: &str) -> PyResult<Self> {
        let keys = parse_json(keys)?;
        call(py, |runtime, _| Ok(Self(embed::Connection::new(runtime, &keys)?.into())))
    }

    fn register(&self, py: Python, table: Given) -> PyResult<()> {
        let source = source(table)?;
        call(py, |_, _| self.0.register(&source))
    }

    /// Gives the rows of the last statement, and how it ran.
    fn sql(&self, py: Python, text: &str, locals: Vec<Given>) -> PyResult<(Rows, ResultLine)> {
        let (locals, mut last) = (locals.into_iter().map(source).collect::<PyResult<Vec<_>>>()?, None);
        // Each has a call of its own, so that trying one again repeats no other.
        for statement in call(py, |_, _| Ok(Statement::split(text)?))? {
            last = Some(call(py, |_, cancel| self.0.run(&statement, &locals, cancel))?);
        }
        let answer = last.ok_or_else(|| InputError::new_err("there is no statement to run"))?;
        Ok((Rows::new(answer.rows), ResultLine(answer.report)))
    }

    fn explain(&self, py: Python, text: &str, locals: Vec<Given>) -> PyResult<String> {
        let locals = locals.into_iter().map(source).collect::<PyResult<Vec<_>>>()?;
        call(py, |_, cancel| self.0.explain(&Statement::only(text)?, &locals, cancel))
    }
}
