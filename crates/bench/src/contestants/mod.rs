//! The systems that are measured.

mod broker;
mod nats;
mod packed;
mod relay;
mod valkey;

pub use relay::Relay;

use crate::contest::{Entry, Role};

/// Messages that a pipelining publisher may leave unacknowledged.
const UNACKNOWLEDGED_MAX: usize = 4096;

/// Every contestant, in the order of the report's columns.
pub fn all() -> Vec<Entry> {
    vec![
        Entry::of::<valkey::Valkey>(Role::Peer),
        Entry::of::<nats::Nats>(Role::Peer),
        Entry::of::<Relay>(Role::Limit),
    ]
}
