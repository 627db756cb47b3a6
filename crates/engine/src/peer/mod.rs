//! This server's half of its links. A *peer* is the server at the other end of one.
//!
//! In each project a peer is a subscriber, whose patterns are those that its own clients want. It
//! is given only what began here, so nothing crosses two links. What it sends in turn goes to this
//! server's subscribers alone: messages through the router, and rows through *mirrors*.

mod exchange;
mod feeding;
mod fetch;
mod incoming;
mod mirror;
mod outgoing;
mod peers;

pub(crate) use exchange::Exchange;
pub(crate) use fetch::{FETCHES, Fetch};
pub use incoming::Incoming;
pub(crate) use mirror::{Mirror, Mirrors};
pub use outgoing::Outgoing;
pub(crate) use peers::Roster;
pub use peers::{Peer, Peers};
use tabletide_model::{Bundle, Identity, Word};

use crate::Delivery;

/// What crosses a link, in some project.
pub enum Cargo {
    /// Anything but rows and messages.
    Word(Word),
    /// Messages.
    Messages(Bundle),
    /// A table's next rows, or under identity 0 those that the next [`Word::Fetched`] is of.
    Rows(Identity, Delivery),
}

/// No table has this identity.
const FETCHED: Identity = Identity::MESSAGES;
