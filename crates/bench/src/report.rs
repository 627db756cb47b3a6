//! The results as Markdown.

use std::fmt;

use crate::checks::Finding;
use crate::contest::{Entry, Outcome, Role};
use crate::process::Missing;
use crate::target::{Metric, Target};
use crate::workload::Workload;

const DASH: &str = "–";

/// A table of medians and ratios, then a table of any other checks.
pub struct Report<'a> {
    entries: &'a [Entry],
    lines: Vec<Vec<String>>,
    checks: Vec<Vec<String>>,
    failed: bool,
}

impl<'a> Report<'a> {
    /// An empty report with a column for each entry.
    pub fn new(entries: &'a [Entry]) -> Self {
        Self { entries, lines: Vec::new(), checks: Vec::new(), failed: false }
    }

    /// Adds a line for each of a workload's targets, given an outcome for each entry.
    pub fn add_workload(&mut self, workload: &Workload, outcomes: &[Outcome]) {
        self.failed |= outcomes.iter().any(|outcome| outcome.failed);
        for target in &workload.targets {
            self.lines.push(self.line(workload.name, target, outcomes));
        }
    }

    /// Adds a result that is not a comparison between contestants.
    pub fn add_check(&mut self, name: &str, finding: anyhow::Result<Option<Finding>>) {
        let (measured, target, holds) = match finding {
            Ok(Some(Finding { measured, target, holds })) => (measured, target, Some(holds)),
            Ok(None) => ("left out; see --csv".into(), DASH, None),
            Err(error) if error.is::<Missing>() => (format!("left out, as {error}"), DASH, None),
            Err(error) => {
                self.failed = true;
                (format!("failed: {error:#}"), DASH, None)
            }
        };
        eprintln!("{name}: {measured}");
        self.checks.push([name, &measured, target, verdict(holds)].map(String::from).into());
    }

    /// Whether any run failed. A missed target is a result, not a failure.
    pub fn failed(&self) -> bool {
        self.failed
    }

    fn line(&self, name: &str, target: &Target, outcomes: &[Outcome]) -> Vec<String> {
        let metric = target.metric;
        let best = |role| {
            let group = self.entries.iter().zip(outcomes).filter(|(entry, _)| entry.role == role);
            group.filter_map(|(_, runs)| runs.median(metric)).reduce(|a, b| metric.better(a, b))
        };
        let ratios = [Role::Peer, Role::Limit].map(|role| Some(best(Role::Subject)? / best(role)?));
        let mut cells = vec![label(name, metric)];
        cells.extend(outcomes.iter().map(|outcome| median_cell(outcome, metric)));
        cells.extend(ratios.map(|ratio| ratio.map_or(DASH.into(), |ratio| format!("{ratio:.2}×"))));
        cells.extend([target.to_string(), verdict(target.holds(ratios[0], ratios[1])).into()]);
        cells
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut heads = vec!["Workload"];
        heads.extend(self.entries.iter().map(|entry| entry.name));
        heads.extend(["To better peer", "To relay", "Target", "Holds"]);
        write_table(f, &heads, &self.lines)?;
        write_table(f, &["Check", "Measured", "Target", "Holds"], &self.checks)
    }
}

fn label(name: &str, metric: Metric) -> String {
    match metric {
        Metric::Rate => name.into(),
        Metric::P50 => format!("{name} p50"),
        Metric::P99 => format!("{name} p99"),
    }
}

fn median_cell(outcome: &Outcome, metric: Metric) -> String {
    match outcome.median(metric) {
        Some(figure) => metric.format(figure),
        None if outcome.failed => "failed".into(),
        None => DASH.into(),
    }
}

fn verdict(holds: Option<bool>) -> &'static str {
    holds.map_or(DASH, |holds| if holds { "yes" } else { "no" })
}

fn write_table(f: &mut fmt::Formatter, heads: &[&str], lines: &[Vec<String>]) -> fmt::Result {
    if lines.is_empty() {
        return Ok(());
    }
    writeln!(f, "\n| {} |\n|---|{}", heads.join(" | "), "--:|".repeat(heads.len() - 1))?;
    lines.iter().try_for_each(|cells| writeln!(f, "| {} |", cells.join(" | ")))
}
