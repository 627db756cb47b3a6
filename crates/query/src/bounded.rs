//! Guards the functions whose result grows with a number. DataFusion's memory limit does not see
//! what a function makes.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::{cast, max};
use datafusion::arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use tabletide_model::error;

use crate::errors::carry;

/// What one call may make, of all the rows of one batch.
const RESULT_BYTES: u64 = 256 << 20;
/// Their second argument is a count, of copies of the first or else of small values.
const COPYING: [&str; 2] = ["repeat", "array_repeat"];
const PADDING: [&str; 3] = ["lpad", "rpad", "array_resize"];
/// As tables, after FROM, these stream their rows. As lists they are left out.
const LISTING: [&str; 2] = ["range", "generate_series"];

pub(crate) fn guard(mut functions: Vec<Arc<ScalarUDF>>) -> Vec<Arc<ScalarUDF>> {
    functions.retain(|function| !LISTING.contains(&function.name()));
    for function in &mut functions {
        if COPYING.contains(&function.name()) || PADDING.contains(&function.name()) {
            *function = Arc::new(Bounded(function.clone()).into());
        }
    }
    functions
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded(Arc<ScalarUDF>);

impl Bounded {
    fn bytes(&self, call: &ScalarFunctionArgs) -> Result<u64> {
        let [value, count, ..] = &call.args[..] else { return Ok(0) };
        let (value, count) = (value.to_array(length(value))?, count.to_array(length(count))?);
        let count = max(cast(&count, &DataType::Int64)?.as_primitive::<Int64Type>()).unwrap_or(0);
        let each = match COPYING.contains(&self.name()) {
            true => value.to_data().get_slice_memory_size()? / value.len().max(1),
            false => 1,
        };
        Ok((count.max(0) as u64).saturating_mul((each * call.number_rows) as u64))
    }
}

fn length(value: &ColumnarValue) -> usize {
    if let ColumnarValue::Array(array) = value { array.len() } else { 1 }
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(call)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if self.bytes(&call)? > RESULT_BYTES {
            let (name, most) = (self.name(), RESULT_BYTES >> 20);
            return Err(carry(error!(Limit, "{name}() would make over {most} MiB of one batch")));
        }
        self.0.invoke_with_args(call)
    }
}
