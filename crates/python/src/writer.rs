//! The pipelined writer. The package's class derives from this one, so that nothing stands between
//! a caller and `write_row`.

use std::time::Instant;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyString};
use tabletide_client::{self as rust, Result, WriterOptions, Written};

use crate::arrow::{Batch, Capsules, Chunks, Columns};
use crate::client::Client;
use crate::error::{OrRaise, optional_range};
use crate::held::Held;
use crate::wait::{duration, wait, wait_unless};

/// Begins a stored position that is not simply the caller's bytes. A letter for its type follows.
const TYPED: &[u8] = b"\0py";

#[pyclass(frozen, subclass, module = "tabletide._native")]
pub(crate) struct Writer {
    writer: Held<rust::Writer>,
    zone: Option<String>,
}

type Counts<'py> = (u64, u64, Option<Bound<'py, PyAny>>);

fn counts(py: Python, Written { rows, duplicates, offsets }: Written) -> PyResult<Counts> {
    Ok((rows, duplicates, optional_range(py, offsets)?))
}

/// A position as it is stored, from which it comes back with its type.
pub(crate) fn stored(position: Bound<PyAny>) -> PyResult<Vec<u8>> {
    if let Ok(bytes) = position.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
        Ok(if bytes.starts_with(TYPED) { [TYPED, b"b", bytes].concat() } else { bytes.into() })
    } else if let Ok(text) = position.cast::<PyString>() {
        Ok([TYPED, b"s", text.to_str()?.as_bytes()].concat())
    } else if let Ok(int) = position.extract::<i128>() {
        Ok([TYPED, b"i", int.to_string().as_bytes()].concat())
    } else {
        Err(PyTypeError::new_err("a position is an int of up to 128 bits, a str or bytes"))
    }
}

fn restored<'py>(py: Python<'py>, position: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    Ok(match position.strip_prefix(TYPED) {
        Some([b'b', bytes @ ..]) => PyBytes::new(py, bytes).into_any(),
        Some([b's', text @ ..]) => PyString::from_bytes(py, text)?.into_any(),
        Some([b'i', digits @ ..]) => py.get_type::<PyInt>().call1((digits,))?,
        _ => PyBytes::new(py, position).into_any(),
    })
}

impl Writer {
    #[inline(always)]
    pub(crate) fn get(&self, py: Python) -> PyResult<&rust::Writer> {
        self.writer.get().or_raise(py)
    }

    fn wait<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&rust::Writer) -> Result<T> + Send,
    ) -> PyResult<T> {
        wait(py, || work(self.writer.get()?))
    }
}

#[pymethods]
impl Writer {
    #[new]
    fn new(
        py: Python,
        client: &Client,
        table: &str,
        name: Option<String>,
        buffer_bytes: Option<usize>,
    ) -> PyResult<Self> {
        let buffer_bytes = buffer_bytes.unwrap_or(WriterOptions::default().buffer_bytes);
        client.0.share(py, |client| {
            let writer =
                Held::new(client.writer_with(table, WriterOptions { name, buffer_bytes })?);
            Ok(Self { writer, zone: client.options().zone.clone() })
        })
    }

    /// The last source position that is safely stored under the writer's name, by this writer or an
    /// earlier one.
    #[getter]
    fn position<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let position = self.wait(py, |writer| Ok(writer.position()))?;
        position.map(|position| restored(py, &position)).transpose()
    }

    fn _columns(&self, py: Python) -> PyResult<Columns> {
        Ok(Columns(self.get(py)?.schema().clone(), self.zone.clone()))
    }

    fn _write(
        &self,
        py: Python,
        data: Vec<Capsules>,
        position: Option<Bound<PyAny>>,
    ) -> PyResult<()> {
        let (data, position) = (Chunks::import(data)?, position.map(stored).transpose()?);
        self.wait(py, |writer| match position {
            Some(position) => writer.write_at(&data.join()?, &position),
            None => writer.write(&data.join()?),
        })
    }

    fn _flush<'py>(&self, py: Python<'py>) -> PyResult<Counts<'py>> {
        counts(py, self.wait(py, rust::Writer::flush)?)
    }

    fn _written<'py>(&self, py: Python<'py>) -> PyResult<Counts<'py>> {
        counts(py, self.wait(py, |writer| Ok(writer.written()))?)
    }

    fn _unacknowledged(&self, py: Python) -> PyResult<Vec<Batch>> {
        Ok(self.wait(py, rust::Writer::unacknowledged)?.into_iter().map(Batch).collect())
    }

    /// Waits at most `timeout` for the acknowledgements.
    fn _close(&self, py: Python, timeout: Option<f64>) -> PyResult<()> {
        let (Ok(writer), began) = (self.writer.get(), Instant::now()) else { return Ok(()) };
        wait_unless(py, &|| began.elapsed() >= duration(timeout), || writer.close().map(drop))
    }
}
