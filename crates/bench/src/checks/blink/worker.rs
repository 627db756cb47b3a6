//! `blink.py`, kept running, because Deephaven is slow to start and to warm up.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use tempfile::TempDir;

use super::Task;
use crate::checks::Setup;
use crate::contestants::tabletide::batch;
use crate::process::{find_on_path, free_address};
use crate::rows::pool;
use crate::script::{self, Session};

pub(super) struct Worker {
    session: Session,
    dir: TempDir,
    duration: Duration,
    /// Unmeasured runs of each task, in which Java compiles what the task uses.
    warm_ups: u32,
    last: String,
}

impl Worker {
    /// `address` is that of a server, for tasks that share a table.
    pub(super) fn tabletide(setup: &Setup, address: &str) -> Result<Self> {
        Self::start(setup, Path::new(script::PYTHON), "blink_tabletide", address, 0)
    }

    /// It runs in the Python environment that has the `deephaven` command.
    pub(super) fn deephaven(setup: &Setup) -> Result<Self> {
        let python = find_on_path("deephaven")?.canonicalize()?.with_file_name(script::PYTHON);
        Self::start(setup, &python, "blink_deephaven", &free_address()?.to_string(), 2)
    }

    fn start(
        setup: &Setup,
        python: &Path,
        module: &str,
        address: &str,
        warm_ups: u32,
    ) -> Result<Self> {
        let dir = setup.limits.folder()?;
        script::write_stream(File::create(dir.path().join("pool.arrows"))?, [batch(pool())])?;
        let mut command = script::command_in(python, "blink.py", &[&module, &address, &dir.path()]);
        command.stderr(File::create(dir.path().join("log"))?);
        let (session, duration) = (Session::start(command)?, setup.limits.duration);
        let mut worker = Self { session, dir, duration, warm_ups, last: String::new() };
        // Its start must not take CPU from the other contestant.
        let [] = worker.session.answer().inspect_err(|_| worker.show_log())?;
        Ok(worker)
    }

    pub(super) fn run<const N: usize>(&mut self, task: Task) -> Result<[f64; N]> {
        let Task { name, rows_an_add, cycle_ms } = task;
        let line = format!("{name} {rows_an_add} {} {cycle_ms}", self.duration.as_secs_f64());
        if std::mem::replace(&mut self.last, line.clone()) != line {
            (0..self.warm_ups).try_for_each(|_| self.ask::<N>(&line).map(drop))?;
        }
        self.ask(&line)
    }

    fn ask<const N: usize>(&mut self, line: &str) -> Result<[f64; N]> {
        self.session.ask(line).inspect_err(|_| self.show_log())
    }

    fn show_log(&self) {
        eprint!("{}", fs::read_to_string(self.dir.path().join("log")).unwrap_or_default());
    }

    /// The table that the last task derived.
    pub(super) fn result(&self) -> Result<Vec<RecordBatch>> {
        let file = File::open(self.dir.path().join("result.arrows")).context("no result")?;
        Ok(StreamReader::try_new_buffered(file, None)?.collect::<Result<_, _>>()?)
    }
}
