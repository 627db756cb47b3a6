//! Integers, floats and decimals, and the builder of every array that stores whole numbers.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::ArrowNativeType;
use arrow_cast::cast;
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::{OUT_OF_RANGE, Why, mismatch, refuse};
use crate::{ColumnType, Result};

const NOT_A_NUMBER: Why = "it is not a number";
const ROUNDED: Why = "it would be rounded";

/// `digits` × 10^`exponent`.
#[derive(Clone, Copy)]
pub(super) struct Exact {
    pub(super) digits: i128,
    pub(super) exponent: i32,
}

impl Exact {
    fn whole(digits: impl Into<i128>) -> Self {
        Self { digits: digits.into(), exponent: 0 }
    }

    /// Reads `-12.50` or `1.25e1`.
    pub(super) fn parse(text: &str) -> Result<Self, Why> {
        if let Ok(whole) = text.parse::<i64>() {
            return Ok(Self::whole(whole));
        }
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent: i16 = exponent.parse().map_err(|_| NOT_A_NUMBER)?;
        let (sign, number) = signed(number);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let all_digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        if !all_digits || whole.len() + fraction.len() == 0 {
            return Err(NOT_A_NUMBER);
        }
        let fraction = fraction.trim_end_matches('0');
        let push = |sum: i128, byte: u8| sum.checked_mul(10)?.checked_add((byte - b'0').into());
        let digits = whole.bytes().chain(fraction.bytes()).try_fold(0, push);
        let digits = sign * digits.ok_or("it has too many digits")?;
        Ok(Self { digits, exponent: i32::from(exponent).saturating_sub(fraction.len() as i32) })
    }

    /// A fraction stands for its shortest spelling, so 0.1 is one tenth.
    fn from_float(float: f64) -> Result<Self, Why> {
        match float {
            _ if float.is_nan() => Err(NOT_A_NUMBER),
            _ if float.abs() >= i128::MAX as f64 => Err(OUT_OF_RANGE),
            _ if float.fract() == 0.0 => Ok(Self::whole(float as i128)),
            _ => Self::parse(&format!("{float:e}")),
        }
    }

    /// The count of steps of 10^-`scale`.
    #[inline]
    pub(super) fn scaled(self, scale: i32) -> Result<i128, Why> {
        let shift = self.exponent.saturating_add(scale);
        if shift == 0 || self.digits == 0 {
            return Ok(self.digits);
        }
        let factor = 10i128.checked_pow(shift.unsigned_abs());
        if shift > 0 {
            factor.and_then(|factor| self.digits.checked_mul(factor)).ok_or(OUT_OF_RANGE)
        } else {
            factor.filter(|f| self.digits % f == 0).map(|f| self.digits / f).ok_or(ROUNDED)
        }
    }

    #[inline]
    fn to_float(self) -> Result<f64, Why> {
        if self.exponent == 0 && self.digits.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS {
            return Ok(self.digits as i64 as f64);
        }
        let float = format!("{}e{}", self.digits, self.exponent).parse().map_err(|_| ROUNDED)?;
        let back = Self::from_float(float).and_then(|back| back.scaled(-self.exponent));
        if back == Ok(self.digits) { Ok(float) } else { Err(ROUNDED) }
    }
}

/// Splits off a leading sign.
pub(super) fn signed(text: &str) -> (i128, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// Converts to a number type, or counts the steps of a time type.
pub(super) fn convert(array: &ArrayRef, to: &ColumnType) -> Result<ArrayRef> {
    use DataType as D;
    match array.data_type() {
        D::Utf8 => from_text(array, to),
        D::UInt64 => {
            let values = array.as_primitive::<UInt64Type>();
            from_exact(array, to, |row| Ok(Exact::whole(values.value(row))))
        }
        found if found.is_integer() => {
            let wide = cast(array, &D::Int64)?;
            let values = wide.as_primitive::<Int64Type>();
            from_exact(array, to, |row| Ok(Exact::whole(values.value(row))))
        }
        found if found.is_floating() => from_float(array, to),
        D::Decimal32(_, scale) | D::Decimal64(_, scale) | D::Decimal128(_, scale) => {
            let wide = cast(array, &D::Decimal128(38, *scale))?;
            let (values, exponent) = (wide.as_primitive::<Decimal128Type>(), -i32::from(*scale));
            from_exact(array, to, |row| Ok(Exact { digits: values.value(row), exponent }))
        }
        D::Decimal256(..) => {
            let values = array.as_primitive::<Decimal256Type>();
            from_exact(array, to, |row| Exact::parse(&values.value_as_string(row)))
        }
        _ => Err(mismatch(array, to)),
    }
}

fn from_text(array: &ArrayRef, to: &ColumnType) -> Result<ArrayRef> {
    let texts = array.as_string::<i32>();
    match to {
        ColumnType::Float32 => build(array, to, |row| nearest::<f32>(texts.value(row))),
        ColumnType::Float64 => build(array, to, |row| nearest::<f64>(texts.value(row))),
        _ => from_exact(array, to, |row| Exact::parse(texts.value(row))),
    }
}

fn nearest<F: std::str::FromStr + Into<f64> + Copy>(text: &str) -> Result<F, Why> {
    let float: F = text.parse().map_err(|_| NOT_A_NUMBER)?;
    let overflowed = float.into().is_infinite() && text.bytes().any(|byte| byte.is_ascii_digit());
    if overflowed { Err(OUT_OF_RANGE) } else { Ok(float) }
}

fn from_float(array: &ArrayRef, to: &ColumnType) -> Result<ArrayRef> {
    let wide = cast(array, &DataType::Float64)?;
    let values = wide.as_primitive::<Float64Type>();
    match to {
        ColumnType::Float64 => Ok(wide),
        ColumnType::Float32 => build(array, to, |row| narrowed(values.value(row))),
        _ => from_exact(array, to, |row| Exact::from_float(values.value(row))),
    }
}

fn narrowed(float: f64) -> Result<f32, Why> {
    let narrow = float as f32;
    if f64::from(narrow) == float || float.is_nan() { Ok(narrow) } else { Err(ROUNDED) }
}

fn from_exact(
    array: &ArrayRef,
    to: &ColumnType,
    value: impl Fn(usize) -> Result<Exact, Why>,
) -> Result<ArrayRef> {
    let scale = match to {
        ColumnType::Float32 => return build(array, to, |row| narrowed(value(row)?.to_float()?)),
        ColumnType::Float64 => return build(array, to, |row| value(row)?.to_float()),
        ColumnType::Decimal(_, scale) => i32::from(*scale),
        _ => 0,
    };
    build_whole(array, to, |row| value(row)?.scaled(scale))
}

/// Builds an array of a type that stores whole numbers, with the nulls of `source`.
pub(super) fn build_whole(
    source: &ArrayRef,
    to: &ColumnType,
    mut value: impl FnMut(usize) -> Result<i128, Why>,
) -> Result<ArrayRef> {
    macro_rules! stored_as {
        ($native:ty) => {
            build(source, to, |row| <$native>::try_from(value(row)?).map_err(|_| OUT_OF_RANGE))
        };
    }
    match to.arrow() {
        DataType::Int8 => stored_as!(i8),
        DataType::Int16 => stored_as!(i16),
        DataType::Int32 | DataType::Date32 | DataType::Time32(_) => stored_as!(i32),
        DataType::UInt8 => stored_as!(u8),
        DataType::UInt16 => stored_as!(u16),
        DataType::UInt32 => stored_as!(u32),
        DataType::UInt64 => stored_as!(u64),
        DataType::Decimal128(..) => build(source, to, value),
        _ => stored_as!(i64),
    }
}

fn build<N: ArrowNativeType>(
    source: &ArrayRef,
    to: &ColumnType,
    mut value: impl FnMut(usize) -> Result<N, Why>,
) -> Result<ArrayRef> {
    let nulls = source.nulls();
    let mut values = vec![N::default(); source.len()];
    for (row, slot) in values.iter_mut().enumerate() {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            *slot = value(row).map_err(|why| refuse(source, row, to, why))?;
        }
    }
    let data = ArrayData::builder(to.arrow()).len(values.len()).nulls(nulls.cloned());
    Ok(make_array(data.add_buffer(values.into()).build()?))
}
