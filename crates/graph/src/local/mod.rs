//! The update graph of one process.
//!
//! A cycle has three parts: flush callbacks, then every table's step, then listeners. Users' code
//! runs only in the first and the last, with no lock held but the graph's turn, so it may read
//! tables, derive others, and add rows.

mod aggs;
mod contents;
mod graph;
mod joins;
mod listen;
mod node;
mod operations;
mod port;
mod publisher;
mod queue;
mod remote;
mod table;
mod tray;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use aggs::{Agg, Function};
pub use graph::{GraphOptions, UpdateGraph};
pub use listen::{Listener, Update};
pub use publisher::{Prepared, PublisherOptions, TablePublisher, table_publisher};
pub use queue::Hold;
pub use remote::Shared;
pub use table::Table;
use tabletide_model::{Result, error};

/// A panic in one table or callback must not stop the graph's others.
fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(error!(Failed, "it panicked")))
}
