//! Clients on the server's host, through its socket file.

use anyhow::Result;

use super::{Finding, Setup, finding};
use crate::contestant::Contestant;
use crate::contestants::{Tabletide, Valkey};
use crate::driver;
use crate::workload::{self, Pattern, Workload};

const WORKLOADS: [&str; 5] =
    ["latency-memory", "latency-synced", "confirmed-1", "confirmed-64", "batches-memory"];

/// Valkey has its own socket file too.
pub(super) fn socket(setup: &Setup) -> Result<Option<Finding>> {
    let (valkey, mut measured, mut holds) = (Valkey::program()?, Vec::new(), true);
    for name in WORKLOADS {
        let tcp = workload::named(name)?;
        let unix = Workload { unix: true, ..tcp.clone() };
        let run = |workload| driver::run::<Tabletide>(&setup.program, workload, setup.limits);
        let [ours, by_tcp, theirs] = setup.medians(|| {
            let theirs = driver::run::<Valkey>(&valkey, &unix, setup.limits)?;
            Ok([run(&unix)?, run(&tcp)?, theirs].map(|figures| figures[0].1))
        })?;
        let (figure, gain) = match tcp.pattern {
            Pattern::Paced => (format!("p50 {ours:.0} µs"), by_tcp / ours),
            _ => (format!("{:.1} k/s", ours / 1e3), ours / by_tcp),
        };
        let (to_tcp, to_valkey) = (ours / by_tcp, ours / theirs);
        measured.push(format!("{name} {figure}: {to_tcp:.2}× TCP, {to_valkey:.2}× Valkey"));
        holds &= gain >= 0.77;
    }
    finding(measured.join("<br>"), "a tie with TCP or better, each", holds)
}
