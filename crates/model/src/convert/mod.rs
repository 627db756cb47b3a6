//! Lossless conversion of values to a column type. A value is kept as it is, or refused.

mod bytes;
mod calendar;
mod duration;
mod list;
mod number;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow_cast::cast;
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, FieldRef};

pub use duration::parse_duration;

use crate::{Column, ColumnType, Error, Result, Schema, Unit, ensure, error};

/// Why one value does not fit, as the end of a sentence.
type Why = &'static str;

const OUT_OF_RANGE: Why = "it is out of range";
const OTHER_KIND: Why = "it is another kind of value";
const SECOND: i64 = 1_000_000_000;
const DAY: i64 = 86_400 * SECOND;

/// Gives `array` the Arrow type of `to`, or refuses the first value that would change.
///
/// Symbols come back as plain text or as a dictionary. `zone` is where times without a zone are,
/// when only one side has one. A refusal's [`Error::rows`] is the row; its message has no place.
#[inline]
pub fn to_type(array: &ArrayRef, to: &ColumnType, zone: Option<&str>) -> Result<ArrayRef> {
    let ready = is_ready(array.data_type(), array, to);
    let array = if ready { array.clone() } else { convert(array, to, zone)? };
    check(&array, to)?;
    Ok(array)
}

fn is_in_order(data: &RecordBatch, schema: &Schema) -> bool {
    let names = data.schema_ref().fields().iter().map(|field| field.name());
    names.eq(schema.columns().iter().map(|column| &column.name))
}

/// Whether [`conform`] would give the columns of `data` as they are, with nothing to check.
pub fn needs_nothing(data: &RecordBatch, schema: &Schema) -> bool {
    let each = data.schema_ref().fields().iter().zip(schema.columns()).zip(data.columns());
    let is_so = |((field, column), array): ((&FieldRef, &Column), &ArrayRef)| {
        is_ready(field.data_type(), array, &column.column_type) && !is_bounded(&column.column_type)
    };
    is_in_order(data, schema) && each.into_iter().all(is_so)
}

/// Matches the columns of `data` to `schema` by name, and gives each its column's type.
pub fn conform(data: &RecordBatch, schema: &Schema, zone: Option<&str>) -> Result<Vec<ArrayRef>> {
    if needs_nothing(data, schema) {
        return Ok(data.columns().to_vec());
    }
    let columns = schema.columns();
    let sources = if is_in_order(data, schema) { None } else { Some(sources(data, schema)?) };
    let mut arrays = Vec::with_capacity(columns.len());
    for (position, column) in columns.iter().enumerate() {
        arrays.push(match sources.as_ref().map_or(Some(position), |sources| sources[position]) {
            Some(source) => to_type(data.column(source), &column.column_type, zone)
                .map_err(|error| placed(error, column))?,
            None => new_null_array(&column.column_type.arrow(), data.num_rows()),
        });
    }
    Ok(arrays)
}

/// Checks what Arrow's types leave open: decimals fit their precision, times lie within a day.
#[inline]
pub fn check(array: &dyn Array, column_type: &ColumnType) -> Result<()> {
    if is_bounded(column_type) { check_bounds(array, column_type) } else { Ok(()) }
}

#[inline]
fn is_bounded(mut column_type: &ColumnType) -> bool {
    while let ColumnType::List(item) = column_type {
        column_type = item;
    }
    matches!(column_type, ColumnType::Decimal(..) | ColumnType::Time(_))
}

fn check_bounds(array: &dyn Array, to: &ColumnType) -> Result<()> {
    let found = array.data_type();
    let row = match (to, found) {
        (ColumnType::List(item), DataType::List(_)) => return list::check(array.as_list(), item),
        (ColumnType::Decimal(precision, _), DataType::Decimal128(..)) => {
            let limit = 10u128.saturating_pow((*precision).into());
            let values = array.as_primitive::<Decimal128Type>();
            values.iter().position(|value| value.is_some_and(|v| v.unsigned_abs() >= limit))
        }
        (ColumnType::Time(unit), DataType::Time32(_) | DataType::Time64(_)) => {
            let (day, ticks) = (0..DAY / unit.nanos(), cast(array, &DataType::Int64)?);
            let ticks = ticks.as_primitive::<Int64Type>();
            let row = ticks.iter().position(|tick| tick.is_some_and(|t| !day.contains(&t)));
            return row.map_or(Ok(()), |row| Err(refuse(ticks, row, to, "it is not within a day")));
        }
        _ => return Err(error!(Schema, "Arrow's {found} is not {to}")),
    };
    row.map_or(Ok(()), |row| Err(refuse(array, row, to, "it has too many digits")))
}

#[inline]
fn is_ready(found: &DataType, array: &ArrayRef, to: &ColumnType) -> bool {
    match (found, to) {
        (DataType::Dictionary(key, value), ColumnType::Symbol) => {
            matches!((&**key, &**value), (DataType::Int32, DataType::Utf8))
                && array.as_dictionary::<Int32Type>().values().null_count() == 0
        }
        _ => is_same(found, to),
    }
}

/// Compares with [`ColumnType::arrow`] without building it.
#[inline(always)]
fn is_same(found: &DataType, to: &ColumnType) -> bool {
    use {ColumnType as C, DataType as D};
    match (found, to) {
        (D::Boolean, C::Bool) | (D::Float32, C::Float32) | (D::Float64, C::Float64) => true,
        (D::Int8, C::Int8) | (D::Int16, C::Int16) | (D::Int32, C::Int32) => true,
        (D::UInt8, C::UInt8) | (D::UInt16, C::UInt16) | (D::UInt32, C::UInt32) => true,
        (D::Int64, C::Int64) | (D::UInt64, C::UInt64) | (D::Date32, C::Date) => true,
        (D::Utf8, C::String | C::Symbol) | (D::Binary, C::Binary) => true,
        (D::FixedSizeBinary(16), C::Uuid) => true,
        (D::Decimal128(p, s), C::Decimal(precision, scale)) => p == precision && *s == *scale as i8,
        (D::Time32(a) | D::Time64(a), C::Time(b)) | (D::Duration(a), C::Duration(b)) => {
            Unit::from(a) == *b
        }
        (D::Timestamp(a, from), C::Timestamp(b, to)) => Unit::from(a) == *b && from == to,
        (D::List(field), C::List(item)) => is_same_item(field, item),
        _ => false,
    }
}

#[inline(never)]
fn is_same_item(field: &FieldRef, item: &ColumnType) -> bool {
    let plain = field.name() == "item" && field.metadata().is_empty();
    plain && field.is_nullable() && is_same(field.data_type(), item)
}

fn convert(array: &ArrayRef, to: &ColumnType, zone: Option<&str>) -> Result<ArrayRef> {
    use {ColumnType as C, DataType as D};
    let through = |step: &DataType| to_type(&cast(array, step)?, to, zone);
    match (array.data_type(), to) {
        _ if array.logical_null_count() == array.len() => {
            Ok(new_null_array(&to.arrow(), array.len()))
        }
        (D::Dictionary(..), _) => {
            // Values that no row uses must not be refused.
            let dictionary = array.as_any_dictionary();
            let values = arrow_select::take::take(dictionary.values(), dictionary.keys(), None)?;
            to_type(&values, to, zone)
        }
        (D::RunEndEncoded(_, values), _) => through(values.data_type()),
        (D::LargeUtf8 | D::Utf8View, _) => through(&D::Utf8),
        (D::LargeBinary | D::BinaryView | D::FixedSizeBinary(_), _) => through(&D::Binary),
        (D::LargeList(item) | D::FixedSizeList(item, _), C::List(_))
        | (D::ListView(item) | D::LargeListView(item), C::List(_)) => {
            through(&D::List(item.clone()))
        }
        (D::List(_), C::List(item)) => list::convert(array.as_list(), item, zone),
        (D::Binary, _) => bytes::from_binary(array.as_binary(), to),
        (D::Utf8, C::Bool | C::Binary | C::Uuid) => bytes::from_text(array.as_string(), to),
        (_, C::Bool | C::Binary | C::Uuid | C::String | C::Symbol | C::List(_)) => {
            Err(mismatch(array, to))
        }
        (_, C::Date | C::Timestamp(..)) => calendar::convert(array, to, zone),
        (_, C::Time(unit) | C::Duration(unit)) => duration::convert(array, to, *unit),
        _ => number::convert(array, to),
    }
}

/// For each column of the table, its position in the data.
fn sources(data: &RecordBatch, schema: &Schema) -> Result<Vec<Option<usize>>> {
    let columns = schema.columns();
    let positions: hashbrown::HashMap<_, _, foldhash::fast::RandomState> =
        columns.iter().enumerate().map(|(position, c)| (c.name.as_str(), position)).collect();
    let (mut sources, mut problems) = (vec![None; columns.len()], Vec::new());
    for (source, field) in data.schema_ref().fields().iter().enumerate() {
        let name = field.name();
        match positions.get(name.as_str()).map(|&position| sources[position].replace(source)) {
            Some(None) => {}
            Some(Some(_)) => problems.push(format!("column {} is repeated", quoted(name))),
            None => problems.push(format!("column {} is not in the table", quoted(name))),
        }
    }
    let missing = columns.iter().zip(&sources).filter(|(c, source)| source.is_none() && !c.added);
    problems.extend(missing.map(|(column, _)| format!("column {:?} is missing", column.name)));
    let problems = problems.join(", ");
    ensure!(problems.is_empty(), Schema, "{problems}; the table's columns are: {schema}");
    Ok(sources)
}

#[cold]
fn placed(error: Error, column: &Column) -> Error {
    match error.rows() {
        Some(rows) => error.within(format_args!("row {}, column {:?}", rows.start, column.name)),
        None => error.within(format_args!("column {:?}", column.name)),
    }
}

/// Refuses the first value of an array whose whole type is wrong.
#[cold]
fn mismatch(array: &dyn Array, to: &ColumnType) -> Error {
    let row = array.logical_nulls().and_then(|nulls| nulls.valid_indices().next()).unwrap_or(0);
    refuse(array, row, to, OTHER_KIND)
}

#[cold]
fn refuse(array: &dyn Array, row: usize, to: &ColumnType, why: Why) -> Error {
    let text = array_value_to_string(array, row).unwrap_or_else(|_| "the value".into());
    let shown = match ColumnType::from_arrow(array.data_type()) {
        Ok(ColumnType::String) => quoted(&text),
        Ok(from) if from == *to => shortened(&text),
        Ok(from) => format!("{} ({from})", shortened(&text)),
        Err(_) => shortened(&text),
    };
    error!(Value, "{shown} does not fit {to}: {why}").with_rows(row as u64..row as u64 + 1)
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", shortened(text))
}

/// A value's start, safe to show on a terminal.
fn shortened(text: &str) -> String {
    let end = text.char_indices().nth(60).map_or(text.len(), |(end, _)| end);
    format!("{}{}", text[..end].escape_debug(), if end < text.len() { "…" } else { "" })
}
