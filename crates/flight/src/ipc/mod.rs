//! Arrow's IPC messages, as Flight carries them.

mod bounds;
mod decode;
mod encode;

pub(crate) use bounds::check_values;
pub(crate) use decode::{Decoder, Upload};
pub(crate) use encode::{Encoder, replies, schema_bytes};
