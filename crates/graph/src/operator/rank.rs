//! Rows as bytes that compare as the rows do. Checkpoints hold these bytes, so they never change.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{DataType, Int32Type};
use serde::{Deserialize, Serialize};
use tabletide_model::batch::{Cells, fixed_bytes};
use tabletide_model::{Result, error};

const SIGN: u64 = 1 << 63;

/// How one column orders rows.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Direction {
    pub(crate) descending: bool,
    pub(crate) nulls_last: bool,
}

impl Direction {
    pub(crate) fn reversed(self) -> Self {
        Self { descending: !self.descending, nulls_last: !self.nulls_last }
    }
}

/// The positions of the columns that order rows, the most significant first.
pub(crate) type Order = Vec<(usize, Direction)>;

/// Values of up to eight bytes, as numbers in the same order. Floats are in their total order.
pub(crate) fn words(array: &dyn Array, descending: bool) -> Option<Vec<u64>> {
    fn each<const N: usize>(bytes: &[u8], flip: u64, word: impl Fn([u8; N]) -> u64) -> Vec<u64> {
        bytes.as_chunks().0.iter().map(|&value| word(value) ^ flip).collect()
    }
    let flip = if descending { u64::MAX } else { 0 };
    if let Some(bits) = array.as_boolean_opt() {
        return Some(bits.values().iter().map(|bit| u64::from(bit) ^ flip).collect());
    }
    let float = |bits: i64| (bits ^ ((bits >> 63) as u64 >> 1) as i64) as u64;
    let ((bytes, width), of) = (fixed_bytes(array)?, array.data_type());
    Some(match (width, of.is_floating(), of.is_unsigned_integer()) {
        (4, true, _) => each(bytes, flip ^ SIGN, |v| float(i32::from_le_bytes(v).into())),
        (8, true, _) => each(bytes, flip ^ SIGN, |v| float(i64::from_le_bytes(v))),
        (1, _, true) => each(bytes, flip, |v| u8::from_le_bytes(v).into()),
        (2, _, true) => each(bytes, flip, |v| u16::from_le_bytes(v).into()),
        (4, _, true) => each(bytes, flip, |v| u32::from_le_bytes(v).into()),
        (8, _, true) => each(bytes, flip, u64::from_le_bytes),
        (1, ..) => each(bytes, flip ^ SIGN, |v| i8::from_le_bytes(v) as u64),
        (2, ..) => each(bytes, flip ^ SIGN, |v| i16::from_le_bytes(v) as u64),
        (4, ..) => each(bytes, flip ^ SIGN, |v| i32::from_le_bytes(v) as u64),
        (8, ..) => each(bytes, flip ^ SIGN, u64::from_le_bytes),
        _ => return None,
    })
}

enum Values<'a> {
    Words(Vec<u64>),
    Decimals(&'a [[u8; 16]]),
    Bytes(Cells<'a>),
    Symbols(&'a [i32], Cells<'a>),
}

/// Gives the bytes of any row of some columns. Symbols and strings give the same.
pub(crate) struct Ranks<'a>(Vec<(Values<'a>, Option<NullBuffer>, Direction)>);

impl<'a> Ranks<'a> {
    pub(crate) fn new(columns: &'a [ArrayRef], order: &[(usize, Direction)]) -> Result<Self> {
        let column = |&(position, direction): &(usize, Direction)| {
            let array = columns[position].as_ref();
            let refused = || error!(Sql, "{} cannot be compared", array.data_type());
            Ok((Values::of(array).ok_or_else(refused)?, array.logical_nulls(), direction))
        };
        order.iter().map(column).collect::<Result<_>>().map(Self)
    }

    /// For telling rows apart, by every one of `columns`.
    pub(crate) fn of_all(columns: &'a [ArrayRef]) -> Result<Self> {
        let order: Order = (0..columns.len()).map(|nth| (nth, Direction::default())).collect();
        Self::new(columns, &order)
    }

    pub(crate) fn get(&self, row: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(9 * self.0.len());
        self.write(row, &mut bytes);
        bytes
    }

    /// Replaces `out` with the row's bytes.
    #[inline]
    pub(crate) fn write(&self, row: usize, out: &mut Vec<u8>) {
        out.clear();
        for (values, nulls, direction) in &self.0 {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                out.push(if direction.nulls_last { 2 } else { 0 });
                continue;
            }
            out.push(1);
            let start = out.len();
            values.write(row, out);
            if direction.descending {
                out[start..].iter_mut().for_each(|byte| *byte = !*byte);
            }
        }
    }

    /// The positions of the first `len` rows, in order. Equal rows keep theirs.
    pub(crate) fn sorted(&self, len: usize) -> Vec<u32> {
        let mut rows: Vec<u32> = (0..len as u32).collect();
        rows.sort_by_cached_key(|&row| self.get(row as usize));
        rows
    }
}

impl<'a> Values<'a> {
    fn of(array: &'a dyn Array) -> Option<Self> {
        if let Some(symbols) = array.as_dictionary_opt::<Int32Type>() {
            return Some(Self::Symbols(symbols.keys().values(), Cells::of(symbols.values())?));
        }
        match array.data_type() {
            DataType::Decimal128(..) => Some(Self::Decimals(fixed_bytes(array)?.0.as_chunks().0)),
            _ => words(array, false).map(Self::Words).or_else(|| Cells::of(array).map(Self::Bytes)),
        }
    }

    #[inline]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        let text = match self {
            Self::Words(words) => return out.extend(words[row].to_be_bytes()),
            Self::Decimals(values) => {
                return out.extend((i128::from_le_bytes(values[row]) ^ i128::MIN).to_be_bytes());
            }
            Self::Bytes(cells) => cells.get(row),
            Self::Symbols(codes, cells) => cells.get(codes[row] as usize),
        };
        // Two zeros end it, so a zero within it is followed by something greater.
        if text.contains(&0) {
            text.iter()
                .for_each(|&byte| out.extend(&[byte, u8::MAX][..1 + usize::from(byte == 0)]));
        } else {
            out.extend_from_slice(text);
        }
        out.extend([0, 0]);
    }
}
