//! The words that every other Tabletide crate shares: subjects, schemas, batches and errors.
//! Nothing here does I/O.

pub mod batch;
mod change;
mod column_type;
pub mod convert;
mod error;
pub mod limits;
mod schema;
mod subject;
mod subscription;
mod table;
mod times;

pub use batch::{Batch, Value};
pub use change::{Change, Rack, RowStore, RowsById};
pub use column_type::{ColumnType, Unit};
pub use error::{Code, Error, Outcome, Result};
pub use schema::{Column, OFFSET_COLUMN, Schema};
pub use subject::{Subject, check_name};
pub use subscription::{
    Endpoint, Filter, Position, PublishTable, Release, Selection, Start, Status, Stop, Subscribe,
    Subscribed, SubscriptionInfo, Time,
};
pub use table::{
    Ack, Definition, Identity, MEMORY_TABLE_BYTES, OpenWriter, Origin, Retention, Shape, Storage, TableId,
    TableInfo, WriterOpened, check_position,
};
pub use times::Times;

/// A row's number in its table, counted from 0. It names that row for ever.
pub type Offset = u64;

/// Nanoseconds since 1970-01-01T00:00:00Z.
pub type Nanos = i64;

/// A number that no other process is likely to choose.
pub fn random_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}
