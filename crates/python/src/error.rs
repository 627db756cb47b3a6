//! The client's errors as the package's exceptions.

use std::ops::Range;

use pyo3::prelude::*;
use pyo3::types::PyRange;
use tabletide_client::{Error, Outcome, Result};

pub(crate) fn range(py: Python, range: Range<u64>) -> PyResult<Bound<PyAny>> {
    py.get_type::<PyRange>().call1((range.start, range.end))
}

pub(crate) fn optional_range(py: Python, of: Option<Range<u64>>) -> PyResult<Option<Bound<PyAny>>> {
    of.map(|of| range(py, of)).transpose()
}

#[cold]
pub(crate) fn exception(py: Python, error: &Error) -> PyErr {
    let outcome = error.outcome().map(|outcome| match outcome {
        Outcome::NotWritten => "not_written",
        Outcome::Unknown => "unknown",
    });
    let make = || {
        let (offsets, rows) =
            (optional_range(py, error.offsets())?, optional_range(py, error.rows())?);
        let leader = error.leader().map(ToString::to_string);
        let details = (error.to_string(), error.code().name(), outcome, offsets, rows, leader);
        py.import("tabletide._errors")?.call_method1("from_native", details)
    };
    make().map_or_else(|failure| failure, PyErr::from_value)
}

/// For an error that comes before any row has been sent.
pub(crate) fn not_written(error: Error) -> Error {
    error.with_outcome(Outcome::NotWritten)
}

pub(crate) trait OrRaise<T> {
    fn or_raise(self, py: Python) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T> {
    #[inline]
    fn or_raise(self, py: Python) -> PyResult<T> {
        self.map_err(|error| exception(py, &error))
    }
}
