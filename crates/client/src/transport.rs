//! How a client reaches its server.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use socket2::SockRef;
use tabletide_model::{Endpoint, Result, error};
use tabletide_wire::UNIX_BUFFER_BYTES;

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

/// A new connection.
pub struct Dialled {
    /// A connected stream socket.
    pub socket: OwnedFd,
    /// The name that it was dialled by, which TLS checks. Without one it never has TLS.
    pub host: Option<String>,
}

/// Makes connections to one server.
pub trait Transport: Send + Sync {
    /// After an `Unavailable` error the client may try again.
    fn dial(&self) -> Result<Dialled>;
}

/// A server's socket file.
pub(crate) struct Unix(pub(crate) PathBuf);

impl Transport for Unix {
    fn dial(&self) -> Result<Dialled> {
        let path = self.0.display();
        let stream = UnixStream::connect(&self.0).map_err(|error| {
            error!(Unavailable, "cannot reach a server at {path}: {error}; is it running?")
        })?;
        let _ = SockRef::from(&stream).set_send_buffer_size(UNIX_BUFFER_BYTES);
        Ok(Dialled { socket: stream.into(), host: None })
    }
}

/// Tries each address in turn, beginning with the one that last answered.
pub(crate) struct Tcp {
    addresses: Vec<Endpoint>,
    last: AtomicUsize,
}

impl Tcp {
    pub(crate) fn new(addresses: &str) -> Result<Self> {
        let addresses = addresses.split(',').map(|address| address.trim().parse());
        addresses.collect::<Result<_>>().map(Self::to)
    }

    pub(crate) fn to(addresses: Vec<Endpoint>) -> Self {
        Self { addresses, last: AtomicUsize::new(0) }
    }
}

fn dial(endpoint: &Endpoint) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no address");
    for address in (endpoint.host.as_str(), endpoint.port).to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, DIAL_TIMEOUT) {
            // Dialling a free port on this host can, rarely, connect the socket to itself.
            Ok(stream) if stream.local_addr()? == address => {}
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

impl Transport for Tcp {
    fn dial(&self) -> Result<Dialled> {
        let (count, last) = (self.addresses.len(), self.last.load(Ordering::Relaxed));
        let mut failures = Vec::new();
        for nth in (last..last + count).map(|nth| nth % count) {
            match dial(&self.addresses[nth]) {
                Ok(stream) => {
                    self.last.store(nth, Ordering::Relaxed);
                    let host = Some(self.addresses[nth].host.clone());
                    return Ok(Dialled { socket: stream.into(), host });
                }
                Err(error) => failures.push(format!("{}: {error}", self.addresses[nth])),
            }
        }
        Err(error!(Unavailable, "cannot reach a server at {}; is it running?", failures.join(", ")))
    }
}
