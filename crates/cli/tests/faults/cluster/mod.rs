//! Raft groups.

mod chaos;
mod failover;
mod operations;
mod rig;
mod upstreams;
