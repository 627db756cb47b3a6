//! The `bench` command.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use tabletide_bench::checks::{self, Setup};
use tabletide_bench::contest::{self, Entry};
use tabletide_bench::contestant::Contestant;
use tabletide_bench::contestants::Tabletide;
use tabletide_bench::driver::Limits;
use tabletide_bench::report::Report;
use tabletide_bench::{contestants, relay_server, workload};

/// Under 2 GB on disk for every contestant.
const STORED_ROWS: u64 = 50_000_000;
const PATIENCE: Duration = Duration::from_secs(10);

/// Measures Tabletide, Valkey, NATS, Deephaven and a bare TCP relay on loopback.
///
/// Peers are found on PATH, as valkey-server, nats-server and deephaven.
#[derive(Parser)]
#[command(name = "bench", version, disable_help_subcommand = true)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    /// Run only the workloads whose names contain one of these
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,
    /// Runs to take each median of
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Length of each run
    #[arg(long, default_value = "3", value_parser = parse_seconds)]
    seconds: Duration,
    /// The most rows that a run stores, and the size of the table that is queried
    #[arg(long, default_value_t = STORED_ROWS)]
    #[arg(value_parser = clap::value_parser!(u64).range(10_000..))]
    rows: u64,
    /// Run only these contestants
    #[arg(long, value_name = "CONTESTANT", value_delimiter = ',')]
    only: Vec<String>,
    /// Where servers keep their files during a run
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    dir: PathBuf,
    /// A CSV file for the import checks, which need 12 GB of disk
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    #[command(subcommand)]
    child: Option<Child>,
}

#[derive(Subcommand)]
enum Child {
    #[command(hide = true)]
    Relay(relay_server::Options),
}

fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    if let Some(Child::Relay(options)) = cli.child {
        return relay_server::serve(options).map(|()| ExitCode::SUCCESS);
    }
    let mut workloads = workload::all();
    let names = workloads.iter().map(|workload| workload.name);
    let names: Vec<_> = names.chain(checks::ALL.map(|check| check.0)).collect();
    check_choices("workload", &cli.workloads, &names, |name, part| name.contains(part))?;
    workloads.retain(|workload| cli.selects(workload.name));
    check_dir(&cli.dir)?;
    let entries = enrol(&cli.only)?;

    let limits = Limits {
        duration: cli.seconds,
        patience: PATIENCE,
        stored_rows: cli.rows,
        dir: cli.dir.clone(),
    };
    let mut report = Report::new(&entries);
    for workload in &workloads {
        report.add_workload(workload, &contest::hold(&entries, workload, cli.runs, &limits));
    }
    for (name, check) in checks::ALL.into_iter().filter(|check| cli.selects(check.0)) {
        let (runs, limits, csv) = (cli.runs, &limits, cli.csv.as_deref());
        let setup = Tabletide::program().map(|program| Setup { program, runs, limits, csv });
        report.add_check(name, setup.and_then(|setup| check(&setup)));
    }
    print!("{report}");
    Ok(if report.failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Cli {
    fn selects(&self, name: &str) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|part| name.contains(part))
    }
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse()?;
    ensure!((0.01..=3600.0).contains(&seconds), "must be from 0.01 to 3600");
    Ok(Duration::from_secs_f64(seconds))
}

fn check_choices(
    kind: &str,
    choices: &[String],
    names: &[&str],
    matches: impl Fn(&str, &str) -> bool,
) -> Result<()> {
    for choice in choices {
        let known = names.iter().any(|name| matches(name, choice));
        ensure!(known, "no {kind} matches {choice:?}; there are {}", names.join(", "));
    }
    Ok(())
}

fn check_dir(dir: &Path) -> Result<()> {
    const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
    let stats = rustix::fs::statfs(dir).with_context(|| format!("cannot use {}", dir.display()))?;
    if stats.f_type == TMPFS_MAGIC {
        println!("- {} is in memory, so syncs cost nothing; see --dir", dir.display());
    }
    Ok(())
}

/// Enrols the chosen contestants, and prints each one's version or why it is missing.
fn enrol(only: &[String]) -> Result<Vec<Entry>> {
    let mut entries = contestants::all();
    let names: Vec<_> = entries.iter().map(|entry| entry.name).collect();
    check_choices("contestant", only, &names, str::eq_ignore_ascii_case)?;
    for entry in &mut entries {
        if only.is_empty() || only.iter().any(|name| name.eq_ignore_ascii_case(entry.name)) {
            let status = entry.enrol().unwrap_or_else(|error| format!("left out, as {error:#}"));
            println!("- {}: {status}", entry.name);
        }
    }
    Ok(entries)
}
