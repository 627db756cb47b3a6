//! Reads files as people save them into a table's batches, and writes batches out again.
//! [`Import`] reads, [`Export`] writes, and neither changes a value.

mod escape;
pub mod ipc;
mod read;
pub mod results;
#[cfg(feature = "clap")]
pub mod settings;
mod status;
mod stored;
mod write;

pub use escape::escape_controls;
pub use read::{DateOrder, DecimalMark, Epoch, Import, Input, InputFormat, ReadOptions};
pub use status::{status_json, table_json};
pub use write::{Export, Format, Speller};

/// How CSV spells a null that an empty cell cannot: a row of empty cells is no row.
const NULL_MARK: &str = "\\N";
/// The separators that are recognised without being named, likeliest first.
const SEPARATORS: [u8; 4] = *b",;\t|";
