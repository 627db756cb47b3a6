//! Runs the Python programs beside this crate, with the `python3` on `PATH`.

use std::ffi::OsStr;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;

pub(crate) fn command(name: &str, args: &[&dyn AsRef<OsStr>]) -> Command {
    let mut command = Command::new("python3");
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
    let printed = String::from_utf8(output.stdout)?;
    let numbers: Vec<f64> = printed.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    numbers.try_into().map_err(|_| anyhow!("{name} printed {printed:?}"))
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
