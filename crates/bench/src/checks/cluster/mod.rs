//! Three nodes with three copies, beside JetStream with the same. Clients use the leader.

mod jetstream;
mod tabletide;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use self::jetstream::JetStream;
use self::tabletide::Cluster;
use super::{Finding, Setup, finding, rates};
use crate::driver::measure;
use crate::workload::{self, Workload};

const NODES: usize = 3;

fn node_folder(dir: &Path, node: usize) -> Result<PathBuf> {
    let folder = dir.join(format!("node{node}"));
    std::fs::create_dir(&folder)?;
    Ok(folder)
}

/// Tries until it works, for as long as an election could take.
fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(_) if began.elapsed() < Duration::from_secs(60) => {
                std::thread::sleep(Duration::from_millis(50));
            }
            other => return other,
        }
    }
}

/// Our rate, JetStream's in the faster of its two ways to publish, and our elections meanwhile.
fn contest(setup: &Setup, workload: &Workload, syncs: bool) -> Result<(f64, f64, u64)> {
    let theirs = |groups| {
        let dir = setup.limits.folder()?;
        let mut cluster = JetStream::start(dir.path(), workload, syncs)?;
        cluster.nodes[0].groups = groups;
        anyhow::Ok(measure(&cluster.nodes[0], workload, setup.limits)?[0].1)
    };
    let mut elections = 0;
    let [ours, grouped, alone] = setup.medians(|| {
        let dir = setup.limits.folder()?;
        let cluster = Cluster::start(&setup.program, dir.path(), workload)?;
        let (before, rate) =
            (cluster.terms()?, measure(&cluster.nodes[0], workload, setup.limits)?[0].1);
        elections += cluster.terms()? - before;
        drop((cluster, dir));
        Ok([rate, theirs(true)?, theirs(false)?])
    })?;
    Ok((ours, grouped.max(alone), elections))
}

pub(super) fn rows(setup: &Setup) -> Result<Option<Finding>> {
    let (ours, theirs, elections) = contest(setup, &workload::named("rows-synced")?, false)?;
    let measured = format!("{}; {elections} elections", rates(ours, theirs));
    let holds = ours >= 10.0 * theirs && elections == 0;
    finding(measured, "≥ 10× JetStream without syncs; no elections", holds)
}

pub(super) fn batches(setup: &Setup) -> Result<Option<Finding>> {
    let (ours, theirs, elections) = contest(setup, &workload::named("batches-synced")?, true)?;
    let measured = format!("{}; {elections} elections", rates(ours, theirs));
    let holds = ours >= 3.0 * theirs && elections == 0;
    finding(measured, "≥ 3× JetStream with syncs; no elections", holds)
}

pub(super) fn failover(setup: &Setup) -> Result<Option<Finding>> {
    let workload = workload::named("rows-synced")?;
    let [ours, theirs] = setup.medians(|| {
        let dirs = [setup.limits.folder()?, setup.limits.folder()?];
        let ours = Cluster::start(&setup.program, dirs[0].path(), &workload)?.fail_over()?;
        let theirs = JetStream::start(dirs[1].path(), &workload, false)?.fail_over()?;
        Ok([ours.as_secs_f64(), theirs.as_secs_f64()])
    })?;
    let measured = format!("{ours:.2} s against {theirs:.2} s: {:.2}×", ours / theirs);
    finding(measured, "under 1 s; ≤ 0.5× JetStream", ours < 1.0 && ours <= theirs / 2.0)
}
