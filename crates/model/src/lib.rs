//! The words that every other Tabletide crate shares: subjects, schemas, batches and errors.
//! Nothing here does I/O.

mod column_type;
pub mod convert;
mod error;
pub mod limits;
mod schema;
mod subject;

pub use column_type::{ColumnType, Unit};
pub use error::{Code, Error, Outcome, Result};
pub use schema::{Column, Schema};
pub use subject::{Subject, check_name};

/// A row's number in its table, counted from 0. It names that row for ever.
pub type Offset = u64;

/// Nanoseconds since 1970-01-01T00:00:00Z.
pub type Nanos = i64;
