//! The publisher that both peers share: pipelining, grouping and counting acknowledgements.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use super::{UNACKNOWLEDGED_MAX, packed};
use crate::connection::{Connection, Payload};
use crate::contestant::Publisher;
use crate::rows::{Row, symbol_name};
use crate::workload::Workload;

/// The name of the stream, and of the channel or subject when there is only one.
pub(crate) const TOPIC: &str = "t";

const GROUPS_IN_FLIGHT: usize = 4;

/// A broker's way to spell publishing.
///
/// Messages may go in groups, which the broker applies and acknowledges as one. Both brokers sync
/// far less often for a group than for as many pipelined messages.
pub(crate) trait Dialect: Send {
    /// The fastest size of group for a workload, or `None` if messages are best sent alone.
    fn group_size(workload: &Workload) -> Option<usize>;

    /// Queues a message, alone or at `index` in a group.
    fn send(&self, to: &mut Connection, topic: &str, index: Option<usize>, payload: &impl Payload);

    /// Queues the end of a group of `count` messages.
    fn commit(&mut self, connection: &mut Connection, count: usize);

    /// Waits for the next acknowledgement. Only synced workloads have them.
    fn acknowledgement(connection: &mut Connection) -> Result<()>;
}

pub(crate) struct BrokerPublisher<D> {
    dialect: D,
    connection: Connection,
    group_size: Option<usize>,
    synced: bool,
    topic_per_symbol: bool,
    staged: usize,
    unacknowledged: usize,
}

impl<D: Dialect> BrokerPublisher<D> {
    pub(super) fn new(dialect: D, connection: Connection, workload: &Workload) -> Self {
        Self {
            dialect,
            connection,
            group_size: D::group_size(workload),
            synced: workload.synced(),
            topic_per_symbol: workload.filtered,
            staged: 0,
            unacknowledged: 0,
        }
    }

    pub(super) fn ungrouped(self) -> Self {
        Self { group_size: None, ..self }
    }

    fn send(&mut self, topic: &str, payload: &impl Payload) -> Result<()> {
        let index = self.group_size.map(|_| self.staged);
        self.dialect.send(&mut self.connection, topic, index, payload);
        match index {
            Some(_) => self.staged += 1,
            None => self.unacknowledged += 1,
        }
        if self.group_size == Some(self.staged) {
            return self.settle(GROUPS_IN_FLIGHT);
        }
        if self.synced && self.unacknowledged > 2 * UNACKNOWLEDGED_MAX {
            return self.settle(UNACKNOWLEDGED_MAX);
        }
        if self.connection.is_full() { self.connection.flush() } else { Ok(()) }
    }

    /// Sends everything, then waits until at most `allowed` acknowledgements are due.
    fn settle(&mut self, allowed: usize) -> Result<()> {
        if self.staged > 0 {
            self.dialect.commit(&mut self.connection, std::mem::take(&mut self.staged));
            self.unacknowledged += 1;
        }
        self.connection.flush()?;
        while self.synced && self.unacknowledged > allowed {
            D::acknowledgement(&mut self.connection)?;
            self.unacknowledged -= 1;
        }
        Ok(())
    }
}

impl<D: Dialect> Publisher<Arc<[u8]>> for BrokerPublisher<D> {
    fn send_row(&mut self, row: &Row) -> Result<()> {
        let topic = if self.topic_per_symbol { symbol_name(row.sym) } else { TOPIC };
        self.send(topic, &packed::named(row))
    }

    fn send_batch(&mut self, batch: &Arc<[u8]>) -> Result<()> {
        self.send(TOPIC, batch)
    }

    fn flush(&mut self) -> Result<()> {
        self.settle(UNACKNOWLEDGED_MAX)
    }

    fn confirm(&mut self) -> Result<()> {
        self.settle(0)
    }
}

/// The channels or subjects that carry the rows of some symbols, or all rows.
pub(super) fn topics(symbols: Option<Range<u16>>) -> Vec<&'static str> {
    symbols.map_or(vec![TOPIC], |symbols| symbols.map(symbol_name).collect())
}
