//! Rows as fixed-size records, for contestants that carry only bytes.

use anyhow::{Result, ensure};

use crate::rows::{EXCHANGES, Row, symbol_name};
use crate::tally::Tally;

/// The size of a row with its symbols spelled out, as a broker's clients need them.
pub(super) const NAMED_BYTES: usize = 32;
/// The size of a row with its symbols as codes, as Tabletide sends one alone.
pub(super) const CODED_BYTES: usize = 23;
/// The same in a batch, whose numbers are narrow.
pub(super) const NARROW_BYTES: usize = 13;

fn numbers<const BYTES: usize>(row: &Row) -> [u8; BYTES] {
    let mut record = [0; BYTES];
    record[..8].copy_from_slice(&row.ts.to_le_bytes());
    record[8..16].copy_from_slice(&row.price.to_le_bytes());
    record[16..20].copy_from_slice(&row.qty.to_le_bytes());
    record
}

pub(crate) fn named(row: &Row) -> [u8; NAMED_BYTES] {
    let mut record = numbers(row);
    record[20..24].copy_from_slice(symbol_name(row.sym).as_bytes());
    record[24..28].copy_from_slice(EXCHANGES[usize::from(row.exch)].as_bytes());
    record
}

pub(super) fn coded(row: &Row) -> [u8; CODED_BYTES] {
    let mut record = numbers(row);
    record[20..22].copy_from_slice(&row.sym.to_le_bytes());
    record[22] = row.exch;
    record
}

pub(super) fn narrow(row: &Row) -> [u8; NARROW_BYTES] {
    let mut record = [row.exch; NARROW_BYTES];
    record[..2].copy_from_slice(&(row.qty as u16).to_le_bytes());
    record[2..6].copy_from_slice(&(row.ts as u32).to_le_bytes());
    record[6..10].copy_from_slice(&((row.price * 100.0).round() as u32).to_le_bytes());
    record[10..12].copy_from_slice(&row.sym.to_le_bytes());
    record
}

/// Adds narrow records to a tally, which cannot time them.
pub(super) fn count_narrow(records: &[[u8; NARROW_BYTES]], tally: &mut Tally) {
    let qty = |record: &[u8; NARROW_BYTES]| u16::from_le_bytes([record[0], record[1]]).into();
    tally.add(records.iter().map(qty), std::iter::empty());
}

/// Adds named or coded records to a tally.
pub(super) fn count<const BYTES: usize>(payload: &[u8], tally: &mut Tally) -> Result<()> {
    let (records, rest) = payload.as_chunks::<BYTES>();
    ensure!(rest.is_empty(), "a message of {} bytes ends inside a row", payload.len());
    tally.add(
        records.iter().map(|record| i32::from_le_bytes(std::array::from_fn(|i| record[16 + i]))),
        records.iter().map(|record| i64::from_le_bytes(std::array::from_fn(|i| record[i]))),
    );
    Ok(())
}
