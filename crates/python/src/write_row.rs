//! `Writer.write_row`.

use std::ffi::CStr;

use pyo3::prelude::*;

use crate::direct::{Direct, with_row};
use crate::error::OrRaise;
use crate::wait::wait;
use crate::writer::{Writer, stored};

impl Direct for Writer {
    const METHOD: &CStr = c"write_row";
    const HELP: &CStr = c"write_row($self, /, *values, position=None)\n--\n\n\
        Writes one row, given in the order of the columns, and perhaps a source position.\n\n\
        Each value is read as its column's type. A refused row leaves the writer usable.";
    const KEYWORD: &str = "position";

    #[inline(always)]
    fn call(
        &self,
        py: Python,
        values: &[Bound<PyAny>],
        position: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        let (writer, position) = (self.get(py)?, position.cloned().map(stored).transpose()?);
        with_row(
            py,
            values,
            writer.schema(),
            #[inline(always)]
            |row| {
                let mut raised = None;
                let written = writer.write_row_holding(row, position.as_deref(), |rest| {
                    raised = wait(py, rest).err().map(Box::new);
                    Ok(())
                });
                raised.map_or_else(|| written.or_raise(py), |raised| Err(*raised))
            },
        )
    }
}
