//! The layout of a batch's body.
//!
//! One tag byte for each column, then each column's Arrow buffers, every piece padded to eight
//! bytes. Lengths follow from the types and the row count, so none is stored. A column is its
//! validity bits if it has nulls, then its values; text and lists have offsets before their values,
//! and a list's items have a tag of their own. Numbers are little-endian.

mod read;
mod write;

pub use read::Checked;
pub(super) use read::{Codes, pick, unpack};
pub(super) use write::{Writer, size};

const _: () = assert!(cfg!(target_endian = "little"), "bodies hold Arrow's native buffers");

/// The tag bit of a column with nulls. The bits above it hold the width of a fixed-width value.
const HAS_NULLS: u8 = 1;

pub(super) fn code_widths(batch: &super::Batch) -> impl Iterator<Item = u8> {
    batch.body.iter().take(batch.width).map(|tag| tag >> 1)
}
