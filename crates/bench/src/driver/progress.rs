//! What the threads of a run share: who is how far, and whether to stop.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const NAP: Duration = Duration::from_micros(500);

pub(super) struct Progress {
    sent: AtomicU64,
    received: Vec<AtomicU64>,
    stopped: AtomicBool,
    /// Whether each row is for one subscriber, rather than for all.
    shared_out: bool,
    patience: Duration,
}

impl Progress {
    pub(super) fn new(subscribers: usize, shared_out: bool, patience: Duration) -> Self {
        Self {
            sent: AtomicU64::new(0),
            received: (0..subscribers).map(|_| AtomicU64::new(0)).collect(),
            stopped: AtomicBool::new(false),
            shared_out,
            patience,
        }
    }

    /// Returns how many rows all publishers have sent.
    pub(super) fn add_sent(&self, rows: u64) -> u64 {
        self.sent.fetch_add(rows, Relaxed) + rows
    }

    pub(super) fn set_received(&self, subscriber: usize, rows: u64) {
        self.received[subscriber].store(rows, Relaxed);
    }

    /// Rows that have reached every subscriber they are meant for.
    pub(super) fn delivered(&self) -> u64 {
        let counts = self.received.iter().map(|count| count.load(Relaxed));
        if self.shared_out { counts.sum() } else { counts.min().unwrap_or(0) }
    }

    /// Waits until `rows` are delivered or the run is stopped.
    pub(super) fn await_delivery(&self, rows: u64) -> Result<()> {
        let (mut delivered, mut since) = (self.delivered(), Instant::now());
        while delivered < rows && !self.is_stopped() {
            let missing = self.sent.load(Relaxed) - delivered;
            ensure!(since.elapsed() < self.patience, "rows that never arrived: {missing}");
            thread::sleep(NAP);
            if self.delivered() > delivered {
                (delivered, since) = (self.delivered(), Instant::now());
            }
        }
        Ok(())
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }
}
