//! Raft groups, on openraft.
//!
//! Every node has a copy of every group. Group 1 holds no tables: its voters are the cluster's
//! nodes, and its entries begin the other groups.
//!
//! To Raft, each *copy* is a server with an id of its own. One that is lost or damaged is begun
//! again under a new id, and joins as a learner, so no copy ever votes without what it has promised.

mod adopt;
mod channel;
mod group;
mod log_store;
mod machine;
mod members;
mod network;
mod node;
mod peers;
mod serve;
mod sessions;
mod steward;
mod types;
mod upkeep;

pub use node::{Node, NodeOptions};

#[cfg(test)]
mod storage_suite;
