//! Refuses small messages that stand for huge arrays, before memory is taken for those.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field};
use tabletide_model::{Result, ensure, limits};

use super::{MESSAGE_BYTES, malformed};

/// Values in one batch, in all its columns and their lists. Nulls can take no bytes at all.
const VALUES: usize = 64 << 20;
/// Bytes in a batch's text once every dictionary, run and view is spelled out.
const SPELLED_BYTES: u64 = 256 << 20;

pub(super) fn check_field(field: &Field) -> Result<()> {
    let (name, found) = (field.name(), field.data_type());
    ensure!(is_plain(found), Schema, "column {name:?} is {found}; send plain values or lists");
    Ok(())
}

/// Whether [`spelled_bytes`] can tell its size.
fn is_plain(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            is_plain(item.data_type())
        }
        DataType::RunEndEncoded(_, values) => !values.data_type().is_nested(),
        other => !other.is_nested(),
    }
}

/// Refuses a batch of too many values.
pub fn check_values(values: usize) -> Result<()> {
    ensure!(values <= VALUES, Limit, "a batch may have at most {VALUES} values; split it");
    Ok(())
}

/// Checks what a batch says of itself, and returns the size of its buffers once decompressed.
pub(super) fn check_declared(batch: arrow_ipc::RecordBatch, body: &[u8]) -> Result<usize> {
    let most = limits::BATCH_ROWS;
    ensure!(size(batch.length())? <= most, Limit, "a batch may have at most {most} rows; split it");
    check_values(sum(batch.nodes().into_iter().flatten().map(|node| size(node.length())))?)?;
    let compressed = batch.compression().is_some();
    let bytes = sum(batch.buffers().into_iter().flatten().map(|buffer| {
        let (offset, len) = (size(buffer.offset())?, size(buffer.length())?);
        let buffer = body.get(offset..).and_then(|rest| rest.get(..len));
        let buffer = buffer.ok_or_else(|| malformed("a buffer lies outside its body"))?;
        // A compressed buffer begins with its full size, or with -1 if it was left as it was.
        match buffer.first_chunk().map(|start| i64::from_le_bytes(*start)) {
            Some(full) if compressed && full != -1 => size(full),
            _ => Ok(len),
        }
    }))?;
    let most = MESSAGE_BYTES >> 20;
    ensure!(
        bytes <= MESSAGE_BYTES,
        Limit,
        "a batch may decompress to at most {most} MiB; split it"
    );
    Ok(bytes)
}

fn size(declared: i64) -> Result<usize> {
    declared.try_into().map_err(|_| malformed("a size is negative"))
}

fn sum(mut sizes: impl Iterator<Item = Result<usize>>) -> Result<usize> {
    sizes.try_fold(0, |sum, size| Ok(size?.saturating_add(sum)))
}

pub(super) fn check_spelled(columns: &[ArrayRef]) -> Result<()> {
    let bytes: u64 = columns.iter().map(|column| spelled_bytes(column)).sum::<Result<_>>()?;
    let most = SPELLED_BYTES >> 20;
    ensure!(bytes <= SPELLED_BYTES, Limit, "a batch may have at most {most} MiB of text; split it");
    Ok(())
}

/// Counts only text that rows can share. The rest is as large as it was declared to be.
fn spelled_bytes(array: &dyn Array) -> Result<u64> {
    match array.data_type() {
        DataType::List(_) => spelled_bytes(array.as_list::<i32>().values()),
        DataType::LargeList(_) => spelled_bytes(array.as_list::<i64>().values()),
        DataType::FixedSizeList(..) => spelled_bytes(array.as_fixed_size_list().values()),
        shared if shares_text(shared, false) => {
            let lengths = arrow_string::length::length(array)?;
            let lengths = arrow_cast::cast(&lengths, &DataType::Int64)?;
            Ok(lengths.as_primitive::<Int64Type>().iter().flatten().map(i64::unsigned_abs).sum())
        }
        _ => Ok(0),
    }
}

fn shares_text(data_type: &DataType, repeated: bool) -> bool {
    match data_type {
        DataType::Utf8View | DataType::BinaryView => true,
        DataType::Dictionary(_, values) => shares_text(values, true),
        DataType::RunEndEncoded(_, values) => shares_text(values.data_type(), true),
        other => repeated && (other.is_string() || other.is_binary()),
    }
}
