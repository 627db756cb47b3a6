//! Targets that compare Tabletide with itself, with a fixed bound, or with another product.

mod access;
mod blink;
mod cluster;
mod dolphindb;
mod flight;
mod history;
mod idle;
mod import;
mod matrix;
mod python;
mod scale;
mod sql;
mod subjects;
mod unix;
mod variants;

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::driver::{Limits, quantile};

/// What the checks run with.
pub struct Setup<'a> {
    /// The `tabletide` command.
    pub program: PathBuf,
    /// Runs to take each median of.
    pub runs: u32,
    /// What bounds a run.
    pub limits: &'a Limits,
    /// A file to import, if one was given.
    pub csv: Option<&'a Path>,
}

/// What a check found.
pub struct Finding {
    /// The figures, in words.
    pub measured: String,
    /// What they should be.
    pub target: &'static str,
    /// Whether they are.
    pub holds: bool,
}

/// `None` if the check needs something that was not given.
pub type Check = fn(&Setup) -> Result<Option<Finding>>;

/// Every check with its name, in the order of the report.
pub const ALL: [(&str, Check); 36] = [
    ("stalled", variants::stalled),
    ("idle", idle::idle),
    ("push", variants::push),
    ("unix", unix::socket),
    ("dedupe-rising", variants::dedupe::<false>),
    ("dedupe-scattered", variants::dedupe::<true>),
    ("since", history::since),
    ("merge", history::merge),
    ("python-batches", python::batches),
    ("python-rows", python::rows),
    ("flight", flight::replay),
    ("sql", sql::group_by),
    ("blink-aggregates", blink::aggregates),
    ("blink-listener", blink::listener),
    ("blink-one-row", blink::rows),
    ("blink-remote", blink::remote),
    ("blink-cycle", blink::cycle),
    ("subjects-1000", subjects::subjects),
    ("subjects-pool", subjects::balanced),
    ("subjects-wildcards", subjects::wildcards),
    ("subjects-link", subjects::link),
    ("subjects-tables", subjects::tables),
    ("subjects-routing", subjects::routing),
    ("cluster-rows", cluster::rows),
    ("cluster-batches", cluster::batches),
    ("cluster-failover", cluster::failover),
    ("dolphindb-raw", dolphindb::raw),
    ("dolphindb-cpu", dolphindb::cpu),
    ("tls", access::tls),
    ("idle-5000", access::idle_subscribers),
    ("scale-publishers", scale::publishers),
    ("scale-subscribers", scale::subscribers),
    ("scale-stored", scale::stored),
    ("matrix", matrix::matrix),
    ("import-time", import::time),
    ("import-memory", import::memory),
];

impl Setup<'_> {
    /// The length of a run, as an argument for a program.
    fn seconds(&self) -> String {
        self.limits.duration.as_secs_f64().to_string()
    }

    /// The median of each of the figures that one run gives.
    fn medians<const N: usize>(
        &self,
        mut run: impl FnMut() -> Result<[f64; N]>,
    ) -> Result<[f64; N]> {
        let runs = (0..self.runs).map(|_| run()).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|nth| {
            quantile(&mut runs.iter().map(|r| r[nth]).collect::<Vec<_>>(), 0.5)
        }))
    }
}

fn finding(measured: String, target: &'static str, holds: bool) -> Result<Option<Finding>> {
    Ok(Some(Finding { measured, target, holds }))
}

/// Two rates and their ratio.
fn rates(rate: f64, base: f64) -> String {
    format!("{:.2} M/s against {:.2} M/s: {:.2}×", rate / 1e6, base / 1e6, rate / base)
}
