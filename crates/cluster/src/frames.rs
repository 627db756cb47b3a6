//! The two halves of a connection, as frames. Links and the native door both use them.

use std::os::fd::AsFd;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tabletide_engine::{Delivery, Offsets};
use tabletide_model::batch::Encoder;
use tabletide_model::{Error, Offset, Result, error};
pub use tabletide_wire::lost;
use tabletide_wire::{Frame, HEARTBEAT, Inbox, Message, Outbox, Peering, Rows};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// How long the other end has to read why it is being dropped.
const FAREWELL: Duration = Duration::from_secs(2);

/// A socket.
pub trait Stream: AsyncRead + AsyncWrite + AsFd + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + AsFd + Unpin + Send + 'static> Stream for S {}

/// Keep-alive frees the connections of publishers whose host has vanished.
pub fn tune(stream: &TcpStream) {
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(30))
        .with_interval(Duration::from_secs(5));
    let _ = stream.set_nodelay(true).and(SockRef::from(stream).set_tcp_keepalive(&keepalive));
}

/// Adds a delivery's frame.
pub fn push_delivery(
    outbox: &mut Outbox,
    encoder: &mut Encoder,
    delivery: &Delivery,
    scanned: Offset,
    caught_up: bool,
) {
    let Delivery { batch, offsets, times, marks, lease } = delivery;
    let (first, each) = match offsets {
        Offsets::From(first) => (Some(*first), None),
        Offsets::Each(each) => (None, Some(each.inner())),
    };
    let (head, with_times) = (encoder.head(batch), times.is_some());
    let rows = Rows { head, first, with_times, scanned, caught_up, marks: *marks, lease: *lease };
    let times = times.as_ref().map(|times| times.inner());
    outbox.push_rows(&Message::Rows(rows), &[Some(batch.body()), each, times]);
}

/// The error for a message that is out of place.
pub fn unexpected() -> Error {
    error!(Protocol, "that message makes no sense at this point")
}

/// A connection, to a client or to another server.
pub struct Link<S> {
    /// Its reading half.
    pub reader: Reader<S>,
    /// Its writing half.
    pub writer: Writer<S>,
}

/// Reads frames.
pub struct Reader<S> {
    half: ReadHalf<S>,
    inbox: Inbox,
}

/// Writes frames.
pub struct Writer<S> {
    half: WriteHalf<S>,
    /// What the next flush sends.
    pub outbox: Outbox,
}

impl<S: Stream> Link<S> {
    /// The inbox and outbox must be those of the end that it is.
    pub fn new(stream: S, inbox: Inbox, outbox: Outbox) -> Self {
        let (read, write) = tokio::io::split(stream);
        Self { reader: Reader { half: read, inbox }, writer: Writer { half: write, outbox } }
    }

    /// Says why it is closing, and reads on a little: closing on unread bytes would be a reset,
    /// which could overtake the reason.
    pub async fn refuse(mut self, error: Error) {
        let farewell = async {
            self.writer.send(&Message::End(Some(error))).await.ok()?;
            self.writer.half.shutdown().await.ok()?;
            tokio::io::copy(&mut self.reader.half, &mut tokio::io::sink()).await.ok()
        };
        let _ = timeout(FAREWELL, farewell).await;
    }

    /// The next step of two servers' greeting.
    pub(crate) async fn peering(&mut self, silence: Duration) -> Result<Peering> {
        match self.reader.message_within(silence).await? {
            Message::Peer(peering) => Ok(*peering),
            Message::End(Some(refusal)) => Err(refusal),
            _ => Err(unexpected()),
        }
    }

    /// Resets the connection, which the other end notices ahead of all that is queued for it.
    pub fn cut(self) {
        let stream = self.reader.half.unsplit(self.writer.half);
        let _ = SockRef::from(&stream).set_linger(Some(Duration::ZERO));
    }
}

impl<S: Stream> Reader<S> {
    /// As [`Inbox::limit_frames`].
    pub fn limit_frames(&mut self, bytes: Option<usize>) {
        self.inbox.limit_frames(bytes);
    }

    /// If it is cancelled, nothing is lost.
    pub async fn frame(&mut self) -> Result<Frame> {
        loop {
            if let Some(frame) = self.inbox.frame()? {
                return Ok(frame);
            }
            self.read().await?;
        }
    }

    /// As [`frame`](Self::frame). A large one may take any time, so long as its bytes keep coming.
    pub(crate) async fn frame_unless_silent(&mut self, silence: Duration) -> Result<Frame> {
        loop {
            if let Some(frame) = self.inbox.frame()? {
                return Ok(frame);
            }
            timeout(silence, self.read()).await.map_err(|_| silent(silence))??;
        }
    }

    async fn read(&mut self) -> Result<()> {
        match self.half.read_buf(self.inbox.room()).await.map_err(lost)? {
            0 => Err(lost("the other end closed it")),
            _ => Ok(()),
        }
    }

    /// The next frame's message, which must come in time.
    pub async fn message_within(&mut self, patience: Duration) -> Result<Message> {
        Ok(timeout(patience, self.frame()).await.map_err(|_| silent(patience))??.message)
    }
}

fn silent(time: Duration) -> Error {
    lost(format_args!("nothing came for {time:?}"))
}

impl<S: Stream> Writer<S> {
    /// If it is cancelled, nothing is lost.
    pub async fn flush(&mut self) -> Result<()> {
        while !self.outbox.is_empty() {
            let written = self.half.write_vectored(&self.outbox.slices()).await.map_err(lost)?;
            self.outbox.advance(written);
        }
        // TLS may have taken more than the socket has.
        self.half.flush().await.map_err(lost)
    }

    /// Sends heartbeats until `awaited` is ready.
    pub async fn waiting<T>(&mut self, mut awaited: impl Future<Output = T> + Unpin) -> Result<T> {
        loop {
            match timeout(HEARTBEAT, &mut awaited).await {
                Ok(value) => return Ok(value),
                Err(_) => self.send(&Message::Heartbeat).await?,
            }
        }
    }

    /// Sends it, after all that waits.
    pub async fn send(&mut self, message: &Message) -> Result<()> {
        self.outbox.push(message);
        self.flush().await
    }
}
