//! A subscription, which is polled or runs a handler.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tabletide_client::{self as rust, Closer, Handler, Offset, Patterns, Schema};

use crate::arrow::Columns;
use crate::callback::call;
use crate::delivery::Delivery;
use crate::error::{optional_range, range};
use crate::held::{Held, Slot};
use crate::wait::{duration, wait};

#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Subscription {
    slot: Slot<rust::Subscription>,
    closer: Held<Closer>,
    patterns: Held<Patterns>,
    schema: Schema,
    skipped: Option<std::ops::Range<Offset>>,
    #[pyo3(get)]
    topic: String,
    #[pyo3(get)]
    start_offset: Offset,
    #[pyo3(get)]
    by_pattern: bool,
}

impl From<rust::Subscription> for Subscription {
    fn from(mut subscription: rust::Subscription) -> Self {
        subscription.on_command(|line, done| {
            Python::try_attach(|py| log_command(py, line, done.err()).ok());
        });
        Self {
            patterns: Held::new(subscription.patterns()),
            by_pattern: subscription.is_by_pattern(),
            closer: Held::new(subscription.closer()),
            schema: subscription.schema().clone(),
            skipped: subscription.skipped(),
            topic: subscription.topic().into(),
            start_offset: subscription.start_offset(),
            slot: Slot::new("subscription", subscription),
        }
    }
}

fn log_command(py: Python, line: &str, refusal: Option<rust::Error>) -> PyResult<()> {
    let log = py.import("tabletide._subscription")?.getattr("log_command")?;
    call(&log, (line, refusal.map(|error| error.to_string()))).map(drop)
}

/// Keeps the exception of a handler's function, and stops the subscription.
#[derive(Clone)]
struct Raised(Arc<Mutex<Option<PyErr>>>, Closer);

impl Raised {
    fn catch(&self, function: impl FnOnce(Python) -> PyResult<()>) -> Result<(), &'static str> {
        let called = Python::try_attach(|py| function(py).map_err(|e| *self.0.lock() = Some(e)));
        called.and_then(Result::ok).ok_or_else(|| {
            self.1.stop();
            "it raised an exception"
        })
    }
}

#[pymethods]
impl Subscription {
    fn columns(&self) -> Columns {
        Columns(self.schema.clone(), None)
    }

    fn skipped<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        optional_range(py, self.skipped.clone())
    }

    fn patterns(&self, py: Python) -> PyResult<Vec<String>> {
        let all = wait(py, || Ok(self.patterns.get()?.list()))?;
        Ok(all.iter().map(|(pattern, _)| pattern.to_string()).collect())
    }

    fn add(&self, py: Python, patterns: Vec<String>, load_balancing: bool) -> PyResult<()> {
        wait(py, || self.patterns.get()?.add(&patterns, load_balancing))
    }

    fn remove(&self, py: Python, patterns: Vec<String>) -> PyResult<()> {
        wait(py, || self.patterns.get()?.remove(&patterns))
    }

    /// How far it has scanned, whether it has caught up, and whether it is connected.
    fn progress(&self, py: Python) -> PyResult<(Offset, bool, bool)> {
        self.slot.with(py, |it| Ok((it.scanned(), it.caught_up(), it.is_connected())))
    }

    fn poll(&self, py: Python, timeout: Option<f64>) -> PyResult<Option<Delivery>> {
        Ok(self.slot.with(py, |it| it.poll(duration(timeout)))?.map(Delivery))
    }

    fn seek(&self, py: Python, offset: Offset) -> PyResult<()> {
        self.slot.with(py, |it| it.seek(offset))
    }

    fn set_processed(&self, py: Python, offset: Offset) -> PyResult<()> {
        self.slot.with(py, |it| {
            it.set_processed(offset);
            Ok(())
        })
    }

    /// Calls the handler on this thread until the subscription ends, and raises what it raises.
    fn handle(
        &self,
        py: Python,
        on_delivery: Py<PyAny>,
        on_gap: Option<Py<PyAny>>,
        batch_size: usize,
        throttle: f64,
    ) -> PyResult<()> {
        let exception = Arc::default();
        let ended = self.slot.with(py, |it| {
            let raised = Raised(Arc::clone(&exception), it.closer());
            let gap_raised = raised.clone();
            let mut handler = Handler::new(move |delivery| {
                let arguments = (Delivery(delivery.clone()),);
                Ok(raised.catch(|py| call(on_delivery.bind(py), arguments).map(drop))?)
            });
            if let Some(on_gap) = on_gap {
                handler = handler.on_gap(move |offsets| {
                    let _ = gap_raised
                        .catch(|py| call(on_gap.bind(py), (range(py, offsets)?,)).map(drop));
                });
            }
            handler.batch_size(batch_size).throttle(duration(Some(throttle))).run(it)
        });
        exception.lock().take().map_or(ended, Err)
    }

    fn fail_last(&self, py: Python) -> PyResult<()> {
        self.slot.with(py, |it| {
            it.fail_last();
            Ok(())
        })
    }

    fn stop(&self, py: Python) -> PyResult<()> {
        wait(py, || {
            self.closer.get().iter().for_each(|closer| closer.stop());
            Ok(())
        })
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.slot.close_with(py, |it| match it {
            Some(it) => it.close(),
            None => self.closer.get()?.close(),
        })
    }
}
