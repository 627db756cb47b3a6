//! Clients of the [bare relay](crate::relay_server), which shows what the machine can do.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::UNACKNOWLEDGED_MAX;
use super::packed::{self, CODED_BYTES, NARROW_BYTES};
use crate::connection::{Connection, Payload};
use crate::contestant::{Contestant, Publisher, Subscriber};
use crate::process::{ServerProcess, free_address};
use crate::relay_server::{PUBLISHER, SUBSCRIBER};
use crate::rows::Row;
use crate::tally::Tally;
use crate::workload::{Pattern, Workload};

/// This program, run as a relay.
pub struct Relay {
    process: ServerProcess,
    synced: bool,
    batched: bool,
}

impl Relay {
    fn connect(&self, role: u8) -> Result<Connection> {
        let mut connection = Connection::open(self.process.address())?;
        connection.put(&[role]).flush()?;
        let _welcome = connection.take(1)?;
        Ok(connection)
    }
}

impl Contestant for Relay {
    const NAME: &'static str = "Relay";

    type Batch = Arc<[u8]>;
    type Publisher = RelayPublisher;
    type Subscriber = RelaySubscriber;

    fn program() -> Result<PathBuf> {
        Ok(std::env::current_exe()?)
    }

    fn enters(workload: &Workload) -> bool {
        workload.batched() || workload.pattern == Pattern::Paced
    }

    fn start(program: &Path, workload: &Workload, dir: &Path) -> Result<Self> {
        let address = free_address()?;
        let mut command = Command::new(program);
        command.args(["relay", "--port", &address.port().to_string()]);
        if workload.synced() {
            command.arg("--log").arg(dir.join("log"));
        }
        if !workload.batched() {
            command.arg("--small-writes");
        }
        let process = ServerProcess::start(&mut command, address, dir)?;
        Ok(Self { process, synced: workload.synced(), batched: workload.batched() })
    }

    fn prepare(&self, rows: &[Row]) -> Result<Self::Batch> {
        Ok(rows.iter().flat_map(packed::narrow).collect())
    }

    fn publisher(&self) -> Result<RelayPublisher> {
        let connection = self.connect(PUBLISHER)?;
        Ok(RelayPublisher { connection, synced: self.synced, due_bytes: 0, message_bytes: 0 })
    }

    fn subscriber(&self, symbols: Option<Range<u16>>) -> Result<RelaySubscriber> {
        ensure!(symbols.is_none(), "the relay cannot filter");
        Ok(RelaySubscriber { connection: self.connect(SUBSCRIBER)?, batched: self.batched })
    }
}

/// Writes bare records.
pub struct RelayPublisher {
    connection: Connection,
    synced: bool,
    /// Queued or sent, and not yet acknowledged.
    due_bytes: usize,
    message_bytes: usize,
}

impl RelayPublisher {
    fn send(&mut self, records: &impl Payload) -> Result<()> {
        self.message_bytes = records.as_ref().len();
        self.due_bytes += self.message_bytes;
        if self.connection.put_payload(records).is_full() { self.flush() } else { Ok(()) }
    }

    fn settle(&mut self, allowed_bytes: usize) -> Result<()> {
        self.connection.flush()?;
        while self.synced && self.due_bytes > allowed_bytes {
            self.due_bytes -= u32::from_le_bytes(self.connection.take(4)?.try_into()?) as usize;
        }
        Ok(())
    }
}

impl Publisher<Arc<[u8]>> for RelayPublisher {
    fn send_row(&mut self, row: &Row) -> Result<()> {
        self.send(&packed::coded(row))
    }

    fn send_batch(&mut self, batch: &Arc<[u8]>) -> Result<()> {
        self.send(batch)
    }

    fn flush(&mut self) -> Result<()> {
        self.settle(UNACKNOWLEDGED_MAX * self.message_bytes)
    }

    fn confirm(&mut self) -> Result<()> {
        self.settle(0)
    }
}

/// Reads bare records.
pub struct RelaySubscriber {
    connection: Connection,
    batched: bool,
}

impl Subscriber for RelaySubscriber {
    fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        let (from, size) =
            (&mut self.connection, if self.batched { NARROW_BYTES } else { CODED_BYTES });
        if from.buffered() < size {
            from.poll()?;
        }
        let records = from.take(from.buffered() / size * size)?;
        match self.batched {
            true => packed::count_narrow(records.as_chunks().0, tally),
            false => packed::count::<CODED_BYTES>(records, tally)?,
        }
        Ok(())
    }
}
