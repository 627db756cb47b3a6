//! The layout of a batch's body.
//!
//! One tag byte for each column, then each column's Arrow buffers, every piece padded to eight
//! bytes. Lengths follow from the types and the row count, so none is stored. A column is its
//! validity bits if it has nulls, then its values; text and lists have offsets before their values,
//! and a list's items have a tag of their own. Numbers are little-endian, and may be [`narrow`].

mod narrow;
mod read;
mod write;

pub use read::Checked;
pub(super) use read::{Codes, pick, unpack};
pub(super) use write::{Writer, size};

use super::Batch;

const _: () = assert!(cfg!(target_endian = "little"), "bodies hold Arrow's native buffers");

/// The tag bit of a column with nulls. The five above it hold the width of a fixed-width value.
const HAS_NULLS: u8 = 1;
/// The top two are 1, 2 or 3 if the column is narrow, with steps of one, two or four bytes.
const NARROW_SHIFT: u8 = 6;

fn width(tag: u8) -> usize {
    usize::from(tag >> 1 & 31)
}

fn step_bytes(tag: u8) -> Option<usize> {
    (tag >> NARROW_SHIFT).checked_sub(1).map(|power| 1 << power)
}

fn tags(batch: &Batch) -> impl Iterator<Item = u8> {
    batch.body.iter().take(batch.width).copied()
}

pub(super) fn code_widths(batch: &Batch) -> impl Iterator<Item = usize> {
    tags(batch).map(width)
}

/// How much more its narrow columns take once they are widened.
pub(super) fn saved_bytes(batch: &Batch) -> usize {
    let saved = |tag| Some(batch.rows * width(tag).saturating_sub(step_bytes(tag)?));
    tags(batch).filter_map(saved).sum()
}
