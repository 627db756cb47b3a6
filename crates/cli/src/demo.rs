//! `tabletide demo`: a server on a temporary folder, a made-up feed, a view, and one subscriber.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use clap::Args;
use tabletide_client::{Client, Definition, Retention, SubscribeOptions, Writer};
use tabletide_files::Format;
use tabletide_model::convert::parse_duration;
use tabletide_server::{Config, Listener, NodeOptions, Server};

use crate::deliveries::Deliveries;
use crate::interrupt::Interrupt;
use crate::output::{OutputOptions, Sink};
use crate::{DEFAULT_ADDRESS, say};

const COLUMNS: &str = "ts timestamp(ms, UTC), sym symbol, price float64, qty int32, exch symbol";
const BARS: &str = "create view bars as
    select date_bin(interval '5 seconds', ts) as bar, sym,
        first_value(price order by ts) as open, max(price) as high,
        min(price) as low, last_value(price order by ts) as close,
        round(sum(price * qty) / sum(qty), 2) as vwap
    from trades group by bar, sym";
/// Made-up companies. The first is the one shown, and trades slowly enough to be read.
const SYMBOLS: [&str; 8] = ["TIDE", "WAVE", "KELP", "REEF", "GULL", "DUNE", "COVE", "SURF"];
const EXCHANGES: [&str; 3] = ["EAST", "WEST", "NORTH"];
const FREE_PORT: &str = "127.0.0.1:0";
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
    /// Run three nodes, and replicate the feed on them. The others take free ports
    #[arg(long)]
    cluster: bool,
}

/// Starts a server on each port, as a cluster if there are several.
fn start(folder: &Path, ports: Vec<Listener>) -> Result<Vec<Server>> {
    let addresses = ports.iter().map(|port| port.address().to_string().parse());
    let peers: BTreeMap<_, _> = (1..).zip(addresses.collect::<Result<Vec<_>, _>>()?).collect();
    let start = |(node, port)| {
        let alias = format!("node{node}");
        let node = (peers.len() > 1).then(|| NodeOptions { node, peers: peers.clone() });
        let config = Config::at(folder.join(&alias))?;
        let server = Server::open(Config { alias, node, ..config })?;
        server.serve(port)?;
        Ok(server)
    };
    (1..).zip(ports).map(start).collect()
}

impl Demo {
    pub(crate) fn run(self) -> Result<()> {
        crate::serve::prepare_process();
        let interrupt = Interrupt::watch()?;
        let folder = tempfile::Builder::new().prefix("tabletide-demo-").tempdir()?;
        let first = match &self.listen {
            Some(address) => Listener::bind(address),
            None => Listener::bind(DEFAULT_ADDRESS).or_else(|_| Listener::bind(FREE_PORT)),
        };
        let others = (0..if self.cluster { 2 } else { 0 }).map(|_| Listener::bind(FREE_PORT));
        let ports = [first].into_iter().chain(others).collect::<Result<Vec<_>, _>>()?;
        let addresses: Vec<_> = ports.iter().map(Listener::address).collect();
        let _servers = start(folder.path(), ports)?;
        let client = Client::connect(&addresses[0].to_string())?;
        let trades = Definition::parse(COLUMNS)?.filter_column("sym").time_column("ts");
        let trades = Definition { raft_group: self.cluster.then_some(2), ..trades };
        client.create_table(
            "trades",
            trades.retention(Retention { rows: Some(5_000_000), ..Retention::default() }),
        )?;
        client.sql(BARS)?;
        let only_first = SubscribeOptions::default().where_(format!("sym = '{}'", SYMBOLS[0]));
        let mut shown = client.subscribe("bars", only_first)?;
        let options = OutputOptions { format: Some(Format::Table), ..OutputOptions::default() };
        let mut output = Deliveries::new(Sink::Stdout, &options, false);
        introduce(addresses[0], &addresses[1..]);

        let (mut market, began) = (Market::new(client.writer("trades")?), Instant::now());
        while !interrupt.has_come()
            && self.duration.is_none_or(|duration| began.elapsed() < duration)
        {
            market.tick()?;
            if let Some(delivery) = shown.poll(TICK)? {
                output.write(&delivery, delivery.rows())??;
                output.flush()?;
            }
        }
        output.finish()
    }
}

fn introduce(address: SocketAddr, others: &[SocketAddr]) {
    let own_path = std::env::args().next().unwrap_or("tabletide".into());
    let server = if address.to_string() == DEFAULT_ADDRESS {
        String::new()
    } else {
        format!(" --server {address}")
    };
    say!(
        "Tabletide is listening on {address}, and a made-up feed is writing to the table `trades`."
    );
    if let [second, third] = others {
        say!("It is replicated on {second} and {third}. Any node will do for any command below.");
    }
    say!("The server keeps a view of it up to date:");
    say!("");
    BARS.lines().for_each(|line| say!("  {line}"));
    say!("");
    say!("Watch them in the console at http://{address}/, or try these in another terminal:");
    say!("");
    for command in [
        "status",
        "subscribe trades --filter WAVE,KELP --columns ts,sym,price",
        "subscribe trades --action mine --offset 0 --limit 5    # twice: it carries on",
        "subscribe trades --no-follow --format parquet > trades.parquet",
        "subscribe trades --group workers    # in two terminals: they share the symbols",
        "subscribe bars --conflate",
        "sql 'select * from bars order by bar desc, sym limit 8'",
        "shell",
    ] {
        say!("  {own_path}{server} {command}");
    }
    say!("");
    say!(
        "Below are the bars of {}, as each trade changes them. Ctrl-C stops it and deletes its data.",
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
        Self { writer, cents: SYMBOLS.map(|_| fastrand::i64(9_800..10_200)), ticks: 0 }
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
