//! The pipelined sender. The package's class derives from this one, so that nothing stands between
//! a caller and `send_row`.

use std::time::Instant;

use arrow_array::{ArrayRef, RecordBatch};
use pyo3::prelude::*;
use tabletide_client::{self as rust, Balance, Column, Result, Sent};
use tabletide_model::convert::conform;

use crate::arrow::{Capsules, Chunks, Columns};
use crate::client::Client;
use crate::held::Held;
use crate::wait::{duration, wait, wait_unless};

/// Data to send, and the columns that it is to have if they are not its own.
pub(crate) struct Message<'a>(pub(crate) Chunks, pub(crate) Option<&'a Columns>);

impl Message<'_> {
    pub(crate) fn rows(self) -> Result<RecordBatch> {
        let rows = self.0.join()?;
        let Some(Columns(schema, zone)) = self.1 else { return Ok(rows) };
        // Symbols may still be plain text.
        let exact =
            |(array, to): (&ArrayRef, &Column)| arrow_cast::cast(array, &to.column_type.arrow());
        let arrays = conform(&rows, schema, zone.as_deref())?;
        let arrays = arrays.iter().zip(schema.columns()).map(exact).collect::<Result<_, _>>()?;
        Ok(RecordBatch::try_new(schema.arrow().clone(), arrays)?)
    }
}

pub(crate) fn balance(name: Option<&str>) -> Result<Option<Balance>> {
    name.map(str::parse).transpose()
}

#[pyclass(frozen, subclass, module = "tabletide._native")]
pub(crate) struct Sender {
    pub(crate) sender: Held<rust::Sender>,
    pub(crate) columns: Option<Columns>,
    balance: Option<Balance>,
}

impl Sender {
    /// That of one message, or else its own.
    #[inline]
    pub(crate) fn balance(&self, name: Option<&str>) -> Result<Option<Balance>> {
        Ok(balance(name)?.or(self.balance))
    }
}

#[pymethods]
impl Sender {
    #[new]
    fn new(
        py: Python,
        client: &Client,
        columns: Option<&Columns>,
        balance: Option<&str>,
    ) -> PyResult<Self> {
        client.0.share(py, |client| {
            let (balance, columns) = (self::balance(balance)?, columns.cloned());
            Ok(Self { sender: Held::new(client.sender()?), columns, balance })
        })
    }

    fn _send(
        &self,
        py: Python,
        subject: &str,
        data: Vec<Capsules>,
        balance: Option<&str>,
    ) -> PyResult<()> {
        let message = Message(Chunks::import(data)?, self.columns.as_ref());
        wait(py, || self.sender.get()?.send(subject, &message.rows()?, self.balance(balance)?))
    }

    fn _flush(&self, py: Python) -> PyResult<(u64, u64)> {
        let Sent { messages, received } = wait(py, || self.sender.get()?.flush())?;
        Ok((messages, received))
    }

    /// Waits at most `timeout` for the answers.
    fn _close(&self, py: Python, timeout: Option<f64>) -> PyResult<()> {
        let (Ok(sender), began) = (self.sender.get(), Instant::now()) else { return Ok(()) };
        wait_unless(py, &|| began.elapsed() >= duration(timeout), || sender.close().map(drop))
    }
}
