//! The Rust client of Tabletide, for a server across a socket or an engine in this process.
//!
//! Calls block. The calling thread itself writes and reads the socket, so a row crosses no queue
//! and wakes no other thread on its way.
//!
//! ```no_run
//! use tabletide_client::{Client, Definition, Filter, Start, SubscribeOptions};
//!
//! # fn main() -> tabletide_client::Result<()> {
//! let client = Client::connect("127.0.0.1:8848")?;
//! let trades = Definition::parse("sym symbol, price float64")?.filter_column("sym");
//! client.create_table("trades", trades)?;
//!
//! let writer = client.writer("trades")?;
//! writer.write_row(&["AAPL".into(), 1.5.into()])?;
//! writer.flush()?;
//!
//! let options = SubscribeOptions::from(Start::Earliest).filter(Filter::values(["AAPL"]));
//! for delivery in client.subscribe("trades", options)? {
//!     println!("{:?}", delivery?.data);
//! }
//! # Ok(())
//! # }
//! ```

mod admin;
#[cfg(feature = "archive")]
mod archive;
mod backup;
mod client;
mod cluster;
pub mod interrupt;
mod keeper;
mod link;
mod publish;
mod query;
mod search;
mod send;
mod share;
mod subscribe;
mod tls;
mod transport;
mod upstream;

#[cfg(feature = "archive")]
pub use archive::{ArchiveOptions, Archived};
pub use arrow_array;
pub use client::{Client, Options, PushOptions};
pub use publish::{Writer, WriterOptions, Written};
pub use query::Query;
pub use send::{Sender, Sent};
pub use share::Share;
pub use subscribe::{
    Closer, Command, Delivery, Handler, Handling, Merged, Offsets, Patterns, Receiver, Replay,
    ReplayOptions, SubscribeOptions, Subscription,
};
pub use tabletide_access::{Credentials, Tls, TlsMode};
pub use tabletide_model::{
    Ack, Balance, Change, Code, Column, ColumnType, Definition, Endpoint, Error, Filter,
    FollowerInfo, Group, Identity, Kind, LinkInfo, Nanos, NodeId, NodeInfo, OFFSET_COLUMN, Offset,
    Outcome, RaftGroupInfo, Result, Retention, Role, Schema, Shape, Start, Status, Stop, Storage,
    Subject, SubscriptionInfo, TableInfo, Time, Traffic, Unit, UpstreamInfo, UpstreamName, Value,
    ViewInfo,
};
pub use transport::{Dialled, Transport};
pub use upstream::UpstreamOptions;
