//! Runs that store rows first, then time new subscribers reading them all.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Figures, Limits};
use crate::contestant::{Contestant, Publisher, Subscriber};
use crate::tally::{Tally, Totals};
use crate::target::Metric;

/// Far more than the processor's caches hold, yet quick for the slowest contestant to store.
const HISTORY_ROWS: u64 = 10_000_000;

pub(super) fn run<C: Contestant>(
    server: &C,
    batches: &[C::Batch],
    batch_rows: usize,
    limits: &Limits,
) -> Result<Figures> {
    let count = HISTORY_ROWS.min(limits.stored_rows) as usize / batch_rows;
    let mut publisher = server.publisher()?;
    batches.iter().cycle().take(count).try_for_each(|batch| publisher.send_batch(batch))?;
    publisher.confirm()?;

    let history = Totals::owed(&[(count * batch_rows) as u64], None);
    let _warm_up = read_all(server, history, limits.patience)?;
    let (mut rows, mut elapsed) = (0, Duration::ZERO);
    while elapsed < limits.duration {
        elapsed += read_all(server, history, limits.patience)?;
        rows += history.rows;
    }
    Ok(vec![(Metric::Rate, rows as f64 / elapsed.as_secs_f64())])
}

/// Returns the time from subscribing to the last row.
fn read_all(server: &impl Contestant, history: Totals, patience: Duration) -> Result<Duration> {
    let start = Instant::now();
    let mut subscriber = server.subscriber(None)?;
    let (mut tally, mut last_row) = (Tally::default(), Instant::now());
    while tally.rows() < history.rows && last_row.elapsed() < patience {
        let before = tally.rows();
        subscriber.receive(&mut tally)?;
        if tally.rows() > before {
            last_row = Instant::now();
        }
    }
    tally.check(history)?;
    Ok(last_row - start)
}
