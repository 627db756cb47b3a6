//! The bytes that come in, within an allowance.

use bytes::{Buf, Bytes, BytesMut};
use futures::StreamExt;
use futures::stream::BoxStream;
use tabletide_model::{Result, ensure, error};
use tokio::io::{AsyncRead, AsyncReadExt};

/// A connection reads little at first, and more as long as it keeps filling its buffer.
const LEAST_READ: usize = 4 << 10;
const MOST_READ: usize = 256 << 10;

pub(crate) enum Source {
    Stream(Box<dyn AsyncRead + Send + Unpin>),
    Messages(BoxStream<'static, Bytes>),
    /// There is only what is in the buffer.
    None,
}

pub(crate) struct Input {
    source: Source,
    buffer: BytesMut,
    read_bytes: usize,
    allowed: usize,
    spent: usize,
}

impl Input {
    pub(crate) fn new(source: Source) -> Self {
        Self { source, buffer: BytesMut::new(), read_bytes: LEAST_READ, allowed: 0, spent: 0 }
    }

    /// One that has only these bytes, which have been paid for.
    pub(super) fn over(bytes: BytesMut, allowed: usize) -> Self {
        Self { buffer: bytes, allowed, ..Self::new(Source::None) }
    }

    /// Begins a request, which may take so much memory.
    pub(crate) fn allow(&mut self, bytes: usize) {
        (self.allowed, self.spent) = (bytes, 0);
        if self.buffer.is_empty() && self.buffer.try_reclaim(4 * MOST_READ) {
            self.buffer = BytesMut::new();
        }
    }

    pub(super) fn left(&self) -> usize {
        self.allowed - self.spent
    }

    pub(super) fn spend(&mut self, count: usize, each: usize) -> Result<()> {
        let (bytes, most) = (count.saturating_mul(each), self.allowed >> 10);
        ensure!(bytes <= self.left(), Limit, "a request may have at most {most} KiB once unpacked");
        self.spent += bytes;
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Returns false at the end of the input.
    async fn read(&mut self) -> std::io::Result<bool> {
        match &mut self.source {
            Source::Stream(stream) => {
                self.buffer.reserve(self.read_bytes);
                let count = stream.read_buf(&mut self.buffer).await?;
                self.read_bytes = (2 * count).clamp(self.read_bytes, MOST_READ);
                Ok(count > 0)
            }
            Source::Messages(messages) => Ok(messages
                .next()
                .await
                .map(|bytes| self.buffer.extend_from_slice(&bytes))
                .is_some()),
            Source::None => Ok(false),
        }
    }

    async fn fill(&mut self) -> Result<()> {
        let more = self.read().await.unwrap_or(false);
        let is_memory = matches!(self.source, Source::None);
        ensure!(!is_memory, Protocol, "a compressed column is cut short");
        ensure!(more, Unavailable, "the connection has closed");
        Ok(())
    }

    /// Drops whatever comes, until the other end closes.
    pub(crate) async fn closed(&mut self) {
        while self.fill().await.is_ok() {
            self.buffer.clear();
        }
    }

    pub(super) async fn take(&mut self, count: usize, each: usize) -> Result<BytesMut> {
        self.spend(count, each)?;
        while self.buffer.len() < count * each {
            self.fill().await?;
        }
        Ok(self.buffer.split_to(count * each))
    }

    pub(super) async fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.spend(N, 1)?;
        while self.buffer.len() < N {
            self.fill().await?;
        }
        let mut bytes = [0; N];
        self.buffer.copy_to_slice(&mut bytes);
        Ok(bytes)
    }

    pub(super) async fn int(&mut self) -> Result<i32> {
        self.bytes().await.map(i32::from_le_bytes)
    }

    pub(super) async fn count(&mut self) -> Result<usize> {
        self.int().await?.try_into().map_err(|_| error!(Protocol, "a count is negative"))
    }

    /// The text before `end`, which is taken too.
    pub(crate) async fn until(&mut self, end: u8) -> Result<String> {
        let mut seen = 0;
        loop {
            if let Some(found) = self.buffer[seen..].iter().position(|&byte| byte == end) {
                let text = self.take(seen + found + 1, 1).await?;
                return Ok(String::from_utf8_lossy(&text[..seen + found]).into());
            }
            seen = self.buffer.len();
            if seen > self.left() {
                self.spend(seen, 1)?;
            }
            self.fill().await?;
        }
    }

    /// So many strings that end in NUL: their bytes end to end, and where each begins and ends.
    pub(super) async fn strings(&mut self, count: usize) -> Result<(Vec<u8>, Vec<i32>)> {
        self.spend(count, size_of::<i32>())?;
        let (mut bytes, mut ends) = (Vec::new(), vec![0]);
        ends.reserve(count.min(self.buffer.len()));
        while ends.len() <= count {
            if self.buffer.is_empty() {
                self.fill().await?;
            }
            let mut used = 0;
            for piece in self.buffer.split_inclusive(|&byte| byte == 0).take(count + 1 - ends.len())
            {
                used += piece.len();
                bytes.extend_from_slice(piece);
                if bytes.pop_if(|last| *last == 0).is_some() {
                    ends.push(bytes.len() as i32);
                }
            }
            self.buffer.advance(used);
            self.spend(used, 1)?;
        }
        Ok((bytes, ends))
    }
}
