//! One blocking connection. Every way in which it can break is an `Unavailable` error.

use std::io;
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tabletide_access::Connector;
use tabletide_model::{Code, Credentials, Endpoint, Error, Result, error};
pub(crate) use tabletide_wire::lost;
use tabletide_wire::{Answer, Call, Frame, Inbox, Message, Outbox};

use crate::Dialled;
use crate::interrupt::{self, SLICE};
use crate::search::Nodes;
use crate::tls::{Decrypter, Encrypter};

/// How long a node may be silent, since there are others to turn to.
pub(crate) const NODE_SILENCE: Duration = Duration::from_secs(3);

/// Whether another attempt may fare better, perhaps at another node.
pub(crate) fn is_lost(error: &Error) -> bool {
    matches!(error.code(), Code::Unavailable | Code::NotLeader)
}

/// Whether a subscriber can go on after the error.
pub(crate) fn is_passing(error: &Error) -> bool {
    matches!(error.code(), Code::Gap | Code::Interrupted)
}

pub(crate) fn unexpected() -> Error {
    error!(Protocol, "the other end sent a message that makes no sense here")
}

pub(crate) fn must_wait(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// Waits until one of the sockets can be read, or the time has passed.
pub(crate) fn wait_readable(sockets: &[BorrowedFd], timeout: Duration) -> bool {
    let mut fds: Vec<_> = sockets.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    poll(&mut fds, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0)
}

/// The sending side of a link, which other threads may share.
#[derive(Clone)]
pub(crate) struct Socket {
    socket: Arc<socket2::Socket>,
    pub(crate) silence: Duration,
    deaf: Arc<AtomicBool>,
    tls: Option<Arc<Encrypter>>,
}

impl Socket {
    /// Sends all, or fails once the other end has taken nothing for too long.
    pub(crate) fn send(&self, outbox: &mut Outbox) -> Result<()> {
        let mut stalled = None;
        while !outbox.is_empty() {
            match self.write(outbox, 0) {
                Ok(()) => stalled = None,
                Err(error) if !must_wait(&error) => return Err(lost(error)),
                Err(_) if stalled.get_or_insert_with(Instant::now).elapsed() < self.silence => {}
                Err(_) => return Err(lost("the other end has stopped reading")),
            }
            if !outbox.is_empty() {
                interrupt::check()?;
            }
        }
        Ok(())
    }

    /// Sends what can go at once. A failure is left for the reader to find.
    pub(crate) fn offer(&self, outbox: &mut Outbox) {
        let _ = self.write(outbox, rustix::net::SendFlags::DONTWAIT.bits() as i32);
    }

    fn write(&self, outbox: &mut Outbox, flags: i32) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        let flags = flags | rustix::net::SendFlags::NOSIGNAL.bits() as i32;
        if let Some(tls) = &self.tls {
            return tls.write(&self.socket, outbox, flags);
        }
        let written = self.socket.send_vectored_with_flags(&outbox.slices(), flags)?;
        outbox.advance(written);
        Ok(())
    }

    /// Wakes every thread that waits on it.
    pub(crate) fn shut(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    /// Ends the waits to read it, within a moment. It can still be written.
    pub(crate) fn deafen(&self) {
        self.deaf.store(true, Ordering::Relaxed);
    }

    /// Throws away what comes until the other end has closed the connection.
    pub(crate) fn wait_for_close(&self) -> Result<()> {
        let (began, mut unwanted) = (Instant::now(), vec![MaybeUninit::uninit(); 64 << 10]);
        while self
            .socket
            .recv(&mut unwanted)
            .map_or_else(|error| must_wait(&error), |read| read > 0)
        {
            interrupt::check()?;
            if began.elapsed() >= self.silence {
                return Err(lost(format_args!("it was not closed within {:?}", self.silence)));
            }
        }
        Ok(())
    }

    /// Whether the other end has cut the connection off, even if bytes remain to be read.
    pub(crate) fn is_cut(&self) -> bool {
        let mut fds = [PollFd::new(&*self.socket, PollFlags::empty())];
        poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

pub(crate) struct Link {
    pub(crate) socket: Socket,
    pub(crate) outbox: Outbox,
    inbox: Inbox,
    tls: Option<Box<Decrypter>>,
    /// The node at which it is a guest.
    pub(crate) node: Option<Endpoint>,
    /// Who is told of the server's cluster.
    pub(crate) nodes: Option<Arc<Nodes>>,
    /// The most silence that is borne once the server turns out to be a node.
    pub(crate) node_silence: Duration,
    /// How long reads have waited since anything came.
    waited: Duration,
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.socket.as_fd()
    }
}

impl Link {
    /// `silence` is how long the other end may keep quiet while we wait for it.
    pub(crate) fn new(
        fd: OwnedFd,
        inbox: Inbox,
        outbox: Outbox,
        silence: Duration,
    ) -> Result<Self> {
        let socket = socket2::Socket::from(fd);
        // Reads and writes return this often, so that deadlines need no system call of their own.
        socket
            .set_read_timeout(Some(SLICE))
            .and(socket.set_write_timeout(Some(SLICE)))
            .map_err(lost)?;
        let socket = Socket { socket: Arc::new(socket), silence, deaf: Arc::default(), tls: None };
        Ok(Self {
            socket,
            outbox,
            inbox,
            tls: None,
            node: None,
            nodes: None,
            node_silence: Duration::MAX,
            waited: Duration::ZERO,
        })
    }

    /// For the end that dialled, with TLS if its settings ask for that.
    pub(crate) fn dialled(dialled: Dialled, tls: &Connector, silence: Duration) -> Result<Self> {
        let mut link = Self::new(dialled.socket, Inbox::dialling(), Outbox::dialling(), silence)?;
        let Some(host) = dialled.host else { return Ok(link) };
        let ends = crate::tls::begin(&link.socket.socket, &host, tls, silence)?;
        (link.socket.tls, link.tls) = ends.unzip();
        Ok(link)
    }

    /// It waits for the answer, so that a wrong password is an error of the dial.
    pub(crate) fn log_in(&mut self, credentials: &Credentials) -> Result<()> {
        self.outbox.push(&Message::Login(credentials.clone().into()));
        self.flush()?;
        let Message::Answer(answer) = self.reply(None)? else { return Err(unexpected()) };
        answer.map(drop)
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.socket.send(&mut self.outbox)
    }

    /// Whether a link on which no answer is owed has been closed by the other end.
    pub(crate) fn is_stale(&mut self) -> bool {
        // The list of nodes comes unasked, and the end may lie behind it.
        while self.is_readable(Duration::ZERO) {
            if !matches!(self.read().and_then(|_| self.buffered()), Ok(None)) {
                return true;
            }
        }
        false
    }

    pub(crate) fn has_spoken_within(&mut self, patience: Duration) -> bool {
        self.is_readable(patience) && self.read().is_ok()
    }

    fn is_readable(&self, within: Duration) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_more())
            || wait_readable(&[self.as_fd()], within)
    }

    /// A frame that has already been received.
    pub(crate) fn buffered(&mut self) -> Result<Option<Frame>> {
        match self.inbox.frame()? {
            Some(Frame { message: Message::Nodes(all), .. }) => {
                self.nodes.as_ref().inspect(|nodes| nodes.learn(all, self.node.is_none()));
                self.socket.silence = self.socket.silence.min(self.node_silence);
                self.inbox.frame()
            }
            other => Ok(other),
        }
    }

    /// The next frame, or `None` if it has not come by the deadline.
    pub(crate) fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Frame>> {
        loop {
            if let Some(frame) = self.buffered()? {
                return Ok(Some(frame));
            }
            interrupt::check()?;
            if self.socket.deaf.load(Ordering::Relaxed) {
                return Err(lost("it is being closed"));
            }
            let began = Instant::now();
            let left = deadline.map_or(SLICE, |deadline| deadline.saturating_duration_since(began));
            if (left >= SLICE || self.is_readable(left)) && self.read()? {
                continue;
            }
            self.note_wait(began.elapsed().min(2 * SLICE))?;
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return Ok(None);
            }
        }
    }

    /// Only time spent waiting counts as silence, so a slow reader never takes a link for dead.
    pub(crate) fn note_wait(&mut self, waited: Duration) -> Result<()> {
        self.waited += waited;
        match self.waited < self.socket.silence {
            true => Ok(()),
            false => Err(lost(format_args!("nothing came for {:?}", self.socket.silence))),
        }
    }

    /// For when the other end owes nothing.
    pub(crate) fn excuse_silence(&mut self) {
        self.waited = Duration::ZERO;
    }

    /// Returns whether anything came.
    fn read(&mut self) -> Result<bool> {
        let room = self.inbox.room();
        let read = match &mut self.tls {
            Some(tls) => tls.read(&self.socket.socket, room),
            None => self.socket.socket.recv(room.spare_capacity_mut()).inspect(|read| {
                // SAFETY: the read has just filled this many bytes after the end.
                unsafe { room.set_len(room.len() + read) }
            }),
        };
        match read {
            Ok(0) => Err(lost("the other end closed it")),
            Ok(_) => {
                self.waited = Duration::ZERO;
                Ok(true)
            }
            Err(error) if must_wait(&error) => Ok(false),
            Err(error) => Err(lost(error)),
        }
    }

    /// The next message that is not a heartbeat.
    pub(crate) fn reply(&mut self, deadline: Option<Instant>) -> Result<Message> {
        loop {
            match self.receive(deadline)?.map(|frame| frame.message) {
                Some(Message::Heartbeat) => {}
                Some(Message::End(Some(error))) => return Err(error),
                Some(message) => return Ok(message),
                None => return Err(error!(Unavailable, "the server did not answer in time")),
            }
        }
    }

    /// The outer error is the link's; the inner is the server's answer.
    pub(crate) fn call(&mut self, call: Call, deadline: Option<Instant>) -> Result<Result<Answer>> {
        self.outbox.push(&Message::Call(call.into()));
        self.flush()?;
        match self.reply(deadline)? {
            Message::Answer(answer) => Ok(answer.map(|answer| *answer)),
            _ => Err(unexpected()),
        }
    }
}

/// Pauses that grow between attempts to reach a server.
#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) fn next(&mut self) -> Duration {
        let pause = self.0;
        self.0 = (2 * pause).clamp(Duration::from_millis(5), Duration::from_millis(250));
        pause
    }
}
