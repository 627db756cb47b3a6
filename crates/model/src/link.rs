//! Links between servers.

use serde::{Deserialize, Serialize};

/// A link to another server. Its counts are of all projects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkInfo {
    /// Where the other server listens; empty if it has no port.
    pub address: String,
    /// Its alias; empty until it has been reached.
    pub alias: String,
    /// Whether the link is up, and each server knows what the other wants.
    pub connected: bool,
    /// Why it is not, if that is known.
    pub trouble: Option<String>,
    /// What this server has sent over it.
    pub sent: Traffic,
    /// What this server has received over it.
    pub received: Traffic,
}

/// What has crossed a link in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Patterns that were asked for or given up, and questions and answers about pools' members.
    pub routing_entries: u64,
    /// Messages.
    pub messages: u64,
    /// Rows of tables.
    pub rows: u64,
}
