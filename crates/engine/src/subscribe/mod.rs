//! From committed rows to deliveries.

mod condition;
mod cursor;
mod filter;
mod gather;
mod push;
mod select;
mod subscribers;
mod subscription;

pub(crate) use condition::Conditions;
pub(crate) use filter::KeyIndex;
pub use gather::{Delivery, Offsets};
pub use push::{Push, Route};
pub(crate) use subscribers::{ActionKey, Actions, Saved, Subscribers};
pub use subscription::{Event, Handle, Subscription};
