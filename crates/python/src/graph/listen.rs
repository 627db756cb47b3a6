//! Listeners, and the updates that they are given.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tabletide_client::Result;
use tabletide_graph as rust;

use super::call_back;
use crate::arrow::Batch;
use crate::error::{OrRaise, exception};
use crate::held::Held;
use crate::wait::wait;

/// It keeps the interpreter's lock, since a busy publisher would be slow to give that back.
#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Update(rust::Update);

#[pymethods]
impl Update {
    fn added(&self, py: Python) -> PyResult<Batch> {
        self.0.added().map(Batch).or_raise(py)
    }

    fn removed(&self, py: Python) -> PyResult<Batch> {
        self.0.removed().map(Batch).or_raise(py)
    }

    fn modified(&self, py: Python) -> PyResult<Batch> {
        self.0.modified().map(Batch).or_raise(py)
    }

    fn modified_before(&self, py: Python) -> PyResult<Batch> {
        self.0.modified_before().map(Batch).or_raise(py)
    }

    fn is_replay(&self) -> bool {
        self.0.is_replay()
    }
}

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Listener(Held<rust::Listener>);

impl Listener {
    pub(super) fn start(
        table: &rust::Table,
        on_update: Py<PyAny>,
        on_error: Py<PyAny>,
        replay: bool,
    ) -> Result<Self> {
        let listener = table.listen(
            move |update| call_back(&on_update, |py| Update(update.clone()).into_py_any(py)),
            move |error| _ = call_back(&on_error, |py| exception(py, error).into_py_any(py)),
            replay,
        );
        listener.map(|listener| Self(Held::new(listener)))
    }
}

#[pymethods]
impl Listener {
    fn stop(&self, py: Python) -> PyResult<()> {
        wait(py, || self.0.get().map(rust::Listener::stop))
    }

    fn is_listening(&self) -> bool {
        self.0.get().is_ok_and(rust::Listener::is_listening)
    }
}
