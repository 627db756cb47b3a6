//! TLS on a blocking socket that one thread reads while another writes. Neither holds the shared
//! state while it waits.

use std::io::{self, BufRead, IoSlice, Read, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SendFlags;
use socket2::Socket;
use tabletide_access::Connector;
use tabletide_access::rustls::ClientConnection;
use tabletide_model::Result;
use tabletide_wire::Outbox;

use crate::interrupt::{self, SLICE};
use crate::link::{lost, must_wait};

/// Reads start small, so that an idle connection is cheap, and grow while they come back full.
const LEAST_READ: usize = 2 << 10;
const MOST_READ: usize = 128 << 10;
/// What is encrypted for one write.
const MOST_WRITE: usize = 128 << 10;
const DONT_WAIT: i32 = SendFlags::DONTWAIT.bits() as i32;

/// The sending side.
pub(crate) struct Encrypter(Mutex<State>);

struct State {
    connection: ClientConnection,
    /// How much of the outbox has been encrypted. It stays there until the socket has taken all
    /// that it became, so that an empty outbox means what it does without TLS.
    encrypted: usize,
}

/// The receiving side.
pub(crate) struct Decrypter {
    shared: Arc<Encrypter>,
    received: Vec<u8>,
    /// The part of it that has yet to be decrypted.
    unread: Range<usize>,
    /// Whether the last read stopped for want of room.
    has_more: bool,
}

/// A socket, with the flags for its writes.
struct Wire<'a>(&'a Socket, i32);

impl Read for Wire<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into)
    }
}

impl Write for Wire<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let flags = self.1;
        #[cfg(target_os = "linux")]
        let flags = flags | SendFlags::NOSIGNAL.bits() as i32;
        self.0.send_vectored_with_flags(slices, flags)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Shakes hands with `host`, unless the connection is to do without TLS.
pub(crate) fn begin(
    socket: &Socket,
    host: &str,
    connector: &Connector,
    patience: Duration,
) -> Result<Option<(Arc<Encrypter>, Box<Decrypter>)>> {
    let peer = socket.peer_addr().map_err(lost)?.as_socket();
    let wanted = peer.map(|peer| connector.for_host(host, peer.ip())).transpose()?;
    let Some((config, name)) = wanted.flatten() else { return Ok(None) };
    let connection = ClientConnection::new(config, name);
    let (mut connection, began) =
        (connection.map_err(|e| Connector::explain(host, &e))?, Instant::now());
    while connection.is_handshaking() {
        match connection.complete_io(&mut Wire(socket, 0)) {
            Err(error) if !must_wait(&error) => {
                let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
                return Err(cause.map_or_else(|| lost(&error), |e| Connector::explain(host, e)));
            }
            _ if began.elapsed() >= patience => return Err(lost("the TLS handshake stalled")),
            _ => interrupt::check()?,
        }
    }
    connection.set_buffer_limit(Some(MOST_WRITE));
    let shared = Arc::new(Encrypter(Mutex::new(State { connection, encrypted: 0 })));
    let reader =
        Decrypter { shared: shared.clone(), received: Vec::new(), unread: 0..0, has_more: false };
    Ok(Some((shared, reader.into())))
}

impl Encrypter {
    /// As one write of the socket: it sends something, or fails with `WouldBlock`. It waits a moment
    /// for room, unless `flags` say not to.
    pub(crate) fn write(&self, socket: &Socket, outbox: &mut Outbox, flags: i32) -> io::Result<()> {
        let mut sent = 0;
        match self.offer(socket, outbox, &mut sent) {
            Err(full) if must_wait(&full) => {
                if flags & DONT_WAIT == 0 {
                    let mut room = [PollFd::new(socket, PollFlags::OUT)];
                    poll(&mut room, Timespec::try_from(SLICE).ok().as_ref())?;
                }
                if sent > 0 { Ok(()) } else { Err(full) }
            }
            other => other,
        }
    }

    /// Sends until the outbox is empty or the socket is full.
    fn offer(&self, socket: &Socket, outbox: &mut Outbox, sent: &mut usize) -> io::Result<()> {
        while !outbox.is_empty() {
            let State { connection, encrypted } = &mut *self.0.lock();
            if *encrypted == 0 {
                *encrypted = connection.writer().write_vectored(&outbox.slices())?;
            }
            while connection.wants_write() {
                *sent += connection.write_tls(&mut Wire(socket, DONT_WAIT))?;
            }
            outbox.advance(std::mem::take(encrypted));
        }
        Ok(())
    }
}

impl Decrypter {
    /// Whether a read may give something although the socket has nothing.
    pub(crate) fn has_more(&self) -> bool {
        self.has_more
    }

    /// As one read of the socket into the spare capacity of `room`.
    pub(crate) fn read(&mut self, mut socket: &Socket, room: &mut BytesMut) -> io::Result<usize> {
        let before = room.len();
        if !self.has_more {
            if self.unread.end == self.received.len() {
                self.received.resize((4 * self.unread.end).clamp(LEAST_READ, MOST_READ), 0);
            }
            self.unread = 0..socket.read(&mut self.received)?;
            if self.unread.is_empty() {
                return Ok(0);
            }
        }
        let is_open = self.decrypt(room)?;
        match room.len() - before {
            0 if is_open => Err(io::ErrorKind::WouldBlock.into()),
            read => Ok(read),
        }
    }

    /// Goes on until `room` is full or no whole record is left. Returns whether more can come.
    fn decrypt(&mut self, room: &mut BytesMut) -> io::Result<bool> {
        let connection = &mut self.shared.0.lock().connection;
        self.has_more = true;
        loop {
            let (mut reader, spare) = (connection.reader(), room.capacity() - room.len());
            match reader.fill_buf() {
                Ok([]) => return Ok(false),
                Ok(_) if spare == 0 => return Ok(true),
                Ok(plain) => {
                    let count = plain.len().min(spare);
                    room.extend_from_slice(&plain[..count]);
                    reader.consume(count);
                }
                Err(error) if !must_wait(&error) => return Err(error),
                Err(_) if self.unread.is_empty() => {
                    self.has_more = false;
                    return Ok(true);
                }
                Err(_) => {
                    let mut unread = &self.received[self.unread.clone()];
                    self.unread.start += connection.read_tls(&mut unread)?;
                    connection.process_new_packets().map_err(io::Error::other)?;
                }
            }
        }
    }
}
