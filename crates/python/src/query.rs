//! The result of a query, batch by batch.

use arrow_array::RecordBatch;
use pyo3::prelude::*;
use tabletide_client as rust;

use crate::arrow::Batch;
use crate::held::Slot;

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Query(Slot<rust::Query>);

impl From<rust::Query> for Query {
    fn from(query: rust::Query) -> Self {
        Self(Slot::new("query", query))
    }
}

#[pymethods]
impl Query {
    /// A batch with the result's columns and no rows.
    fn empty(&self, py: Python) -> PyResult<Batch> {
        self.0.with(py, |query| Ok(Batch(RecordBatch::new_empty(query.schema().clone()))))
    }

    fn next(&self, py: Python) -> PyResult<Option<Batch>> {
        Ok(self.0.with(py, |query| query.next().transpose())?.map(Batch))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.0.close(py)
    }
}
