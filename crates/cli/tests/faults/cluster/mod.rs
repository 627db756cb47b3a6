//! Raft groups.

mod chaos;
mod failover;
mod operations;
pub(crate) mod rig;
mod upstreams;
