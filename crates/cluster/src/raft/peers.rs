//! The other nodes: where they are, what they last said of themselves, and calls to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tabletide_model::{CLUSTER_GROUP, ClusterChange, Code, Endpoint, NodeId, Result, Role, error};
use tokio::time::{sleep, timeout};

use super::Node;
use super::channel::{Channel, Envelope, Request};
use super::types::{CopyId, node_of};
use crate::Socket;
use crate::frames::lost;

/// How often each node is asked for its report, and how long it has to answer.
const POLL: Duration = Duration::from_millis(200);
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
/// Connections to one node that are kept for later calls.
const IDLE: usize = 4;

/// What a node says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Report {
    /// Where clients reach it.
    pub(super) address: Endpoint,
    /// Whether it has heard of any cluster.
    pub(super) is_formed: bool,
    pub(super) groups: BTreeMap<u32, CopyReport>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CopyReport {
    pub(super) id: CopyId,
    pub(super) role: Role,
    pub(super) is_full: bool,
    /// How many entries it has applied, or is applying.
    pub(super) reached: u64,
    /// The nodes of its voters, unless they are changing.
    pub(super) voters: Option<BTreeSet<NodeId>>,
}

#[derive(Clone)]
pub(super) struct Heard {
    pub(super) report: Report,
    /// Since when it has answered every time.
    pub(super) since: Instant,
}

#[derive(Default)]
pub(super) struct Peer {
    heard: Option<Heard>,
    /// It outlasts its answers.
    client_address: Option<Endpoint>,
    idle: Vec<Channel<Socket>>,
}

impl Node {
    pub(super) fn report(&self) -> Report {
        let (groups, is_stopping) = (self.groups.borrow(), self.is_stopping());
        let copies = groups.iter().map(|(&number, group)| {
            let voters = group.look(|metrics| {
                let members = &metrics.membership_config;
                let is_steady = *members == metrics.committed_membership_config
                    && members.membership().get_joint_config().len() == 1;
                is_steady.then(|| members.voter_ids().map(node_of).collect())
            });
            let role =
                if is_stopping && !group.takes_writes() { Role::Unreachable } else { group.role() };
            (
                number,
                CopyReport {
                    id: group.id,
                    role,
                    is_full: group.replica.is_full(),
                    reached: group.machine.reached(),
                    voters,
                },
            )
        });
        let is_formed = groups.get(&CLUSTER_GROUP).is_none_or(|own| !own.voters().is_empty());
        Report { address: self.given[&self.number].clone(), is_formed, groups: copies.collect() }
    }

    /// The last report of a node that answers.
    pub(super) fn heard(&self, node: NodeId) -> Option<Heard> {
        match node == self.number {
            true => Some(Heard { report: self.report(), since: self.started }),
            false => self.peers.lock().get(&node)?.heard.clone(),
        }
    }

    /// The members, and any that is being added. Until there are any, those that were given.
    pub(super) fn nodes(&self) -> BTreeSet<NodeId> {
        let members = self.group(CLUSTER_GROUP).map(|own| {
            own.look(|metrics| {
                metrics.membership_config.nodes().map(|(&id, _)| node_of(id)).collect()
            })
        });
        let members = members.filter(|members: &BTreeSet<_>| !members.is_empty());
        let mut nodes = members.unwrap_or_else(|| self.given.keys().copied().collect());
        if let Some(ClusterChange::Add(node, _)) = *self.change.lock() {
            nodes.insert(node);
        }
        nodes
    }

    /// The address with which a node was added, or is being.
    pub(super) fn added_address(&self, node: NodeId) -> Option<Endpoint> {
        if let Some(ClusterChange::Add(added, address)) = &*self.change.lock()
            && *added == node
        {
            return Some(address.clone());
        }
        self.group(CLUSTER_GROUP)?.look(|metrics| {
            let mut copies = metrics.membership_config.nodes();
            copies.find_map(|(&id, address)| address.clone().filter(|_| node_of(id) == node))
        })
    }

    fn address(&self, node: NodeId) -> Option<Endpoint> {
        self.added_address(node).or_else(|| self.given.get(&node).cloned())
    }

    pub(super) fn client_address(&self, node: NodeId) -> Option<Endpoint> {
        let said = self.peers.lock().get(&node).and_then(|peer| peer.client_address.clone());
        said.or_else(|| self.address(node))
    }

    pub(super) async fn dial(&self, node: NodeId) -> Result<Channel<Socket>> {
        let address = self.address(node);
        let address = address.ok_or_else(|| error!(Invalid, "--peers has no address for it"))?;
        self.dialer.dial(&address).await.map(Channel::new).map_err(|error| error.within(address))
    }

    pub(super) fn envelope(&self, to: NodeId, request: Request) -> Envelope {
        Envelope { cluster: self.cluster(), to, request }
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: Request,
    ) -> Result<T> {
        loop {
            let idle = self.peers.lock().get_mut(&node).and_then(|peer| peer.idle.pop());
            let (was_idle, mut channel) = match idle {
                Some(channel) => (true, channel),
                None => (false, self.dial(node).await?),
            };
            channel.push(&self.envelope(node, request.clone()));
            match channel.answer().await {
                Err(error) if was_idle && error.code() == Code::Unavailable => {}
                Err(error) => return Err(error),
                Ok(answer) => {
                    let mut peers = self.peers.lock();
                    let peer = peers.get_mut(&node).filter(|peer| peer.idle.len() < IDLE);
                    peer.into_iter().zip([channel]).for_each(|(peer, idle)| peer.idle.push(idle));
                    return Ok(answer);
                }
            }
        }
    }

    /// Keeps asking each node for its report.
    pub(super) async fn poll_peers(self: Arc<Self>) {
        loop {
            for node in self.nodes().into_iter().filter(|&node| node != self.number) {
                self.peers.lock().entry(node).or_insert_with(|| {
                    tokio::spawn(self.clone().poll(node));
                    Peer::default()
                });
            }
            sleep(POLL).await;
        }
    }

    async fn poll(self: Arc<Self>, node: NodeId) {
        let mut trouble = None;
        while self.nodes().contains(&node) {
            let asked = timeout(PATIENCE, self.ask::<Report>(node, Request::Report)).await;
            let report = asked.map_err(|_| lost("it does not answer")).flatten();
            match (&report, &trouble) {
                (Ok(_), Some(_)) => tracing::info!("node {node} answers"),
                (Err(error), last) if last.as_ref() != Some(&error.code()) => {
                    tracing::warn!("cannot reach node {node}: {}", error.message());
                }
                _ => {}
            }
            trouble = report.as_ref().err().map(|error| error.code());
            if let Some(peer) = self.peers.lock().get_mut(&node) {
                let since = peer.heard.as_ref().map_or_else(Instant::now, |heard| heard.since);
                report.iter().for_each(|report| peer.client_address = Some(report.address.clone()));
                peer.heard = report.ok().map(|report| Heard { report, since });
            }
            sleep(if self.cluster().is_some() { POLL } else { POLL / 10 }).await;
        }
        self.peers.lock().remove(&node);
    }
}
