//! Many durable tables under one pattern, against one table.

use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, anyhow, bail, ensure};
use arrow_array::RecordBatch;
use tabletide_client::{Client, Definition, Start, Subscription};

use crate::checks::{Finding, Setup, finding, rates};
use crate::contestant::{Publisher, Subscriber};
use crate::contestants::tabletide::{COLUMNS, Tabletide, batch};
use crate::driver;
use crate::process::status_mib;
use crate::rows::{BATCH_ROWS, Row, pool};
use crate::tally::{Tally, Totals};

const TABLES: usize = 10_000;
/// Each waits for every acknowledgement, so it takes many to keep the disk busy.
const PUBLISHERS: usize = 32;
/// Sets the hard limit too, which the server cannot raise.
const WITH_FEW_FILES: &str = r#"ulimit -n 1024 && exec "$0" "$@""#;
const GLANCE: Duration = Duration::from_millis(100);

pub(in crate::checks) fn tables(setup: &Setup) -> Result<Option<Finding>> {
    let tables = (setup.limits.stored_rows as usize / BATCH_ROWS).clamp(PUBLISHERS, TABLES);
    let (mut mib, mut files) = (0_f64, 0);
    let [many, one] = setup.medians(|| {
        let (many, peak_mib, peak_files) = run(setup, tables)?;
        (mib, files) = (mib.max(peak_mib), files.max(peak_files));
        Ok([many, run(setup, 1)?.0])
    })?;
    let rates = rates(many, one);
    let measured = format!("{tables} tables {rates}; at most {mib:.0} MiB and {files} open files");
    let holds = tables == TABLES && many >= 0.5 * one && mib < 1024.0;
    finding(measured, "10,000 tables ≥ 0.5× one; under 1 GiB, in 1,024 files", holds)
}

/// The rate, and the most memory and open files that the server had.
fn run(setup: &Setup, tables: usize) -> Result<(f64, f64, usize)> {
    let (dir, mut command) = (setup.limits.folder()?, Command::new("sh"));
    command.args(["-c", WITH_FEW_FILES]).arg(&setup.program);
    let server = Tabletide::serve_with(command, &[], dir.path())?;
    let (id, (running, ended)) = (server.process.id(), mpsc::channel::<()>());
    let watcher = thread::spawn(move || {
        let mut most = 0;
        loop {
            most = most.max(fs::read_dir(format!("/proc/{id}/fd"))?.count());
            if ended.recv_timeout(GLANCE) != Err(RecvTimeoutError::Timeout) {
                return anyhow::Ok(most);
            }
        }
    });
    let rate = measure(setup, &server, tables);
    drop(running);
    let files = watcher.join().map_err(|_| anyhow!("the watcher panicked"))?;
    Ok((rate?, status_mib(id, "VmHWM")?, files?))
}

fn measure(setup: &Setup, server: &Tabletide, tables: usize) -> Result<f64> {
    let batches = pool().chunks(BATCH_ROWS).map(batch).collect::<Result<Vec<_>>>()?;
    let publisher = |first: usize| {
        let own = (first % tables..tables).step_by(PUBLISHERS).map(|nth| format!("/md/t{nth}"));
        let client = Client::connect(&server.process.address().to_string())?;
        Ok(Rota { client, tables: own.collect(), next: 0 })
    };
    let mut publishers = (0..PUBLISHERS).map(publisher).collect::<Result<Vec<_>>>()?;
    let subscription = warm_up(setup, &server.client, &publishers, &batches[0])?;
    let (sent, tallies, rate) =
        driver::stored(&mut publishers, &mut [subscription], &batches, setup.limits)?;
    tallies[0].check(Totals::owed(&sent, None)).map(|()| rate)
}

/// Makes the tables, and passes a batch through each, so that its symbols are known everywhere.
fn warm_up(
    setup: &Setup,
    client: &Client,
    publishers: &[Rota],
    first: &RecordBatch,
) -> Result<Subscription> {
    thread::scope(|scope| {
        let threads = publishers.iter().map(|rota| scope.spawn(|| rota.begin(first)));
        driver::join(threads.collect())
    })?;
    let count = publishers.iter().map(|rota| rota.tables.len()).sum::<usize>();
    let owed = Totals::of(pool()[..BATCH_ROWS].iter().cycle().take(count * BATCH_ROWS).copied());
    let mut subscription = client.subscribe("/md/*", Start::Earliest.into())?;
    let (mut tally, mut last_row) = (Tally::default(), Instant::now());
    while let before = tally.rows()
        && before < owed.rows
    {
        ensure!(last_row.elapsed() < setup.limits.patience, "the first rows never arrived");
        subscription.receive(&mut tally)?;
        if tally.rows() > before {
            last_row = Instant::now();
        }
    }
    tally.check(owed).map(|()| subscription)
}

/// Publishes to each of its tables in turn.
struct Rota {
    client: Client,
    tables: Vec<String>,
    next: usize,
}

impl Rota {
    fn begin(&self, first: &RecordBatch) -> Result<()> {
        for table in &self.tables {
            self.client.ensure_table(table, Definition::parse(COLUMNS)?)?;
            self.client.publish(table, first)?;
        }
        Ok(())
    }
}

impl Publisher<RecordBatch> for Rota {
    fn send_row(&mut self, _: &Row) -> Result<()> {
        bail!("it publishes batches")
    }

    fn send_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        self.next = (self.next + 1) % self.tables.len();
        Ok(self.client.publish(&self.tables[self.next], batch).map(drop)?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn confirm(&mut self) -> Result<()> {
        Ok(())
    }
}
