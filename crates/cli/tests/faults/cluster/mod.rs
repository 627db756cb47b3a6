//! Raft groups.

mod chaos;
mod failover;
mod links;
mod operations;
mod patience;
pub(crate) mod rig;
mod upstreams;
