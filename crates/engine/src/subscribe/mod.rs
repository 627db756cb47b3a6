//! From committed rows to deliveries.

mod changes;
mod condition;
mod cursor;
mod ending;
mod filter;
mod follower;
mod gather;
mod interest;
mod lane;
mod linked;
mod push;
mod reading;
mod select;
mod sieve;
mod subscribers;
mod subscription;
mod tether;

pub(crate) use condition::Conditions;
pub(crate) use cursor::{Cursor, Step};
pub(crate) use filter::KeyIndex;
pub(crate) use follower::Follower;
pub(crate) use gather::Form;
pub use gather::{Delivery, Offsets};
pub(crate) use interest::Interest;
pub use push::{Push, Route};
pub(crate) use reading::{Found, Reading};
pub(crate) use select::Selector;
pub(crate) use subscribers::{ActionKey, Actions, Saved, Subscribers, unsubscribed};
pub use subscription::{Event, Handle, Subscription};
pub(crate) use tether::Tether;
