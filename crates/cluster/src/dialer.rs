//! How this server reaches another as a peer: with TLS, and logged in as its own user.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use tabletide_access::{Connector, Tls};
use tabletide_model::{Credentials, Endpoint, Error, Result, ensure, error};
use tabletide_wire::{Inbox, Message, Outbox};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Socket;
use crate::frames::{Link, lost, tune, unexpected};

/// Dials peers, whether for links or for Raft. A peer sees everything, so a server without users
/// has peers only on loopback, and one with users only those that it can log in to.
pub struct Dialer {
    has_users: bool,
    credentials: Option<Credentials>,
    connector: Connector,
    silence: Duration,
}

impl Dialer {
    /// `silence` bounds a dial, with its handshake and login.
    pub fn new(
        has_users: bool,
        credentials: Option<Credentials>,
        tls: Tls,
        silence: Duration,
    ) -> Result<Self> {
        ensure!(
            has_users || credentials.is_none(),
            Invalid,
            "a server that logs in to its peers needs users too, or anyone could read their rows here"
        );
        Ok(Self { has_users, credentials, connector: Connector::new(tls)?, silence })
    }

    /// Whether it may ever dial this address.
    pub(crate) fn reaches(&self, address: SocketAddr) -> bool {
        address.ip().is_loopback() || (self.has_users && !address.ip().is_unspecified())
    }

    /// Fails if it could never dial this peer. It looks no name up, since that alone would reach
    /// beyond this host.
    pub fn check(&self, peer: &Endpoint) -> Result<()> {
        ensure!(
            self.has_users || literal(peer).is_some_and(|address| self.reaches(address)),
            Denied,
            "{peer} is not a loopback address, and there are no users to check other hosts \
             against; add users, or keep the servers on 127.0.0.1"
        );
        ensure!(peer.port != 0, Invalid, "another server's port cannot be 0");
        ensure!(
            !self.has_users || self.credentials.is_some(),
            Denied,
            "a server with users must log in to {peer}; give [peer] a user and a password in the \
             configuration"
        );
        Ok(())
    }

    /// What a peer's name stands for now. It blocks.
    pub(crate) fn resolve(&self, peer: &Endpoint) -> Result<SocketAddr> {
        self.check(peer)?;
        let look_up = || (peer.host.as_str(), peer.port).to_socket_addrs().ok()?.next();
        let found = literal(peer).or_else(look_up).filter(|&address| self.reaches(address));
        found.ok_or_else(|| error!(Invalid, "cannot find an address to dial for {peer}"))
    }

    /// A connection that is ready for its first message. An `Unavailable` error may pass by itself.
    pub async fn dial(&self, peer: &Endpoint) -> Result<Link<Socket>> {
        self.check(peer)?;
        let dialled = async {
            let socket = self.connect(peer).await?;
            self.log_in(Link::new(socket, Inbox::dialling(), Outbox::dialling())).await
        };
        timeout(self.silence, dialled).await.map_err(lost)?
    }

    async fn connect(&self, peer: &Endpoint) -> Result<Socket> {
        let stream = match literal(peer) {
            Some(address) => TcpStream::connect(address).await,
            None => TcpStream::connect((peer.host.as_str(), peer.port)).await,
        };
        let stream = stream.map_err(|e| error!(Unavailable, "cannot reach it: {e}"))?;
        tune(&stream);
        let ip = stream.peer_addr().map_err(lost)?.ip();
        let (socket, tls) = (Socket::from(stream), self.connector.for_host(&peer.host, ip)?);
        let Some((config, name)) = tls else { return Ok(socket) };
        socket.begin_tls(config, name).await.map_err(|error| -> Error {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            cause.map_or_else(|| lost(&error), |cause| Connector::explain(&peer.host, cause))
        })
    }

    async fn log_in(&self, mut link: Link<Socket>) -> Result<Link<Socket>> {
        let Some(credentials) = &self.credentials else { return Ok(link) };
        link.writer.send(&Message::Login(credentials.clone().into())).await?;
        match link.reader.frame().await?.message {
            Message::Answer(answer) => answer.map(|_| link),
            Message::End(Some(refusal)) => Err(refusal),
            _ => Err(unexpected()),
        }
    }
}

/// Its address, if that takes no looking up.
fn literal(Endpoint { host, port }: &Endpoint) -> Option<SocketAddr> {
    let named = host.eq_ignore_ascii_case("localhost").then_some(IpAddr::V4(Ipv4Addr::LOCALHOST));
    named.or(host.parse().ok()).map(|ip| SocketAddr::new(ip, *port))
}
