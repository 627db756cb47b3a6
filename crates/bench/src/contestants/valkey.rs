//! Valkey: pub/sub when rows are not stored, and a stream with `appendfsync always` when they are.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::broker::{BrokerPublisher, Dialect, TOPIC, topics};
use super::packed::{self, NAMED_BYTES};
use crate::connection::{Connection, Payload, parse_number};
use crate::contestant::{Contestant, Subscriber};
use crate::process::{ServerProcess, find_on_path, free_address};
use crate::rows::Row;
use crate::tally::Tally;
use crate::workload::{Pattern, Workload};

pub(crate) struct Valkey {
    pub(crate) process: ServerProcess,
    socket: Option<PathBuf>,
    workload: Workload,
}

impl Valkey {
    fn connect(&self) -> Result<Connection> {
        let by_port = || Connection::open(self.process.address());
        self.socket.as_deref().map_or_else(by_port, Connection::open_unix)
    }

    /// A subscriber to the stream, whether or not that is synced.
    pub(crate) fn stream_reader(&self) -> Result<ValkeySubscriber> {
        let connection = self.connect()?;
        // A replay is fastest in replies that fit the processor's cache.
        let count = if self.workload.pattern == Pattern::Replay { 64 } else { 100_000 };
        let mut reader = StreamReader { connection, count: count.to_string(), id: b"0".into() };
        reader.request()?;
        Ok(ValkeySubscriber::Stream(reader))
    }
}

impl Contestant for Valkey {
    const NAME: &'static str = "Valkey";

    type Batch = Arc<[u8]>;
    type Publisher = BrokerPublisher<Resp>;
    type Subscriber = ValkeySubscriber;

    fn program() -> Result<PathBuf> {
        find_on_path("valkey-server")
    }

    fn start(program: &Path, workload: &Workload, dir: &Path) -> Result<Self> {
        let address = free_address()?;
        // `io-threads` stays at 1: on two cores shared with the clients, more is slower.
        let mut command = Command::new(program);
        command.args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
        command.args(["--save", "", "--client-output-buffer-limit", "pubsub 0 0 0"]);
        command.arg("--dir").arg(dir);
        if workload.synced() {
            command.args(["--appendonly", "yes", "--appendfsync", "always"]);
            command.args(["--auto-aof-rewrite-percentage", "0"]);
        }
        let socket = workload.unix.then(|| dir.join("socket"));
        socket.iter().for_each(|socket| _ = command.arg("--unixsocket").arg(socket));
        let process = ServerProcess::start(&mut command, address, dir)?;
        if workload.unix {
            // It opens that after its port, but before it answers there.
            let mut by_port = Connection::open(address)?;
            by_port.put(b"PING\r\n").flush()?;
            by_port.take_line()?;
        }
        Ok(Self { process, socket, workload: workload.clone() })
    }

    fn prepare(&self, rows: &[Row]) -> Result<Self::Batch> {
        Ok(rows.iter().flat_map(packed::named).collect())
    }

    fn publisher(&self) -> Result<Self::Publisher> {
        let mut connection = self.connect()?;
        if !self.workload.synced() {
            put_command(&mut connection, &[b"CLIENT", b"REPLY", b"OFF"]);
        }
        Ok(BrokerPublisher::new(
            Resp { synced: self.workload.synced() },
            connection,
            &self.workload,
        ))
    }

    fn subscriber(&self, symbols: Option<Range<u16>>) -> Result<ValkeySubscriber> {
        if self.workload.synced() {
            return self.stream_reader();
        }
        let mut connection = self.connect()?;
        for channel in topics(symbols) {
            put_command(&mut connection, &[b"SUBSCRIBE", channel.as_bytes()]);
            connection.flush()?;
            skip_value(&mut connection)?;
        }
        Ok(ValkeySubscriber::Channels(connection))
    }
}

/// Groups are `MULTI` transactions.
pub(crate) struct Resp {
    synced: bool,
}

impl Dialect for Resp {
    fn group_size(workload: &Workload) -> Option<usize> {
        match workload.pattern {
            Pattern::Confirmed | Pattern::Paced => None,
            // A group also lets many messages share the write to each subscriber.
            Pattern::Rows => Some(10_000),
            Pattern::Batches | Pattern::Replay => Some(32),
        }
    }

    fn send(&self, to: &mut Connection, topic: &str, index: Option<usize>, payload: &impl Payload) {
        if index == Some(0) {
            put_command(to, &[b"MULTI"]);
        }
        if self.synced {
            put_words(to.put(b"*5\r\n"), &[b"XADD", topic.as_bytes(), b"*", b"r"]);
        } else {
            put_words(to.put(b"*3\r\n"), &[b"PUBLISH", topic.as_bytes()]);
        }
        to.put(b"$").put_number(payload.as_ref().len()).put(b"\r\n");
        to.put_payload(payload).put(b"\r\n");
    }

    fn commit(&mut self, connection: &mut Connection, _count: usize) {
        put_command(connection, &[b"EXEC"]);
    }

    fn acknowledgement(connection: &mut Connection) -> Result<()> {
        // `+OK` and `+QUEUED` come before a transaction has run.
        while skip_value(connection)? == b'+' {}
        Ok(())
    }
}

pub(crate) enum ValkeySubscriber {
    Channels(Connection),
    Stream(StreamReader),
}

impl Subscriber for ValkeySubscriber {
    fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        match self {
            Self::Stream(reader) => reader.receive(tally),
            Self::Channels(connection) => connection.each_message(|connection| {
                take_length(connection, b'*')?;
                let _kind = take_string(connection)?;
                let _channel = take_string(connection)?;
                packed::count::<NAMED_BYTES>(take_string(connection)?, tally)
            }),
        }
    }
}

/// Keeps one `XREAD` outstanding.
pub(crate) struct StreamReader {
    connection: Connection,
    /// The most entries to ask for at once.
    count: String,
    /// The last entry read.
    id: Vec<u8>,
}

impl StreamReader {
    fn request(&mut self) -> Result<()> {
        let (count, stream) = (self.count.as_bytes(), TOPIC.as_bytes());
        let read = [b"XREAD", &b"COUNT"[..], count, b"BLOCK", b"0", b"STREAMS", stream, &self.id];
        put_command(&mut self.connection, &read);
        self.connection.flush()
    }

    /// Parses `[[stream, [[id, [field, payload]], …]]]`.
    fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        if !self.connection.has_input()? {
            return Ok(());
        }
        take_length(&mut self.connection, b'*')?;
        take_length(&mut self.connection, b'*')?;
        let _stream = take_string(&mut self.connection)?;
        for _ in 0..take_length(&mut self.connection, b'*')? {
            take_length(&mut self.connection, b'*')?;
            take_string(&mut self.connection)?.clone_into(&mut self.id);
            take_length(&mut self.connection, b'*')?;
            let _field = take_string(&mut self.connection)?;
            packed::count::<NAMED_BYTES>(take_string(&mut self.connection)?, tally)?;
        }
        self.request()
    }
}

fn put_command(connection: &mut Connection, words: &[&[u8]]) {
    put_words(connection.put(b"*").put_number(words.len()).put(b"\r\n"), words);
}

fn put_words(connection: &mut Connection, words: &[&[u8]]) {
    for word in words {
        connection.put(b"$").put_number(word.len()).put(b"\r\n").put(word).put(b"\r\n");
    }
}

fn take_length(connection: &mut Connection, kind: u8) -> Result<usize> {
    match connection.take_line()? {
        [first, digits @ ..] if *first == kind => parse_number(digits),
        line => bail!("Valkey said {}", line.escape_ascii()),
    }
}

fn take_string(connection: &mut Connection) -> Result<&[u8]> {
    let length = take_length(connection, b'$')?;
    connection.take_line_of(length)
}

/// Skips one reply that holds no error, and returns its kind.
fn skip_value(connection: &mut Connection) -> Result<u8> {
    let (kind, length) = match connection.take_line()? {
        [kind @ (b'+' | b':'), ..] => return Ok(*kind),
        [kind @ (b'$' | b'*'), digits @ ..] => (*kind, parse_number(digits)?),
        line => bail!("Valkey said {}", line.escape_ascii()),
    };
    if kind == b'$' {
        connection.take_line_of(length)?;
    } else {
        (0..length).try_for_each(|_| skip_value(connection).map(drop))?;
    }
    Ok(kind)
}
