//! The native protocol: its messages, and their framing. There is no I/O here.
//!
//! Whoever dials sends [`PREAMBLE`], and then both ends send frames. A frame is two little-endian
//! `u32`s, the lengths of its [`Message`] and of its payload, and then those two. Both lengths are
//! multiples of eight, so that columns arrive aligned and are used where they lie.

mod bundles;
mod inbox;
mod message;
mod outbox;
mod peering;

use std::time::Duration;

pub use bundles::{BundleDecoder, BundleEncoder, BundleHead};
pub use inbox::{Frame, Inbox, take_last};
pub use message::{Answer, Call, Cycle, Message, Publish, Rows};
pub use outbox::Outbox;
pub use peering::{Card, Peering};

/// The first bytes on a connection. The last is the protocol's version.
pub const PREAMBLE: [u8; 8] = *b"\x89TTIDE\n\x01";

/// How long either end of a subscription, or a server that owes an answer, stays silent at most,
/// unless it has been told the other's patience.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// How far apart heartbeats may be for an end with this patience. They are all that an idle
/// subscription costs, so thousands of them are felt.
pub fn pace(patience: Duration) -> Duration {
    (patience / 3).clamp(HEARTBEAT, 5 * HEARTBEAT)
}

/// Writers that one connection may have open.
pub const STREAMS: usize = 16_384;

/// The error for a connection that has broken, after which either end may dial again.
pub fn lost(why: impl std::fmt::Display) -> tabletide_model::Error {
    tabletide_model::error!(Unavailable, "the connection was lost: {why}")
}

/// The send buffer of a Unix socket, which does not grow by itself as TCP's does.
pub const UNIX_BUFFER_BYTES: usize = 1 << 20;
