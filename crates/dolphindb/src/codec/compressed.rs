//! Unpacks a compressed column into the bytes that it would have had.

use bytes::{Buf, BytesMut};
use tabletide_model::{Error, Result, ensure, error};

use super::Input;
use super::read::kind;
use crate::value::Type;

const HEADER_BYTES: usize = 20;
/// The most that one block unpacks to.
const BLOCK_BYTES: usize = 64 << 10;
const LZ4: u8 = 1;
const DELTA: u8 = 2;

fn malformed() -> Error {
    error!(Protocol, "a compressed column is malformed")
}

/// Returns its type, its rows and its elements' bytes, which must be within what `input` has left.
pub(super) fn unpack(packed: &[u8], input: &mut Input) -> Result<(Type, usize, BytesMut)> {
    let (header, mut blocks) = packed.split_at_checked(HEADER_BYTES).ok_or_else(malformed)?;
    let (method, mut kind, mut numbers) = (header[3], kind(header[4])?, &header[6..]);
    let (scale, _extra, rows) = (numbers.get_i16_le(), numbers.get_i32_le(), numbers.get_i32_le());
    if kind.base.is_decimal() {
        kind = kind.scaled(scale.into())?;
    }
    let (mut bytes, mut block) = (BytesMut::new(), vec![0; BLOCK_BYTES]);
    while !blocks.is_empty() {
        let length = blocks.try_get_u32_le().map_err(|_| malformed())? & (u32::MAX >> 1);
        let data = blocks.split_off(..length as usize).ok_or_else(malformed)?;
        let count = match (method, kind.base.width()) {
            (LZ4, _) => lz4_flex::block::decompress_into(data, &mut block).ok(),
            (DELTA, width @ (2 | 4 | 8)) if kind.depth == 0 => undelta(data, width, &mut block),
            _ => return Err(error!(Protocol, "compression {method} of {kind} is not supported")),
        };
        bytes.extend_from_slice(&block[..count.ok_or_else(malformed)?]);
        if bytes.len() > input.left() {
            input.spend(bytes.len(), 1)?;
        }
    }
    ensure!(rows >= 0, Protocol, "a count is negative");
    Ok((kind, rows as usize, bytes))
}

/// Bits in 64-bit words, from the top of each.
#[derive(Clone, Copy)]
struct Bits<'a> {
    words: &'a [[u8; 8]],
    position: usize,
}

impl Bits<'_> {
    fn take(&mut self, count: usize) -> Option<u64> {
        let (nth, skipped) = (self.position / 64, self.position % 64);
        self.position += count;
        let word = |nth: usize| self.words.get(nth).map_or(0, |&word| u64::from_le_bytes(word));
        let both = u128::from(word(nth)) << 64 | u128::from(word(nth + 1));
        (self.position <= 64 * self.words.len())
            .then_some((both << skipped >> (128 - count)) as u64)
    }

    fn is_at_end(mut self) -> bool {
        self.take(6) == Some(0b111110) && self.take(64) == Some(u64::MAX)
    }
}

fn unzigzag(code: u64) -> i64 {
    (code >> 1) as i64 ^ -((code & 1) as i64)
}

/// A block has its first value, its first difference, and then each change of the difference,
/// whose size is told by how many ones come before it. Returns how much of `out` it has filled.
fn undelta(data: &[u8], width: usize, out: &mut [u8]) -> Option<usize> {
    let mut bits = Bits { words: data.as_chunks().0, position: 0 };
    let (mut value, mut delta, mut seen, mut filled) = (0i64, 0i64, 0, 0);
    while !bits.is_at_end() {
        let mut ones = 0;
        while ones < if seen < 2 { 1 } else { 6 } && bits.take(1)? == 1 {
            ones += 1;
        }
        let is_null = ones == if seen < 2 { 0 } else { 6 };
        if !is_null {
            delta = match (seen, ones) {
                (0 | 1, _) => unzigzag(bits.take(8 * width)?),
                (_, 0) => delta,
                _ => {
                    let code = bits.take([7, 9, 16, 32, 64][ones - 1])?;
                    delta.wrapping_add(unzigzag(code.wrapping_add(1)))
                }
            };
            (value, seen) = (value.wrapping_add(delta), seen + 1);
        }
        let cell = if is_null { i64::MIN >> (64 - 8 * width) } else { value };
        out.get_mut(filled..filled + width)?.copy_from_slice(&cell.to_le_bytes()[..width]);
        filled += width;
    }
    Some(filled)
}
