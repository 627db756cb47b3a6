//! Arrow's messages, as they come from a client that the server cannot trust.

mod bounds;
mod decode;
mod upload;

use std::fmt::Display;

pub use bounds::check_values;
pub use decode::Decoder;
use tabletide_model::{Error, error, limits};
pub(crate) use upload::check_upload;

/// The largest message.
pub const MESSAGE_BYTES: usize = 2 * limits::BATCH_BYTES;

/// Why a message cannot be read.
pub fn malformed(what: impl Display) -> Error {
    error!(Protocol, "a message is malformed: {what}")
}
