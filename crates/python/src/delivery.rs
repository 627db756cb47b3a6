//! A delivery, whose parts become Python objects only when they are asked for.

use arrow_array::RecordBatch;
use pyo3::prelude::*;
use pyo3::types::PyList;
use tabletide_client::{self as rust, Nanos, Offsets};

use crate::arrow::Batch;
use crate::error::range;

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Delivery(pub(crate) rust::Delivery);

#[pymethods]
impl Delivery {
    fn subject(&self) -> &str {
        self.0.subject.as_str()
    }

    /// A batch whose one column has each row's subject.
    fn subjects(&self) -> Option<Batch> {
        RecordBatch::try_from_iter([("subject", self.0.subjects.clone()?)]).ok().map(Batch)
    }

    fn action(&self) -> Option<&str> {
        self.0.action.as_deref()
    }

    fn rows(&self) -> usize {
        self.0.rows()
    }

    fn data(&self) -> Batch {
        Batch(self.0.data.clone())
    }

    fn offsets<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match &self.0.offsets {
            Offsets::Range(offsets) => range(py, offsets.clone()),
            Offsets::Each(offsets) => Ok(PyList::new(py, offsets.iter())?.into_any()),
            Offsets::None => Ok(py.None().into_bound(py)),
        }
    }

    fn times(&self) -> Option<&[Nanos]> {
        self.0.times.as_deref()
    }

    fn kind(&self) -> &'static str {
        self.0.kind.name()
    }

    fn ids(&self) -> Option<&[u64]> {
        self.0.ids.as_deref()
    }

    fn starts_again(&self) -> bool {
        self.0.starts_again
    }

    fn ends_cycle(&self) -> bool {
        self.0.ends_cycle
    }

    fn caught_up(&self) -> bool {
        self.0.caught_up
    }

    fn attempt(&self) -> u32 {
        self.0.attempt
    }

    fn ack(&self) {
        self.0.ack();
    }

    fn nack(&self) {
        self.0.nack();
    }
}
