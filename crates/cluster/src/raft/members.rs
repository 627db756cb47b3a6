//! Gives a group its first voters, and keeps them in step with the cluster's nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use openraft::ChangeMembers;
use tabletide_model::{CLUSTER_GROUP, NodeId, Result, Role};
use tokio::time::sleep;

use super::Node;
use super::group::Group;
use super::types::{CopyId, node_of, passing};
use super::upkeep::TICK;

/// How long the others leave the first election to the node whose turn it is.
const HEAD_START: Duration = Duration::from_secs(1);
/// A copy that lacks no more entries than this has caught up.
const LEVEL_ENTRIES: u64 = 16;

impl Group {
    pub(super) async fn keep_members<Never>(&self, node: &Node) -> Never {
        let began = Instant::now();
        loop {
            if let Some(voters) =
                self.first_voters(node, began).filter(|_| self.voters().is_empty())
            {
                // It is refused if another copy has begun, which does as well.
                let _ = self
                    .raft
                    .initialize(BTreeMap::from_iter(voters.into_iter().map(|id| (id, None))))
                    .await;
            }
            if let Some(nodes) = node.wanted_nodes(self.number).filter(|_| self.takes_writes()) {
                let _ = self.step_towards(node, &nodes).await;
            }
            sleep(if self.voters().is_empty() { TICK / 10 } else { TICK }).await;
        }
    }

    /// The voters to begin with, if it is for this copy to begin.
    fn first_voters(&self, node: &Node, began: Instant) -> Option<BTreeSet<CopyId>> {
        if self.number == CLUSTER_GROUP {
            return node.founders(self.id);
        }
        let own = node.group(CLUSTER_GROUP)?;
        let (_, voters) =
            own.machine.mark.borrow().groups.iter().find(|g| g.0 == self.number)?.clone();
        let is_due = node.due_leader(self.number, &voters) == Some(self.id);
        (voters.contains(&self.id) && (is_due || began.elapsed() >= HEAD_START)).then_some(voters)
    }

    pub(super) fn is_level(&self, id: CopyId) -> bool {
        let is_near = |matched| matched > 0 && matched + LEVEL_ENTRIES >= self.machine.reached();
        self.matched(id).is_some_and(is_near)
    }

    /// One step towards having, as voters, the copy that each of `nodes` has now.
    async fn step_towards(&self, node: &Node, nodes: &BTreeSet<NodeId>) -> Result<()> {
        let membership = self.look(|metrics| metrics.membership_config.membership().clone());
        let copy_at = |&number: &NodeId| node.heard(number)?.report.groups.remove(&self.number);
        let (damaged, copies): (Vec<_>, _) =
            nodes.iter().filter_map(copy_at).partition(|copy| copy.role == Role::Damaged);
        let [damaged, copies] =
            [damaged, copies].map(|all| Vec::from_iter(all.iter().map(|c| c.id)));
        let mut voters = self.voters();
        voters.retain(|&id| nodes.contains(&node_of(id)));
        for &id in &copies {
            if membership.get_node(&id).is_none() {
                let address =
                    node.added_address(node_of(id)).filter(|_| self.number == CLUSTER_GROUP);
                return self.raft.add_learner(id, address, false).await.map(drop).map_err(passing);
            }
            if !voters.contains(&id) && self.is_level(id) {
                voters.retain(|&old| node_of(old) != node_of(id));
                voters.insert(id);
            }
        }
        // A damaged copy is given up only once it has no vote, and only one at a time loses it.
        let is_full = voters.len() == nodes.len() && voters == self.voters();
        let demoted = damaged.iter().find(|id| is_full && voters.remove(id));
        let there = voters.iter().filter(|id| copies.contains(id) || damaged.contains(id)).count();
        if there <= voters.len() / 2 {
            // Such a change could never be committed, nor taken back.
            voters = self.voters();
        }
        let is_stale = |&id: &CopyId| {
            let is_replaced = copies.iter().any(|&new| new != id && node_of(new) == node_of(id));
            is_replaced || !nodes.contains(&node_of(id))
        };
        let stale: BTreeSet<_> = membership.non_write_voter_ids().filter(is_stale).collect();
        let change = match () {
            () if membership.get_joint_config()[..] != [voters.clone()] => {
                let nodes: Vec<_> = voters.iter().map(|&id| node_of(id)).collect();
                tracing::info!(
                    "Raft group {} is changing its voters to nodes {nodes:?}",
                    self.number
                );
                ChangeMembers::ReplaceAllVoters(voters)
            }
            () if !stale.is_empty() => ChangeMembers::RemoveNodes(stale),
            () => return Ok(()),
        };
        self.raft.change_membership(change, demoted.is_some()).await.map(drop).map_err(passing)
    }
}
