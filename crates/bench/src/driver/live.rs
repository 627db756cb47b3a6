//! Runs in which subscribers follow publishers.

use std::thread::{self, ScopedJoinHandle};

use anyhow::{Result, anyhow};

use super::progress::Progress;
use super::publish::Plan;
use super::{Figures, Limits, quantile};
use crate::contestant::{Contestant, Publisher, Subscriber};
use crate::rows::BATCH_ROWS;
use crate::tally::{Tally, Totals, now_ns};
use crate::target::Metric;
use crate::workload::{Pattern, Workload};

/// What one subscriber got, and when it got the last of it.
struct Receipt {
    tally: Tally,
    last_row_ns: i64,
}

pub(super) fn run<C: Contestant>(
    server: &C,
    batches: &[C::Batch],
    workload: &Workload,
    limits: &Limits,
) -> Result<Figures> {
    let subscribers = (0..workload.subscribers).map(|i| server.subscriber(workload.symbols(i)));
    let mut subscribers: Vec<_> = subscribers.collect::<Result<_>>()?;
    let mut publishers: Vec<_> =
        (0..workload.publishers).map(|_| server.publisher()).collect::<Result<_>>()?;
    let start_ns = now_ns();
    let plan = Plan {
        pattern: workload.pattern,
        batches,
        batch_rows: workload.batch_rows,
        progress: &Progress::new(workload.subscribers, workload.filtered, limits.patience),
        deadline_ns: start_ns + limits.duration.as_nanos() as i64,
        rows_max: if workload.synced() { limits.stored_rows } else { u64::MAX },
    };
    let (sent, receipts) = exchange(&plan, &mut publishers, &mut subscribers)?;
    for (index, receipt) in receipts.iter().enumerate() {
        receipt.tally.check(Totals::owed(&sent, workload.symbols(index)))?;
    }
    if workload.pattern == Pattern::Paced {
        return Ok(latency_figures(receipts));
    }
    Ok(vec![(Metric::Rate, rate(&sent, &receipts, start_ns))])
}

/// The rows that each publisher sent, what each subscriber got, and the rows a second.
type Outcome = (Vec<u64>, Vec<Tally>, f64);

/// Sends messages of one row, each of which is for one of the subscribers. The caller checks them.
pub(crate) fn messages(
    sender: impl Publisher<()>,
    subscribers: &mut [impl Subscriber],
    limits: &Limits,
) -> Result<Outcome> {
    share_out((Pattern::Rows, u64::MAX), &mut [sender], subscribers, &[], limits)
}

/// The same for batches of [`BATCH_ROWS`] that go to disk.
pub(crate) fn stored<Batch: Sync>(
    publishers: &mut [impl Publisher<Batch>],
    subscribers: &mut [impl Subscriber],
    batches: &[Batch],
    limits: &Limits,
) -> Result<Outcome> {
    share_out((Pattern::Batches, limits.stored_rows), publishers, subscribers, batches, limits)
}

fn share_out<Batch: Sync>(
    (pattern, rows_max): (Pattern, u64),
    publishers: &mut [impl Publisher<Batch>],
    subscribers: &mut [impl Subscriber],
    batches: &[Batch],
    limits: &Limits,
) -> Result<Outcome> {
    let (progress, start_ns) = (&Progress::new(subscribers.len(), true, limits.patience), now_ns());
    let deadline_ns = start_ns + limits.duration.as_nanos() as i64;
    let plan = Plan { pattern, batches, batch_rows: BATCH_ROWS, progress, deadline_ns, rows_max };
    let (sent, receipts) = exchange(&plan, publishers, subscribers)?;
    let rate = rate(&sent, &receipts, start_ns);
    Ok((sent, receipts.into_iter().map(|receipt| receipt.tally).collect(), rate))
}

fn rate(sent: &[u64], receipts: &[Receipt], start_ns: i64) -> f64 {
    let end_ns = receipts.iter().map(|receipt| receipt.last_row_ns).fold(start_ns, i64::max);
    sent.iter().sum::<u64>() as f64 * 1e9 / (end_ns - start_ns) as f64
}

/// Runs each client on a thread. Returns the rows each publisher sent and each subscriber got.
fn exchange<Batch: Sync>(
    plan: &Plan<Batch>,
    publishers: &mut [impl Publisher<Batch>],
    subscribers: &mut [impl Subscriber],
) -> Result<(Vec<u64>, Vec<Receipt>)> {
    let progress = plan.progress;
    let stop = |_: &anyhow::Error| progress.stop();
    thread::scope(|scope| {
        let followers = subscribers.iter_mut().enumerate().map(|(index, subscriber)| {
            scope.spawn(move || follow(subscriber, index, plan).inspect_err(stop))
        });
        let followers = followers.collect();
        let senders = publishers
            .iter_mut()
            .map(|publisher| scope.spawn(move || plan.publish(publisher).inspect_err(stop)));
        let sent = join(senders.collect())
            .and_then(|sent| progress.await_delivery(sent.iter().sum()).map(|()| sent));
        progress.stop();
        let receipts = join(followers)?;
        Ok((sent?, receipts))
    })
}

fn follow<Batch>(from: &mut impl Subscriber, index: usize, plan: &Plan<Batch>) -> Result<Receipt> {
    let mut tally = if plan.pattern == Pattern::Paced { Tally::timed() } else { Tally::default() };
    let mut last_row_ns = 0;
    while !plan.progress.is_stopped() {
        let before = tally.rows();
        from.receive(&mut tally)?;
        if tally.rows() > before {
            last_row_ns = now_ns();
            plan.progress.set_received(index, tally.rows());
        }
    }
    Ok(Receipt { tally, last_row_ns })
}

pub(crate) fn join<T>(threads: Vec<ScopedJoinHandle<Result<T>>>) -> Result<Vec<T>> {
    threads.into_iter().map(|t| t.join().map_err(|_| anyhow!("a client panicked"))?).collect()
}

fn latency_figures(receipts: Vec<Receipt>) -> Figures {
    let mut micros = Vec::new();
    for receipt in receipts {
        let latencies = receipt.tally.into_latencies_ns();
        let warm = &latencies[latencies.len() / 10..];
        micros.extend(warm.iter().map(|&ns| ns as f64 / 1e3));
    }
    vec![(Metric::P50, quantile(&mut micros, 0.5)), (Metric::P99, quantile(&mut micros, 0.99))]
}
