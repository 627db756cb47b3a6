//! Runs the Python programs beside this crate, with the `python3` on `PATH`.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use rustix::process::{Pid, Signal, kill_process_group};

pub(crate) const PYTHON: &str = "python3";

pub(crate) fn command(name: &str, args: &[&dyn AsRef<OsStr>]) -> Command {
    command_in(Path::new(PYTHON), name, args)
}

/// As [`command`], with another Python.
pub(crate) fn command_in(python: &Path, name: &str, args: &[&dyn AsRef<OsStr>]) -> Command {
    let mut command = Command::new(python);
    command.arg("-B").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("python").join(name));
    command.args(args);
    command
}

/// Sends a program any batches on its standard input, and returns the numbers that it prints.
pub(crate) fn run<const N: usize>(
    name: &str,
    args: &[&dyn AsRef<OsStr>],
    batches: impl IntoIterator<Item = Result<RecordBatch>>,
) -> Result<[f64; N]> {
    let child = command(name, args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.context("cannot run python3")?;
    let written = write_stream(child.stdin.take().expect("it is piped"), batches);
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{name} failed; crates/bench/run installs what it needs");
    written?;
    numbers(name, &String::from_utf8(output.stdout)?)
}

fn numbers<const N: usize>(name: &str, printed: &str) -> Result<[f64; N]> {
    let numbers: Vec<f64> = printed.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    numbers.try_into().map_err(|_| anyhow!("{name} printed {printed:?}"))
}

/// A program that answers each line with a line of numbers. It is killed on drop, with its children.
pub(crate) struct Session {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Session {
    pub(crate) fn start(mut command: Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        Ok(Self { answers: BufReader::new(child.stdout.take().expect("it is piped")), child })
    }

    pub(crate) fn ask<const N: usize>(&mut self, line: &str) -> Result<[f64; N]> {
        writeln!(self.child.stdin.as_ref().expect("it is piped"), "{line}")?;
        self.answer()
    }

    pub(crate) fn answer<const N: usize>(&mut self) -> Result<[f64; N]> {
        let mut line = String::new();
        ensure!(self.answers.read_line(&mut line)? > 0, "a Python program failed");
        numbers("a Python program", &line)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // These fail only if the process has already gone.
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

/// Writes an Arrow stream, or nothing if there are no batches.
pub(crate) fn write_stream(
    to: impl Write,
    batches: impl IntoIterator<Item = Result<RecordBatch>>,
) -> Result<()> {
    let mut batches = batches.into_iter();
    let Some(first) = batches.next().transpose()? else { return Ok(()) };
    let mut stream = StreamWriter::try_new(BufWriter::new(to), &first.schema())?;
    for batch in std::iter::once(Ok(first)).chain(batches) {
        stream.write(&batch?)?;
    }
    Ok(stream.finish()?)
}
