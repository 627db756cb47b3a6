//! Servers in this process, on a simulated disk and clock.

use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tabletide_client::{Client, Code, Definition, Options, Outcome, Result};
use tabletide_server::{Config, Server};
use tabletide_testing::{
    History, Keep, PATIENCE, Proxy, SimulatedDisk, SteppedClock, checked_table, wait_until,
};

pub(crate) fn seed() -> u64 {
    let seed = std::env::var("TABLETIDE_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("TABLETIDE_SEED={seed}");
    seed
}

/// What outlives a server.
pub(crate) struct Machine {
    pub(crate) disk: SimulatedDisk,
    pub(crate) clock: Arc<SteppedClock>,
    pub(crate) segment_bytes: u64,
}

/// A running server, which stands for its embedded client.
pub(crate) struct Node {
    client: Client,
    pub(crate) server: Server,
    clock: Arc<SteppedClock>,
}

impl Machine {
    pub(crate) fn new(segment_bytes: u64) -> Self {
        Self::seeded(seed(), segment_bytes)
    }

    pub(crate) fn seeded(seed: u64, segment_bytes: u64) -> Self {
        Self { disk: SimulatedDisk::new(seed), clock: Arc::default(), segment_bytes }
    }

    pub(crate) fn fork(&self) -> Self {
        Self { disk: self.disk.fork(), clock: Arc::default(), ..*self }
    }

    pub(crate) fn start_with(&self, adjust: impl FnOnce(&mut Config)) -> Result<Node> {
        let mut config = Config { threads: 1, ..Config::default() };
        config.engine.disk = Some(Arc::new(self.disk.clone()));
        config.engine.clock = self.clock.clone();
        config.engine.tidy_interval = Duration::from_millis(1);
        config.engine.log.segment_bytes = self.segment_bytes;
        config.engine.log.seed = self.disk.random();
        adjust(&mut config);
        let server = Server::open(config)?;
        Ok(Node { client: server.client(Options::default())?, server, clock: self.clock.clone() })
    }

    pub(crate) fn try_start(&self) -> Result<Node> {
        self.start_with(|_| {})
    }

    #[track_caller]
    pub(crate) fn start(&self) -> Node {
        self.try_start().unwrap()
    }

    /// With no retention, and so with the same files every time.
    pub(crate) fn start_untidy(&self) -> Node {
        self.start_with(|config| config.engine.tidy_interval = PATIENCE).unwrap()
    }

    /// Starts with rows 0 to 2 in a table `t`, and nothing left to sync.
    pub(crate) fn start_at_rest(&self, definition: Definition) -> (Node, History) {
        let node = self.start_untidy();
        let history = create_as(&node, "t", definition);
        fill(&history, &node, 0..3, 3);
        drop(node);
        (self.start_untidy(), history)
    }

    /// Cuts the power under a server, which gets no chance to tidy up.
    pub(crate) fn crash(&self, node: Node, keep: Keep) {
        self.disk.fail_after(0, tabletide_testing::Fault::Crash);
        drop(node);
        self.disk.call_off();
        self.disk.cut_power(keep);
    }

    pub(crate) fn reboot(&self, node: Node) -> Node {
        self.crash(node, Keep::Nothing);
        self.start()
    }

    /// The names of the log's segments, oldest first.
    pub(crate) fn segments(&self) -> Vec<String> {
        self.disk.names().into_iter().filter(|name| name.ends_with(".seg")).collect()
    }
}

impl Node {
    /// Waits until retention has run twice, which compaction needs. Each run reads the clock once;
    /// so does each publish, so there must be none meanwhile.
    pub(crate) fn tidy(&self) {
        let before = self.clock.readings();
        wait_until("retention to run", || self.clock.readings() >= before + 3);
    }

    /// Listens on a new port.
    pub(crate) fn listen(&self) -> String {
        self.server.listen("127.0.0.1:0").unwrap().to_string()
    }
}

impl Deref for Node {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// A client whose publishes outlast any fault.
pub(crate) fn patient_client(proxy: &Proxy) -> Client {
    client_that_waits(&proxy.address(), PATIENCE)
}

pub(crate) fn client_that_waits(address: &str, publish_timeout: Duration) -> Client {
    Client::connect_with(address, Options { publish_timeout, ..Options::default() }).unwrap()
}

pub(crate) fn create(client: &Client, table: &str) -> History {
    create_as(client, table, checked_table())
}

pub(crate) fn create_as(client: &Client, table: &str, definition: Definition) -> History {
    client.create_table(table, definition).unwrap();
    History::new(table)
}

/// Publishes writer 0's `rows`, so many at a time.
#[track_caller]
pub(crate) fn fill(history: &History, client: &Client, rows: std::ops::Range<u64>, each: u64) {
    for first in rows.step_by(each as usize) {
        history.publish(client, 0, first..first + each).unwrap();
    }
}

#[track_caller]
pub(crate) fn assert_fails(result: Result<impl Debug>, code: Code, outcome: Outcome) {
    let error = result.unwrap_err();
    assert_eq!((error.code(), error.outcome()), (code, Some(outcome)), "{error}");
}
