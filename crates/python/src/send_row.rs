//! `Sender.send_row`.

use std::ffi::CStr;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use tabletide_model::error;

use crate::direct::{Direct, with_row};
use crate::error::OrRaise;
use crate::sender::Sender;
use crate::wait::wait;

impl Direct for Sender {
    const METHOD: &CStr = c"send_row";
    const HELP: &CStr = c"send_row($self, subject, /, *values, balance=None)\n--\n\n\
        Sends a message of one row, given in the order of the sender's columns.\n\n\
        Each value is read as its column's type. A refused row leaves the sender usable.";
    const KEYWORD: &str = "balance";

    #[inline(always)]
    fn call(
        &self,
        py: Python,
        arguments: &[Bound<PyAny>],
        balance: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        let [subject, values @ ..] = arguments else {
            return Err(PyTypeError::new_err("send_row takes a subject, and then the values"));
        };
        let (subject, sender) = (subject.extract::<&str>()?, self.sender.get().or_raise(py)?);
        let balance = self.balance(balance.map(|name| name.extract()).transpose()?).or_raise(py)?;
        let columns = self.columns.as_ref().map(|columns| &columns.0).ok_or_else(|| {
            error!(Invalid, "send_row needs the sender's columns, as in sender(\"n int64\")")
        });
        let columns = columns.or_raise(py)?;
        with_row(py, values, columns, |row| {
            let send = || sender.send_row(subject, columns, row, balance);
            if sender.is_ready() { send().or_raise(py) } else { wait(py, send) }
        })
    }
}
