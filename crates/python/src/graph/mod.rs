//! The update graph, its tables and their publishers.

mod listen;
mod publisher;
mod remote;
mod table;

use std::time::Instant;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tabletide_client::Result;
use tabletide_graph::{self as rust, GraphOptions, UpdateGraph};
use tabletide_model::error;

pub(crate) use self::listen::{Listener, Update};
pub(crate) use self::publisher::Publisher;
pub(crate) use self::remote::{Shared, Source};
pub(crate) use self::table::Table;
use crate::callback::call;
use crate::error::OrRaise;
use crate::held::Held;
use crate::wait::{duration, wait, wait_unless};

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Graph(Held<UpdateGraph>);

#[pymethods]
impl Graph {
    #[new]
    fn new(py: Python, manual: bool, interval: f64, pending_bytes: usize) -> PyResult<Self> {
        let options = GraphOptions { manual, interval: duration(Some(interval)), pending_bytes };
        UpdateGraph::new(options).map(|graph| Self(Held::new(graph))).or_raise(py)
    }

    fn step(&self, py: Python) -> PyResult<()> {
        wait(py, || self.0.get()?.step())
    }

    fn hold(&self, py: Python) -> PyResult<Hold> {
        wait(py, || self.0.get()?.hold()).map(|hold| Hold(Some(hold).into()))
    }

    fn stop(&self, py: Python, timeout: Option<f64>) -> PyResult<()> {
        let (began, timeout) = (Instant::now(), duration(timeout));
        wait_unless(py, &|| began.elapsed() > timeout, || self.0.get()?.stop())
    }
}

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Hold(Mutex<Option<rust::Hold>>);

#[pymethods]
impl Hold {
    fn release(&self) {
        self.0.lock().take();
    }
}

/// Calls Python from any thread, even one that is dropping a table while an exception is raised.
fn call_back(
    function: &Py<PyAny>,
    argument: impl FnOnce(Python) -> PyResult<Py<PyAny>>,
) -> Result<()> {
    let called = Python::try_attach(|py| {
        let pending = PyErr::take(py);
        let result = argument(py).and_then(|argument| call(function.bind(py), (argument,)));
        let result = result.map(drop).map_err(|raised| error!(Failed, "{raised}"));
        pending.into_iter().for_each(|pending| pending.restore(py));
        result
    });
    called.unwrap_or_else(|| Err(error!(Closed, "Python is exiting")))
}
