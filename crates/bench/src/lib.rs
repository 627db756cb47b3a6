//! The benchmark harness: the same [`workload`]s, run by one [`driver`] against each
//! [`contestant`], publisher → server → subscriber on loopback.

pub mod checks;
mod connection;
pub mod contest;
pub mod contestant;
pub mod contestants;
pub mod driver;
pub mod process;
pub mod relay_server;
pub mod report;
pub mod rows;
mod script;
pub mod tally;
pub mod target;
pub mod workload;
