//! Arrow data to and from Python, in the capsules of the C data interface.
//!
//! The package calls pyarrow itself, never from here: Python ends a daemon thread at exit by
//! unwinding it, and that aborts the process if it meets a Rust frame.

use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, Field, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList};
use tabletide_client::{Error, Result, Schema};
use tabletide_model::batch::{Packer, RowBuilder};

use crate::error::{OrRaise, not_written};
use crate::row::Reading;

/// A schema and an array, as `__arrow_c_array__` gives them.
pub(crate) type Capsules<'py> = (Bound<'py, PyCapsule>, Bound<'py, PyCapsule>);

/// The chunks of one piece of data, of which there is at least one.
pub(crate) struct Chunks(pub(crate) Vec<RecordBatch>);

impl Chunks {
    pub(crate) fn import(chunks: Vec<Capsules>) -> PyResult<Self> {
        chunks.iter().map(import).collect::<PyResult<_>>().map(Self)
    }

    /// One batch. A lone chunk is not copied.
    pub(crate) fn join(mut self) -> Result<RecordBatch> {
        if self.0.len() == 1 {
            return Ok(self.0.remove(0));
        }
        let schema = self.0[0].schema();
        let join = |(nth, field): (usize, &Arc<Field>)| {
            // The codes of one chunk's dictionary may be too narrow for all of them together.
            let plain = match field.data_type() {
                DataType::Dictionary(_, values) => values,
                other => other,
            };
            let parts = self.0.iter().map(|chunk| arrow_cast::cast(chunk.column(nth), plain));
            let parts = parts.collect::<Result<Vec<ArrayRef>, _>>()?;
            let parts: Vec<_> = parts.iter().map(AsRef::as_ref).collect();
            Ok((field.name().clone(), arrow_select::concat::concat(&parts)?))
        };
        let columns = schema.fields().iter().enumerate().map(join).collect::<Result<Vec<_>>>()?;
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}

fn import((schema, array): &Capsules) -> PyResult<RecordBatch> {
    let py = schema.py();
    let schema = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
    let array = array.pointer_checked(Some(c"arrow_array"))?.cast::<FFI_ArrowArray>();
    // SAFETY: the capsules' names promise these structures, and that their buffers are as the
    // schema says. Taking the array marks its capsule as released.
    let data = unsafe { from_ffi(FFI_ArrowArray::from_raw(array.as_ptr()), schema.as_ref()) };
    Ok(StructArray::from(data.map_err(Error::from).or_raise(py)?).into())
}

fn export_schema<'py>(py: Python<'py>, schema: &SchemaRef) -> PyResult<Bound<'py, PyCapsule>> {
    let schema = FFI_ArrowSchema::try_from(&**schema).map_err(Error::from).or_raise(py)?;
    PyCapsule::new_with_value(py, schema, c"arrow_schema")
}

/// Rows for `pyarrow.record_batch` to take, or whose schema is for `pyarrow.schema`.
#[pyclass(frozen, module = "tabletide._native")]
pub(crate) struct Batch(pub(crate) RecordBatch);

#[pymethods]
impl Batch {
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<Capsules<'py>> {
        // The interface leaves any cast to the consumer.
        drop(requested_schema);
        let array = FFI_ArrowArray::new(&StructArray::from(self.0.clone()).into_data());
        Ok((self.__arrow_c_schema__(py)?, PyCapsule::new_with_value(py, array, c"arrow_array")?))
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export_schema(py, self.0.schema_ref())
    }
}

/// A table's columns, and the zone in which its client reads times.
#[pyclass(frozen, skip_from_py_object, module = "tabletide._native")]
#[derive(Clone)]
pub(crate) struct Columns(pub(crate) Schema, pub(crate) Option<String>);

#[pymethods]
impl Columns {
    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        export_schema(py, self.0.arrow())
    }

    /// Python values, read as the type of the column of that name, just as `write_row` reads them.
    /// `None` if there is no such column.
    fn read(&self, name: &str, values: &Bound<PyList>) -> PyResult<Option<Batch>> {
        let (py, Ok(position)) = (values.py(), self.0.position(name)) else { return Ok(None) };
        let schema = self.0.project(&[position]).or_raise(py)?;
        let (mut rows, mut packer) =
            (RowBuilder::new(&schema, self.1.as_deref()), Packer::default());
        let mut reading = Reading::default();
        for (row, value) in (0..).zip(values) {
            let cell = reading.cell(value.as_borrowed(), &schema.columns()[0])?;
            let pushed = cell.and_then(|cell| rows.push(&[cell], &mut packer));
            let placed = |e: Error| e.within(format_args!("row {row}")).with_rows(row..row + 1);
            pushed.map_err(placed).map_err(not_written).or_raise(py)?;
            reading.reset();
        }
        let batch = rows.finish(&mut packer).and_then(|batch| batch.to_arrow(&schema));
        batch.map(|batch| Some(Batch(batch))).or_raise(py)
    }
}
