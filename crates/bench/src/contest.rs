//! Runs contestants in turn, so that they share the machine's moods, and takes medians.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::contestant::Contestant;
use crate::driver::{self, Figures, Limits, quantile};
use crate::process;
use crate::target::Metric;
use crate::workload::Workload;

/// How a contestant's figures are used.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The one that the targets are for.
    Subject,
    /// A system to compare with.
    Peer,
    /// What the machine can do.
    Limit,
}

/// A [`Contestant`] with its type erased, above the drivers' inner loops.
pub struct Entry {
    /// See [`Contestant::NAME`].
    pub name: &'static str,
    pub(crate) role: Role,
    find: fn() -> Result<PathBuf>,
    enters: fn(&Workload) -> bool,
    run: fn(&Path, &Workload, &Limits) -> Result<Figures>,
    /// Set once it is enrolled.
    program: Option<PathBuf>,
}

impl Entry {
    pub(crate) fn of<C: Contestant>(role: Role) -> Self {
        let (find, enters, run) = (C::program, C::enters, driver::run::<C>);
        Self { name: C::NAME, role, find, enters, run, program: None }
    }

    /// Finds its program and returns the version. Without this it sits the contest out.
    pub fn enrol(&mut self) -> Result<String> {
        let program = (self.find)()?;
        let version = process::version(&program)?;
        self.program = Some(program);
        Ok(version)
    }
}

/// One contestant's runs of one workload.
#[derive(Clone, Default)]
pub struct Outcome {
    figures: Figures,
    /// One failed run voids the others.
    pub(crate) failed: bool,
}

impl Outcome {
    pub(crate) fn median(&self, metric: Metric) -> Option<f64> {
        let mut runs: Vec<_> = self.figures.iter().filter(|f| f.0 == metric).map(|f| f.1).collect();
        (!self.failed && !runs.is_empty()).then(|| quantile(&mut runs, 0.5))
    }

    /// Returns a line of progress.
    fn record(&mut self, run: Result<Figures>) -> String {
        self.failed |= run.is_err();
        match run {
            Err(error) => format!("FAILED: {error:#}"),
            Ok(figures) => {
                self.figures.extend(&figures);
                let texts: Vec<_> = figures.iter().map(|(metric, f)| metric.format(*f)).collect();
                texts.join(" / ")
            }
        }
    }
}

/// Returns an outcome for each entry, and prints progress to stderr.
pub fn hold(entries: &[Entry], workload: &Workload, runs: u32, limits: &Limits) -> Vec<Outcome> {
    let mut outcomes = vec![Outcome::default(); entries.len()];
    for run in 1..=runs {
        for (entry, outcome) in entries.iter().zip(&mut outcomes) {
            if let Some(program) = &entry.program
                && (entry.enters)(workload)
                && !outcome.failed
            {
                let text = outcome.record((entry.run)(program, workload, limits));
                eprintln!("{} {run}/{runs} {}: {text}", workload.name, entry.name);
            }
        }
    }
    outcomes
}
