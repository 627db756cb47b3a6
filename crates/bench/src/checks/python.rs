//! The Python package, against the Rust client and against the peers' packages.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;

use super::{Finding, Setup, finding, rates};
use crate::contestant::{Contestant, Subscriber};
use crate::contestants::tabletide::batch;
use crate::contestants::{Nats, Tabletide, Valkey};
use crate::rows::{BATCH_ROWS, LARGE_BATCH_ROWS, pool};
use crate::tally::{Tally, Totals};
use crate::workload::{self, Workload};
use crate::{driver, script};

pub(super) fn batches(setup: &Setup) -> Result<Option<Finding>> {
    let workload = Workload { batch_rows: LARGE_BATCH_ROWS, ..workload::named("batches-memory")? };
    let [python, rust] = setup.medians(|| {
        let rust = driver::run::<Tabletide>(&setup.program, &workload, setup.limits)?[0].1;
        Ok([relay_batches(setup, &workload)?, rust])
    })?;
    finding(rates(python, rust), "≥ 0.8× the Rust client", python >= 0.8 * rust)
}

fn relay_batches(setup: &Setup, workload: &Workload) -> Result<f64> {
    let dir = setup.limits.folder()?;
    let server = Tabletide::start(&setup.program, workload, dir.path())?;
    let (address, batches) = (server.process.address(), pool().chunks(workload.batch_rows));
    let [sent, rows, qty, seconds] = script::run(
        "relay_batches.py",
        &[&address.to_string(), &setup.seconds()],
        batches.map(batch),
    )?;
    Totals::printed(rows, qty).check(Totals::owed(&[sent as u64], None))?;
    Ok(sent / seconds)
}

pub(super) fn rows(setup: &Setup) -> Result<Option<Finding>> {
    let [ours, nats, valkey] = setup.medians(|| {
        Ok([
            write_rows(setup, |to: &Tabletide| Ok((to.process.address(), to.subscriber(None)?)))?,
            write_rows(setup, |to: &Nats| Ok((to.process.address(), to.subscriber(None)?)))?,
            write_rows(setup, |to: &Valkey| Ok((to.process.address(), to.stream_reader()?)))?,
        ])
    })?;
    let peer = |name, rate: f64| format!("{:.1}× {name} at {:.0} k/s", ours / rate, rate / 1e3);
    let (to_nats, to_valkey) = (peer("nats-py", nats), peer("valkey", valkey));
    let measured = format!("{:.2} M/s: {to_nats}, {to_valkey}", ours / 1e6);
    finding(measured, "≥ 10× each", ours >= 10.0 * nats.max(valkey))
}

/// Python publishes, and the subscriber is in Rust so that it holds nobody back.
fn write_rows<C: Contestant>(
    setup: &Setup,
    subscribe: impl Fn(&C) -> Result<(SocketAddr, C::Subscriber)>,
) -> Result<f64> {
    let dir = setup.limits.folder()?;
    let server = C::start(&C::program()?, &workload::named("rows-memory")?, dir.path())?;
    let (address, mut subscriber) = subscribe(&server)?;
    let (published, mut tally, mut last_row) =
        (OnceLock::new(), Tally::default(), SystemTime::now());
    thread::scope(|scope| {
        scope.spawn(|| {
            let (address, batches) = (address.to_string(), pool().chunks(BATCH_ROWS).map(batch));
            let args: [&dyn AsRef<_>; _] = [&C::NAME, &address, &setup.seconds()];
            published.get_or_init(|| script::run("write_rows.py", &args, batches));
        });
        loop {
            let (before, is_patient) = (tally.rows(), last_row.elapsed()? < setup.limits.patience);
            match published.get() {
                None => {}
                Some(Ok([sent, _])) if before < *sent as u64 && is_patient => {}
                Some(_) => return anyhow::Ok(()),
            }
            subscriber.receive(&mut tally)?;
            if tally.rows() > before {
                last_row = SystemTime::now();
            }
        }
    })?;
    let [sent, began] = published.into_inner().expect("its thread has ended")?;
    tally.check(Totals::owed(&[sent as u64], None))?;
    Ok(sent / (last_row.duration_since(UNIX_EPOCH)?.as_secs_f64() - began))
}
