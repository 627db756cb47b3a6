//! One server's part in a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tabletide_engine::{Cluster, Replicas};
use tabletide_model::{CLUSTER_GROUP, ClusterChange, Endpoint, NodeId, Result, Role, ensure};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::adopt::Record;
use super::group::{self, Group};
use super::peers::{CopyReport, Peer};
use super::types::{CopyId, node_of};
use crate::Dialer;

pub(super) const NODES: usize = 15;
/// How long a node that is stopping waits for others to take over.
const HANDOVER: Duration = Duration::from_secs(2);
const LOOK: Duration = Duration::from_millis(10);

/// A server's place in a cluster.
#[derive(Clone, Debug)]
pub struct NodeOptions {
    /// Its number.
    pub node: NodeId,
    /// Where it reaches each node. Its own entry is where clients are sent to reach it.
    pub peers: BTreeMap<NodeId, Endpoint>,
}

/// Runs this server's copy of every group.
pub struct Node {
    pub(super) number: NodeId,
    pub(super) given: BTreeMap<NodeId, Endpoint>,
    pub(super) dialer: Arc<Dialer>,
    pub(super) replicas: Replicas,
    pub(super) started: Instant,
    pub(super) record: Mutex<Record>,
    /// Those that are running.
    pub(super) groups: watch::Sender<BTreeMap<u32, Arc<Group>>>,
    pub(super) peers: Mutex<BTreeMap<NodeId, Peer>>,
    /// What it has been asked to do, as leader of the cluster's group.
    pub(super) change: Mutex<Option<ClusterChange>>,
    is_stopping: AtomicBool,
}

impl Node {
    /// Checks the options against the folder. It blocks.
    pub fn new(replicas: Replicas, dialer: Arc<Dialer>, options: NodeOptions) -> Result<Arc<Self>> {
        let NodeOptions { node: number, peers: given } = options;
        ensure!(given.contains_key(&number), Invalid, "--peers must name node {number} too");
        ensure!(!given.contains_key(&0), Invalid, "nodes are numbered from 1");
        ensure!(given.len() <= NODES, Limit, "a cluster may have {NODES} nodes");
        let addresses: BTreeSet<_> = given.values().collect();
        ensure!(addresses.len() == given.len(), Invalid, "--peers gives two nodes one address");
        given.values().try_for_each(|address| dialer.check(address))?;
        let record = Mutex::new(Record::read(&replicas, number)?);
        let (groups, peers, change, is_stopping) = Default::default();
        let started = Instant::now();
        let node = Arc::new(Self {
            number,
            given,
            dialer,
            replicas,
            started,
            record,
            groups,
            peers,
            change,
            is_stopping,
        });
        node.replicas.join(Arc::downgrade(&node) as Weak<dyn Cluster>);
        Ok(node)
    }

    /// Begins to take part, on the current runtime.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        tokio::spawn(self.clone().poll_peers());
        tokio::spawn(self.clone().run_groups(self.replicas.stored()?));
        Ok(())
    }

    async fn run_groups(self: Arc<Self>, stored: Vec<u32>) {
        let (mut wanted, mut running) = ([stored, vec![CLUSTER_GROUP]].concat(), BTreeSet::new());
        loop {
            for number in wanted.drain(..).filter(|&number| running.insert(number)) {
                tokio::spawn(group::run(self.clone(), number));
            }
            let Some(mut mark) = self.group(CLUSTER_GROUP).map(|own| own.machine.mark.subscribe())
            else {
                sleep(LOOK).await;
                continue;
            };
            let has_more =
                |mark: &super::types::Mark| mark.groups.iter().any(|g| !running.contains(&g.0));
            if let Ok(Ok(mark)) = timeout(HANDOVER, mark.wait_for(has_more)).await {
                wanted.extend(mark.groups.iter().map(|group| group.0));
            }
        }
    }

    /// Passes the lead of each group to another node, and takes it no more.
    pub async fn hand_over(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        let groups: Vec<_> = self.groups.borrow().values().cloned().collect();
        let handed = async {
            while groups.iter().any(|group| group.may_hand_over(self)) {
                sleep(LOOK).await;
            }
        };
        let _ = timeout(HANDOVER, handed).await;
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    pub(super) fn group(&self, number: u32) -> Option<Arc<Group>> {
        self.groups.borrow().get(&number).cloned()
    }

    /// What tells its cluster from others, once it is in one.
    pub(super) fn cluster(&self) -> Option<u64> {
        self.group(CLUSTER_GROUP)?.machine.mark.borrow().cluster
    }

    /// The first voters of a new cluster, if it is for this node to begin one. Every node must say
    /// that it knows of none, since an empty folder may be one that has lost its files.
    pub(super) fn founders(&self, own: CopyId) -> Option<BTreeSet<CopyId>> {
        let fresh = |&node: &NodeId| {
            let report = self.heard(node).map(|heard| heard.report).filter(|r| !r.is_formed)?;
            (report.groups.len() == 1)
                .then(|| report.groups.get(&CLUSTER_GROUP))?
                .map(|copy| copy.id)
        };
        let is_first = self.given.keys().next() == Some(&node_of(own));
        is_first.then(|| self.given.keys().map(fresh).collect())?
    }

    /// The voter whose turn it is to lead a group.
    pub(super) fn due_leader(&self, group: u32, voters: &BTreeSet<CopyId>) -> Option<CopyId> {
        let own = self.group(CLUSTER_GROUP)?;
        let nth = own.machine.mark.borrow().groups.iter().position(|found| found.0 == group)?;
        let mut voters = Vec::from_iter(voters.iter().copied());
        voters.sort_by_key(|&id| node_of(id));
        voters.get(nth.checked_rem(voters.len())?).copied()
    }

    /// The node that says it leads a group, and its copy. This still works on a node that has been
    /// removed, whose own copy hears no more.
    pub(super) fn reported_leader(&self, group: u32) -> Option<(NodeId, CopyReport)> {
        let copy = |node| Some((node, self.heard(node)?.report.groups.remove(&group)?));
        self.nodes().into_iter().filter_map(copy).find(|(_, copy)| copy.role == Role::Leader)
    }

    /// The nodes that a group should have, if that is known for sure.
    pub(super) fn wanted_nodes(&self, group: u32) -> Option<BTreeSet<NodeId>> {
        if group != CLUSTER_GROUP {
            return self.reported_leader(CLUSTER_GROUP)?.1.voters;
        }
        let mut nodes: BTreeSet<_> = self.group(group)?.voters().into_iter().map(node_of).collect();
        match *self.change.lock() {
            Some(ClusterChange::Add(node, _)) => nodes.insert(node),
            Some(ClusterChange::Remove(node)) => nodes.remove(&node),
            None => false,
        };
        Some(nodes)
    }
}
