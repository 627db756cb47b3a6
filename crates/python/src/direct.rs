//! Methods that take one row, which CPython calls directly. PyO3's wrapper would copy the arguments
//! into a tuple and sort them, and that costs as much as writing the row.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::PyClass;
use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject};
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;
use pyo3::types::PyTuple;
use tabletide_client::{Schema, Value};

use crate::row::{Reading, plain};

/// A row of no more values than this is put together on the stack.
const NARROW: usize = 64;

/// A class with such a method.
pub(crate) trait Direct: PyClass<Frozen = True> + Sync {
    const METHOD: &CStr;
    const HELP: &CStr;
    /// The only keyword that it takes.
    const KEYWORD: &str;

    /// `keyword` is given unless it was left out or is `None`.
    fn call(
        &self,
        py: Python,
        arguments: &[Bound<PyAny>],
        keyword: Option<&Bound<PyAny>>,
    ) -> PyResult<()>;
}

pub(crate) fn define<T: Direct>(py: Python) -> PyResult<()> {
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: T::METHOD.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: entry::<T> },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: T::HELP.as_ptr(),
    }));
    let class = py.get_type::<T>();
    // SAFETY: the definition lives for ever, and the call gives a new reference or an exception.
    let method = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition))
    };
    class.setattr(T::METHOD.to_string_lossy(), method?)
}

unsafe extern "C" fn entry<T: Direct>(
    object: *mut PyObject,
    arguments: *const *mut PyObject,
    positional: ffi::Py_ssize_t,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: CPython holds its lock, has checked the object's type, and lends a tuple of keywords
    // or null, and the positional arguments followed by one for each keyword. A `Bound` is laid out
    // as its pointer.
    let (py, object, keywords, arguments) = unsafe {
        let py = Python::assume_attached();
        let keywords =
            Borrowed::from_ptr_or_opt(py, keywords).map(|k| k.cast_unchecked::<PyTuple>());
        let arguments: &[Bound<PyAny>] = match positional as usize + keywords.map_or(0, |k| k.len())
        {
            0 => &[],
            count => std::slice::from_raw_parts(arguments.cast(), count),
        };
        (py, Borrowed::from_ptr(py, object).cast_unchecked::<T>().get(), keywords, arguments)
    };
    let (values, named) = arguments.split_at(positional as usize);
    let done = catch_unwind(AssertUnwindSafe(|| {
        keywords.map(|keywords| check::<T>(&keywords)).transpose()?;
        object.call(py, values, named.first().filter(|value| !value.is_none()))
    }));
    match done.unwrap_or_else(|_| Err(PanicException::new_err("taking a row panicked"))) {
        Ok(()) => py.None().into_ptr(),
        Err(error) => {
            error.restore(py);
            std::ptr::null_mut()
        }
    }
}

fn check<T: Direct>(keywords: &Bound<PyTuple>) -> PyResult<()> {
    if keywords.iter_borrowed().all(|name| name.extract::<&str>().is_ok_and(|n| n == T::KEYWORD)) {
        return Ok(());
    }
    let (method, keyword) = (T::METHOD.to_string_lossy(), T::KEYWORD);
    Err(PyTypeError::new_err(format!(
        "{method} takes values in the order of the columns, and no keyword but {keyword}"
    )))
}

/// Reads values as a row of `schema`, and gives it to `take`.
#[inline(always)]
pub(crate) fn with_row(
    py: Python,
    values: &[Bound<PyAny>],
    schema: &Schema,
    take: impl FnOnce(&[Value]) -> PyResult<()>,
) -> PyResult<()> {
    let (mut row, mut filled) = ([const { MaybeUninit::uninit() }; NARROW], 0);
    for ((value, column), cell) in values.iter().zip(schema.columns()).zip(&mut row) {
        let Some(value) = plain(value.as_borrowed(), &column.column_type) else { break };
        cell.write(value);
        filled += 1;
    }
    if filled < values.len() {
        return with_any_row(py, values, schema, take);
    }
    // SAFETY: the loop has written so many cells.
    take(unsafe { row[..filled].assume_init_ref() })
}

/// For a row that is wide, or has a value that is not plain.
#[inline(never)]
fn with_any_row(
    py: Python,
    values: &[Bound<PyAny>],
    schema: &Schema,
    take: impl FnOnce(&[Value]) -> PyResult<()>,
) -> PyResult<()> {
    // PyO3 frees what was dropped in earlier calls only when it is told of the lock.
    Python::try_attach(|_| ());
    take(&Reading::default().row(py, values, schema)?)
}
