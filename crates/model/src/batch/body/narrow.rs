//! Numbers that lie close together, as steps of one, two or four bytes up from the least.
//!
//! A float counts if it is a whole number of cents, or of some other small power of ten. Each value
//! is turned back before the column is accepted, so not a bit is ever lost.

use arrow_buffer::{ArrowNativeType, Buffer};
use arrow_schema::DataType;
use multiversion::multiversion;

use crate::batch::cells::mapped;

/// The least word, and what floats were multiplied by.
pub(super) const HEADER_BYTES: usize = 16;
/// In fewer rows, the bytes saved do not pay for the reader's copy.
pub(super) const LEAST_ROWS: usize = 256;

const SCALES: [f64; 5] = [1.0, 1e2, 1e4, 1e6, 1e8];
/// Adding this rounds a float to a whole number, which its low bits then hold.
const ROUNDER: f64 = (3_u64 << 51) as f64;
/// A column that will not narrow mostly shows it in so many rows.
const PROBE_ROWS: usize = 16;
const STRIDE_ROWS: usize = 1024;

/// A column's values, by how they turn into words.
#[derive(Clone, Copy)]
pub(super) enum Numbers<'a> {
    Short(&'a [i32]),
    /// With the bytes that each would take in a body.
    Long(&'a [i64], usize),
    Decimal(&'a [i128]),
    /// Their bits.
    Float(&'a [u64]),
}

impl<'a> Numbers<'a> {
    /// `UInt32` is left out, since symbol codes have that type.
    pub(super) fn of(data_type: &DataType, bytes: &'a [u8]) -> Option<Self> {
        use bytemuck::cast_slice;
        Some(match (data_type, data_type.primitive_width()?) {
            (DataType::UInt32 | DataType::Float32, _) => return None,
            (DataType::Float64, _) => Self::Float(cast_slice(bytes)),
            (_, 4) => Self::Short(cast_slice(bytes)),
            (_, 8) => Self::Long(cast_slice(bytes), 8),
            (_, 16) => Self::Decimal(cast_slice(bytes)),
            _ => return None,
        })
    }

    /// Adds a header and the steps to `out`, if that is shorter. Returns the bytes in a step.
    pub(super) fn narrow(self, out: &mut Vec<u8>) -> Option<usize> {
        match self {
            Self::Short(all) => narrow(all, (4, 0.0), i64::from, |word| word as i32, out),
            Self::Long(all, width) => narrow(all, (width, 0.0), |v| v, |word| word, out),
            Self::Decimal(all) => narrow(all, (16, 0.0), |v| v as i64, i128::from, out),
            Self::Float(all) => SCALES.into_iter().find_map(|scale| {
                narrow(all, (8, scale), |v| to_word(v, scale), |word| to_float(word, scale), out)
            }),
        }
    }
}

/// The values of a column of `data_type`, unless no such column is ever narrow.
pub(super) fn widen(
    data_type: &DataType,
    header: &[u8],
    steps: &[u8],
    step_bytes: usize,
) -> Option<Buffer> {
    let [least, scale] = header.as_chunks().0 else { return None };
    let (from, scale) = ((i64::from_le_bytes(*least), step_bytes), f64::from_le_bytes(*scale));
    Some(match (data_type, data_type.primitive_width()?) {
        (DataType::Float64, _) => values(steps, from, |word| to_float(word, scale)),
        (_, 4) => values(steps, from, |word| word as i32),
        (_, 8) => values(steps, from, |word| word),
        (_, 16) => values(steps, from, i128::from),
        _ => return None,
    })
}

#[inline(always)]
fn to_word(bits: u64, scale: f64) -> i64 {
    // This also replaces a NaN, whose bits arithmetic need not keep.
    let value = Some(f64::from_bits(bits)).filter(|&value| value > -ROUNDER).unwrap_or(0.0);
    (value * scale + ROUNDER).to_bits() as i64
}

/// Dividing gives the float nearest to the decimal, as parsing it did. Multiplying would not.
#[inline(always)]
fn to_float(word: i64, scale: f64) -> u64 {
    ((f64::from_bits(word as u64) - ROUNDER) / scale).to_bits()
}

#[multiversion(targets("x86_64+avx2"))]
fn narrow<T: Copy + Eq, W: Fn(T) -> i64, V: Fn(i64) -> T>(
    all: &[T],
    column: (usize, f64),
    word: W,
    value: V,
    out: &mut Vec<u8>,
) -> Option<usize> {
    let ((width, scale), (probe, rest)) = (column, all.split_at_checked(PROBE_ROWS)?);
    let (mut least, mut greatest, mut step_bytes) = (i64::MAX, i64::MIN, 0);
    for some in [probe].into_iter().chain(rest.chunks(STRIDE_ROWS)) {
        let mut changed = 0;
        for &each in some {
            let word = word(each);
            (least, greatest) = (least.min(word), greatest.max(word));
            changed |= u64::from(value(word) != each);
        }
        let holds = |&bytes: &usize| greatest.abs_diff(least) >> (8 * bytes) == 0;
        step_bytes = [1, 2, 4].into_iter().find(holds).filter(|&b| b < width && changed == 0)?;
    }
    out.extend(least.to_le_bytes().into_iter().chain(scale.to_le_bytes()));
    let start = out.len();
    out.resize(start + all.len() * step_bytes, 0);
    let step = |each| word(each).wrapping_sub(least);
    match step_bytes {
        1 => fill(&mut out[start..], all, |each| [step(each) as u8]),
        2 => fill(&mut out[start..], all, |each| (step(each) as u16).to_le_bytes()),
        _ => fill(&mut out[start..], all, |each| (step(each) as u32).to_le_bytes()),
    }
    Some(step_bytes)
}

#[inline(always)]
fn fill<T: Copy, const N: usize>(room: &mut [u8], all: &[T], step: impl Fn(T) -> [u8; N]) {
    for (room, &each) in room.as_chunks_mut().0.iter_mut().zip(all) {
        *room = step(each);
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn values<T: ArrowNativeType, V: Fn(i64) -> T>(
    steps: &[u8],
    from: (i64, usize),
    value: V,
) -> Buffer {
    let (least, step_bytes) = from;
    let value = |step: u32| value(least.wrapping_add(step.into()));
    Buffer::from_vec(match step_bytes {
        1 => mapped(steps, |step| value(step.into())),
        2 => mapped(steps.as_chunks().0, |step| value(u16::from_le_bytes(step).into())),
        _ => mapped(steps.as_chunks().0, |step| value(u32::from_le_bytes(step))),
    })
}
