//! A batch workload with one thing changed, against the same without.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use tabletide_client::{Definition, PushOptions, Receiver, Schema, Start, Subscription};

use super::{Finding, Setup, finding, rates};
use crate::contestant::{Contestant, Publisher};
use crate::contestants::tabletide::{COLUMNS, TABLE, Tabletide, TabletidePublisher, batch};
use crate::driver::{self, Limits};
use crate::process::status_mib;
use crate::rows::Row;
use crate::workload::{self, Workload};

const STALLED_ROWS: u64 = 100_000_000;

fn rate<C: Contestant>(setup: &Setup, name: &str) -> Result<f64> {
    Ok(driver::run::<C>(&setup.program, &workload::named(name)?, setup.limits)?[0].1)
}

pub(super) fn stalled(setup: &Setup) -> Result<Option<Finding>> {
    let workload = workload::named("batches-synced")?;
    let (duration, dir) = (Duration::from_secs(120), setup.limits.dir.clone());
    let limits = Limits { duration, stored_rows: STALLED_ROWS, dir, ..*setup.limits };
    let mut peak = 0_f64;
    let mut run = |stall: bool| {
        let dir = limits.folder()?;
        let server = Tabletide::start(&setup.program, &workload, dir.path())?;
        let _never_polled = stall.then(|| server.subscriber(None)).transpose()?;
        let rate = driver::measure(&server, &workload, &limits)?[0].1;
        peak = peak.max(status_mib(server.process.id(), "VmHWM")?);
        anyhow::Ok(rate)
    };
    let [with, without] = setup.medians(|| Ok([run(true)?, run(false)?]))?;
    let measured = format!("{}; at most {peak:.0} MiB", rates(with, without));
    finding(measured, "a tie (≥ 0.77×); under 256 MiB", with >= without / 1.3 && peak < 256.0)
}

pub(super) fn push(setup: &Setup) -> Result<Option<Finding>> {
    let name = "batches-memory";
    let [pushed, pulled] =
        setup.medians(|| Ok([rate::<Pushed>(setup, name)?, rate::<Tabletide>(setup, name)?]))?;
    finding(rates(pushed, pulled), "≥ 0.8× a subscription", pushed >= 0.8 * pulled)
}

pub(super) fn dedupe<const SCATTERED: bool>(setup: &Setup) -> Result<Option<Finding>> {
    let name = "batches-synced";
    let [with, without] = setup.medians(|| {
        Ok([
            rate::<Keyed<SCATTERED, true>>(setup, name)?,
            rate::<Keyed<SCATTERED, false>>(setup, name)?,
        ])
    })?;
    finding(rates(with, without), "≥ 0.5× without", with >= 0.5 * without)
}

/// Subscribers are receivers that the server pushes to.
struct Pushed(Tabletide);

impl Contestant for Pushed {
    const NAME: &'static str = "Pushed";

    type Batch = RecordBatch;
    type Publisher = TabletidePublisher;
    type Subscriber = Receiver;

    fn program() -> Result<PathBuf> {
        Tabletide::program()
    }

    fn start(program: &Path, workload: &Workload, dir: &Path) -> Result<Self> {
        Tabletide::start(program, workload, dir).map(Self)
    }

    fn prepare(&self, rows: &[Row]) -> Result<RecordBatch> {
        batch(rows)
    }

    fn publisher(&self) -> Result<TabletidePublisher> {
        self.0.publisher()
    }

    fn subscriber(&self, _: Option<Range<u16>>) -> Result<Receiver> {
        let receiver = Receiver::bind("127.0.0.1:0")?;
        let options = PushOptions { start: Start::Earliest, ..PushOptions::default() };
        self.0.client.publish_table("127.0.0.1", receiver.port(), TABLE, options)?;
        Ok(receiver)
    }
}

/// Each row also has an `id` of its own, which may be the table's key.
struct Keyed<const SCATTERED: bool, const DEDUPE: bool>(Tabletide);

struct KeyedPublisher<const SCATTERED: bool> {
    publisher: TabletidePublisher,
    schema: Schema,
    next: i64,
}

impl<const SCATTERED: bool, const DEDUPE: bool> Contestant for Keyed<SCATTERED, DEDUPE> {
    const NAME: &'static str = "Keyed";

    type Batch = RecordBatch;
    type Publisher = KeyedPublisher<SCATTERED>;
    type Subscriber = Subscription;

    fn program() -> Result<PathBuf> {
        Tabletide::program()
    }

    fn start(program: &Path, _: &Workload, dir: &Path) -> Result<Self> {
        let server = Tabletide::serve(program, dir)?;
        let definition = Definition::parse(&format!("{COLUMNS}, id int64"))?;
        server
            .client
            .create_table(TABLE, definition.dedupe_on(if DEDUPE { &["id"] } else { &[] }))?;
        Ok(Self(server))
    }

    fn prepare(&self, rows: &[Row]) -> Result<RecordBatch> {
        batch(rows)
    }

    fn publisher(&self) -> Result<Self::Publisher> {
        let schema = self.0.client.table(TABLE)?.definition.schema;
        Ok(KeyedPublisher { publisher: self.0.publisher()?, schema, next: 0 })
    }

    fn subscriber(&self, symbols: Option<Range<u16>>) -> Result<Subscription> {
        self.0.subscriber(symbols)
    }
}

impl<const SCATTERED: bool> Publisher<RecordBatch> for KeyedPublisher<SCATTERED> {
    fn send_row(&mut self, row: &Row) -> Result<()> {
        self.send_batch(&batch(&[*row])?)
    }

    fn send_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let ids = self.next..self.next + batch.num_rows() as i64;
        self.next = ids.end;
        // Multiplying by an odd number keeps them distinct.
        let factor = if SCATTERED { 0x1e37_79b9_7f4a_7c15 } else { 1 };
        let ids: ArrayRef =
            Arc::new(Int64Array::from_iter_values(ids.map(|id| id.wrapping_mul(factor))));
        let columns = batch.columns().iter().cloned().chain([ids]).collect();
        self.publisher.send_batch(&RecordBatch::try_new(self.schema.arrow().clone(), columns)?)
    }

    fn flush(&mut self) -> Result<()> {
        self.publisher.flush()
    }

    fn confirm(&mut self) -> Result<()> {
        self.publisher.confirm()
    }
}
