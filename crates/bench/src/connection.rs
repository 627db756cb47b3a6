//! A buffered, blocking connection whose input is parsed in place.

use std::io::{ErrorKind, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use socket2::Socket;

use crate::contestant::POLL;

const INPUT_BYTES: usize = 256 << 10;
const OUTPUT_BYTES: usize = 256 << 10;
/// How long a server may stay silent when it owes us bytes.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Bytes that can be queued on a connection.
pub(crate) trait Payload: AsRef<[u8]> {
    fn put_on(&self, connection: &mut Connection);
}

impl<const N: usize> Payload for [u8; N] {
    fn put_on(&self, connection: &mut Connection) {
        connection.put(self);
    }
}

/// Written from where it lies, which spares a copy of each batch.
impl Payload for Arc<[u8]> {
    fn put_on(&self, connection: &mut Connection) {
        connection.shared.push((connection.output.len(), self.clone()));
        connection.shared_bytes += self.len();
    }
}

pub(crate) struct Connection {
    stream: Socket,
    output: Vec<u8>,
    /// Payloads, each with the place in `output` where it belongs.
    shared: Vec<(usize, Arc<[u8]>)>,
    shared_bytes: usize,
    input: Box<[u8]>,
    start: usize,
    end: usize,
    reads: u64,
}

impl Connection {
    pub(crate) fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Self::over(stream.into())
    }

    pub(crate) fn open_unix(path: &Path) -> Result<Self> {
        Self::over(UnixStream::connect(path)?.into())
    }

    fn over(stream: Socket) -> Result<Self> {
        stream.set_read_timeout(Some(POLL))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        let input = vec![0; INPUT_BYTES].into();
        Ok(Self {
            stream,
            output: Vec::new(),
            shared: Vec::new(),
            shared_bytes: 0,
            input,
            start: 0,
            end: 0,
            reads: 0,
        })
    }

    #[inline]
    pub(crate) fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.output.extend_from_slice(bytes);
        self
    }

    pub(crate) fn put_payload(&mut self, payload: &impl Payload) -> &mut Self {
        payload.put_on(self);
        self
    }

    /// Queues a number in decimal, several times faster than `write!`.
    pub(crate) fn put_number(&mut self, number: usize) -> &mut Self {
        if number >= 10 {
            self.put_number(number / 10);
        }
        self.put(&[b'0' + (number % 10) as u8])
    }

    pub(crate) fn is_full(&self) -> bool {
        self.output.len() + self.shared_bytes >= OUTPUT_BYTES
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        let (mut slices, mut from) = (Vec::new(), 0);
        for (at, payload) in &self.shared {
            slices.extend([IoSlice::new(&self.output[from..*at]), IoSlice::new(payload)]);
            from = *at;
        }
        slices.push(IoSlice::new(&self.output[from..]));
        slices.retain(|slice| !slice.is_empty());
        let mut left = &mut slices[..];
        while !left.is_empty() {
            match self.stream.write_vectored(left) {
                Err(e) if e.kind() == ErrorKind::Interrupted => {}
                count => {
                    IoSlice::advance_slices(&mut left, count.context("cannot write to the server")?)
                }
            }
        }
        self.output.clear();
        self.shared.clear();
        self.shared_bytes = 0;
        Ok(())
    }

    /// Reads once. Returns false if nothing came within [`POLL`].
    pub(crate) fn poll(&mut self) -> Result<bool> {
        self.input.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        ensure!(self.end < INPUT_BYTES, "a message is larger than the input buffer");
        match self.stream.read(&mut self.input[self.end..]) {
            Ok(0) => bail!("the server closed the connection"),
            Ok(count) => self.end += count,
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                return Ok(false);
            }
            Err(e) => return Err(e).context("cannot read from the server"),
        }
        self.reads += 1;
        Ok(true)
    }

    fn fill(&mut self) -> Result<()> {
        let started = Instant::now();
        while !self.poll()? {
            ensure!(started.elapsed() < TIMEOUT, "the server stopped answering");
        }
        Ok(())
    }

    pub(crate) fn buffered(&self) -> usize {
        self.end - self.start
    }

    /// Whether there is input, after waiting up to [`POLL`] for some.
    pub(crate) fn has_input(&mut self) -> Result<bool> {
        Ok(self.buffered() > 0 || self.poll()?)
    }

    /// Calls `parse` for each message that begins in one read.
    pub(crate) fn each_message(
        &mut self,
        mut parse: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.has_input()?;
        let reads = self.reads;
        while self.buffered() > 0 && self.reads == reads {
            parse(self)?;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn take(&mut self, count: usize) -> Result<&[u8]> {
        while self.buffered() < count {
            self.fill()?;
        }
        self.start += count;
        Ok(&self.input[self.start - count..self.start])
    }

    /// Takes `count` bytes and drops the CRLF after them.
    pub(crate) fn take_line_of(&mut self, count: usize) -> Result<&[u8]> {
        Ok(&self.take(count + 2)?[..count])
    }

    /// Takes a line and drops its CRLF.
    pub(crate) fn take_line(&mut self) -> Result<&[u8]> {
        loop {
            match self.input[self.start..self.end].iter().position(|&byte| byte == b'\r') {
                Some(length) => return self.take_line_of(length),
                None => self.fill()?,
            }
        }
    }
}

pub(crate) fn parse_number(digits: &[u8]) -> Result<usize> {
    let number = digits.iter().try_fold(0usize, |number, &digit| {
        number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)? as usize)
    });
    number.with_context(|| format!("expected a number, got {}", digits.escape_ascii()))
}
