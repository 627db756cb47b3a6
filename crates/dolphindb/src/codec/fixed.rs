//! Elements of a fixed width, between their bytes and Arrow. On the wire, one value stands for null.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use arrow_array::{
    Array, ArrowPrimitiveType, FixedSizeBinaryArray, Int64Array, ListArray, PrimitiveArray,
    make_array,
};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use tabletide_model::{Result, error};

use crate::value::{Base, Type, Vector};

/// Whether its bytes on the wire are not those of its column.
fn is_counted(base: Base) -> bool {
    use Base::*;
    matches!(base, Bool | Month | Minute | DateTime | DateHour | Decimal32 | Decimal64)
}

fn numbers<T: ArrowPrimitiveType>(bytes: &[u8], null: T::Native) -> PrimitiveArray<T> {
    let values = ScalarBuffer::<T::Native>::from(Buffer::from(bytes));
    let has_nulls = values.iter().fold(false, |found, &value| found | (value == null));
    let valid = || BooleanBuffer::collect_bool(values.len(), |row| values[row] != null).into();
    let nulls = has_nulls.then(valid);
    PrimitiveArray::new(values, nulls)
}

fn ticks(bytes: &[u8], width: usize) -> Int64Array {
    match width {
        1 => numbers::<Int8Type>(bytes, i8::MIN).unary(i64::from),
        4 => numbers::<Int32Type>(bytes, i32::MIN).unary(i64::from),
        _ => numbers(bytes, i64::MIN),
    }
}

pub(super) fn decode(kind: Type, bytes: &[u8]) -> Result<Vector> {
    let wide = || bytes.as_chunks::<16>().0.iter().map(|&cell| u128::from_le_bytes(cell));
    let data = match (kind.base, kind.base.width()) {
        (Base::Void, _) => return Ok(Vector::nulls(kind, bytes.len())),
        (base, width) if is_counted(base) => return Vector::from_ticks(kind, ticks(bytes, width)),
        (Base::IpAddr, _) => return Ok(Vector { kind, ..Vector::texts(wide().map(address)) }),
        (Base::Uuid | Base::Int128, _) => {
            let valid = NullBuffer::from_iter(wide().map(|cell| cell != 0));
            let cells: Vec<u8> = wide().flat_map(u128::to_be_bytes).collect();
            FixedSizeBinaryArray::try_new(16, cells.into(), Some(valid))?.into_data()
        }
        (Base::Complex | Base::Point, _) => {
            let parts = numbers::<Float64Type>(bytes, f64::MIN);
            let pair = |row: usize| parts.slice(2 * row, 2).iter().collect::<Vec<_>>();
            let pairs = (0..parts.len() / 2).map(pair).map(|p| (p != [None, None]).then_some(p));
            ListArray::from_iter_primitive::<Float64Type, _, _>(pairs).into_data()
        }
        (Base::Float, _) => numbers::<Float32Type>(bytes, f32::MIN).into_data(),
        (Base::Double, _) => numbers::<Float64Type>(bytes, f64::MIN).into_data(),
        (_, 1) => numbers::<Int8Type>(bytes, i8::MIN).into_data(),
        (_, 2) => numbers::<Int16Type>(bytes, i16::MIN).into_data(),
        (_, 4) => numbers::<Int32Type>(bytes, i32::MIN).into_data(),
        (_, 8) => numbers::<Int64Type>(bytes, i64::MIN).into_data(),
        _ => numbers::<Decimal128Type>(bytes, i128::MIN).into_data(),
    };
    Ok(Vector { kind, array: make_array(data.into_builder().data_type(kind.arrow()).build()?) })
}

/// An IPv4 address has only the low four bytes.
fn address(bits: u128) -> String {
    match u32::try_from(bits) {
        Ok(0) => String::new(),
        Ok(low) => Ipv4Addr::from_bits(low).to_string(),
        Err(_) => Ipv6Addr::from_bits(bits).to_string(),
    }
}

fn address_bits(text: &str) -> Result<u128> {
    match text.parse() {
        Ok(IpAddr::V4(ip)) => Ok(ip.to_bits().into()),
        Ok(IpAddr::V6(ip)) => Ok(ip.to_bits()),
        Err(_) => Err(error!(Value, "{text:.60} is not an IP address")),
    }
}

/// Without nulls, these are the array's own bytes.
fn filled<N: ArrowNativeType>(array: &dyn Array, null: N) -> Buffer {
    let data = array.to_data();
    let values = ScalarBuffer::<N>::new(data.buffers()[0].clone(), data.offset(), data.len());
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => values.into_inner(),
        Some(nulls) => {
            let cell = |(&value, valid)| if valid { value } else { null };
            Buffer::from_vec(values.iter().zip(nulls).map(cell).collect::<Vec<N>>())
        }
    }
}

pub(super) fn encode(vector: &Vector) -> Result<Buffer> {
    let Vector { kind, array } = vector;
    let overflow = |_| error!(Value, "a value is beyond the range of {kind}");
    Ok(match (kind.base, kind.base.width()) {
        (Base::Void, _) => Buffer::from_vec(vec![1u8; array.len()]),
        (Base::Bool, _) => filled(&vector.ticks()?.unary::<_, Int8Type>(|t| t as i8), i8::MIN),
        (Base::Decimal64, _) => filled(&vector.ticks()?, i64::MIN),
        (base, _) if is_counted(base) => {
            let narrow = vector.ticks()?.try_unary::<_, Int32Type, _>(i32::try_from);
            filled(&narrow.map_err(overflow)?, i32::MIN)
        }
        (Base::IpAddr, _) => {
            let bits = array.as_string::<i32>().iter().map(|text| text.map_or(Ok(0), address_bits));
            Buffer::from_vec(bits.collect::<Result<Vec<u128>>>()?)
        }
        (Base::Uuid | Base::Int128, _) => {
            let bits = |cell: &[u8]| cell.try_into().map_or(0, u128::from_be_bytes);
            let cells = array.as_fixed_size_binary().iter().map(|cell| cell.map_or(0, bits));
            Buffer::from_vec(cells.collect::<Vec<u128>>())
        }
        (Base::Complex | Base::Point, _) => {
            let pairs = array.as_list::<i32>().iter().map(|pair| {
                let Some(pair) = pair else { return Ok([f64::MIN; 2]) };
                let parts = filled(&pair, f64::MIN).typed_data::<f64>().try_into();
                parts.map_err(|_| error!(Value, "a {kind} has two numbers"))
            });
            Buffer::from_vec(pairs.collect::<Result<Vec<_>>>()?.into_flattened())
        }
        (Base::Float, _) => filled(array, f32::MIN),
        (Base::Double, _) => filled(array, f64::MIN),
        (_, 1) => filled(array, i8::MIN),
        (_, 2) => filled(array, i16::MIN),
        (_, 4) => filled(array, i32::MIN),
        (_, 8) => filled(array, i64::MIN),
        _ => filled(array, i128::MIN),
    })
}
