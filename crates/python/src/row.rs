//! Python values as the cells of a row.

use bumpalo::Bump;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyList, PyString, PyTuple};
use tabletide_client::{Column, ColumnType, Result, Schema, Value};
use tabletide_model::error;

use crate::callback::call;
use crate::error::{OrRaise, not_written};

/// Holds what cells refer to, when that is not in the caller's own values.
#[derive(Default)]
pub(crate) struct Reading(Bump);

/// A value of a built-in type that needs no help, which is nearly every value.
#[inline(always)]
pub(crate) fn plain<'a>(value: Borrowed<'a, '_, PyAny>, to: &ColumnType) -> Option<Value<'a>> {
    let object = value.as_ptr();
    if value.is_exact_instance_of::<PyInt>() {
        let mut overflow = 0;
        // SAFETY: it is an int, so the call cannot fail.
        let int = unsafe { ffi::PyLong_AsLongLongAndOverflow(object, &mut overflow) };
        if overflow == 0 {
            return Some(Value::Int(int));
        }
    } else if value.is_exact_instance_of::<PyString>() {
        return value.extract().ok().map(Value::Text);
    } else if let Ok(float) = value.cast_exact::<PyFloat>() {
        return Some(float_cell(float.value(), to));
    }
    less_common(value, to)
}

#[inline(never)]
fn less_common<'a>(value: Borrowed<'a, '_, PyAny>, to: &ColumnType) -> Option<Value<'a>> {
    if value.is_none() {
        Some(Value::Null)
    } else if let Ok(truth) = value.cast_exact::<PyBool>() {
        Some(Value::Bool(truth.is_true()))
    } else if value.is_exact_instance_of::<PyBytes>() {
        value.extract().ok().map(Value::Bytes)
    } else if let Ok(float) = value.cast::<PyFloat>() {
        Some(float_cell(float.value(), to))
    } else if value.is_exact_instance_of::<PyInt>() || to.is_integer() {
        // Whatever has `__index__`, as numpy's integers do.
        let int = || value.extract().map(Value::Int).or_else(|_| value.extract().map(Value::UInt));
        // `write_row` comes here without PyO3's knowledge, which would then not free the errors.
        Python::try_attach(|_| int().ok())?
    } else {
        None
    }
}

/// A Python float is read as the column's type, as its text would be.
#[inline(always)]
fn float_cell(float: f64, to: &ColumnType) -> Value<'static> {
    let narrows = matches!(to, ColumnType::Float32) && (float as f32).is_finite();
    Value::Float(if narrows { (float as f32).into() } else { float })
}

impl Reading {
    pub(crate) fn reset(&mut self) {
        self.0.reset();
    }

    /// Any values as a row.
    pub(crate) fn row<'a>(
        &'a self,
        py: Python,
        values: &'a [Bound<PyAny>],
        schema: &Schema,
    ) -> PyResult<Vec<Value<'a>>> {
        let cells = values.iter().zip(schema.columns());
        let row = cells.map(|(value, column)| self.cell(value.as_borrowed(), column));
        let row = row.collect::<PyResult<Result<Vec<_>>>>()?;
        let mut row = row.map_err(not_written).or_raise(py)?;
        // Values beyond the last column are for the client to refuse.
        row.resize(values.len(), Value::Null);
        Ok(row)
    }

    /// Any value as a cell. The inner error refuses the value.
    pub(crate) fn cell<'a>(
        &'a self,
        value: Borrowed<'a, '_, PyAny>,
        column: &Column,
    ) -> PyResult<Result<Value<'a>>> {
        let cell = match plain(value, &column.column_type) {
            Some(cell) => Ok(cell),
            None => self.kept(&value, &column.column_type)?,
        };
        Ok(cell.map_err(|error| error.within(format_args!("column {:?}", column.name))))
    }

    /// A cell that outlives its value.
    fn kept(&self, value: &Bound<PyAny>, to: &ColumnType) -> PyResult<Result<Value<'_>>> {
        static SIMPLIFY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if let Some(cell) = self.built_in(value, to)? {
            return Ok(cell);
        }
        let simplify = SIMPLIFY.import(value.py(), "tabletide._values", "simplify")?;
        let simple = call(simplify, (value, to.to_string()))?;
        Ok(match self.built_in(&simple, to)? {
            Some(cell) => cell,
            None => {
                let (shown, kind) = (value.repr()?.to_string(), value.get_type().name()?);
                Err(error!(Value, "{shown:.60} ({kind}) does not fit {to}"))
            }
        })
    }

    fn built_in(
        &self,
        value: &Bound<PyAny>,
        to: &ColumnType,
    ) -> PyResult<Option<Result<Value<'_>>>> {
        if let ColumnType::List(item) = to
            && (value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>())
        {
            let items = value.try_iter()?.map(|value| self.kept(&value?, item));
            let items = items.collect::<PyResult<Result<Vec<_>>>>()?;
            return Ok(Some(items.map(|items| Value::List(self.0.alloc_slice_copy(&items)))));
        }
        Ok(plain(value.as_borrowed(), to).map(|cell| {
            Ok(match cell {
                Value::Text(text) => Value::Text(self.0.alloc_str(text)),
                Value::Bytes(bytes) => Value::Bytes(self.0.alloc_slice_copy(bytes)),
                Value::Bool(truth) => Value::Bool(truth),
                Value::Int(int) => Value::Int(int),
                Value::UInt(int) => Value::UInt(int),
                Value::Float(float) => Value::Float(float),
                Value::Null | Value::List(_) => Value::Null,
            })
        }))
    }
}
