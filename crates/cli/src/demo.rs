//! `tabletide demo`: a server on a temporary folder, a made-up feed, and one subscriber.

use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use clap::Args;
use tabletide_client::{Definition, Filter, Options, Retention, SubscribeOptions, Writer};
use tabletide_files::Format;
use tabletide_model::convert::parse_duration;
use tabletide_server::{Config, Server};

use crate::interrupt::Interrupt;
use crate::output::{Output, OutputOptions};
use crate::{DEFAULT_ADDRESS, say};

const COLUMNS: &str = "ts timestamp(ms, UTC), sym symbol, price float64, qty int32, exch symbol";
/// Made-up companies. The first is the one shown, and trades slowly enough to be read.
const SYMBOLS: [&str; 8] = ["TIDE", "WAVE", "KELP", "REEF", "GULL", "DUNE", "COVE", "SURF"];
const EXCHANGES: [&str; 3] = ["EAST", "WEST", "NORTH"];
const TICK: Duration = Duration::from_millis(10);
const TRADES_A_TICK: usize = 10;

#[derive(Args)]
pub(crate) struct Demo {
    /// A loopback address [default: 127.0.0.1:8848, or a free port if that is taken]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Stop after this long, such as 10s. Without it, Ctrl-C stops it
    #[arg(long = "for", value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
}

impl Demo {
    pub(crate) fn run(self) -> Result<()> {
        crate::serve::prepare_process();
        let interrupt = Interrupt::watch()?;
        let folder = tempfile::Builder::new().prefix("tabletide-demo-").tempdir()?;
        let server = Server::open(Config::at(folder.path())?)?;
        let address = match &self.listen {
            Some(address) => server.listen(address)?,
            None => server.listen(DEFAULT_ADDRESS).or_else(|_| server.listen("127.0.0.1:0"))?,
        };
        let client = server.client(Options::default())?;
        let trades = Definition::parse(COLUMNS)?.filter_column("sym").time_column("ts");
        client.create_table(
            "trades",
            trades.retention(Retention { rows: Some(5_000_000), ..Retention::default() }),
        )?;
        let mut shown = client.subscribe(
            "trades",
            SubscribeOptions::default().filter(Filter::values([SYMBOLS[0]])),
        )?;
        let options =
            OutputOptions { format: Some(Format::Table), with_offsets: true, limit: None };
        let mut output = Output::open(shown.schema(), &options)?;
        introduce(address);

        let (mut market, began) = (Market::new(client.writer("trades")?), Instant::now());
        while !interrupt.has_come()
            && self.duration.is_none_or(|duration| began.elapsed() < duration)
        {
            market.tick()?;
            if let Some(delivery) = shown.poll(TICK)? {
                output.deliver(&delivery)?;
                output.flush()?;
            }
        }
        output.finish()
    }
}

fn introduce(address: SocketAddr) {
    let own_path = std::env::args().next().unwrap_or("tabletide".into());
    let server = if address.to_string() == DEFAULT_ADDRESS {
        String::new()
    } else {
        format!(" --server {address}")
    };
    say!(
        "Tabletide is listening on {address}, and a made-up feed is writing to the table `trades`."
    );
    say!("Try these in another terminal:");
    say!("");
    for command in [
        "status",
        "subscribe trades --filter WAVE,KELP --columns ts,sym,price",
        "subscribe trades --action mine --offset 0 --limit 5    # twice: it carries on",
        "subscribe trades --no-follow --format parquet > trades.parquet",
    ] {
        say!("  {own_path}{server} {command}");
    }
    say!("");
    say!(
        "Below are the trades of {}, as they arrive. Ctrl-C stops it and deletes its data.",
        SYMBOLS[0]
    );
    say!("");
}

struct Market {
    writer: Writer,
    cents: [i64; SYMBOLS.len()],
    ticks: u64,
}

impl Market {
    fn new(writer: Writer) -> Self {
        Self { writer, cents: SYMBOLS.map(|_| fastrand::i64(2_000..40_000)), ticks: 0 }
    }

    fn tick(&mut self) -> Result<()> {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?.as_millis() as i64;
        let others = (0..TRADES_A_TICK).map(|_| fastrand::usize(1..SYMBOLS.len()));
        for symbol in self.ticks.is_multiple_of(100).then_some(0).into_iter().chain(others) {
            let cents = &mut self.cents[symbol];
            *cents = (*cents + fastrand::i64(-3..=3)).max(1);
            let (price, qty) = (*cents as f64 / 100.0, 100 * fastrand::i32(1..20));
            let exchange = EXCHANGES[fastrand::usize(..EXCHANGES.len())];
            self.writer.write_row(&[
                now.into(),
                SYMBOLS[symbol].into(),
                price.into(),
                qty.into(),
                exchange.into(),
            ])?;
        }
        self.ticks += 1;
        Ok(())
    }
}
