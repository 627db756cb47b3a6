//! Arrow's IPC messages, as Flight carries them.

mod decode;
mod encode;

pub(crate) use decode::{Upload, decode};
pub(crate) use encode::{Encoder, replies, schema_bytes};
pub(crate) use tabletide_files::ipc::{Decoder, check_values};
