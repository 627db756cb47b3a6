//! The messages that go out.

use std::pin::Pin;

use bytes::Bytes;
use futures::SinkExt;
use tabletide_model::{Error, Result, error};
use tokio::io::{AsyncWrite, AsyncWriteExt};

/// A larger buffer is given back once it has been sent.
const KEPT_BYTES: usize = 1 << 20;

pub(crate) enum Sink {
    Stream(Box<dyn AsyncWrite + Send + Unpin>),
    Messages(Pin<Box<dyn futures::Sink<Bytes, Error = ()> + Send>>),
}

pub(crate) struct Output {
    sink: Sink,
    bytes: Vec<u8>,
    /// Where each message ends.
    ends: Vec<usize>,
}

fn closed<E>(_: E) -> Error {
    error!(Unavailable, "the connection has closed")
}

impl Output {
    pub(crate) fn new(sink: Sink) -> Self {
        Self { sink, bytes: Vec::new(), ends: Vec::new() }
    }

    pub(crate) fn is_websocket(&self) -> bool {
        matches!(self.sink, Sink::Messages(_))
    }

    /// Adds a message, unless writing it fails.
    pub(crate) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let before = self.bytes.len();
        write(&mut self.bytes).inspect_err(|_| self.bytes.truncate(before))?;
        self.ends.push(self.bytes.len());
        Ok(())
    }

    pub(crate) fn waiting_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// If it is cancelled, what was waiting is lost, but never sent twice.
    pub(crate) async fn flush(&mut self) -> Result<()> {
        let (mut bytes, mut ends) =
            (std::mem::take(&mut self.bytes), std::mem::take(&mut self.ends));
        match &mut self.sink {
            Sink::Stream(stream) => {
                stream.write_all(&bytes).await.map_err(closed)?;
                stream.flush().await.map_err(closed)?;
            }
            Sink::Messages(sink) => {
                let (mut all, mut start) = (Bytes::from(std::mem::take(&mut bytes)), 0);
                for &end in &ends {
                    sink.feed(all.split_to(end - start)).await.map_err(closed)?;
                    start = end;
                }
                sink.flush().await.map_err(closed)?;
            }
        }
        if bytes.capacity() <= KEPT_BYTES {
            bytes.clear();
            ends.clear();
            (self.bytes, self.ends) = (bytes, ends);
        }
        Ok(())
    }

    /// Sends what is waiting, and says that no more will come.
    pub(crate) async fn close(&mut self) -> Result<()> {
        self.flush().await?;
        match &mut self.sink {
            Sink::Stream(stream) => stream.shutdown().await.map_err(closed),
            Sink::Messages(sink) => sink.close().await.map_err(closed),
        }
    }
}
