//! `tabletide publish` of a CSV file that the user names.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Finding, Setup, finding};
use crate::contestants::tabletide::Tabletide;
use crate::process::status_mib;

/// Prints the rows, and the seconds that a second reading took: neither start-up nor a cold
/// allocator counts against pyarrow.
const PYARROW: &str = "
import sys, time, pyarrow.csv
pyarrow.csv.read_csv(sys.argv[1])
began = time.perf_counter()
rows = pyarrow.csv.read_csv(sys.argv[1]).num_rows
print(rows, time.perf_counter() - began)";

fn publish(setup: &Setup, server: &Tabletide, file: &Path) -> Command {
    let mut command = Command::new(&setup.program);
    command
        .args(["--server", &server.process.address().to_string(), "publish", "imported"])
        .arg(file);
    command.stderr(Stdio::null());
    command
}

pub(super) fn time(setup: &Setup) -> Result<Option<Finding>> {
    let Some(file) = setup.csv else { return Ok(None) };
    let [ours, theirs] = setup.medians(|| {
        let printed = Command::new("python3").args(["-c", PYARROW]).arg(file).output()?;
        let printed = String::from_utf8(printed.stdout)?;
        let (rows, theirs) = printed.trim().split_once(' ').context("python3 has no pyarrow")?;
        let dir = setup.limits.folder()?;
        let server = Tabletide::serve(&setup.program, dir.path())?;
        server.client.tables()?;
        let began = Instant::now();
        ensure!(publish(setup, &server, file).status()?.success(), "the import failed");
        let ours = began.elapsed().as_secs_f64();
        ensure!(
            server.client.table("imported")?.offsets.end == rows.parse::<u64>()?,
            "the counts differ"
        );
        Ok([ours * 1e3, theirs.parse::<f64>()? * 1e3])
    })?;
    let measured = format!("{ours:.0} ms against {theirs:.0} ms: {:.2}×", ours / theirs);
    finding(measured, "≤ 2× pyarrow's read_csv", ours <= 2.0 * theirs)
}

/// One run of each size, since the larger takes minutes.
pub(super) fn memory(setup: &Setup) -> Result<Option<Finding>> {
    let Some(file) = setup.csv else { return Ok(None) };
    let text = fs::read(file)?;
    let (large, small) =
        (peak_mib(setup, &text, 10_000_000_000)?, peak_mib(setup, &text, 100_000_000)?);
    finding(
        format!("{large:.0} MiB for 10 GB, {small:.0} MiB for 100 MB"),
        "a tie (≤ 1.3×)",
        large <= 1.3 * small,
    )
}

/// The command's peak memory, for the file's rows repeated up to `bytes`.
fn peak_mib(setup: &Setup, text: &[u8], bytes: usize) -> Result<f64> {
    let (header, rows) =
        text.split_at(text.iter().position(|&b| b == b'\n').context("no rows")? + 1);
    let dir = setup.limits.folder()?;
    let path = dir.path().join("repeated.csv");
    let mut file = File::create(&path)?;
    file.write_all(header)?;
    (0..bytes.div_ceil(rows.len())).try_for_each(|_| file.write_all(rows))?;
    let server = Tabletide::serve(&setup.program, dir.path())?;
    let mut child = publish(setup, &server, &path).args(["--retain-bytes", "1GB"]).spawn()?;
    let mut peak = 0.0;
    while child.try_wait()?.is_none() {
        peak = status_mib(child.id(), "VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(5));
    }
    ensure!(child.wait()?.success(), "the import failed");
    Ok(peak)
}
