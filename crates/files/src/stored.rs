//! How columns are held in Arrow batches and in Parquet files, in both directions.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch};
use arrow_schema::{ArrowError, Field};
use foldhash::HashMap;
use tabletide_model::{Column, ColumnType, Result, Schema, Unit};

/// The field label for a column type that the stored type does not tell.
const TYPE_LABEL: &str = "tabletide:type";

/// Parquet has no whole seconds, and other readers would see bare integers.
pub(crate) fn in_parquet(column_type: &ColumnType) -> ColumnType {
    match column_type {
        ColumnType::Time(Unit::Second) => ColumnType::Time(Unit::Milli),
        ColumnType::Timestamp(Unit::Second, zone) => {
            ColumnType::Timestamp(Unit::Milli, zone.clone())
        }
        ColumnType::List(item) => ColumnType::List(in_parquet(item).into()),
        other => other.clone(),
    }
}

/// The schema to write, with each type passed through `stored` and labelled if that hides it.
pub(crate) fn labelled(schema: &Schema, stored: fn(&ColumnType) -> ColumnType) -> Result<Schema> {
    let mut columns = schema.columns().to_vec();
    for column in &mut columns {
        let stored = stored(&column.column_type);
        if ColumnType::from_arrow(&stored.arrow())? != column.column_type {
            column.metadata.insert(TYPE_LABEL.into(), column.column_type.to_string());
        }
        column.column_type = stored;
    }
    Schema::new(columns)
}

/// Undoes [`labelled`], unless another program has since changed the column's type.
pub(crate) fn restore(column: &mut Column) {
    let label = column.metadata.remove(TYPE_LABEL).and_then(|label| label.parse().ok());
    let found = in_parquet(&column.column_type).arrow();
    if let Some(label) = label.filter(|label| in_parquet(label).arrow() == found) {
        column.column_type = label;
    }
}

/// Names arrays after the columns of `schema`. Symbols may be plain text.
pub(crate) fn batch(schema: &Schema, arrays: Vec<ArrayRef>) -> Result<RecordBatch, ArrowError> {
    let field = |(field, array): (&Arc<Field>, &ArrayRef)| match array.data_type() {
        same if same == field.data_type() => field.clone(),
        other => Arc::new(Field::clone(field).with_data_type(other.clone())),
    };
    let fields: Vec<_> = schema.arrow().fields().iter().zip(&arrays).map(field).collect();
    RecordBatch::try_new(arrow_schema::Schema::new(fields).into(), arrays)
}

/// Drops the symbols that no row uses, at a cost that follows the rows and not the dictionary.
pub(crate) fn compact(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let Some(symbols) = array.as_dictionary_opt::<Int32Type>() else { return Ok(array.clone()) };
    if symbols.values().len() * 8 <= symbols.len() {
        return Ok(array.clone());
    }
    let (mut codes, mut used) = (HashMap::default(), Vec::new());
    let mut recode = |old: i32| {
        *codes.entry(old).or_insert_with(|| {
            used.push(old);
            used.len() as i32 - 1
        })
    };
    let keys: Int32Array = symbols.keys().iter().map(|key| key.map(&mut recode)).collect();
    let values = arrow_select::take::take(symbols.values(), &Int32Array::from(used), None)?;
    Ok(Arc::new(DictionaryArray::try_new(keys, values)?))
}
