//! Links between servers.

mod faults;
mod joining;
mod messages;
mod net;
mod pools;
mod tables;
