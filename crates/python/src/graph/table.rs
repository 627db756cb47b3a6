//! Tables and their operations.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tabletide_client::Result;
use tabletide_graph::{self as rust, Agg, Function, Prepared, Shape, TablePublisher};
use tabletide_model::error;

use super::Listener;
use crate::arrow::{Batch, Capsules, Chunks, Columns};
use crate::error::OrRaise;
use crate::held::Slot;
use crate::options;
use crate::wait::wait;

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Table {
    pub(super) table: Slot<rust::Table>,
    /// If its rows never change, what the last publisher that was given them made of them.
    prepared: Mutex<Option<Arc<Prepared>>>,
    #[pyo3(get)]
    is_blink: bool,
    #[pyo3(get)]
    is_refreshing: bool,
}

impl From<rust::Table> for Table {
    fn from(table: rust::Table) -> Self {
        let (is_blink, is_refreshing) = (table.shape() == Shape::Blink, table.graph().is_some());
        Self { table: Slot::new("table", table), prepared: None.into(), is_blink, is_refreshing }
    }
}

fn strs(texts: &[String]) -> Vec<&str> {
    texts.iter().map(String::as_str).collect()
}

/// A function's name, the column that it needs besides, and those that it is applied to.
fn agg((name, other, columns): (String, String, Vec<String>)) -> Result<Agg> {
    let function = match name.as_str() {
        "count" => return Ok(Agg::Count(other)),
        "sum" => Function::Sum,
        "avg" => Function::Avg,
        "min" => Function::Min,
        "max" => Function::Max,
        "first" => Function::First,
        "last" => Function::Last,
        "std" => Function::Std,
        "var" => Function::Var,
        "count_distinct" => Function::CountDistinct,
        "weighted_avg" => Function::WeightedAvg(other),
        _ => return Err(error!(Invalid, "there is no aggregate {name:?}")),
    };
    Ok(Agg::Of(function, columns))
}

impl Table {
    pub(super) fn prepared(
        &self,
        py: Python,
        publisher: &TablePublisher,
    ) -> PyResult<Arc<Prepared>> {
        if let Some(rows) = self.prepared.lock().clone().filter(|rows| publisher.has_prepared(rows))
        {
            return Ok(rows);
        }
        let rows = Arc::new(self.table.share(py, |table| publisher.prepare(&table.to_arrow()?))?);
        *self.prepared.lock() = (!self.is_refreshing).then(|| rows.clone());
        Ok(rows)
    }

    fn derive(
        &self,
        py: Python,
        make: impl FnOnce(&rust::Table) -> Result<rust::Table> + Send,
    ) -> PyResult<Self> {
        self.table.share(py, make).map(Self::from)
    }

    pub(super) fn get(&self, py: Python) -> PyResult<rust::Table> {
        self.table.share(py, |table| Ok(table.clone()))
    }
}

#[pymethods]
impl Table {
    #[new]
    fn new(py: Python, columns: Option<options::Columns>, data: Vec<Capsules>) -> PyResult<Self> {
        let rows = Chunks::import(data)?.join().or_raise(py)?;
        let table = match columns {
            Some(columns) => {
                columns.parse().and_then(|schema| rust::Table::with_schema(schema, &rows))
            }
            None => rust::Table::new(&rows),
        };
        table.map(Self::from).or_raise(py)
    }

    #[staticmethod]
    fn parse_columns(py: Python, columns: options::Columns) -> PyResult<Columns> {
        columns.parse().map(|schema| Columns(schema, None)).or_raise(py)
    }

    #[staticmethod]
    fn merge(py: Python, tables: Vec<PyRef<Self>>) -> PyResult<Self> {
        let tables = tables.iter().map(|table| table.get(py)).collect::<PyResult<Vec<_>>>()?;
        wait(py, || rust::Table::merge(&tables.iter().collect::<Vec<_>>())).map(Self::from)
    }

    fn columns(&self, py: Python) -> PyResult<Columns> {
        self.table.share(py, |table| Ok(Columns(table.schema().clone(), None)))
    }

    fn size(&self, py: Python) -> PyResult<usize> {
        self.table.share(py, |table| Ok(table.size()))
    }

    fn failure(&self, py: Python) -> PyResult<Option<String>> {
        self.table.share(py, |table| Ok(table.failure().map(|error| error.message().into())))
    }

    fn batches(&self, py: Python, latest: bool) -> PyResult<Vec<Batch>> {
        let batches =
            self.table.share(py, if latest { rust::Table::latest } else { rust::Table::to_arrow });
        Ok(batches?.into_iter().map(Batch).collect())
    }

    fn filter(&self, py: Python, condition: &str) -> PyResult<Self> {
        self.derive(py, |table| table.filter(condition))
    }

    fn update(&self, py: Python, formulas: Vec<String>) -> PyResult<Self> {
        self.derive(py, |table| table.update(&strs(&formulas)))
    }

    fn view(&self, py: Python, formulas: Vec<String>) -> PyResult<Self> {
        self.derive(py, |table| table.view(&strs(&formulas)))
    }

    fn select_distinct(&self, py: Python, formulas: Vec<String>) -> PyResult<Self> {
        self.derive(py, |table| table.select_distinct(&strs(&formulas)))
    }

    fn sort(&self, py: Python, by: Vec<(String, bool)>) -> PyResult<Self> {
        let by: Vec<_> = by.iter().map(|(name, descending)| (name.as_str(), *descending)).collect();
        self.derive(py, |table| table.sort(&by))
    }

    fn head_by(&self, py: Python, count: usize, by: Vec<String>) -> PyResult<Self> {
        self.derive(py, |table| table.head_by(count, &strs(&by)))
    }

    fn tail_by(&self, py: Python, count: usize, by: Vec<String>) -> PyResult<Self> {
        self.derive(py, |table| table.tail_by(count, &strs(&by)))
    }

    fn ring(&self, py: Python, capacity: usize, initialize: bool) -> PyResult<Self> {
        self.derive(py, |table| table.ring(capacity, initialize))
    }

    fn to_append_only(&self, py: Python) -> PyResult<Self> {
        self.derive(py, rust::Table::to_append_only)
    }

    fn remove_blink(&self, py: Python) -> PyResult<Self> {
        self.derive(py, rust::Table::remove_blink)
    }

    fn agg_by(
        &self,
        py: Python,
        aggs: Vec<(String, String, Vec<String>)>,
        by: Vec<String>,
        preserve_empty: bool,
    ) -> PyResult<Self> {
        let aggs = aggs.into_iter().map(agg).collect::<Result<Vec<_>>>().or_raise(py)?;
        self.derive(py, |table| table.agg_by(&aggs, &strs(&by), preserve_empty))
    }

    fn join(
        &self,
        py: Python,
        right: &Self,
        on: Vec<String>,
        joins: Vec<String>,
        as_of: bool,
    ) -> PyResult<Self> {
        let (right, join) =
            (right.get(py)?, if as_of { rust::Table::aj } else { rust::Table::natural_join });
        self.derive(py, |table| join(table, &right, &strs(&on), &strs(&joins)))
    }

    fn listen(
        &self,
        py: Python,
        on_update: Py<PyAny>,
        on_error: Py<PyAny>,
        replay: bool,
    ) -> PyResult<Listener> {
        self.table.share(py, |table| Listener::start(table, on_update, on_error, replay))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.prepared.lock().take();
        // Another thread may be in the middle of cloning it, and must not save its listeners.
        let table = self.get(py).ok();
        self.table.close_with(py, |_| {
            table.into_iter().for_each(rust::Table::close);
            Ok(())
        })
    }
}
