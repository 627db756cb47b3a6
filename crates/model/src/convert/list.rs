//! Lists, item by item.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, ListArray, UInt32Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;

use crate::{ColumnType, Error, Result};

pub(super) fn convert(list: &ListArray, item: &ColumnType, zone: Option<&str>) -> Result<ArrayRef> {
    let item = if *item == ColumnType::Symbol { &ColumnType::String } else { item };
    let (offsets, items) = visible(list)?;
    let items = super::to_type(&items, item, zone).map_err(|error| in_row(error, &offsets))?;
    let field = Arc::new(Field::new_list_field(item.arrow(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, items, list.nulls().cloned())?))
}

pub(super) fn check(list: &ListArray, item: &ColumnType) -> Result<()> {
    let (offsets, items) = visible(list)?;
    super::check(&items, item).map_err(|error| in_row(error, &offsets))
}

/// Leaves out the items that lie outside a slice or beneath a null, which are nobody's values.
fn visible(list: &ListArray) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let bounds = list.value_offsets();
    let range = |row: usize| {
        let start = bounds[row] as u32;
        start..if list.is_valid(row) { bounds[row + 1] as u32 } else { start }
    };
    let offsets = OffsetBuffer::<i32>::from_lengths((0..list.len()).map(|row| range(row).len()));
    let count = offsets[list.len()];
    let items = if count == bounds[list.len()] - bounds[0] {
        list.values().slice(bounds[0] as usize, count as usize)
    } else {
        let kept = UInt32Array::from_iter_values((0..list.len()).flat_map(range));
        arrow_select::take::take(list.values(), &kept, None)?
    };
    Ok((offsets, items))
}

/// Turns the position of a refused item into its list's row.
fn in_row(error: Error, offsets: &[i32]) -> Error {
    let Some(items) = error.rows() else { return error };
    let end = offsets.partition_point(|&offset| offset as u64 <= items.start) as u64;
    error.with_rows(end - 1..end)
}
