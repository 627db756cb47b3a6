//! NATS: core pub/sub when rows are not stored, and JetStream with `sync_interval: always` when
//! they are.

use std::fs;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, bail, ensure};

use super::broker::{BrokerPublisher, Dialect, TOPIC, topics};
use super::packed::{self, NAMED_BYTES};
use crate::connection::{Connection, Payload, parse_number};
use crate::contestant::{Contestant, Subscriber};
use crate::process::{ServerProcess, find_on_path, free_address};
use crate::rows::Row;
use crate::tally::Tally;
use crate::workload::{Pattern, Workload};

const GROUP_ROWS: usize = 10_000;
const GROUP_BATCHES: usize = 128;

pub(crate) struct Nats {
    pub(crate) process: ServerProcess,
    workload: Workload,
    /// Whether messages may go in atomic batches.
    pub(crate) groups: bool,
}

/// Starts a server, with more lines for its configuration.
pub(crate) fn serve(program: &Path, dir: &Path, settings: &str) -> Result<ServerProcess> {
    let (address, config) = (free_address()?, dir.join("nats.conf"));
    fs::write(&config, format!("listen: \"{address}\"\nmax_pending: 512MB\n{settings}"))?;
    ServerProcess::start(Command::new(program).arg("-c").arg(config), address, dir)
}

/// Opens a connection that is subscribed to `subjects` by the time this returns.
pub(crate) fn connect(address: SocketAddr, subjects: &[impl AsRef<str>]) -> Result<Connection> {
    let mut connection = Connection::open(address)?;
    let _info = connection.take_line()?;
    connection.put(b"CONNECT {\"verbose\":false,\"headers\":true,\"no_responders\":true}\r\n");
    for (id, subject) in subjects.iter().enumerate() {
        put_sub(&mut connection, subject.as_ref(), id);
    }
    connection.put(b"PING\r\n").flush()?;
    let answer = connection.take_line()?;
    ensure!(answer == b"PONG", "NATS said {}", answer.escape_ascii());
    Ok(connection)
}

impl Nats {
    fn connect(&self, subjects: &[&str]) -> Result<Connection> {
        connect(self.process.address(), subjects)
    }

    pub(crate) fn of(process: ServerProcess, workload: &Workload) -> Self {
        Self { process, workload: workload.clone(), groups: true }
    }

    /// Calls JetStream, and returns its answer.
    pub(crate) fn call(&self, what: &str, json: &str) -> Result<String> {
        let inbox = unique_name();
        let mut connection = self.connect(&[&inbox])?;
        let route = format!("$JS.API.{what} {inbox}");
        put_message(&mut connection, &route, &Arc::from(json.as_bytes()));
        connection.flush()?;
        answer(&mut connection).map(|json| String::from_utf8_lossy(&json).into())
    }

    pub(crate) fn create_stream(&self, replicas: usize) -> Result<String> {
        let settings = format!(r#""storage":"file","allow_atomic":true,"num_replicas":{replicas}"#);
        self.call(&format!("STREAM.CREATE.{TOPIC}"), &format!(r#"{{"name":"{TOPIC}",{settings}}}"#))
    }
}

/// The lines that turn JetStream on. By default it syncs every two minutes.
pub(crate) fn jetstream(dir: &Path, syncs: bool) -> String {
    // The message that ends a group counts towards its size.
    let limits = format!("limits {{ batch {{ max_msgs: {} }} }}", GROUP_ROWS + 1);
    let sync = if syncs { "sync_interval: always," } else { "" };
    format!("jetstream {{ store_dir: {dir:?}, {sync} {limits} }}\n")
}

impl Contestant for Nats {
    const NAME: &'static str = "NATS";

    type Batch = Arc<[u8]>;
    type Publisher = BrokerPublisher<Text>;
    type Subscriber = NatsSubscriber;

    fn program() -> Result<PathBuf> {
        find_on_path("nats-server")
    }

    fn start(program: &Path, workload: &Workload, dir: &Path) -> Result<Self> {
        let config = if workload.synced() { jetstream(dir, true) } else { String::new() };
        let nats = Self::of(serve(program, dir, &config)?, workload);
        if workload.synced() {
            nats.create_stream(1)?;
        }
        Ok(nats)
    }

    fn prepare(&self, rows: &[Row]) -> Result<Self::Batch> {
        Ok(rows.iter().flat_map(packed::named).collect())
    }

    fn publisher(&self) -> Result<Self::Publisher> {
        let inbox = unique_name();
        let route = self.workload.synced().then(|| format!("{TOPIC} {inbox}"));
        let dialect = Text { route, group: unique_name() };
        let publisher = BrokerPublisher::new(dialect, self.connect(&[&inbox])?, &self.workload);
        Ok(if self.groups { publisher } else { publisher.ungrouped() })
    }

    fn subscriber(&self, symbols: Option<Range<u16>>) -> Result<NatsSubscriber> {
        if !self.workload.synced() {
            return self.connect(&topics(symbols)).map(NatsSubscriber);
        }
        // The cheapest consumer: pushed, never acknowledged, and with its state in memory.
        let inbox = unique_name();
        let connection = self.connect(&[&inbox])?;
        let consumer = format!(
            r#"{{"stream_name":"{TOPIC}","config":{{"deliver_subject":"{inbox}","ack_policy":"none",
            "mem_storage":true,"flow_control":true,"idle_heartbeat":5000000000}}}}"#
        );
        self.call(&format!("CONSUMER.CREATE.{TOPIC}"), &consumer)?;
        Ok(NatsSubscriber(connection))
    }
}

/// The text protocol.
///
/// Groups are atomic batches, which share a sync. Pipelined and fast-ingest messages do not.
pub(crate) struct Text {
    /// The stream's subject, then the subject for acknowledgements. `None` for core pub/sub.
    route: Option<String>,
    /// The id of the open group.
    group: String,
}

impl Text {
    fn put_member(
        &self,
        to: &mut Connection,
        route: &str,
        index: usize,
        last: &[u8],
        body: &impl Payload,
    ) {
        const ID: &[u8] = b"NATS/1.0\r\nNats-Batch-Id:";
        const SEQUENCE: &[u8] = b"\r\nNats-Batch-Sequence:";
        let sequence = index + 1;
        let digits = sequence.ilog10() as usize + 1;
        let head = ID.len() + self.group.len() + SEQUENCE.len() + digits + last.len() + 4;
        to.put(b"HPUB ").put(route.as_bytes()).put(b" ").put_number(head);
        to.put(b" ").put_number(head + body.as_ref().len()).put(b"\r\n");
        to.put(ID).put(self.group.as_bytes()).put(SEQUENCE).put_number(sequence).put(last);
        to.put(b"\r\n\r\n").put_payload(body).put(b"\r\n");
    }
}

impl Dialect for Text {
    fn group_size(workload: &Workload) -> Option<usize> {
        let size = match workload.pattern {
            Pattern::Confirmed | Pattern::Paced => return None,
            Pattern::Rows => GROUP_ROWS,
            Pattern::Batches | Pattern::Replay => GROUP_BATCHES,
        };
        workload.synced().then_some(size)
    }

    fn send(&self, to: &mut Connection, topic: &str, index: Option<usize>, payload: &impl Payload) {
        match index {
            Some(index) => self.put_member(to, topic, index, b"", payload),
            None => put_message(to, self.route.as_deref().unwrap_or(topic), payload),
        }
    }

    fn commit(&mut self, connection: &mut Connection, count: usize) {
        let route = self.route.as_deref().unwrap_or(TOPIC);
        self.put_member(connection, route, count, b"\r\nNats-Batch-Commit:eob", b"");
        self.group = unique_name();
    }

    fn acknowledgement(connection: &mut Connection) -> Result<()> {
        answer(connection).map(drop)
    }
}

fn answer(connection: &mut Connection) -> Result<Vec<u8>> {
    loop {
        if let Some(json) = take_message(connection)? {
            ensure!(is_success(json), "NATS said {}", json.escape_ascii());
            return Ok(json.into());
        }
    }
}

pub(crate) fn is_success(json: &[u8]) -> bool {
    json.starts_with(b"{") && !String::from_utf8_lossy(json).contains("\"error\"")
}

pub(crate) struct NatsSubscriber(pub(crate) Connection);

impl Subscriber for NatsSubscriber {
    fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        self.0.each_message(|connection| {
            packed::count::<NAMED_BYTES>(take_message(connection)?.unwrap_or_default(), tally)
        })
    }
}

fn unique_name() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed).to_string()
}

/// `subject` may be followed by the name of a queue group.
pub(crate) fn put_sub(connection: &mut Connection, subject: &str, id: usize) {
    connection.put(b"SUB ").put(subject.as_bytes()).put(b" ").put_number(id).put(b"\r\n");
}

/// `route` is a subject, optionally followed by a subject for the reply.
pub(crate) fn put_message(connection: &mut Connection, route: &str, payload: &impl Payload) {
    connection.put(b"PUB ").put(route.as_bytes()).put(b" ").put_number(payload.as_ref().len());
    connection.put(b"\r\n").put_payload(payload).put(b"\r\n");
}

/// Takes the server's next operation, answers it if need be, and returns a message's payload.
pub(crate) fn take_message(connection: &mut Connection) -> Result<Option<&[u8]>> {
    let line = connection.take_line()?;
    let mut words = line.rsplit(|&byte| byte == b' ');
    let mut last_word = || words.next().unwrap_or_default();
    let (total, head) = match line {
        [b'M', ..] => (parse_number(last_word())?, 0),
        [b'H', ..] => (parse_number(last_word())?, parse_number(last_word())?),
        [b'I', ..] => return Ok(None),
        b"PING" => return connection.put(b"PONG\r\n").flush().map(|()| None),
        _ => bail!("NATS said {}", line.escape_ascii()),
    };
    if total == head {
        let reply = last_word();
        if reply.starts_with(b"$JS.FC.") {
            let reply = String::from_utf8_lossy(reply).into_owned();
            put_message(connection, &reply, b"");
            connection.flush()?;
        }
    }
    Ok(Some(&connection.take_line_of(total)?[head..]))
}
