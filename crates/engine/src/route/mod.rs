//! Messages: from a sender to the subscriptions whose patterns meet their subject.

mod mailbox;
mod receiver;
mod router;
mod routes;
mod sender;

pub(crate) use mailbox::Mailbox;
pub(crate) use router::{Router, Routers};
pub use sender::Sender;
