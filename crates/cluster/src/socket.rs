//! A TCP connection, with or without TLS, whose first bytes can be looked at.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tabletide_access::rustls::pki_types::ServerName;
use tabletide_access::rustls::{ClientConfig, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

/// Reads start small, so that an idle connection is cheap, and grow while they come back full.
const LEAST_READ: usize = 2 << 10;
const MOST_READ: usize = 128 << 10;
/// What is encrypted for one write.
const MOST_WRITE: usize = 128 << 10;

/// A connection to a client or to another server.
pub struct Socket {
    /// What has been looked at, and is still to be read.
    peeked: Vec<u8>,
    channel: Channel,
}

enum Channel {
    Plain(TcpStream),
    Tls(Box<TlsStream<Ahead>>),
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self { peeked: Vec::new(), channel: Channel::Plain(stream) }
    }
}

impl Socket {
    /// Waits for the next `count` bytes, and leaves them to be read.
    pub async fn peek(&mut self, count: usize) -> io::Result<&[u8]> {
        while self.peeked.len() < count {
            let byte = self.channel().read_u8().await?;
            self.peeked.push(byte);
        }
        Ok(&self.peeked[..count])
    }

    /// Answers the handshake that the other end has begun.
    pub async fn accept_tls(self, config: Arc<ServerConfig>) -> io::Result<Self> {
        let accepted = TlsAcceptor::from(config)
            .accept_with(self.into_ahead()?, |tls| tls.set_buffer_limit(Some(MOST_WRITE)));
        Ok(Self::over(accepted.await?.into()))
    }

    pub(crate) async fn begin_tls(
        self,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> io::Result<Self> {
        let connected = TlsConnector::from(config)
            .connect_with(name, self.into_ahead()?, |tls| tls.set_buffer_limit(Some(MOST_WRITE)));
        Ok(Self::over(connected.await?.into()))
    }

    fn into_ahead(self) -> io::Result<Ahead> {
        let Channel::Plain(stream) = self.channel else {
            return Err(io::Error::other("it has TLS already"));
        };
        Ok(Ahead { stream, start: 0, end: self.peeked.len(), bytes: self.peeked })
    }

    fn over(stream: TlsStream<Ahead>) -> Self {
        Self { peeked: Vec::new(), channel: Channel::Tls(stream.into()) }
    }

    fn channel(&mut self) -> Pin<&mut (dyn Duplex + Send + Unpin)> {
        match &mut self.channel {
            Channel::Plain(stream) => Pin::new(stream),
            Channel::Tls(stream) => Pin::new(stream),
        }
    }
}

trait Duplex: AsyncRead + AsyncWrite {}

impl<S: AsyncRead + AsyncWrite> Duplex for S {}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.channel {
            Channel::Plain(stream) => stream.as_fd(),
            Channel::Tls(stream) => stream.get_ref().0.stream.as_fd(),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.peeked.is_empty() {
            return self.channel().poll_read(context, into);
        }
        let count = self.peeked.len().min(into.remaining());
        into.put_slice(self.peeked.drain(..count).as_slice());
        Poll::Ready(Ok(()))
    }
}

/// rustls asks for 4 KiB at a time, which would be a system call each.
struct Ahead {
    stream: TcpStream,
    bytes: Vec<u8>,
    /// The part of them that is still to be read.
    start: usize,
    end: usize,
}

impl Ahead {
    fn channel(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(&mut self.stream)
    }
}

impl AsyncRead for Ahead {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, bytes, start, end } = self.get_mut();
        if start == end {
            if *end == bytes.len() {
                bytes.resize((4 * *end).clamp(LEAST_READ, MOST_READ), 0);
            }
            let mut room = ReadBuf::new(bytes);
            ready!(Pin::new(stream).poll_read(context, &mut room))?;
            (*start, *end) = (0, room.filled().len());
        }
        let count = (*end - *start).min(into.remaining());
        into.put_slice(&bytes[*start..][..count]);
        *start += count;
        Poll::Ready(Ok(()))
    }
}

macro_rules! write_through {
    ($($wrapper:ty),*) => {$(
        impl AsyncWrite for $wrapper {
            fn poll_write(
                mut self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.channel().poll_write(context, bytes)
            }

            fn poll_write_vectored(
                mut self: Pin<&mut Self>,
                context: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.channel().poll_write_vectored(context, slices)
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.channel().poll_flush(cx)
            }

            fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                self.channel().poll_shutdown(cx)
            }
        }
    )*};
}

write_through!(Socket, Ahead);
