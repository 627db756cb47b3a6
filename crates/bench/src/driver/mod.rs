//! Runs one workload once against one contestant, and fails unless every row arrives.

mod live;
mod progress;
mod publish;
mod replay;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
pub(crate) use live::{join, messages, stored};

use crate::contestant::Contestant;
use crate::rows::pool;
use crate::target::Metric;
use crate::workload::{Pattern, Workload};

/// What bounds a run.
pub struct Limits {
    /// How long to publish for.
    pub duration: Duration,
    /// How long subscribers may go without a row that they are owed.
    pub patience: Duration,
    /// The most rows to put on disk.
    pub stored_rows: u64,
    /// Where the run's temporary folder goes.
    pub dir: PathBuf,
}

impl Limits {
    /// A folder for one run, which is deleted with its files on drop.
    pub(crate) fn folder(&self) -> Result<tempfile::TempDir> {
        let dir = tempfile::Builder::new().prefix("tabletide-bench-").tempdir_in(&self.dir);
        dir.with_context(|| format!("cannot make a folder in {}", self.dir.display()))
    }
}

/// What a run measured.
pub type Figures = Vec<(Metric, f64)>;

/// Starts a server, measures it, stops it and deletes its files.
pub fn run<C: Contestant>(program: &Path, workload: &Workload, limits: &Limits) -> Result<Figures> {
    let dir = limits.folder()?;
    measure(&C::start(program, workload, dir.path())?, workload, limits)
}

pub(crate) fn measure(
    server: &impl Contestant,
    workload: &Workload,
    limits: &Limits,
) -> Result<Figures> {
    let batched = if workload.batched() { pool() } else { &[] };
    let batches: Vec<_> = batched
        .chunks(workload.batch_rows)
        .map(|rows| server.prepare(rows))
        .collect::<Result<_>>()?;
    match workload.pattern {
        Pattern::Replay => replay::run(server, &batches, workload.batch_rows, limits),
        _ => live::run(server, &batches, workload, limits),
    }
}

/// The value that a `fraction` of `values` lie below. There must be at least one.
pub(crate) fn quantile(values: &mut [f64], fraction: f64) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let position = (values.len() - 1) as f64 * fraction;
    f64::midpoint(values[position.floor() as usize], values[position.ceil() as usize])
}
