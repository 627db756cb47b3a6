//! Many publishers, many subscribers, and much stored.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use rustix::fs::{Advice, fadvise};
use tabletide_client::{Start, Stop, SubscribeOptions};

use super::{Finding, Setup, finding, rates};
use crate::contestants::tabletide::{TABLE, Tabletide, batch};
use crate::driver;
use crate::rows::{LARGE_BATCH_ROWS, pool};
use crate::workload::{self, Workload};

/// About 10 GB.
const STORED_ROWS: u64 = 680_000_000;

fn against_usual(setup: &Setup, usual: &Workload, many: &Workload) -> Result<Option<Finding>> {
    let run = |workload| driver::run::<Tabletide>(&setup.program, workload, setup.limits);
    let [many, usual] = setup.medians(|| Ok([run(many)?[0].1, run(usual)?[0].1]))?;
    finding(rates(many, usual), "≥ 0.33×", 3.0 * many >= usual)
}

pub(super) fn publishers(setup: &Setup) -> Result<Option<Finding>> {
    let one = workload::named("batches-synced")?;
    against_usual(setup, &one, &Workload { publishers: 64, ..one.clone() })
}

pub(super) fn subscribers(setup: &Setup) -> Result<Option<Finding>> {
    let hundred = workload::named("filtered-100")?;
    against_usual(setup, &hundred, &Workload { subscribers: 1000, ..hundred.clone() })
}

/// Takes the segments out of the page cache, as if they were too many for it.
fn evict(dir: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(dir.join("data"))?.map(|entry| Ok(entry?.path()));
    let mut segments = paths.collect::<Result<Vec<_>>>()?;
    segments.retain(|path| path.extension().is_some_and(|extension| extension == "seg"));
    for path in &segments {
        fadvise(File::open(path)?, 0, None, Advice::DontNeed)?;
    }
    Ok(segments)
}

/// A start after `kill -9`, and then a replay, both from a cold cache.
pub(super) fn stored(setup: &Setup) -> Result<Option<Finding>> {
    let dir = setup.limits.folder()?;
    let batches = pool().chunks(LARGE_BATCH_ROWS).map(batch).collect::<Result<Vec<_>>>()?;
    let count = STORED_ROWS as usize / LARGE_BATCH_ROWS;
    let server = Tabletide::serve(&setup.program, dir.path())?;
    server.store(batches.iter().cycle().take(count).cloned().map(Ok))?;
    let stored = server.client.table(TABLE)?.offsets.end;
    drop(server);

    let segments = evict(dir.path())?;
    let began = Instant::now();
    let server = Tabletide::serve(&setup.program, dir.path())?;
    ensure!(server.client.table(TABLE)?.offsets.end == stored, "rows are missing");
    let start = began.elapsed().as_secs_f64();

    let (began, all) = (Instant::now(), SubscribeOptions::from(Start::Earliest).stop(Stop::AtEnd));
    let rows = server.client.subscribe(TABLE, all)?.map(|delivery| Ok(delivery?.rows() as u64));
    ensure!(rows.sum::<Result<u64>>()? == stored, "the replay is short");
    let replay = began.elapsed().as_secs_f64();

    evict(dir.path())?;
    let (began, mut piece, mut bytes) = (Instant::now(), vec![0; 1 << 20], 0);
    for path in segments {
        let mut file = File::open(path)?;
        while let read @ 1.. = file.read(&mut piece)? {
            bytes += read;
        }
    }
    let (plain, gb) = (began.elapsed().as_secs_f64(), bytes as f64 / 1e9);
    let measured = format!(
        "{gb:.1} GB: start in {start:.2} s; replay {:.2} GB/s against {:.2} GB/s: {:.2}×",
        gb / replay,
        gb / plain,
        plain / replay
    );
    finding(measured, "under 1 s; ≥ 0.33× reading the files", start < 1.0 && replay <= 3.0 * plain)
}
