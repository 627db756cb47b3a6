//! The other sources of deliveries: receivers and replays.

use std::collections::VecDeque;

use pyo3::prelude::*;
use tabletide_client as rust;

use crate::delivery::Delivery;
use crate::held::Slot;
use crate::wait::{duration, wait};

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Receiver {
    slot: Slot<rust::Receiver>,
    #[pyo3(get)]
    address: String,
    #[pyo3(get)]
    port: u16,
}

#[pymethods]
impl Receiver {
    #[new]
    fn new(py: Python, address: &str) -> PyResult<Self> {
        let receiver = wait(py, || rust::Receiver::bind(address))?;
        let (address, port) = (receiver.address().to_string(), receiver.port());
        Ok(Self { slot: Slot::new("receiver", receiver), address, port })
    }

    fn poll(&self, py: Python, timeout: Option<f64>) -> PyResult<Option<Delivery>> {
        Ok(self.slot.with(py, |it| it.poll(duration(timeout)))?.map(Delivery))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.slot.close(py)
    }
}

/// A replay, and the stretches of rows that it has merged and not yet given out.
#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Replay(Slot<(rust::Replay, VecDeque<rust::Delivery>)>);

impl From<rust::Replay> for Replay {
    fn from(replay: rust::Replay) -> Self {
        Self(Slot::new("replay", (replay, VecDeque::new())))
    }
}

#[pymethods]
impl Replay {
    fn poll(&self, py: Python, timeout: Option<f64>) -> PyResult<Option<Delivery>> {
        self.0.with(py, |(replay, merged)| {
            if merged.is_empty() {
                merged.extend(replay.poll(duration(timeout))?.iter().flat_map(|m| m.deliveries()));
            }
            Ok(merged.pop_front().map(Delivery))
        })
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.0.close(py)
    }
}
