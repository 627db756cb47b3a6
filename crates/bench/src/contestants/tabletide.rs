//! Tabletide, through its Rust client.

use std::net::SocketAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, TimestampNanosecondType};
use arrow_array::{
    ArrayRef, DictionaryArray, Float64Array, Int32Array, RecordBatch, StringArray,
    TimestampNanosecondArray,
};
use tabletide_client::{
    Client, Definition, Delivery, Filter, Receiver, Retention, Schema, Start, Storage,
    SubscribeOptions, Subscription, Value, Writer,
};

use crate::contestant::{Contestant, POLL, Publisher, Subscriber};
use crate::process::{ServerProcess, free_address};
use crate::rows::{EXCHANGES, Row, SYMBOLS, symbol_name};
use crate::tally::Tally;
use crate::workload::{Pattern, Workload};

pub(crate) const TABLE: &str = "trades";
pub(crate) const COLUMNS: &str = "ts timestamp, sym symbol, price float64, qty int32, exch symbol";
/// Twice what the driver lets publishers run ahead.
const MEMORY_ROWS: u64 = 2_000_000;

/// `tabletide serve`, with its default settings.
pub struct Tabletide {
    pub(crate) process: ServerProcess,
    pub(crate) client: Client,
    /// What its clients dial.
    address: String,
    waits: bool,
}

impl Tabletide {
    /// A server with no tables.
    pub(crate) fn serve(program: &Path, dir: &Path) -> Result<Self> {
        Self::serve_with(Command::new(program), &[], dir)
    }

    /// The same, given a command that runs the program, and more options.
    pub(crate) fn serve_with(command: Command, options: &[&str], dir: &Path) -> Result<Self> {
        Self::serve_at(free_address()?, command, options, dir)
    }

    pub(crate) fn serve_at(
        address: SocketAddr,
        mut command: Command,
        options: &[&str],
        dir: &Path,
    ) -> Result<Self> {
        command.args(["serve", "--listen", &address.to_string(), "--data"]).arg(dir.join("data"));
        let process = ServerProcess::start(command.args(options), address, dir)?;
        let address = address.to_string();
        Ok(Self { process, client: Client::connect(&address)?, address, waits: false })
    }

    /// Makes a durable table of trades.
    pub(crate) fn store(
        &self,
        mut batches: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<()> {
        self.client.create_table(TABLE, Definition::parse(COLUMNS)?)?;
        let writer = self.client.writer(TABLE)?;
        batches.try_for_each(|batch| anyhow::Ok(writer.write(&batch?)?))?;
        Ok(writer.flush().map(drop)?)
    }
}

pub(crate) fn definition(workload: &Workload) -> Result<Definition> {
    let durable = Definition::parse(COLUMNS)?.filter_column("sym");
    let retention = Retention { rows: Some(MEMORY_ROWS), ..Retention::default() };
    Ok(if workload.synced() {
        durable
    } else {
        durable.storage(Storage::Memory).retention(retention)
    })
}

/// Symbols are dictionary arrays over one list of names, as a feed handler would keep them.
pub(crate) fn batch(rows: &[Row]) -> Result<RecordBatch> {
    static SCHEMA: LazyLock<Schema> = LazyLock::new(|| COLUMNS.parse().expect("they are fixed"));
    static NAMES: LazyLock<[ArrayRef; 2]> = LazyLock::new(|| {
        let symbols = StringArray::from_iter_values((0..SYMBOLS).map(symbol_name));
        [Arc::new(symbols), Arc::new(StringArray::from_iter_values(EXCHANGES))]
    });
    let ints = |field: fn(&Row) -> i32| Int32Array::from_iter_values(rows.iter().map(field));
    let symbols = |nth: usize, field| DictionaryArray::try_new(ints(field), NAMES[nth].clone());
    let columns: Vec<ArrayRef> = vec![
        Arc::new(TimestampNanosecondArray::from_iter_values(rows.iter().map(|row| row.ts))),
        Arc::new(symbols(0, |row| row.sym.into())?),
        Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.price))),
        Arc::new(ints(|row| row.qty)),
        Arc::new(symbols(1, |row| row.exch.into())?),
    ];
    Ok(RecordBatch::try_new(SCHEMA.arrow().clone(), columns)?)
}

/// A row in the order of [`COLUMNS`].
#[inline]
pub(crate) fn values(&Row { ts, price, qty, sym, exch }: &Row) -> [Value<'static>; 5] {
    let (sym, exch) = (symbol_name(sym), EXCHANGES[usize::from(exch)]);
    [ts.into(), sym.into(), price.into(), qty.into(), exch.into()]
}

impl Contestant for Tabletide {
    const NAME: &'static str = "Tabletide";

    type Batch = RecordBatch;
    type Publisher = TabletidePublisher;
    type Subscriber = Subscription;

    fn program() -> Result<PathBuf> {
        let beside = std::env::current_exe()?.with_file_name("tabletide");
        beside.is_file().then_some(beside).context("tabletide has not been built beside bench")
    }

    fn start(program: &Path, workload: &Workload, dir: &Path) -> Result<Self> {
        let socket = dir.join("socket").display().to_string();
        let options = if workload.unix { &["--socket", &socket][..] } else { &[] };
        let mut server = Self::serve_with(Command::new(program), options, dir)?;
        if workload.unix {
            server.address = format!("unix:{socket}");
            // The port takes connections before the socket is there, but answers none.
            server.client.tables()?;
            server.client = Client::connect(&server.address)?;
        }
        server.client.create_table(TABLE, definition(workload)?)?;
        Ok(Self { waits: workload.pattern == Pattern::Confirmed, ..server })
    }

    fn prepare(&self, rows: &[Row]) -> Result<RecordBatch> {
        batch(rows)
    }

    fn publisher(&self) -> Result<TabletidePublisher> {
        let client = Client::connect_with(&self.address, self.client.options().clone())?;
        Ok(match self.waits {
            true => TabletidePublisher::Waiting(client),
            false => TabletidePublisher::Pipelined(client.writer(TABLE)?),
        })
    }

    fn subscriber(&self, symbols: Option<Range<u16>>) -> Result<Subscription> {
        let filter = symbols.map(|symbols| Filter::values(symbols.map(symbol_name)));
        let options = filter.into_iter().fold(Start::Earliest.into(), SubscribeOptions::filter);
        Ok(self.client.subscribe(TABLE, options)?)
    }
}

/// The two ways to publish.
pub enum TabletidePublisher {
    /// Each call waits for its acknowledgement.
    Waiting(Client),
    /// None does.
    Pipelined(Writer),
}

impl Publisher<RecordBatch> for TabletidePublisher {
    #[inline]
    fn send_row(&mut self, row: &Row) -> Result<()> {
        let row = values(row);
        Ok(match self {
            Self::Waiting(client) => client.publish_row(TABLE, &row).map(drop),
            Self::Pipelined(writer) => writer.write_row(&row),
        }?)
    }

    fn send_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(match self {
            Self::Waiting(client) => client.publish(TABLE, batch).map(drop),
            Self::Pipelined(writer) => writer.write(batch),
        }?)
    }

    /// A writer sends by itself.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    fn confirm(&mut self) -> Result<()> {
        if let Self::Pipelined(writer) = self {
            writer.flush()?;
        }
        Ok(())
    }
}

pub(crate) fn count(delivery: &Delivery, tally: &mut Tally) {
    let ts = delivery.data.column(0).as_primitive::<TimestampNanosecondType>().values();
    let qty = delivery.data.column(3).as_primitive::<Int32Type>().values();
    tally.add(qty.iter().copied(), ts.iter().copied());
}

fn receive(
    poll: impl FnOnce(Duration) -> tabletide_client::Result<Option<Delivery>>,
    tally: &mut Tally,
) -> Result<()> {
    poll(POLL)?.inspect(|delivery| count(delivery, tally));
    Ok(())
}

impl Subscriber for Subscription {
    fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        receive(|timeout| self.poll(timeout), tally)
    }
}

impl Subscriber for Receiver {
    fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        receive(|timeout| self.poll(timeout), tally)
    }
}
