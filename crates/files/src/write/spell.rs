//! The one spelling of each value, which every text format shares.

use std::io::Write;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrowPrimitiveType, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use tabletide_model::Unit;

use super::clock;
use crate::escape::is_obeyed;

type Plain<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// Spells the values of one array.
pub struct Speller<'a> {
    nulls: Option<&'a NullBuffer>,
    pub(super) values: Values<'a>,
}

pub(super) enum Values<'a> {
    /// Numbers and Booleans.
    Bare(Plain<'a>),
    /// Values that JSON puts in quotes, and whose spelling never needs an escape.
    Word(Plain<'a>),
    Text(Box<dyn Fn(usize) -> &'a str + 'a>),
    List(&'a [i32], Box<Speller<'a>>),
}

impl<'a> Speller<'a> {
    pub(super) fn all(batch: &'a RecordBatch) -> Vec<Self> {
        batch.columns().iter().map(|array| Self::new(array)).collect()
    }

    /// `array` has one of the column types.
    pub fn new(array: &'a dyn Array) -> Self {
        let values = match array.data_type() {
            DataType::Utf8 => {
                let texts = array.as_string::<i32>();
                Values::Text(Box::new(|row| texts.value(row)))
            }
            DataType::Dictionary(..) => {
                let symbols = array.as_dictionary::<Int32Type>();
                let (codes, texts) = (symbols.keys(), symbols.values().as_string::<i32>());
                Values::Text(Box::new(|row| texts.value(codes.value(row) as usize)))
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Values::List(list.value_offsets(), Self::new(list.values()).into())
            }
            bare if bare.is_numeric() || *bare == DataType::Boolean => {
                Values::Bare(bare_values(array))
            }
            _ => Values::Word(words(array)),
        };
        Self { nulls: array.nulls(), values }
    }

    /// Whether a row has no value.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not null, without quotes or escapes. A list is JSON.
    #[inline]
    pub(super) fn plain(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            Values::Bare(spell) | Values::Word(spell) => spell(row, out),
            Values::Text(text) => out.extend_from_slice(text(row).as_bytes()),
            Values::List(..) => self.json(row, out),
        }
    }

    /// A value that is not null, without quotes or escapes. `scratch` is for the text to live in.
    pub fn text<'s>(&self, row: usize, scratch: &'s mut Vec<u8>) -> &'s str {
        scratch.clear();
        self.plain(row, scratch);
        str::from_utf8(scratch).expect("values are spelled in UTF-8")
    }

    pub(super) fn json(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Values::Text(text) => json_string(text(row), out),
            Values::Bare(spell) => {
                let start = out.len();
                spell(row, out);
                // JSON has no number for NaN or inf.
                if matches!(out.last(), Some(b'N' | b'f')) {
                    out.insert(start, b'"');
                    out.push(b'"');
                }
            }
            Values::Word(spell) => {
                out.push(b'"');
                spell(row, out);
                out.push(b'"');
            }
            Values::List(offsets, items) => {
                out.push(b'[');
                for item in offsets[row]..offsets[row + 1] {
                    out.extend((item > offsets[row]).then_some(b','));
                    items.json(item as usize, out);
                }
                out.push(b']');
            }
        }
    }
}

/// Escapes all that a terminal obeys, which is more than JSON requires.
pub(super) fn json_string(text: &str, out: &mut Vec<u8>) {
    let mut start = 0;
    out.push(b'"');
    for (at, special) in text.match_indices(|c| c == '"' || c == '\\' || is_obeyed(c)) {
        out.extend_from_slice(&text.as_bytes()[start..at]);
        start = at + special.len();
        for c in special.chars() {
            let written = match c {
                '"' | '\\' | '\n' | '\r' | '\t' => write!(out, "{}", c.escape_default()),
                _ => write!(out, "\\u{:04x}", u32::from(c)),
            };
            written.expect("a vector takes any bytes");
        }
    }
    out.extend_from_slice(&text.as_bytes()[start..]);
    out.push(b'"');
}

fn each<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    spell: impl Fn(T::Native, &mut Vec<u8>) + 'a,
) -> Plain<'a> {
    let values = array.as_primitive::<T>().values();
    Box::new(move |row, out| spell(values[row], out))
}

fn bare_values(array: &dyn Array) -> Plain<'_> {
    match array.data_type() {
        DataType::Int8 => each::<Int8Type>(array, integer),
        DataType::Int16 => each::<Int16Type>(array, integer),
        DataType::Int32 => each::<Int32Type>(array, integer),
        DataType::Int64 => each::<Int64Type>(array, integer),
        DataType::UInt8 => each::<UInt8Type>(array, integer),
        DataType::UInt16 => each::<UInt16Type>(array, integer),
        DataType::UInt32 => each::<UInt32Type>(array, integer),
        DataType::UInt64 => each::<UInt64Type>(array, integer),
        DataType::Float32 => each::<Float32Type>(array, float),
        DataType::Float64 => each::<Float64Type>(array, float),
        &DataType::Decimal128(_, scale) => {
            each::<Decimal128Type>(array, move |value, out| decimal(value, scale as usize, out))
        }
        _ => {
            let values = array.as_boolean();
            Box::new(|row, out| out.extend(if values.value(row) { &b"true"[..] } else { b"false" }))
        }
    }
}

fn words(array: &dyn Array) -> Plain<'_> {
    match array.data_type().clone() {
        DataType::Date32 => counted(array, clock::date),
        DataType::Time32(unit) | DataType::Time64(unit) => {
            let unit = Unit::from(&unit);
            counted(array, move |ticks, out| clock::time(ticks, unit, out))
        }
        DataType::Duration(unit) => {
            let unit = Unit::from(&unit);
            counted(array, move |ticks, out| clock::duration(ticks, unit, out))
        }
        DataType::Timestamp(unit, None) => {
            let unit = Unit::from(&unit);
            counted(array, move |ticks, out| clock::timestamp(ticks, unit, out))
        }
        DataType::Timestamp(unit, Some(zone)) => {
            let (unit, zone) = (Unit::from(&unit), zone.parse().ok().filter(|_| &*zone != "UTC"));
            counted(array, move |ticks, out| clock::instant(ticks, unit, zone, out))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            Box::new(|row, out| hex(b"0x", values.value(row), out))
        }
        _ => {
            let values = array.as_fixed_size_binary();
            Box::new(|row, out| uuid(values.value(row), out))
        }
    }
}

fn counted<'a>(array: &dyn Array, spell: impl Fn(i64, &mut Vec<u8>) + 'a) -> Plain<'a> {
    let ticks = ticks(array);
    Box::new(move |row, out| spell(ticks[row], out))
}

/// The stored counts of a date, time, timestamp or duration.
pub(super) fn ticks(array: &dyn Array) -> arrow_buffer::ScalarBuffer<i64> {
    let ticks = arrow_cast::cast(array, &DataType::Int64).expect("times are stored as integers");
    ticks.as_primitive::<Int64Type>().values().clone()
}

#[inline]
fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// The shortest digits that read back as the same float; `NaN`, `inf` or `-inf`.
#[inline]
fn float(value: impl zmij::Float, out: &mut Vec<u8>) {
    out.extend_from_slice(zmij::Buffer::new().format(value).as_bytes());
}

fn decimal(value: i128, scale: usize, out: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(value.unsigned_abs()).as_bytes();
    out.extend((value < 0).then_some(b'-'));
    out.extend(std::iter::repeat_n(b'0', (scale + 1).saturating_sub(digits.len())));
    out.extend_from_slice(digits);
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}

fn uuid(bytes: &[u8], out: &mut Vec<u8>) {
    hex(b"", &bytes[..4], out);
    for group in [4..6, 6..8, 8..10, 10..16] {
        hex(b"-", &bytes[group], out);
    }
}

fn hex(prefix: &[u8], bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
    out.extend_from_slice(prefix);
    out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
}
