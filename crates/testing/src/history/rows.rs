//! Rows that say who wrote them, and whose every value follows from that.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use tabletide_client::{ColumnType, Definition};
use tabletide_model::convert::to_type;

/// The columns of a table that a [`History`](crate::History) follows.
pub fn checked_table() -> Definition {
    Definition::parse("id uint64, sym symbol, text string").unwrap()
}

/// The writer is the high half, and its count of its rows the low.
pub(super) fn id(writer: u32, number: u64) -> u64 {
    u64::from(writer) << 32 | number
}

pub(super) fn writer(id: u64) -> u64 {
    id >> 32
}

pub(super) fn name(id: u64) -> String {
    format!("row {} of writer {}", id as u32, writer(id))
}

/// Some symbols come again and some are new, so that rows depend on earlier ones.
fn symbol(id: u64) -> String {
    format!("S{}", id as u32 / 5 % 50)
}

/// The text of one of a writer's rows, by which it can be found on a disk.
pub fn row_text(writer: u32, number: u64) -> String {
    text(id(writer, number))
}

fn text(id: u64) -> String {
    format!("<{id:014}>").repeat(6)
}

pub(super) fn batch(ids: Range<u64>) -> RecordBatch {
    let strings = |value: fn(u64) -> String| {
        Arc::new(StringArray::from_iter_values(ids.clone().map(value))) as ArrayRef
    };
    let id = Arc::new(UInt64Array::from_iter_values(ids.clone())) as ArrayRef;
    RecordBatch::try_from_iter([("id", id), ("sym", strings(symbol)), ("text", strings(text))])
        .unwrap()
}

/// Each row's id, and whether its other values are those that go with it.
pub(super) fn read(data: &RecordBatch) -> Vec<(u64, bool)> {
    let strings = |name| to_type(&data[name], &ColumnType::String, None).unwrap();
    let (symbols, texts) = (strings("sym"), strings("text"));
    let values = symbols.as_string::<i32>().iter().zip(texts.as_string::<i32>());
    let ids = data["id"].as_primitive::<UInt64Type>().values().iter();
    ids.zip(values)
        .map(|(&id, found)| (id, found == (Some(&symbol(id)), Some(&text(id)))))
        .collect()
}
