//! The table publisher. An add that need not wait keeps the interpreter's lock.

use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use tabletide_client::arrow_array::RecordBatch;
use tabletide_client::{Result, Schema};
use tabletide_graph::{Prepared, PublisherOptions, TablePublisher, table_publisher};
use tabletide_model::batch::{Packer, RowBuilder};
use tabletide_model::error;

use super::{Graph, Table, call_back};
use crate::arrow::{Capsules, Chunks, Columns};
use crate::error::OrRaise;
use crate::held::Held;
use crate::wait::wait;
use crate::{options, row};

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Publisher(Held<TablePublisher>, Mutex<Option<Lists>>);

/// Kept from one add to the next, so that symbols keep their codes.
type Lists = (RowBuilder, Packer);

impl Publisher {
    fn new(publisher: TablePublisher) -> Self {
        Self(Held::new(publisher), Mutex::default())
    }

    /// The rows are copied, since the caller may go on to change a NumPy array behind them.
    fn add(&self, py: Python, batches: &[RecordBatch]) -> PyResult<()> {
        let publisher = self.get(py)?;
        if let [only] = batches
            && publisher.offer_few(only).or_raise(py)?
        {
            return Ok(());
        }
        self.send(py, &publisher.prepare(batches).and_then(Prepared::copied).or_raise(py)?)
    }

    fn get(&self, py: Python) -> PyResult<&TablePublisher> {
        self.0.get().or_raise(py)
    }

    fn send(&self, py: Python, rows: &Prepared) -> PyResult<()> {
        let publisher = self.get(py)?;
        if publisher.offer(rows).or_raise(py)? {
            Ok(())
        } else {
            wait(py, || publisher.add_prepared(rows))
        }
    }
}

#[pymethods]
impl Publisher {
    #[staticmethod]
    fn create(
        py: Python,
        name: &str,
        columns: options::Columns,
        on_flush: Option<Py<PyAny>>,
        on_shutdown: Option<Py<PyAny>>,
        graph: &Graph,
        chunk_size: usize,
    ) -> PyResult<(Table, Self)> {
        let schema = columns.parse().or_raise(py)?;
        let mut options = PublisherOptions::default().chunk_size(chunk_size);
        if let Some(on_flush) = on_flush {
            options = options.on_flush(move |publisher| {
                call_back(&on_flush, |py| Self::new(publisher.clone()).into_py_any(py))
            });
        }
        if let Some(on_shutdown) = on_shutdown {
            options = options.on_shutdown(move || _ = call_back(&on_shutdown, |py| Ok(py.None())));
        }
        let made = wait(py, || table_publisher(name, schema, options.graph(graph.0.get()?)));
        made.map(|(table, publisher)| (table.into(), Self::new(publisher)))
    }

    fn columns(&self, py: Python) -> PyResult<Columns> {
        Ok(Columns(self.get(py)?.schema().clone(), None))
    }

    fn add_table(&self, py: Python, table: &Table) -> PyResult<()> {
        self.send(py, &*table.prepared(py, self.get(py)?)?)
    }

    fn add_arrow(&self, py: Python, data: Vec<Capsules>) -> PyResult<()> {
        self.add(py, &Chunks::import(data)?.0)
    }

    /// Adds lists of built-in values that all fit, and otherwise returns false.
    fn add_lists(&self, py: Python, data: &Bound<PyDict>) -> PyResult<bool> {
        let (schema, kept) = (self.get(py)?.schema(), self.1.lock().take());
        let mut lists = kept.unwrap_or_else(|| (RowBuilder::new(schema, None), Packer::default()));
        let Some(Ok(rows)) = from_lists(data, schema, &mut lists) else { return Ok(false) };
        *self.1.lock() = Some(lists);
        self.add(py, &[rows]).map(|()| true)
    }

    fn is_alive(&self) -> bool {
        self.0.get().is_ok_and(TablePublisher::is_alive)
    }

    fn publish_failure(&self, py: Python, message: &str) -> PyResult<()> {
        self.get(py).map(|publisher| publisher.publish_failure(error!(Failed, "{message}")))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        wait(py, || self.0.get().map(TablePublisher::close))
    }
}

fn from_lists(
    data: &Bound<PyDict>,
    schema: &Schema,
    (rows, packer): &mut Lists,
) -> Option<Result<RecordBatch>> {
    let columns = schema.columns();
    let list = |name: &str| data.get_item(name).ok()??.cast_into_exact::<PyList>().ok();
    let lists = columns.iter().map(|column| list(&column.name)).collect::<Option<Vec<_>>>()?;
    let len = Some(lists[0].len()).filter(|&len| lists.iter().all(|list| list.len() == len))?;
    for nth in 0..len {
        let values =
            lists.iter().map(|list| list.get_item(nth).ok()).collect::<Option<Vec<_>>>()?;
        let cells = values.iter().zip(columns);
        let cells =
            cells.map(|(value, column)| row::plain(value.as_borrowed(), &column.column_type));
        rows.push(&cells.collect::<Option<Vec<_>>>()?, packer).ok()?;
    }
    Some(rows.finish(packer).and_then(|batch| batch.to_arrow(schema)))
}
