//! Raft groups.

mod chaos;
mod failover;
mod operations;
mod patience;
pub(crate) mod rig;
mod upstreams;
