//! The workloads and their targets.

use std::ops::Range;

use anyhow::{Context, Result};

use crate::rows::{BATCH_ROWS, SYMBOLS};
use crate::target::Bound::{AtLeast, AtMost, Below};
use crate::target::{Metric, Target};

/// How rows are published.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    /// One row a call, without waiting for acknowledgements.
    Rows,
    /// One row a call, each publisher waiting for every acknowledgement.
    Confirmed,
    /// One batch a call, without waiting for acknowledgements.
    Batches,
    /// Batches are stored first, and only reading them back is timed.
    Replay,
    /// One row a call at a fixed rate, each flushed at once.
    Paced,
}

/// What the server promises.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    /// Rows need not reach the disk.
    Memory,
    /// Rows are on disk before they are acknowledged.
    Synced,
}

/// One thing to measure.
#[derive(Clone, Debug)]
pub struct Workload {
    /// Selects it on the command line and labels it in the report.
    pub name: &'static str,
    /// How rows are published.
    pub pattern: Pattern,
    /// What the server promises.
    pub storage: Storage,
    /// Each has its own thread and connection.
    pub publishers: usize,
    /// Each has its own thread and connection.
    pub subscribers: usize,
    /// Subscribers share the symbols out, rather than each taking every row.
    pub filtered: bool,
    /// Clients use the server's Unix socket. Only Tabletide and Valkey have one.
    pub unix: bool,
    /// Rows in a batch, if they go in batches.
    pub batch_rows: usize,
    /// One line of the report each.
    pub targets: Vec<Target>,
}

impl Workload {
    fn new(name: &'static str, pattern: Pattern, storage: Storage, targets: &[Target]) -> Self {
        let targets = targets.to_vec();
        Self {
            name,
            unix: false,
            pattern,
            storage,
            publishers: 1,
            subscribers: 1,
            filtered: false,
            batch_rows: BATCH_ROWS,
            targets,
        }
    }

    /// Whether rows are on disk before they are acknowledged.
    pub fn synced(&self) -> bool {
        self.storage == Storage::Synced
    }

    /// Whether rows are published a batch at a time.
    pub fn batched(&self) -> bool {
        matches!(self.pattern, Pattern::Batches | Pattern::Replay)
    }

    /// The filter of one subscriber.
    pub(crate) fn symbols(&self, subscriber: usize) -> Option<Range<u16>> {
        let edge = |index| (index * usize::from(SYMBOLS) / self.subscribers) as u16;
        self.filtered.then(|| edge(subscriber)..edge(subscriber + 1))
    }
}

pub(crate) fn named(name: &str) -> Result<Workload> {
    all().into_iter().find(|workload| workload.name == name).context("no such workload")
}

/// Every workload, in the order of the report.
pub fn all() -> Vec<Workload> {
    use Pattern::{Batches, Confirmed, Paced, Replay, Rows};
    use Storage::{Memory, Synced};

    let new = Workload::new;
    let times = |ratio| [Target::new(Metric::Rate, AtLeast(ratio))];
    let near_limit = |ratio| times(ratio).map(Target::or_near_relay);
    let latency = [
        Target::new(Metric::P50, Below(1.0)).and_relay(AtMost(1.3)),
        Target::new(Metric::P99, Below(1.0)),
    ];
    let synced_latency =
        [Target::new(Metric::P50, AtMost(1.0 / 3.0)).or_near_relay(), Target::none(Metric::P99)];
    vec![
        new("rows-memory", Rows, Memory, &times(10.0)),
        new("rows-synced", Rows, Synced, &times(20.0)),
        new("confirmed-1", Confirmed, Synced, &times(1.5)),
        Workload { publishers: 64, ..new("confirmed-64", Confirmed, Synced, &times(1.5)) },
        new("batches-synced", Batches, Synced, &near_limit(5.0)),
        new("batches-memory", Batches, Memory, &near_limit(2.0)),
        Workload { subscribers: 8, ..new("batches-to-8", Batches, Memory, &near_limit(2.0)) },
        new("replay", Replay, Synced, &times(2.0)),
        Workload {
            subscribers: 100,
            filtered: true,
            ..new("filtered-100", Rows, Memory, &times(10.0))
        },
        new("latency-memory", Paced, Memory, &latency),
        new("latency-synced", Paced, Synced, &synced_latency),
    ]
}
