//! The servers: a cluster of three, and a plain one, the *edge*, which is linked to one node.

use tabletide_client::{Client, NodeId};
use tabletide_server::NodeOptions;
use tabletide_testing::{PATIENCE, Proxy, ServerProcess, wait_until};

use super::disk::Disk;
use crate::cluster::rig::{Cluster, Host};
use crate::machine::{client_that_waits, seed};

/// The node that has the link. It is never killed, since a restart would hide a leak.
pub(super) const STEADY: NodeId = 1;

pub(super) struct Server {
    pub(super) process: Option<ServerProcess>,
    pub(super) disk: Disk,
    arguments: Vec<String>,
}

impl Server {
    fn on(disk: Disk, arguments: &[&str]) -> Self {
        Self { process: None, disk, arguments: arguments.iter().map(|&word| word.into()).collect() }
    }

    /// `TABLETIDE_PROGRAM` names another build.
    fn run(&mut self, more: &[&str]) -> String {
        let program = std::env::var("TABLETIDE_PROGRAM").unwrap_or(crate::PROGRAM.into());
        let mut arguments = [more, &["--segment-bytes", "1MiB"]].concat();
        arguments.extend(self.arguments.iter().map(String::as_str));
        let process = ServerProcess::start(program, &self.disk.data(), &arguments);
        self.process.insert(process).address().into()
    }

    pub(super) fn process(&self) -> &ServerProcess {
        self.process.as_ref().unwrap()
    }
}

impl Host for Server {
    fn new(_: u64) -> Self {
        Self::on(Disk::ordinary(), &[])
    }

    fn start(&mut self, NodeOptions { node, peers }: NodeOptions) -> String {
        let peers: Vec<_> = peers.iter().map(|(node, at)| format!("{node}={at}")).collect();
        self.run(&["--node", &node.to_string(), "--peers", &peers.join(",")])
    }

    fn crash(&mut self) {
        self.process = None;
    }
}

pub(super) struct Edge {
    /// Where clients reach it.
    pub(super) front: Proxy,
    /// Where the node dials it, and where it dials the node.
    pub(super) link: [Proxy; 2],
    pub(super) server: Server,
}

impl Edge {
    pub(super) fn start(&mut self) {
        let address = self.server.run(&[]);
        [&self.front, &self.link[0]].iter().for_each(|proxy| proxy.point(Some(&address)));
    }

    pub(super) fn crash(&mut self) {
        self.server.crash();
        [&self.front, &self.link[0]].iter().for_each(|proxy| proxy.point(None));
    }

    pub(super) fn client(&self) -> Client {
        client_that_waits(&self.front.address(), PATIENCE)
    }
}

pub(super) struct Site {
    pub(super) edge: Edge,
    pub(super) cluster: Cluster<Server>,
}

impl Site {
    pub(super) fn start() -> Self {
        let link = [(); 2].map(|()| Proxy::nowhere());
        let [to_edge, to_node] = link.each_ref().map(Proxy::address);
        let steady = Server::on(Disk::small(), &["--advertise", &to_node]);
        let hosts = [(STEADY, steady), (2, Server::new(0)), (3, Server::new(0))];
        let cluster = Cluster::on(hosts.into(), fastrand::Rng::with_seed(seed()));
        link[1].point(Some(cluster.hosts[&STEADY].process().address()));
        let arguments = ["--alias", "edge", "--advertise", &to_edge, "--link", &to_node];
        let server = Server::on(Disk::small(), &arguments);
        let mut site = Self { edge: Edge { front: Proxy::nowhere(), link, server }, cluster };
        site.edge.start();
        site.await_whole();
        site
    }

    /// Connections to it pass no proxy, so they can last the whole run.
    pub(super) fn steady_address(&self) -> &str {
        self.cluster.hosts[&STEADY].process().address()
    }

    pub(super) fn steady(&self) -> Client {
        client_that_waits(self.steady_address(), PATIENCE)
    }

    pub(super) fn servers(&self) -> impl Iterator<Item = (String, &Server)> {
        let nodes = self.cluster.hosts.iter().map(|(node, host)| (format!("node {node}"), host));
        nodes.chain([("edge".into(), &self.edge.server)])
    }

    pub(super) fn await_whole(&self) {
        self.cluster.await_whole();
        for client in [self.steady(), self.edge.client()] {
            let is_linked = || client.status().unwrap().links.iter().any(|link| link.connected);
            wait_until("the link", is_linked);
        }
    }
}
