//! `tabletide serve`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tabletide_model::Endpoint;
use tabletide_model::convert::parse_duration;
use tabletide_server::{Allowed, Config, Listener, Server};

use crate::{Connection, DEFAULT_ADDRESS, shell, values};

#[derive(Args)]
pub(crate) struct Serve {
    /// The folder for durable tables. It is made if it is missing
    #[arg(long, value_name = "DIR", default_value = "tabletide-data")]
    data: PathBuf,
    /// A loopback address. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// This server's name in topics
    #[arg(long, default_value = "node1")]
    alias: String,
    /// Run the commands in this file at start, as `shell --admin` would. A bad one stops the server
    #[arg(long, value_name = "FILE")]
    command: Option<PathBuf>,
    /// Allow pushes to this host and following its tables, besides the caller's own; it can be repeated
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_push: Vec<Allowed>,
    /// Name a server whose tables may be followed; it can be repeated
    #[arg(long, value_name = "NAME=HOST:PORT", value_parser = remote)]
    remote: Vec<(String, Endpoint)>,
    /// Link to this server, and to all that it is linked to; it can be repeated
    #[arg(long, value_name = "ADDR")]
    link: Vec<Endpoint>,
    /// Where other servers are to dial this one [default: where it listens]
    #[arg(long, value_name = "ADDR")]
    advertise: Option<Endpoint>,
    /// Threads that serve connections [default: half the cores]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Memory for the sorts, joins and groups of all running queries [default: 4GiB]
    #[arg(long, value_name = "N", value_parser = values::bytes)]
    query_memory: Option<u64>,
    /// How long a query may compute [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    query_timeout: Option<Duration>,
    /// The size of the log's files [default: 64MiB]
    #[arg(long, value_name = "N", value_parser = values::bytes)]
    segment_bytes: Option<u64>,
    /// Start even though damage has taken records of which nothing is known. Their offsets may be
    /// given out again, so saved positions must be reset
    #[arg(long)]
    accept_loss: bool,
}

fn remote(text: &str) -> Result<(String, Endpoint)> {
    let (name, address) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).context("give NAME=HOST:PORT")?;
    Ok((name.into(), address.parse()?))
}

impl Serve {
    pub(crate) fn run(self, connection: &Connection) -> Result<()> {
        prepare_process();
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        // Clients that come during recovery wait in the port's queue.
        let listener = Listener::bind(&self.listen)?;
        let mut config =
            Config { alias: self.alias, allow_push: self.allow_push, ..Config::at(&self.data)? };
        (config.links, config.advertise, config.remotes) = (self.link, self.advertise, self.remote);
        let log = &mut config.engine.log;
        log.accept_loss = self.accept_loss;
        log.segment_bytes = self.segment_bytes.map_or(log.segment_bytes, |bytes| bytes.max(4096));
        config.threads = self.threads.unwrap_or(config.threads);
        let query = &mut config.query;
        query.memory_bytes = self.query_memory.map_or(query.memory_bytes, |bytes| bytes as usize);
        query.timeout = self.query_timeout.unwrap_or(query.timeout);
        let server = Server::open(config)?;
        if let Some(file) = &self.command {
            shell::run_at_start(&server, connection, file)?;
        }
        let address = server.serve(listener)?;
        // Whoever started the server need not be listening to it.
        let _ = writeln!(io::stdout(), "listening on {address}");
        signals.forever().next();
        Ok(())
    }
}

/// What a process that is a server needs, and a library should not do to its host.
pub(crate) fn prepare_process() {
    let _ = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .try_init();
    // Each subscription and writer has a socket.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    // Without these threads it would go on refusing writes; a restart recovers from the log.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if matches!(std::thread::current().name(), Some("committer" | "janitor")) {
            std::process::abort();
        }
    }));
}
