//! The client's objects in Python's keeping, where any thread may close or drop them, and a fork
//! may copy them.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;
use tabletide_client::{Code, Error, Result, interrupt};
use tabletide_model::error;

use crate::wait::{wait, wait_unless};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Called in the child of a fork.
#[pyfunction]
pub(crate) fn note_fork() {
    FORKS.fetch_add(1, Relaxed);
}

/// A value that only the process that made it may use, since a child shares its sockets.
pub(crate) struct Held<T: Send> {
    value: Option<T>,
    forks: u32,
}

impl<T: Send> Held<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Some(value), forks: FORKS.load(Relaxed) }
    }

    #[inline]
    pub(crate) fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| self.forks == FORKS.load(Relaxed)).ok_or_else(|| {
            error!(Invalid, "this belongs to the parent process; connect again after a fork")
        })
    }
}

impl<T: Send> Drop for Held<T> {
    fn drop(&mut self) {
        if self.get().is_err() {
            return std::mem::forget(self.value.take());
        }
        // Dropping may wait for the server.
        Python::try_attach(|py| py.detach(|| drop(self.value.take())));
    }
}

/// A value that one thread uses at a time, until any thread closes it.
pub(crate) struct Slot<T: Send> {
    value: Held<Mutex<Option<T>>>,
    closed: AtomicBool,
    /// What errors call it.
    name: &'static str,
}

impl<T: Send> Slot<T> {
    pub(crate) fn new(name: &'static str, value: T) -> Self {
        Self { value: Held::new(Mutex::new(Some(value))), closed: false.into(), name }
    }

    fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    fn closed_error(&self) -> Error {
        error!(Closed, "the {} is closed", self.name)
    }

    fn lock(&self) -> Result<MutexGuard<'_, Option<T>>> {
        loop {
            if self.is_closed() {
                return Err(self.closed_error());
            }
            let value = self.value.get()?;
            match value.try_lock().or_else(|| value.try_lock_for(Duration::from_millis(50))) {
                Some(guard) => return Ok(guard),
                None => interrupt::check()?,
            }
        }
    }

    /// Waits for `work`, which closing interrupts.
    fn run<R: Send>(&self, py: Python, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
        wait_unless(py, &|| self.is_closed(), || {
            let result = work();
            if !self.is_closed() {
                return result;
            }
            drop(self.take());
            result.map_err(|error| match (error.code(), error.outcome()) {
                (Code::Interrupted, Some(outcome)) => self.closed_error().with_outcome(outcome),
                (Code::Interrupted, None) => self.closed_error(),
                _ => error,
            })
        })
    }

    /// Waits for work on the value.
    pub(crate) fn with<R: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut T) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.run(py, || work(self.lock()?.as_mut().ok_or_else(|| self.closed_error())?))
    }

    /// Waits for work on a clone, which leaves the value free for other threads.
    pub(crate) fn share<R: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&T) -> Result<R> + Send,
    ) -> PyResult<R>
    where
        T: Clone,
    {
        self.run(py, || {
            let clone = self.lock()?.clone();
            work(&clone.ok_or_else(|| self.closed_error())?)
        })
    }

    fn take(&self) -> Option<T> {
        self.value.get().ok()?.try_lock()?.take()
    }

    pub(crate) fn close(&self, py: Python) -> PyResult<()> {
        self.close_with(py, |_| Ok(()))
    }

    /// The first time, waits for `finish`. That is given the value unless it is in use, perhaps by
    /// the call that a signal has interrupted; its user then drops it.
    pub(crate) fn close_with(
        &self,
        py: Python,
        finish: impl FnOnce(Option<T>) -> Result<()> + Send,
    ) -> PyResult<()> {
        if self.value.get().is_err() || self.closed.swap(true, Relaxed) {
            return Ok(());
        }
        wait(py, || finish(self.take()))
    }
}
