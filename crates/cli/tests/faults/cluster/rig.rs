//! A cluster whose nodes reach each other, and are reached, only through proxies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tabletide_client::{Client, Options, Start};
use tabletide_model::{NodeId, RaftGroupInfo, Role};
use tabletide_server::{Config, NodeOptions, Server};
use tabletide_testing::{
    Fault, History, Keep, PATIENCE, Proxy, ServerProcess, SimulatedDisk, checked_table, wait_for,
    wait_until,
};
use tempfile::TempDir;

use crate::PROGRAM;
use crate::machine::{client_that_waits, create_as, seed};

const SEGMENT_BYTES: u64 = 256 << 10;
const MOST_NODES: NodeId = 5;

/// What a node runs on.
pub(crate) trait Host {
    fn new(seed: u64) -> Self;
    /// Returns where it listens.
    fn start(&mut self, options: NodeOptions) -> String;
    /// Stops it without warning, if it runs.
    fn crash(&mut self);
}

/// A server in this process, whose disk loses what was not synced.
pub(super) struct Simulated {
    pub(super) disk: SimulatedDisk,
    server: Option<Server>,
}

impl Host for Simulated {
    fn new(seed: u64) -> Self {
        Self { disk: SimulatedDisk::new(seed), server: None }
    }

    fn start(&mut self, options: NodeOptions) -> String {
        let mut config = Config { threads: 1, node: Some(options), ..Config::default() };
        config.engine.disk = Some(Arc::new(self.disk.clone()));
        config.engine.tidy_interval = Duration::from_millis(100);
        config.engine.log.segment_bytes = SEGMENT_BYTES;
        config.engine.log.seed = self.disk.random();
        self.server.insert(Server::open(config).unwrap()).listen("127.0.0.1:0").unwrap().to_string()
    }

    fn crash(&mut self) {
        self.cut_power(Keep::Random);
    }
}

impl Simulated {
    pub(super) fn cut_power(&mut self, keep: Keep) {
        if let Some(server) = self.server.take() {
            self.disk.fail_after(0, Fault::Crash);
            self.disk.stall_syncs(false);
            drop(server);
            self.disk.call_off();
            self.disk.cut_power(keep);
        }
    }
}

/// The real command.
pub(super) struct Real {
    pub(super) folder: TempDir,
    pub(super) process: Option<ServerProcess>,
}

impl Host for Real {
    fn new(_: u64) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), process: None }
    }

    fn start(&mut self, NodeOptions { node, peers }: NodeOptions) -> String {
        let peers: Vec<_> = peers.iter().map(|(node, at)| format!("{node}={at}")).collect();
        let (node, peers, bytes) = (node.to_string(), peers.join(","), SEGMENT_BYTES.to_string());
        let arguments = ["--node", &node, "--peers", &peers, "--segment-bytes", &bytes];
        let process = ServerProcess::start(PROGRAM, self.folder.path(), &arguments);
        self.process.insert(process).address().into()
    }

    fn crash(&mut self) {
        self.process = None;
    }
}

impl Real {
    pub(super) fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }
}

pub(crate) struct Cluster<H> {
    /// Before the hosts, so that no proxy outlives the port that it points at.
    wires: BTreeMap<(NodeId, NodeId), Proxy>,
    pub(crate) hosts: BTreeMap<NodeId, H>,
    /// Where those listen that are up.
    up: BTreeMap<NodeId, String>,
    pub(super) random: fastrand::Rng,
}

impl<H: Host> Cluster<H> {
    pub(super) fn of(nodes: NodeId) -> Self {
        let mut random = fastrand::Rng::with_seed(seed());
        Self::on((1..=nodes).map(|node| (node, H::new(random.u64(..)))).collect(), random)
    }

    /// Starts hosts that are numbered from 1.
    pub(crate) fn on(hosts: BTreeMap<NodeId, H>, random: fastrand::Rng) -> Self {
        let nodes = hosts.len() as NodeId;
        let pairs = (1..=MOST_NODES).flat_map(|from| (1..=MOST_NODES).map(move |to| (from, to)));
        let wires = pairs.map(|pair| (pair, Proxy::nowhere())).collect();
        let mut cluster = Self { wires, hosts, up: BTreeMap::new(), random };
        (1..=nodes).for_each(|node| cluster.start(node));
        cluster
    }

    /// Where clients reach a node.
    pub(crate) fn address(&self, node: NodeId) -> String {
        self.wires[&(node, node)].address()
    }

    /// A client whose publishes outlast any fault.
    pub(crate) fn client(&self, node: NodeId) -> Client {
        client_that_waits(&self.address(node), PATIENCE)
    }

    /// A client that sees only this node's copy.
    pub(crate) fn only(&self, node: NodeId) -> Client {
        Client::connect_with(&self.up[&node], Options { failover: false, ..Options::default() })
            .unwrap()
    }

    /// Makes a checked table, and waits until every node has a vote on it.
    pub(super) fn create(&self, table: &str, group: u32) -> History {
        let history = create_as(&self.client(1), table, checked_table().raft_group(group));
        self.await_whole();
        history
    }

    pub(crate) fn start(&mut self, node: NodeId) {
        let wire = |&to: &NodeId| (to, self.wires[&(node, to)].address().parse().unwrap());
        let options = NodeOptions { node, peers: self.hosts.keys().map(wire).collect() };
        let address = self.hosts.get_mut(&node).unwrap().start(options);
        self.wires_to(node).for_each(|wire| wire.point(Some(&address)));
        self.up.insert(node, address);
    }

    fn wires_to(&self, node: NodeId) -> impl Iterator<Item = &Proxy> {
        self.wires.iter().filter(move |((_, to), _)| *to == node).map(|(_, wire)| wire)
    }

    pub(crate) fn crash(&mut self, node: NodeId) {
        self.hosts.get_mut(&node).unwrap().crash();
        self.wires_to(node).for_each(|wire| wire.point(None));
        self.up.remove(&node);
    }

    /// Gives a node an empty disk, and starts it.
    pub(crate) fn start_empty(&mut self, node: NodeId) {
        self.hosts.contains_key(&node).then(|| self.crash(node));
        self.hosts.insert(node, H::new(self.random.u64(..)));
        self.start(node);
    }

    /// Crashes a node for good.
    pub(super) fn retire(&mut self, node: NodeId) {
        self.crash(node);
        self.hosts.remove(&node);
    }

    pub(super) fn wire(&self, from: NodeId, to: NodeId) -> &Proxy {
        &self.wires[&(from, to)]
    }

    /// Silently loses all that passes between a node and the others. Clients still reach it.
    pub(crate) fn isolate(&self, node: NodeId) {
        let own = self.wires.iter().filter(|((from, to), _)| (*from == node) != (*to == node));
        own.for_each(|(_, wire)| wire.lose(true, true));
    }

    /// Cuts every connection, and lets new ones through.
    pub(crate) fn heal(&self) {
        for wire in self.wires.values() {
            wire.delay(Duration::ZERO);
            wire.cut();
        }
    }

    pub(super) fn groups(&self, node: NodeId) -> Vec<RaftGroupInfo> {
        self.only(node).status().unwrap().raft
    }

    pub(super) fn leader(&self, group: u32) -> NodeId {
        wait_for("a leader", || self.leader_among(group, self.up.keys().copied()))
    }

    pub(super) fn leader_among(
        &self,
        group: u32,
        nodes: impl IntoIterator<Item = NodeId>,
    ) -> Option<NodeId> {
        let leads = |info: &RaftGroupInfo| info.group == group && info.role == Role::Leader;
        nodes.into_iter().find(|&node| self.groups(node).iter().any(leads))
    }

    /// The nodes that are not this one.
    pub(super) fn others(&self, node: NodeId) -> Vec<NodeId> {
        self.hosts.keys().copied().filter(|&other| other != node).collect()
    }

    /// Waits until every node has a vote in every group.
    pub(crate) fn await_whole(&self) {
        let has_vote = |info: &RaftGroupInfo| {
            matches!(info.role, Role::Leader | Role::Follower) && info.leader.is_some()
        };
        wait_until("every copy to have a vote", || {
            let all: Vec<_> = self.hosts.keys().map(|&node| self.groups(node)).collect();
            all.iter()
                .all(|own| !own.is_empty() && own.len() == all[0].len() && own.iter().all(has_vote))
        });
    }

    /// Judges the history, and then each node's own copy by it.
    #[track_caller]
    pub(crate) fn check(&self, history: &History) {
        self.await_whole();
        let client = self.client(*self.up.keys().next().unwrap());
        history.check(&client);
        let held = client.table(history.table()).unwrap().offsets;
        for &node in self.hosts.keys() {
            wait_until("the same rows", || {
                history.read(&self.only(node), Start::Earliest) == Ok(held.clone())
            });
        }
        history.check(&client);
    }
}
