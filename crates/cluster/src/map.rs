//! The servers that this one knows of.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tabletide_model::{LinkInfo, Traffic};
use tabletide_wire::Card;

pub(crate) struct Map {
    pub(crate) own: Card,
    /// Those that have been reached, by run.
    pub(crate) servers: BTreeMap<u64, Known>,
    /// Each has a task that dials it whenever there is no link to its server.
    pub(crate) addresses: BTreeMap<SocketAddr, Address>,
}

pub(crate) struct Known {
    pub(crate) card: Card,
    pub(crate) seat: Arc<Seat>,
    /// Counts its connections. Only the last may go on.
    pub(crate) connection: u64,
    pub(crate) is_up: bool,
    /// Whether it knows what this server wants, and the reverse.
    pub(crate) introduced: [bool; 2],
    pub(crate) trouble: Option<String>,
}

/// What a server's connections have in common.
#[derive(Default)]
pub(crate) struct Seat {
    /// Held by the one that carries the link.
    pub(crate) taken: tokio::sync::Mutex<()>,
    pub(crate) sent: Mutex<Traffic>,
    pub(crate) received: Mutex<Traffic>,
}

#[derive(Default)]
pub(crate) struct Address {
    /// Of the server that was last known to be there.
    pub(crate) run: Option<u64>,
    pub(crate) trouble: Option<String>,
}

impl Known {
    pub(crate) fn new(card: Card) -> Self {
        let (seat, connection, is_up, introduced, trouble) = Default::default();
        Self { card, seat, connection, is_up, introduced, trouble }
    }

    fn is_connected(&self) -> bool {
        self.is_up && self.introduced == [true; 2]
    }
}

impl Map {
    fn server_at(&self, address: &Address) -> Option<&Known> {
        self.servers.get(&address.run?)
    }

    pub(crate) fn is_linked(&self, address: SocketAddr) -> bool {
        let server = self.addresses.get(&address).and_then(|address| self.server_at(address));
        server.is_some_and(|server| server.is_up)
    }

    /// A refusal says more than how the server's last link ended.
    pub(crate) fn refused(&mut self, address: SocketAddr, why: &str) {
        let run = self.addresses.get(&address).and_then(|address| address.run);
        if let Some(server) = run.and_then(|run| self.servers.get_mut(&run)).filter(|s| !s.is_up) {
            server.trouble = Some(why.into());
        }
    }

    /// Whether each address has been linked to, or has been tried in vain.
    pub(crate) fn is_settled(&self) -> bool {
        self.addresses.values().all(|address| match self.server_at(address) {
            Some(server) if server.is_up => server.is_connected(),
            _ => address.trouble.is_some(),
        })
    }

    /// This server, and those that it is linked to.
    pub(crate) fn cards(&self) -> Vec<Card> {
        let linked = self.servers.values().filter(|server| server.is_up).map(|server| &server.card);
        [&self.own].into_iter().chain(linked).cloned().collect()
    }

    /// Forgets the servers that are not linked, and that no address leads to any more.
    pub(crate) fn prune(&mut self) {
        let has_address = |run| self.addresses.values().any(|address| address.run == Some(run));
        self.servers.retain(|&run, server| server.is_up || has_address(run));
    }

    pub(crate) fn describe(&self) -> Vec<LinkInfo> {
        let reached = self.servers.values().map(|server| LinkInfo {
            address: server.card.address.map_or(String::new(), |address| address.to_string()),
            alias: server.card.alias.clone(),
            connected: server.is_connected(),
            trouble: server.trouble.clone(),
            sent: *server.seat.sent.lock(),
            received: *server.seat.received.lock(),
        });
        let others = self.addresses.iter().filter(|(_, address)| self.server_at(address).is_none());
        let others = others.map(|(address, Address { trouble, .. })| LinkInfo {
            address: address.to_string(),
            trouble: trouble.clone(),
            ..LinkInfo::default()
        });
        let mut all: Vec<_> = reached.chain(others).collect();
        all.sort_by(|a, b| a.address.cmp(&b.address));
        all
    }
}
