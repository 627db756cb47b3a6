//! Fits the result of a query to the column types that can be written.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::FieldRef;
use tabletide_model::convert::to_type;
use tabletide_model::limits::NAME_BYTES;
use tabletide_model::{Column, ColumnType, Result, Schema};

/// The columns in which a result is written. What no column type holds, such as a struct, is text.
pub fn writable(result: &arrow_schema::Schema) -> Result<Schema> {
    let mut names = HashSet::new();
    let column = |field: &FieldRef| {
        // An expression names its column, and a join can give two columns the same name.
        let name = field.name().replace(char::is_control, " ");
        let name = &name[..name.floor_char_boundary(NAME_BYTES - 8)];
        let later = (1..).map(|nth| format!("{name}_{nth}"));
        let mut choices = [name.to_owned()].into_iter().chain(later);
        let name = choices.find(|name| !name.is_empty() && names.insert(name.clone()));
        let column_type = ColumnType::from_arrow(field.data_type()).unwrap_or(ColumnType::String);
        Column::new(name.expect("numbers are endless"), column_type)
    };
    Schema::new(result.fields().iter().map(column).collect())
}

/// Some rows of a result, in the columns that [`writable`] gave.
pub fn convert(rows: &RecordBatch, schema: &Schema) -> Result<RecordBatch> {
    let column = |(array, column): (&ArrayRef, &Column)| {
        let array = match ColumnType::from_arrow(array.data_type()) {
            Ok(_) => to_type(array, &column.column_type, None)?,
            Err(_) => spell(array)?,
        };
        Ok((column.name.clone(), array))
    };
    let columns = rows.columns().iter().zip(schema.columns()).map(column);
    Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
}

fn spell(array: &ArrayRef) -> Result<ArrayRef> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_null("null"))?;
    let text = |row| array.is_valid(row).then(|| formatter.value(row).to_string());
    Ok(Arc::new((0..array.len()).map(text).collect::<StringArray>()))
}
