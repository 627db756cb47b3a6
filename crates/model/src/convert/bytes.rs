//! Binary values, UUIDs and Booleans.

use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, BinaryArray, BooleanArray, StringArray};
use arrow_cast::cast;
use arrow_schema::DataType;

use super::{mismatch, refuse};
use crate::{ColumnType, Result};

type Decode = fn(&str, &mut Vec<u8>) -> Option<()>;

/// Converts to a UUID or to text.
pub(super) fn from_binary(array: &BinaryArray, to: &ColumnType) -> Result<ArrayRef> {
    let (fits, why, stored): (fn(&[u8]) -> bool, _, _) = match to {
        ColumnType::Uuid => (|bytes| bytes.len() == 16, "it does not have 16 bytes", to.arrow()),
        ColumnType::String | ColumnType::Symbol => {
            (|bytes| str::from_utf8(bytes).is_ok(), "it is not UTF-8", DataType::Utf8)
        }
        _ => return Err(mismatch(array, to)),
    };
    match array.iter().position(|bytes| bytes.is_some_and(|bytes| !fits(bytes))) {
        Some(row) => Err(refuse(array, row, to, why)),
        None => Ok(cast(array, &stored)?),
    }
}

/// Reads text as a Boolean, a UUID or binary.
pub(super) fn from_text(texts: &StringArray, to: &ColumnType) -> Result<ArrayRef> {
    let (read, why): (Decode, _) = match to {
        ColumnType::Bool => return booleans(texts),
        ColumnType::Uuid => (uuid, "write a UUID as 32 hexadecimal digits, grouped 8-4-4-4-12"),
        _ => (binary, "write binary as 0x and two hexadecimal digits for each byte"),
    };
    let (mut values, mut bytes) = (BinaryBuilder::new(), Vec::new());
    for (row, text) in texts.iter().enumerate() {
        bytes.clear();
        let read =
            text.map(|text| read(text, &mut bytes).ok_or_else(|| refuse(texts, row, to, why)));
        values.append_option(read.transpose()?.map(|()| &bytes));
    }
    Ok(cast(&values.finish(), &to.arrow())?)
}

fn booleans(texts: &StringArray) -> Result<ArrayRef> {
    let read = |(row, text): (usize, Option<&str>)| match text {
        None => Ok(None),
        Some(text) if text.eq_ignore_ascii_case("true") => Ok(Some(true)),
        Some(text) if text.eq_ignore_ascii_case("false") => Ok(Some(false)),
        Some(_) => Err(refuse(texts, row, &ColumnType::Bool, "write true or false")),
    };
    Ok(Arc::new(texts.iter().enumerate().map(read).collect::<Result<BooleanArray>>()?))
}

fn binary(text: &str, out: &mut Vec<u8>) -> Option<()> {
    hex(text.strip_prefix("0x")?, out)
}

fn uuid(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let groups = || text.split('-').map(str::len);
    (groups().eq([8, 4, 4, 4, 12]) || groups().eq([32])).then_some(())?;
    text.split('-').try_for_each(|group| hex(group, out))
}

fn hex(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (pairs, []) = text.as_bytes().as_chunks() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    for &[high, low] in pairs {
        out.push((digit(high)? * 16 + digit(low)?) as u8);
    }
    Some(())
}
