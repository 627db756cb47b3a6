//! What a system must offer to be measured.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use crate::rows::Row;
use crate::tally::Tally;
use crate::workload::Workload;

/// The longest that [`Subscriber::receive`] waits for a first row.
pub const POLL: Duration = Duration::from_millis(100);

/// A running server, set up for one workload. Dropping it stops the server.
pub trait Contestant: Sized {
    /// Its column in the report, and its name for `--only`.
    const NAME: &'static str;

    /// Its own form of a batch.
    type Batch: Sync;
    /// Its publishing client.
    type Publisher: Publisher<Self::Batch>;
    /// Its subscribing client.
    type Subscriber: Subscriber;

    /// Finds the server's program, which must answer `--version`.
    fn program() -> Result<PathBuf>;

    /// Whether it takes part in a workload.
    fn enters(_workload: &Workload) -> bool {
        true
    }

    /// Starts a server that keeps its files in `dir`, and returns once it is ready for clients.
    fn start(program: &Path, workload: &Workload, dir: &Path) -> Result<Self>;

    /// Builds a batch, before the clock starts.
    fn prepare(&self, rows: &[Row]) -> Result<Self::Batch>;

    /// Opens a connection to publish on.
    fn publisher(&self) -> Result<Self::Publisher>;

    /// Opens a connection that gets every row published after this returns, and every stored row
    /// before that. With `symbols` it gets only their rows.
    fn subscriber(&self, symbols: Option<Range<u16>>) -> Result<Self::Subscriber>;
}

/// A blocking, pipelining publisher. Any call may block while the server catches up.
pub trait Publisher<Batch>: Send {
    /// Encodes and queues one row.
    fn send_row(&mut self, row: &Row) -> Result<()>;

    /// Queues one batch.
    fn send_batch(&mut self, batch: &Batch) -> Result<()>;

    /// Sends what is queued, without waiting for its acknowledgement.
    fn flush(&mut self) -> Result<()>;

    /// Sends what is queued and, in a synced workload, waits until all of it is acknowledged.
    fn confirm(&mut self) -> Result<()>;
}

/// A blocking subscriber.
pub trait Subscriber: Send {
    /// Adds the next rows to `tally`, or none if [`POLL`] passes first. The driver reads the clock
    /// after each call, so a call should take all the rows at hand.
    fn receive(&mut self, tally: &mut Tally) -> Result<()>;
}
