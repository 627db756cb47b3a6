//! From a writer's batch to rows with offsets.

mod admission;
mod key_set;
mod keys;
mod publisher;
mod symbols;
mod writers;

pub(crate) use admission::{Admission, Admitted};
pub(crate) use publisher::{Publish, SHARE_BYTES};
pub use publisher::{Publisher, Ticket};
pub(crate) use symbols::Symbols;
pub(crate) use writers::Writers;
