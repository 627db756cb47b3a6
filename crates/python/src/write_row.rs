//! `Writer.write_row`, which CPython calls directly. PyO3's wrapper would copy the arguments into a
//! tuple and sort them, and that costs as much as writing the row.

use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject};
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tabletide_client::{self as rust, Value};

use crate::error::OrRaise;
use crate::row::{Reading, plain};
use crate::wait::wait;
use crate::writer::{Writer, stored};

/// A row of no more values than this is put together on the stack.
const NARROW: usize = 64;

pub(crate) fn define(py: Python) -> PyResult<()> {
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: c"write_row".as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: entry },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: c"write_row($self, /, *values, position=None)\n--\n\n\
            Writes one row, given in the order of the columns, and perhaps a source position.\n\n\
            Each value is read as its column's type. A refused row leaves the writer usable."
            .as_ptr(),
    }));
    let class = py.get_type::<Writer>();
    // SAFETY: the definition lives for ever, and the call gives a new reference or an exception.
    let method = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition))
    };
    class.setattr("write_row", method?)
}

unsafe extern "C" fn entry(
    writer: *mut PyObject,
    arguments: *const *mut PyObject,
    positional: ffi::Py_ssize_t,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: CPython holds its lock, has checked the writer's type, and lends a tuple of keywords
    // or null, and the positional arguments followed by one for each keyword. A `Bound` is laid out
    // as its pointer.
    let (py, writer, keywords, arguments) = unsafe {
        let py = Python::assume_attached();
        let keywords =
            Borrowed::from_ptr_or_opt(py, keywords).map(|k| k.cast_unchecked::<PyTuple>());
        let arguments: &[Bound<PyAny>] = match positional as usize + keywords.map_or(0, |k| k.len())
        {
            0 => &[],
            count => std::slice::from_raw_parts(arguments.cast(), count),
        };
        (py, Borrowed::from_ptr(py, writer).cast_unchecked::<Writer>().get(), keywords, arguments)
    };
    let (values, named) = arguments.split_at(positional as usize);
    let written = catch_unwind(AssertUnwindSafe(|| {
        let position = keywords.map(|keywords| position(&keywords, named)).transpose()?.flatten();
        write_row(py, writer.get(py)?, values, position.as_deref())
    }));
    match written.unwrap_or_else(|_| Err(PanicException::new_err("write_row panicked"))) {
        Ok(()) => py.None().into_ptr(),
        Err(error) => {
            error.restore(py);
            std::ptr::null_mut()
        }
    }
}

fn position(keywords: &Bound<PyTuple>, values: &[Bound<PyAny>]) -> PyResult<Option<Vec<u8>>> {
    match values {
        [] => Ok(None),
        [position] if keywords.get_item(0)?.extract::<&str>()? == "position" => {
            (!position.is_none()).then(|| stored(position.clone())).transpose()
        }
        _ => Err(PyTypeError::new_err(
            "write_row takes values in the order of the columns, and no keyword but position",
        )),
    }
}

#[inline(always)]
fn write_row(
    py: Python,
    writer: &rust::Writer,
    values: &[Bound<PyAny>],
    position: Option<&[u8]>,
) -> PyResult<()> {
    let (mut row, mut filled) = ([const { MaybeUninit::uninit() }; NARROW], 0);
    for ((value, column), cell) in values.iter().zip(writer.schema().columns()).zip(&mut row) {
        let Some(value) = plain(value.as_borrowed(), &column.column_type) else { break };
        cell.write(value);
        filled += 1;
    }
    if filled < values.len() {
        return write_any_row(py, writer, values, position);
    }
    // SAFETY: the loop has written so many cells.
    write_cells(py, writer, unsafe { row[..filled].assume_init_ref() }, position)
}

/// For a row that is wide, or has a value that is not plain.
#[inline(never)]
fn write_any_row(
    py: Python,
    writer: &rust::Writer,
    values: &[Bound<PyAny>],
    position: Option<&[u8]>,
) -> PyResult<()> {
    // PyO3 frees what was dropped in earlier calls only when it is told of the lock.
    Python::try_attach(|_| ());
    write_cells(py, writer, &Reading::default().row(py, values, writer.schema())?, position)
}

#[inline(always)]
fn write_cells(
    py: Python,
    writer: &rust::Writer,
    row: &[Value],
    at: Option<&[u8]>,
) -> PyResult<()> {
    let mut raised = None;
    let written = writer.write_row_holding(row, at, |rest| {
        raised = wait(py, rest).err().map(Box::new);
        Ok(())
    });
    raised.map_or_else(|| written.or_raise(py), |raised| Err(*raised))
}
