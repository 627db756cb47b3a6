//! The publishing side of a run.

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::progress::Progress;
use crate::contestant::Publisher;
use crate::rows::{BATCH_ROWS, Row, pool};
use crate::tally::now_ns;
use crate::workload::Pattern;

/// How far publishers may run ahead, so that no server cuts a subscriber off as too slow.
const WINDOW_ROWS: u64 = 1_000_000;
/// 10,000 rows a second.
const PACE_NS: i64 = 100_000;

/// What the publishers of a run are to do.
pub(super) struct Plan<'a, Batch> {
    pub(super) pattern: Pattern,
    pub(super) batches: &'a [Batch],
    pub(super) batch_rows: usize,
    pub(super) progress: &'a Progress,
    pub(super) deadline_ns: i64,
    pub(super) rows_max: u64,
}

impl<Batch> Plan<'_, Batch> {
    /// Publishes until the run is over, and returns how many rows this publisher sent.
    pub(super) fn publish(&self, publisher: &mut impl Publisher<Batch>) -> Result<u64> {
        match self.pattern {
            Pattern::Rows => self.repeat(publisher, BATCH_ROWS, |publisher, at| {
                pool()[at..at + BATCH_ROWS].iter().try_for_each(|row| publisher.send_row(row))
            }),
            Pattern::Confirmed => self.repeat(publisher, 1, |publisher, at| {
                publisher.send_row(&pool()[at])?;
                publisher.confirm()
            }),
            Pattern::Batches | Pattern::Replay => {
                self.repeat(publisher, self.batch_rows, |to, at| {
                    to.send_batch(&self.batches[at / self.batch_rows])
                })
            }
            Pattern::Paced => {
                let mut pacer = Pacer::new()?;
                self.repeat(publisher, 1, |publisher, at| {
                    publisher.send_row(&Row { ts: pacer.next_stamp(), ..pool()[at] })?;
                    publisher.flush()
                })
            }
        }
    }

    /// Calls `step` with each position in the pool from which it is to send `step_rows`.
    fn repeat<P: Publisher<Batch>>(
        &self,
        publisher: &mut P,
        step_rows: usize,
        mut step: impl FnMut(&mut P, usize) -> Result<()>,
    ) -> Result<u64> {
        let mut sent = 0;
        for at in (0..pool().len()).step_by(step_rows).cycle() {
            let total = self.progress.add_sent(step_rows as u64);
            step(publisher, at)?;
            sent += step_rows as u64;
            if total >= self.rows_max || now_ns() >= self.deadline_ns || self.progress.is_stopped()
            {
                break;
            }
            if total > self.progress.delivered() + WINDOW_ROWS {
                publisher.flush()?;
                // Resuming with room to spare avoids a flush after every step.
                self.progress.await_delivery(total - WINDOW_ROWS * 3 / 4)?;
            }
        }
        publisher.confirm()?;
        Ok(sent)
    }
}

/// An open-loop schedule: rows fall due at a fixed rate, whatever became of earlier ones.
struct Pacer {
    due_ns: i64,
    woke_ns: i64,
}

impl Pacer {
    fn new() -> Result<Self> {
        // The default slack would let a sleep overrun by half of the interval.
        rustix::thread::set_current_timer_slack(NonZero::new(1))?;
        Ok(Self { due_ns: now_ns(), woke_ns: 0 })
    }

    /// Sleeps until the next row is due, and returns the instant its latency counts from.
    ///
    /// That is the instant it fell due, so rows that queue behind a stalled publisher count their
    /// wait. Only a row that fell due during our own sleep counts from the waking instead, because
    /// a late timer is no fault of the contestant.
    fn next_stamp(&mut self) -> i64 {
        self.due_ns += PACE_NS;
        if let Ok(early_ns) = u64::try_from(self.due_ns - now_ns()) {
            thread::sleep(Duration::from_nanos(early_ns));
            self.woke_ns = now_ns();
        }
        self.due_ns.max(self.woke_ns)
    }
}
