//! This server's copies of Raft groups. Consensus is not here: whoever runs it tells each copy what
//! to store and what has been committed, and takes what the copy proposes while it leads.
//!
//! A group has its own log and committer. As leader, that admits publishes as it would for a local
//! table, proposes each group of them as one entry, and waits. Otherwise it applies others' entries.

mod apply;
mod cluster;
mod handle;
mod orders;
mod replicas;
mod transfer;

pub use cluster::Cluster;
pub use handle::Replica;
pub(crate) use orders::{Order, Replicating};
pub(crate) use replicas::Groups;
pub use replicas::{Duties, Replicas};
pub use transfer::{Image, Transfer};
pub(crate) use {handle::VOTE, replicas::NODE};
