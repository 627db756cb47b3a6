//! The Raft groups of a cluster, as users see them.

use serde::{Deserialize, Serialize};

use crate::Endpoint;

/// A server's number in its cluster, from 1.
pub type NodeId = u16;

/// The group that holds the cluster's own list of nodes and groups. Tables go in those above it.
pub const CLUSTER_GROUP: u32 = 1;

/// What a node is to a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It takes the writes.
    Leader,
    /// It has a copy and a vote.
    Follower,
    /// It is getting its copy, and has no vote yet.
    Learner,
    /// Its copy is damaged, and will be replaced once that is safe.
    Damaged,
    /// It does not answer.
    Unreachable,
}

impl Role {
    /// The name that users see.
    pub fn name(self) -> &'static str {
        ["leader", "follower", "learner", "damaged", "unreachable"][self as usize]
    }
}

/// A Raft group, as one node sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RaftGroupInfo {
    /// Its number.
    pub group: u32,
    /// The node that was asked.
    pub node: NodeId,
    /// That node's role.
    pub role: Role,
    /// It grows with each election.
    pub term: u64,
    /// The node that leads, if any does.
    pub leader: Option<NodeId>,
    /// Every node of the cluster, in order.
    pub nodes: Vec<NodeInfo>,
}

/// One node's part in a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeInfo {
    /// Its number.
    pub node: NodeId,
    /// Where clients reach it.
    pub address: Endpoint,
    /// What it is to the group.
    pub role: Role,
    /// By how many commits it was behind the most advanced node, when it last answered.
    pub lag: Option<u64>,
}

/// A change to a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClusterChange {
    /// Makes a running node a member.
    Add(NodeId, Endpoint),
    /// Takes a node out, whether it is running or not.
    Remove(NodeId),
}
