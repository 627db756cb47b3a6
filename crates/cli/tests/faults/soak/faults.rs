//! Faults come in pairs: one in the cluster, and during it one at the edge.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use rustix::process::Signal;
use tabletide_client::NodeId;
use tabletide_testing::wait_until;

use super::disk::Disk;
use super::site::{Edge, STEADY, Server, Site};
use super::table::{Home, Table};
use crate::cluster::rig::Cluster;
use crate::machine::seed;

#[derive(Clone, Copy, Debug)]
enum InCluster {
    KillNode,
    KillTwoNodes,
    StopNode,
    WipeNode,
    PauseNode,
    IsolateNode,
    FillNode,
}

#[derive(Clone, Copy, Debug)]
enum AtEdge {
    KillEdge,
    PauseEdge,
    CutLink,
    SilenceLink,
    CutClients,
    FillEdge,
    KillFullEdge,
}

use {AtEdge::*, InCluster::*};

const IN_CLUSTER: [InCluster; 7] =
    [KillNode, KillTwoNodes, StopNode, WipeNode, PauseNode, IsolateNode, FillNode];
const AT_EDGE: [AtEdge; 7] =
    [KillEdge, PauseEdge, CutLink, SilenceLink, CutClients, FillEdge, KillFullEdge];

pub(super) struct Faults {
    random: fastrand::Rng,
    /// What is left of this round. Each kind comes once in a round.
    due: Vec<(InCluster, AtEdge)>,
    rounds: usize,
    counts: BTreeMap<String, usize>,
}

impl Faults {
    pub(super) fn new() -> Self {
        let random = fastrand::Rng::with_seed(seed());
        Self { random, due: Vec::new(), rounds: 0, counts: BTreeMap::new() }
    }

    pub(super) fn has_had_all(&self) -> bool {
        self.rounds > 0
    }

    pub(super) fn cause_next(&mut self, Site { cluster, edge }: &mut Site, tables: &[Table]) {
        if self.due.is_empty() {
            let (mut first, mut second) = (IN_CLUSTER, AT_EDGE);
            self.random.shuffle(&mut first);
            self.random.shuffle(&mut second);
            self.due.extend(first.into_iter().zip(second));
        }
        let (first, second) = self.due.pop().unwrap();
        let node = match first {
            FillNode => STEADY,
            PauseNode | IsolateNode => self.random.u16(1..=3),
            _ => self.random.u16(2..=3),
        };
        let lasts = self.duration();
        println!("{first:?} at node {node} and {second:?} for {lasts:?}");
        let hold = || std::thread::sleep(lasts);
        if matches!(first, FillNode) && !cluster.hosts[&node].disk.is_small() {
            self.at_edge(edge, second, tables, hold);
        } else {
            in_cluster(cluster, first, node, tables, || self.at_edge(edge, second, tables, hold));
            *self.counts.entry(format!("{first:?}")).or_default() += 1;
        }
        self.rounds += usize::from(self.due.is_empty());
    }

    fn duration(&mut self) -> Duration {
        Duration::from_millis(match self.random.u8(..8) {
            _ if !self.has_had_all() => self.random.u64(200..2000),
            // Past the time for which clients and servers bear with silence.
            0 => 17_000,
            _ => self.random.u64(200..6000),
        })
    }

    fn at_edge(&mut self, edge: &mut Edge, fault: AtEdge, tables: &[Table], hold: impl FnOnce()) {
        if matches!(fault, FillEdge | KillFullEdge) && !edge.server.disk.is_small() {
            return hold();
        }
        at_edge(edge, fault, tables, hold);
        *self.counts.entry(format!("{fault:?}")).or_default() += 1;
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.counts)
    }
}

fn in_cluster(
    cluster: &mut Cluster<Server>,
    fault: InCluster,
    node: NodeId,
    tables: &[Table],
    meanwhile: impl FnOnce(),
) {
    match fault {
        KillNode | KillTwoNodes | StopNode => {
            if matches!(fault, StopNode) {
                let process = cluster.hosts.get_mut(&node).unwrap().process.as_mut().unwrap();
                process.signal(Signal::TERM);
                assert!(process.wait().success());
            }
            let nodes = if matches!(fault, KillTwoNodes) { 2..=3 } else { node..=node };
            nodes.clone().for_each(|node| cluster.crash(node));
            meanwhile();
            nodes.for_each(|node| cluster.start(node));
        }
        WipeNode => {
            cluster.start_empty(node);
            meanwhile();
        }
        PauseNode => pause(&cluster.hosts[&node], meanwhile),
        IsolateNode => {
            cluster.isolate(node);
            meanwhile();
            cluster.heal();
        }
        FillNode => Disk::fill(&cluster.hosts[&node].disk.ballast(), || {
            await_refusal(tables, Home::Steady);
            meanwhile();
        }),
    }
}

fn at_edge(edge: &mut Edge, fault: AtEdge, tables: &[Table], meanwhile: impl FnOnce()) {
    match fault {
        KillEdge => {
            edge.crash();
            meanwhile();
            edge.start();
        }
        PauseEdge => pause(&edge.server, meanwhile),
        CutLink | CutClients => {
            let proxies = match fault {
                CutLink => &edge.link[..],
                _ => std::slice::from_ref(&edge.front),
            };
            proxies.iter().for_each(|proxy| proxy.cut());
            meanwhile();
            proxies.iter().for_each(|proxy| proxy.cut());
        }
        SilenceLink => {
            edge.link.iter().for_each(|proxy| proxy.lose(true, true));
            meanwhile();
            edge.link.iter().for_each(|proxy| proxy.cut());
        }
        FillEdge | KillFullEdge => Disk::fill(&edge.server.disk.ballast(), || {
            await_refusal(tables, Home::Edge);
            if matches!(fault, KillFullEdge) {
                edge.crash();
                edge.start();
            }
            meanwhile();
        }),
    }
}

fn pause(server: &Server, meanwhile: impl FnOnce()) {
    server.process().signal(Signal::STOP);
    meanwhile();
    server.process().signal(Signal::CONT);
}

/// A full disk counts only once a publisher has met it.
fn await_refusal(tables: &[Table], home: Home) {
    let table = tables.iter().find(|table| table.home == home).unwrap();
    let before = table.refusals();
    wait_until("a publish to be refused", || table.refusals() > before);
}
