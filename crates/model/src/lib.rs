//! The words that every other Tabletide crate shares: subjects, schemas, batches and errors.
//! Nothing here does I/O.

pub mod batch;
mod change;
mod column_type;
pub mod convert;
mod delivery;
mod error;
pub mod limits;
mod link;
mod login;
mod message;
mod pool;
mod raft;
mod schema;
mod subject;
mod subscription;
mod table;
mod times;
mod tree;
mod upstream;

pub use batch::{Batch, Value};
pub use change::{Change, Rack, RowStore, RowsById};
pub use column_type::{ColumnType, Unit};
pub use delivery::{Kind, Lease, Marks, Report, Settled};
pub use error::{Code, Error, Outcome, Result};
pub use link::{LinkInfo, Original, Reached, Traffic, Word};
pub use login::{Credentials, Secret};
pub use message::{Bundle, Label, TIME_SUBJECT};
pub use pool::{Balance, Group};
pub use raft::{CLUSTER_GROUP, ClusterChange, NodeId, NodeInfo, RaftGroupInfo, Role};
pub use schema::{Column, OFFSET_COLUMN, Schema};
pub use subject::{Subject, check_client_name, check_name};
pub use subscription::{
    Endpoint, Filter, Follow, FollowerInfo, Place, Position, PublishTable, Release, Repattern,
    Selection, Start, Status, Stop, Subscribe, Subscribed, SubscriptionInfo, Time,
};
pub use table::{
    Ack, Definition, Identity, MEMORY_TABLE_BYTES, OpenWriter, Origin, Retention, Shape, Storage,
    TableId, TableInfo, ViewInfo, WriterOpened, check_position,
};
pub use times::Times;
pub use tree::Tree;
pub use upstream::{SubscribeTable, UpstreamInfo, UpstreamName};

/// A row's number in its table, counted from 0. It names that row for ever.
pub type Offset = u64;

/// Nanoseconds since 1970-01-01T00:00:00Z.
pub type Nanos = i64;

/// A number that no other process is likely to choose.
pub fn random_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}
