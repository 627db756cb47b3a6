//! The drivers, run against the relay.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tabletide_bench::contestant::Contestant;
use tabletide_bench::contestants::Relay;
use tabletide_bench::driver::{self, Figures, Limits};
use tabletide_bench::rows::{Row, pool};
use tabletide_bench::workload::{self, Workload};

/// The relay, except that the first row of the pool is never sent.
struct Lossy(Relay);

impl Contestant for Lossy {
    const NAME: &'static str = "Lossy";

    type Batch = <Relay as Contestant>::Batch;
    type Publisher = <Relay as Contestant>::Publisher;
    type Subscriber = <Relay as Contestant>::Subscriber;

    fn program() -> Result<PathBuf> {
        Relay::program()
    }

    fn start(program: &Path, workload: &Workload, dir: &Path) -> Result<Self> {
        Relay::start(program, workload, dir).map(Self)
    }

    fn prepare(&self, rows: &[Row]) -> Result<Self::Batch> {
        self.0.prepare(&rows[usize::from(rows[0].ts == pool()[0].ts)..])
    }

    fn publisher(&self) -> Result<Self::Publisher> {
        self.0.publisher()
    }

    fn subscriber(&self, symbols: Option<Range<u16>>) -> Result<Self::Subscriber> {
        self.0.subscriber(symbols)
    }
}

fn run<C: Contestant>(workload: &Workload, patience: Duration) -> Result<Figures> {
    let dir = tempfile::tempdir()?;
    let duration = Duration::from_millis(30);
    let limits = Limits { duration, patience, stored_rows: 20_000, dir: dir.path().into() };
    let figures = driver::run::<C>(Path::new(env!("CARGO_BIN_EXE_bench")), workload, &limits);
    assert_eq!(dir.path().read_dir()?.count(), 0, "the run left files behind");
    figures
}

#[test]
fn every_pattern_delivers_every_row() {
    for workload in workload::all().iter().filter(|w| w.publishers == 1 && !w.filtered) {
        let figures = run::<Relay>(workload, Duration::from_secs(10)).expect(workload.name);
        assert_eq!(figures.len(), workload.targets.len(), "{}", workload.name);
        assert!(figures.iter().all(|(_, f)| f.is_finite() && *f > 0.0), "{figures:?}");
    }
}

#[test]
fn a_lost_row_fails_the_run() {
    for (name, message) in [("batches-synced", "never arrived"), ("replay", "was owed")] {
        let workload = workload::all().into_iter().find(|w| w.name == name).unwrap();
        let error = run::<Lossy>(&workload, Duration::from_millis(300)).unwrap_err().to_string();
        assert!(error.contains(message), "{name}: {error}");
    }
}
