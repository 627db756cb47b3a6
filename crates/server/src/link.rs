//! The two halves of a connection, as frames.

use std::os::fd::AsFd;
use std::time::Duration;

use socket2::SockRef;
use tabletide_model::{Error, Result, error};
pub(crate) use tabletide_wire::lost;
use tabletide_wire::{Frame, HEARTBEAT, Inbox, Message, Outbox};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};

/// How long the other end has to read why it is being dropped.
const FAREWELL: Duration = Duration::from_secs(2);

pub(crate) trait Stream: AsyncRead + AsyncWrite + AsFd + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + AsFd + Unpin + Send + 'static> Stream for S {}

pub(crate) fn unexpected() -> Error {
    error!(Protocol, "that message makes no sense at this point")
}

pub(crate) struct Link<S> {
    pub(crate) reader: Reader<S>,
    pub(crate) writer: Writer<S>,
}

pub(crate) struct Reader<S> {
    half: ReadHalf<S>,
    inbox: Inbox,
}

pub(crate) struct Writer<S> {
    half: WriteHalf<S>,
    pub(crate) outbox: Outbox,
}

impl<S: Stream> Link<S> {
    pub(crate) fn new(stream: S, inbox: Inbox, outbox: Outbox) -> Self {
        let (read, write) = tokio::io::split(stream);
        Self { reader: Reader { half: read, inbox }, writer: Writer { half: write, outbox } }
    }

    /// Says why it is closing, and reads on a little: closing on unread bytes would be a reset,
    /// which could overtake the reason.
    pub(crate) async fn refuse(mut self, error: Error) {
        let farewell = async {
            self.writer.send(&Message::End(Some(error))).await.ok()?;
            self.writer.half.shutdown().await.ok()?;
            tokio::io::copy(&mut self.reader.half, &mut tokio::io::sink()).await.ok()
        };
        let _ = tokio::time::timeout(FAREWELL, farewell).await;
    }

    /// Resets the connection, which the other end notices ahead of all that is queued for it.
    pub(crate) fn cut(self) {
        let stream = self.reader.half.unsplit(self.writer.half);
        let _ = SockRef::from(&stream).set_linger(Some(Duration::ZERO));
    }
}

impl<S: Stream> Reader<S> {
    /// If it is cancelled, nothing is lost.
    pub(crate) async fn frame(&mut self) -> Result<Frame> {
        loop {
            if let Some(frame) = self.inbox.frame()? {
                return Ok(frame);
            }
            if self.half.read_buf(self.inbox.room()).await.map_err(lost)? == 0 {
                return Err(lost("the other end closed it"));
            }
        }
    }

    pub(crate) async fn message_within(&mut self, timeout: Duration) -> Result<Message> {
        let frame = tokio::time::timeout(timeout, self.frame()).await;
        Ok(frame.map_err(|_| lost(format_args!("nothing came for {timeout:?}")))??.message)
    }
}

impl<S: Stream> Writer<S> {
    /// If it is cancelled, nothing is lost.
    pub(crate) async fn flush(&mut self) -> Result<()> {
        while !self.outbox.is_empty() {
            let written = self.half.write_vectored(&self.outbox.slices()).await.map_err(lost)?;
            self.outbox.advance(written);
        }
        Ok(())
    }

    /// Sends heartbeats until `awaited` is ready.
    pub(crate) async fn waiting<T>(
        &mut self,
        mut awaited: impl Future<Output = T> + Unpin,
    ) -> Result<T> {
        loop {
            match tokio::time::timeout(HEARTBEAT, &mut awaited).await {
                Ok(value) => return Ok(value),
                Err(_) => self.send(&Message::Heartbeat).await?,
            }
        }
    }

    pub(crate) async fn send(&mut self, message: &Message) -> Result<()> {
        self.outbox.push(message);
        self.flush().await
    }
}
