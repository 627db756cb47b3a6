//! Looks after a cluster.

use tabletide_model::{ClusterChange, NodeId, Result};
use tabletide_wire::Call;

use crate::Client;

impl Client {
    /// Makes a running node a member, and waits until it has a copy of every group and a vote.
    pub fn add_node(&self, node: NodeId, address: &str) -> Result<()> {
        self.call(Call::ChangeCluster(ClusterChange::Add(node, address.parse()?))).map(drop)
    }

    /// Takes a node out of every group, whether it is running or not.
    pub fn remove_node(&self, node: NodeId) -> Result<()> {
        self.call(Call::ChangeCluster(ClusterChange::Remove(node))).map(drop)
    }

    /// Fails unless the table is in this Raft group, and the client's own server leads that. The
    /// error then names the leader.
    pub fn check_leader(&self, table: &str, raft_group: u32) -> Result<()> {
        self.table(table)?;
        self.call_at(None, Call::CheckLeads(table.parse()?, raft_group)).map(drop)
    }
}
