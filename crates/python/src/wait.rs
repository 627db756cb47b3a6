//! Waiting as Python expects it: without the interpreter's lock, and only until a signal's handler
//! raises.

use std::cell::Cell;
use std::time::Duration;

use pyo3::prelude::*;
use tabletide_client::interrupt::interruptible;
use tabletide_client::{Error, Result};

use crate::error::OrRaise;

pub(crate) fn wait<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    wait_unless(py, &|| false, work)
}

/// As [`wait`], and also interrupts the work once `give_up` says so.
pub(crate) fn wait_unless<T: Send>(
    py: Python,
    give_up: &(dyn Fn() -> bool + Sync),
    work: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    let (result, raised) = py.detach(|| {
        let raised = Cell::new(None);
        let signalled = || run_signal_handlers().map_err(|error| raised.set(Some(error))).is_err();
        (interruptible(&|| signalled() || give_up(), work), raised.take())
    });
    let Some(raised) = raised else { return result.or_raise(py) };
    if let Some(error) = result.err().filter(|error: &Error| error.outcome().is_some()) {
        raised.add_note(py, error.to_string())?;
    }
    Err(raised)
}

/// Only the main thread runs them, so the others have no need to take the lock.
fn run_signal_handlers() -> PyResult<()> {
    if rustix::thread::gettid() != rustix::process::getpid() {
        return Ok(());
    }
    Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))
}

/// `None` and infinity are for ever, and anything below zero is zero.
pub(crate) fn duration(seconds: Option<f64>) -> Duration {
    seconds.and_then(|s| Duration::try_from_secs_f64(s.max(0.0)).ok()).unwrap_or(Duration::MAX)
}
