//! What linked servers say to each other, besides rows, bundles and heartbeats.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use tabletide_model::Word;

/// A server, as it introduces itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// A random number that it chose when it started.
    pub run: u64,
    /// Its name, which others may have too.
    pub alias: String,
    /// Where to dial it, if it has a port.
    pub address: Option<SocketAddr>,
}

/// Either end may say any of these.
#[derive(Debug, Serialize, Deserialize)]
pub enum Peering {
    /// The first message of each.
    Hello(Card),
    /// From the one with the lower run: this connection is their link, in place of any other.
    Accept,
    /// The sender, and the servers that it is linked to.
    Servers(Vec<Card>),
    /// The sender has had its answer to all that it wanted when the link came up.
    Ready,
    /// Later words, rows and bundles are of this project.
    Project(String),
    /// Something about that project.
    Word(Word),
}
