//! The systems that are measured.

pub(crate) mod broker;
pub(crate) mod nats;
pub(crate) mod packed;
mod relay;
pub(crate) mod tabletide;
mod valkey;

pub(crate) use nats::Nats;
pub use relay::Relay;
pub use tabletide::Tabletide;
pub(crate) use valkey::Valkey;

use crate::contest::{Entry, Role};

/// Messages that a pipelining publisher may leave unacknowledged.
const UNACKNOWLEDGED_MAX: usize = 4096;

/// Every contestant, in the order of the report's columns.
pub fn all() -> Vec<Entry> {
    vec![
        Entry::of::<Tabletide>(Role::Subject),
        Entry::of::<Valkey>(Role::Peer),
        Entry::of::<Nats>(Role::Peer),
        Entry::of::<Relay>(Role::Limit),
    ]
}
