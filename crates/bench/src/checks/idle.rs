//! What a server costs when it has nothing to do.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Finding, Setup, finding};
use crate::contestants::tabletide::Tabletide;
use crate::process::status_mib;

const WATCH: Duration = Duration::from_secs(2);

pub(super) fn idle(setup: &Setup) -> Result<Option<Finding>> {
    let [ready_ms, mib, busy] = setup.medians(|| {
        let (dir, began) = (setup.limits.folder()?, Instant::now());
        let server = Tabletide::serve(&setup.program, dir.path())?;
        server.client.tables()?;
        let (ready, id) = (began.elapsed(), server.process.id());
        let before = running_ns(id)?;
        std::thread::sleep(WATCH);
        let busy = (running_ns(id)? - before) / WATCH.as_nanos() as f64;
        Ok([ready.as_secs_f64() * 1e3, status_mib(id, "RssAnon")?, 100.0 * busy])
    })?;
    let measured = format!("first answer in {ready_ms:.0} ms; {mib:.1} MiB; {busy:.2}% of a core");
    finding(measured, "50 ms; 32 MiB; under 1%", ready_ms <= 50.0 && mib < 32.0 && busy < 1.0)
}

/// How long the threads of a process have run.
pub(super) fn running_ns(id: u32) -> Result<f64> {
    let thread = |entry: std::io::Result<fs::DirEntry>| {
        let statistics = fs::read_to_string(entry?.path().join("schedstat"))?;
        Ok(statistics.split(' ').next().context("no running time")?.parse::<f64>()?)
    };
    fs::read_dir(format!("/proc/{id}/task"))?.map(thread).sum()
}
