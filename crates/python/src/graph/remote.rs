//! The links between a graph and a server.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tabletide_client::Closer;
use tabletide_graph as rust;

use super::{Graph, Table, call_back};
use crate::client::Client;
use crate::error::exception;
use crate::held::{Held, Slot};
use crate::options;
use crate::wait::wait;

/// The subscription that feeds a table.
#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Source(Held<Closer>);

#[pymethods]
impl Source {
    #[staticmethod]
    fn open(
        py: Python,
        client: &Client,
        table: &str,
        options: options::Subscribe,
        graph: &Graph,
        blink: bool,
    ) -> PyResult<(Table, Self)> {
        let opened = client
            .0
            .share(py, |client| graph.0.get()?.subscribe(client, table, options.parse()?, blink));
        opened.map(|(table, closer)| (table.into(), Self(Held::new(closer))))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        wait(py, || self.0.get().map(Closer::stop))
    }
}

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Shared(Slot<rust::Shared>);

#[pymethods]
impl Shared {
    #[new]
    fn new(
        py: Python,
        client: &Client,
        table: &Table,
        name: &str,
        on_lost: Py<PyAny>,
    ) -> PyResult<Self> {
        let table = table.get(py)?;
        let on_lost =
            move |error: &_| _ = call_back(&on_lost, |py| exception(py, error).into_py_any(py));
        let shared = client.0.share(py, |client| table.share(client, name, on_lost))?;
        Ok(Self(Slot::new("shared table", shared)))
    }

    fn flush(&self, py: Python) -> PyResult<()> {
        self.0.with(py, |shared| shared.flush())
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.0.close(py)
    }
}
