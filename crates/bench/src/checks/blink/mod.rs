//! Blink tables, against Deephaven's.

mod local;
mod recompute;
mod worker;

use anyhow::{Result, ensure};
pub(super) use local::cycle;
use recompute::{Operation, published};
use worker::Worker;

use super::{Finding, Setup, finding, rates};
use crate::contestants::Tabletide;
use crate::rows::{BATCH_ROWS, LARGE_BATCH_ROWS, Row, pool};
use crate::tally::Totals;

/// Deephaven's best cycles, in milliseconds: for most tasks, for those in which few rows reach a
/// cycle or each cycle costs a message, and for latency.
const BUSY_CYCLE_MS: u32 = 10;
const SLOW_CYCLE_MS: u32 = 50;
const PROMPT_CYCLE_MS: u32 = 0;
/// A worker makes at most so many tables, and adds them again and again.
const MOST_TABLES: usize = 1000;

/// What a worker is to do. The names are those of `blink.py`.
#[derive(Clone, Copy)]
struct Task {
    name: &'static str,
    rows_an_add: usize,
    cycle_ms: u32,
}

impl Task {
    fn new(name: &'static str, rows_an_add: usize) -> Self {
        Self { name, rows_an_add, cycle_ms: BUSY_CYCLE_MS }
    }

    /// The rows that it cycles through.
    fn rows(self) -> &'static [Row] {
        &pool()[..pool().len().min(MOST_TABLES * self.rows_an_add)]
    }

    fn check(self, sent: f64, rows: f64, qty: f64) -> Result<()> {
        let owed = published(self.rows(), sent as u64).map(|(_, row, n)| row.qty as u64 * n);
        Totals::printed(rows, qty).check(Totals::printed(sent, owed.sum::<u64>() as f64))
    }
}

pub(super) fn aggregates(setup: &Setup) -> Result<Option<Finding>> {
    let (mut deephaven, mut each, mut holds) = (Worker::deephaven(setup)?, Vec::new(), true);
    for operation in [Operation::AggBy, Operation::LastBy] {
        for rows_an_add in [100, LARGE_BATCH_ROWS] {
            let task = Task::new(operation.name(), rows_an_add);
            let [ours, theirs] = setup.medians(|| {
                let ours = local::rate(operation, rows_an_add, setup.limits.duration)?;
                Ok([ours, derive(&mut deephaven, task, operation)?])
            })?;
            each.push(format!("{} at {rows_an_add} rows {}", task.name, rates(ours, theirs)));
            holds &= ours >= 5.0 * theirs;
        }
    }
    finding(each.join("; "), "≥ 5× Deephaven, each", holds)
}

pub(super) fn rows(setup: &Setup) -> Result<Option<Finding>> {
    let (mut deephaven, mut tabletide) = (Worker::deephaven(setup)?, Worker::tabletide(setup, "")?);
    let task = |name| Task { cycle_ms: SLOW_CYCLE_MS, ..Task::new(name, 1) };
    let rate = |worker: &mut _, name| derive(worker, task(name), Operation::LastBy);
    let [ours, values, theirs] = setup.medians(|| {
        Ok([
            rate(&mut tabletide, "python_tables")?,
            rate(&mut tabletide, "python_values")?,
            rate(&mut deephaven, "python_tables")?,
        ])
    })?;
    let (tables, values) = (rates(ours, theirs), rates(values, theirs));
    let measured = format!("ready-made tables {tables} (ours from a dict of values {values})");
    finding(measured, "≥ 3× Deephaven", ours >= 3.0 * theirs)
}

fn derive(worker: &mut Worker, task: Task, operation: Operation) -> Result<f64> {
    let [sent, seconds, counted] = worker.run(task)?;
    ensure!(counted == sent, "the table counted {counted} rows of {sent}");
    operation.check(&worker.result()?, published(task.rows(), sent as u64))?;
    Ok(sent / seconds)
}

pub(super) fn listener(setup: &Setup) -> Result<Option<Finding>> {
    let (mut deephaven, mut tabletide) = (Worker::deephaven(setup)?, Worker::tabletide(setup, "")?);
    let [ours, theirs] =
        setup.medians(|| Ok([listen(&mut tabletide)?, listen(&mut deephaven)?]))?;
    finding(rates(ours, theirs), "≥ 20× Deephaven", ours >= 20.0 * theirs)
}

fn listen(worker: &mut Worker) -> Result<f64> {
    let task = Task::new("listener", LARGE_BATCH_ROWS);
    let [sent, seconds, read @ ..] = worker.run::<8>(task)?;
    let all = || published(task.rows(), sent as u64);
    let sum = |of: fn(&Row) -> f64| all().map(|(_, row, times)| of(row) * times as f64).sum();
    let owed = [
        sent,
        all().map(|(_, row, _)| row.ts as f64).fold(0.0, f64::max),
        sum(|row| (row.sym == 0).into()),
        sum(|row| row.price),
        sum(|row| row.qty.into()),
        sum(|row| (row.exch == 0).into()),
    ];
    // Only the sum of prices depends on the order of adding.
    let same = |nth: usize| read[nth] == owed[nth] || (nth == 3 && is_near(read[nth], owed[nth]));
    ensure!((0..owed.len()).all(same), "a listener read {read:?} but was owed {owed:?}");
    Ok(sent / seconds)
}

pub(super) fn remote(setup: &Setup) -> Result<Option<Finding>> {
    let (mut deephaven, dir) = (Worker::deephaven(setup)?, setup.limits.folder()?);
    let server = Tabletide::serve(&setup.program, dir.path())?;
    let mut tabletide = Worker::tabletide(setup, &server.process.address().to_string())?;
    let mut compare = |task: Task, figure: fn(f64, f64) -> f64| {
        let run = |worker: &mut Worker| {
            let [sent, seconds, rows, qty] = worker.run(task)?;
            task.check(sent, rows, qty).map(|()| figure(sent, seconds))
        };
        setup.medians(|| Ok([run(&mut tabletide)?, run(&mut deephaven)?]))
    };
    let flood = Task { cycle_ms: SLOW_CYCLE_MS, ..Task::new("remote", BATCH_ROWS) };
    let [ours, theirs] = compare(flood, |sent, seconds| sent / seconds)?;
    let paced = Task { cycle_ms: PROMPT_CYCLE_MS, ..Task::new("latency", 1) };
    let [our_us, their_us] = compare(paced, |_, seconds| seconds * 1e6)?;
    let latency = format!("p50 {our_us:.0} µs against {their_us:.0} µs: {:.2}×", our_us / their_us);
    let holds = ours >= 20.0 * theirs && our_us <= 0.1 * their_us;
    finding(format!("{}; {latency}", rates(ours, theirs)), "≥ 20× Deephaven; ≤ 0.1×", holds)
}

/// Whether two sums of floats differ by no more than rounding.
fn is_near(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-9 * b.abs()
}
