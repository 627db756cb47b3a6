//! Subscribing: by polling, with a handler, as the receiver of pushes, or to replay.

mod control;
mod delivery;
mod feed;
mod handler;
mod options;
mod receiver;
mod replay;
mod sorted;
mod subscription;
mod uplink;

pub use control::Closer;
pub(crate) use control::Control;
pub use delivery::{Delivery, Offsets};
pub use handler::{Handler, Handling};
pub use options::SubscribeOptions;
pub use receiver::Receiver;
pub use replay::{Merged, Replay, ReplayOptions};
pub use subscription::Subscription;
pub(crate) use uplink::Uplink;
