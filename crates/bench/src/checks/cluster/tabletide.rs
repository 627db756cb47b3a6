//! Three nodes, with the table in one Raft group.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tabletide_client::Role;

use super::{NODES, eventually, node_folder};
use crate::contestants::Tabletide;
use crate::contestants::tabletide::{TABLE, definition, values};
use crate::process::free_address;
use crate::rows::pool;
use crate::workload::Workload;

pub(super) struct Cluster {
    /// The leader is first.
    pub(super) nodes: Vec<Tabletide>,
}

impl Cluster {
    pub(super) fn start(program: &Path, dir: &Path, workload: &Workload) -> Result<Self> {
        let addresses = (0..NODES).map(|_| free_address()).collect::<Result<Vec<_>>>()?;
        let peers: Vec<_> =
            (1..).zip(&addresses).map(|(node, at)| format!("{node}={at}")).collect();
        let start = |(node, &address): (usize, _)| {
            let options = ["--node", &node.to_string(), "--peers", &peers.join(",")];
            Tabletide::serve_at(address, Command::new(program), &options, &node_folder(dir, node)?)
        };
        let mut nodes = (1..).zip(&addresses).map(start).collect::<Result<Vec<_>>>()?;
        nodes[0].client.create_table(TABLE, definition(workload)?.raft_group(2))?;
        let leader = eventually(|| {
            let group = nodes[0].client.status()?.raft.pop().context("no group")?;
            let is_whole =
                group.nodes.iter().all(|n| matches!(n.role, Role::Leader | Role::Follower));
            ensure!(is_whole, "not every node has a copy");
            group.leader.context("no leader")
        })?;
        nodes.swap(0, usize::from(leader) - 1);
        Ok(Self { nodes })
    }

    /// It grows with each election in any group.
    pub(super) fn terms(&self) -> Result<u64> {
        Ok(self.nodes[0].client.status()?.raft.iter().map(|group| group.term).sum())
    }

    /// From killing the leader to the next acknowledgement, for a client that knew only the leader.
    pub(super) fn fail_over(mut self) -> Result<Duration> {
        let (client, row) = (self.nodes[0].client.clone(), values(&pool()[0]));
        client.publish_row(TABLE, &row)?;
        let began = Instant::now();
        drop(self.nodes.remove(0));
        client.publish_row(TABLE, &row)?;
        Ok(began.elapsed())
    }
}
