//! Subscribing: by polling, with a handler, as the receiver of pushes, or to replay.

mod command;
mod control;
mod delivery;
mod feed;
mod handler;
mod messages;
mod options;
mod patterns;
mod receiver;
mod replay;
mod sorted;
mod subscription;
mod uplink;

pub use command::Command;
pub use control::Closer;
pub(crate) use control::Control;
pub use delivery::{Delivery, Offsets};
pub use handler::{Handler, Handling};
pub use options::SubscribeOptions;
pub use patterns::Patterns;
pub use receiver::Receiver;
pub use replay::{Merged, Replay, ReplayOptions};
pub use subscription::Subscription;
pub(crate) use uplink::Uplink;
