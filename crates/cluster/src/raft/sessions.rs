//! What sessions ask of the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use openraft::LogIdOptionExt;
use tabletide_engine::Cluster;
use tabletide_model::{
    CLUSTER_GROUP, ClusterChange, Code, Endpoint, Error, NodeId, NodeInfo, Outcome, RaftGroupInfo,
    Result, Role, Subject, ensure, error,
};
use tokio::time::{Instant, sleep, timeout};

use super::Node;
use super::channel::Request;
use super::node::NODES;
use super::peers::{PATIENCE, Report};
use super::types::{Change, node_of, passing};

/// Each has a thread, a log and some memory on every node.
const GROUPS: usize = 128;
const RETRY: Duration = Duration::from_millis(10);
/// How long a request to the cluster's own group looks for its leader.
const SEARCH: Duration = Duration::from_secs(3);
/// How long a node has to join or leave that group, which holds no rows.
const CHANGE: Duration = Duration::from_secs(20);

impl Node {
    fn leader(&self, group: u32) -> Option<NodeId> {
        self.group(group)?.leader().map(node_of)
    }

    fn leaderless(&self, group: u32) -> Error {
        let silent: Vec<_> =
            self.nodes().into_iter().filter(|&n| self.heard(n).is_none()).collect();
        let leader = self.leader(group).or_else(|| Some(self.reported_leader(group)?.0));
        let leader = leader.filter(|&node| node != self.number);
        let error = match (self.cluster(), leader) {
            (_, Some(_)) => {
                error!(NotLeader, "node {} is behind in Raft group {group}", self.number)
            }
            (Some(_), None) => error!(
                NotLeader,
                "Raft group {group} has no leader; most nodes must be up, and {silent:?} do not answer"
            ),
            (None, None) if silent.is_empty() => error!(
                NotLeader,
                "node {} is not yet a member; add it with `tabletide cluster add`", self.number
            ),
            (None, None) => error!(
                NotLeader,
                "a cluster begins once all its nodes are up, and {silent:?} do not answer"
            ),
        };
        let leader = leader.and_then(|node| self.client_address(node));
        error.with_leader(leader).with_outcome(Outcome::NotWritten)
    }

    /// Waits until a group has here all that its leader had. `reports` are those that have been
    /// asked for since the caller began.
    async fn catch_up_with(
        &self,
        number: u32,
        reports: &mut BTreeMap<NodeId, Report>,
    ) -> Option<()> {
        let (group, leader) = (self.group(number)?, self.leader(number)?);
        if leader == self.number {
            return Some(());
        }
        let leads = |report: &Report| {
            report.groups.get(&number).filter(|c| c.role == Role::Leader).cloned()
        };
        if reports.get(&leader).and_then(leads).is_none() {
            reports.insert(leader, self.ask(leader, Request::Report).await.ok()?);
        }
        let (reached, mut mark) =
            (leads(&reports[&leader])?.reached, group.machine.mark.subscribe());
        mark.wait_for(|mark| mark.last.next_index() >= reached).await.ok().map(drop)
    }

    /// Has the leader of the cluster's group do something.
    async fn at_leader(&self, request: Request) -> Result<()> {
        let search = Instant::now() + SEARCH;
        loop {
            let done = match (self.leader(CLUSTER_GROUP), request.clone()) {
                (None, _) => Err(self.leaderless(CLUSTER_GROUP)),
                (Some(leader), Request::Found(group)) if leader == self.number => {
                    self.found_here(group).await
                }
                (Some(leader), Request::Change(change)) if leader == self.number => {
                    self.change_here(change).await
                }
                (Some(leader), request) => {
                    timeout(2 * CHANGE, self.ask(leader, request)).await.map_err(passing).flatten()
                }
            };
            match done {
                Err(error) if matches!(error.code(), Code::NotLeader | Code::Unavailable) => {
                    if Instant::now() >= search {
                        return Err(self.leaderless(CLUSTER_GROUP));
                    }
                    sleep(RETRY).await;
                }
                other => return other,
            }
        }
    }

    pub(super) async fn found_here(&self, group: u32) -> Result<()> {
        let own = self.group(CLUSTER_GROUP).ok_or_else(|| self.leaderless(CLUSTER_GROUP))?;
        let groups = own.machine.mark.borrow().groups.clone();
        let fits = groups.len() < GROUPS || groups.iter().any(|found| found.0 == group);
        ensure!(
            fits,
            Limit,
            "a cluster may have {GROUPS} Raft groups; a group holds any number of tables"
        );
        let written = timeout(SEARCH, own.raft.client_write(Change::Found(group))).await;
        written.map_err(passing)?.map(drop).map_err(passing)
    }

    /// Returns once the cluster's group has changed. Each other group's leader then follows suit.
    pub(super) async fn change_here(&self, change: ClusterChange) -> Result<()> {
        let own = self.group(CLUSTER_GROUP).filter(|own| own.takes_writes());
        let own = own.ok_or_else(|| self.leaderless(CLUSTER_GROUP))?;
        let voters = || self.report().groups.remove(&CLUSTER_GROUP).and_then(|copy| copy.voters);
        let mut nodes: Vec<_> = own.voters().into_iter().map(node_of).collect();
        let (node, is_added) = match change {
            ClusterChange::Add(node, _) => (node, true),
            ClusterChange::Remove(node) => (node, false),
        };
        if nodes.contains(&node) == is_added {
            return Ok(());
        }
        let _asked = Asked::new(self, change)?;
        if is_added {
            ensure!(node > 0, Invalid, "nodes are numbered from 1");
            ensure!(nodes.len() < NODES, Limit, "a cluster may have {NODES} nodes");
            let answer = timeout(SEARCH, self.ask::<Report>(node, Request::Report)).await;
            answer.map_err(passing).flatten().map_err(|error| {
                error!(Invalid, "node {node} must be running to be added: {}", error.message())
            })?;
        } else {
            nodes.retain(|&other| other != node);
            let up = nodes.iter().filter(|&&other| self.heard(other).is_some()).count();
            ensure!(
                up > nodes.len() / 2,
                Invalid,
                "without node {node}, most nodes would not be up"
            );
        }
        let changed = async {
            while voters().is_none_or(|voters| voters.contains(&node) != is_added) {
                ensure!(own.raft.is_leader(), NotLeader, "the cluster has a new leader");
                sleep(RETRY).await;
            }
            Ok(())
        };
        timeout(CHANGE, changed)
            .await
            .unwrap_or_else(|_| Err(error!(Timeout, "node {node} has not caught up; try again")))
    }

    /// Whether every group's leader has its voters as the change left them.
    fn has_followed(&self, change: &ClusterChange) -> bool {
        let reports: Vec<_> =
            self.nodes().into_iter().filter_map(|node| self.heard(node)).collect();
        let numbers: Vec<_> = self.groups.borrow().keys().copied().collect();
        numbers.iter().all(|number| {
            let copies = reports.iter().filter_map(|heard| heard.report.groups.get(number));
            let mut voters =
                copies.filter(|c| c.role == Role::Leader).filter_map(|c| c.voters.as_ref());
            voters.any(|voters| match change {
                ClusterChange::Add(node, _) => voters.contains(node),
                ClusterChange::Remove(node) => !voters.contains(node),
            })
        })
    }
}

/// The one change that is under way.
struct Asked<'a>(&'a Node);

impl<'a> Asked<'a> {
    fn new(node: &'a Node, change: ClusterChange) -> Result<Self> {
        let mut asked = node.change.lock();
        ensure!(asked.is_none(), Invalid, "another node is being added or removed; wait for that");
        *asked = Some(change);
        Ok(Self(node))
    }
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        *self.0.change.lock() = None;
    }
}

impl Cluster for Node {
    fn found(&self, group: u32) -> BoxFuture<'_, Result<()>> {
        async move {
            if self.group(group).is_none() {
                self.at_leader(Request::Found(group)).await?;
            }
            let mut groups = self.groups.subscribe();
            let running = timeout(SEARCH, groups.wait_for(|groups| groups.contains_key(&group)));
            if running.await.is_ok() { Ok(()) } else { Err(self.leaderless(group)) }
        }
        .boxed()
    }

    fn catch_up(&self, group: Option<u32>) -> BoxFuture<'_, Result<()>> {
        async move {
            let (mut wanted, mut reports) = (vec![group.unwrap_or(CLUSTER_GROUP)], BTreeMap::new());
            let (deadline, mut failure) = (Instant::now() + PATIENCE, None);
            while let Some(number) = wanted.pop() {
                let caught_up = async {
                    while self.catch_up_with(number, &mut reports).await.is_none() {
                        sleep(RETRY).await;
                    }
                };
                if tokio::time::timeout_at(deadline, caught_up).await.is_err() {
                    failure.get_or_insert_with(|| self.leaderless(number));
                }
                if let Some(own) = self.group(number).filter(|_| group.is_none()) {
                    wanted.extend(own.machine.mark.borrow().groups.iter().map(|found| found.0));
                }
            }
            failure.map_or(Ok(()), Err)
        }
        .boxed()
    }

    fn check_name<'a>(
        &'a self,
        project: &'a str,
        subject: &'a Subject,
        group: u32,
    ) -> BoxFuture<'a, Result<()>> {
        let others =
            self.nodes().into_iter().filter(|&n| n != self.number && self.heard(n).is_some());
        let check = move |node| async move {
            let asked = self.ask(node, Request::IsTaken(project.into(), subject.clone(), group));
            let is_taken = matches!(timeout(PATIENCE, asked).await, Ok(Ok(true)));
            ensure!(
                !is_taken,
                TableExists,
                "node {node} has a table {subject}; drop it there first"
            );
            Ok(())
        };
        join_all(others.map(check)).map(|checked| checked.into_iter().collect()).boxed()
    }

    fn change(&self, change: ClusterChange) -> BoxFuture<'_, Result<()>> {
        async move {
            self.at_leader(Request::Change(change.clone())).await?;
            // A new node may have much to copy.
            let mut led = Instant::now();
            while !self.has_followed(&change) {
                let has_leader =
                    |group: &RaftGroupInfo| group.nodes.iter().any(|n| n.role == Role::Leader);
                match self.describe().into_iter().find(|group| !has_leader(group)) {
                    None => led = Instant::now(),
                    Some(RaftGroupInfo { group, .. }) => ensure!(
                        led.elapsed() < CHANGE,
                        Timeout,
                        "Raft group {group} has no leader; it will follow once it has one"
                    ),
                }
                sleep(RETRY * 10).await;
            }
            Ok(())
        }
        .boxed()
    }

    fn describe(&self) -> Vec<RaftGroupInfo> {
        let nodes: Vec<_> = self.nodes().into_iter().map(|node| (node, self.heard(node))).collect();
        let groups: Vec<_> = self.groups.borrow().values().cloned().collect();
        let describe = |group: &super::group::Group| {
            let copies = nodes.iter().map(|(node, heard)| {
                (*node, heard.as_ref().and_then(|heard| heard.report.groups.get(&group.number)))
            });
            let most =
                copies.clone().filter_map(|(_, copy)| Some(copy?.reached)).max().unwrap_or(0);
            let info = |(node, copy): (_, Option<&super::peers::CopyReport>)| {
                let role = copy.map_or(Role::Unreachable, |copy| copy.role);
                let lag = copy.map(|copy| most - copy.reached);
                Some(NodeInfo { node, address: self.client_address(node)?, role, lag })
            };
            RaftGroupInfo {
                group: group.number,
                node: self.number,
                role: group.role(),
                term: group.look(|metrics| metrics.current_term),
                leader: group.leader().map(node_of),
                nodes: copies.filter_map(info).collect(),
            }
        };
        groups.iter().map(|group| describe(group)).collect()
    }

    fn addresses(&self) -> Vec<Endpoint> {
        let others = self.nodes().into_iter().filter(|&node| node != self.number);
        [self.number].into_iter().chain(others).filter_map(|n| self.client_address(n)).collect()
    }
}
