//! Messages: from a sender to the subscriptions whose patterns meet their subject.

mod mailbox;
mod receiver;
mod relayed;
mod router;
mod routes;
mod sender;
mod sides;
mod turns;
mod wants;

pub(crate) use mailbox::Mailbox;
pub(crate) use router::{Router, Routers};
pub use sender::Sender;
