//! What a running copy looks after: who is named as leader, memory, damage, and where it leads.

use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use openraft::{LogIdOptionExt, ServerState};
use tabletide_model::{CLUSTER_GROUP, Role};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::Node;
use super::group::{Group, Stop};
use super::types::{CopyId, node_of, passing};

pub(super) const TICK: Duration = Duration::from_millis(100);
/// Applied entries that stay in memory: always, and for a follower that is behind.
const KEPT_BYTES: usize = 4 << 20;
const MOST_KEPT_BYTES: usize = 128 << 20;
/// How long subscribers wait at a node that has no leader, before they try another.
const LEADERLESS: Duration = Duration::from_secs(3);
/// How long a node has been back before a group's lead returns to it.
const SETTLED: Duration = Duration::from_secs(10);

impl Group {
    pub(super) async fn keep_up(&self, node: &Node) -> Stop {
        // Apart, since a change of members may wait for a long time.
        tokio::select! {
            stop = self.watch(node) => stop,
            never = self.keep_members(node) => never,
        }
    }

    async fn watch(&self, node: &Node) -> Stop {
        let (mut changes, mut led, mut moved) =
            (self.raft.server_metrics(), Instant::now(), Instant::now());
        let (mut is_cleared, mut is_damage_saved) = (false, false);
        loop {
            if let Err(fatal) = self.look(|metrics| metrics.running_state.clone()) {
                return Stop::Failed(passing(fatal));
            }
            let leader = self.leader();
            let other = leader.filter(|&id| id != self.id);
            self.replica.set_leader(other.and_then(|id| node.client_address(node_of(id))));
            if leader.is_some() {
                led = Instant::now();
            } else if led.elapsed() >= LEADERLESS {
                self.replica.send_subscribers_away();
                led = Instant::now();
            }
            let role = self.role();
            if role == Role::Damaged {
                if !self.machine.mark.borrow().membership.voter_ids().any(|id| id == self.id) {
                    return Stop::Replace;
                }
                is_damage_saved = is_damage_saved || self.replica.save_damage().await.is_ok();
            }
            if matches!(role, Role::Leader | Role::Follower) && leader.is_some() && !is_cleared {
                let (replicas, number) = (node.replicas.clone(), self.number);
                is_cleared = spawn_blocking(move || replicas.clear_discarded(number)).await.is_ok();
            }
            let is_unfit = role == Role::Damaged || node.is_stopping();
            self.raft.runtime_config().elect(!is_unfit);
            // A full node may still be elected: if all are, one must lead for a trim to commit.
            let is_unfit = is_unfit || self.replica.is_full();
            self.replica.set_has_heir(self.heir(node, true).is_some());
            if let Some(heir) =
                self.heir(node, is_unfit).filter(|_| is_unfit || moved.elapsed() >= SETTLED)
            {
                let _ = self.raft.trigger().transfer_leader(heir).await;
                moved = Instant::now();
            }
            self.purge(node).await;
            if let Ok(Err(_)) = timeout(TICK, changes.changed()).await {
                sleep(TICK).await;
            }
        }
    }

    /// The other voters that answer, are sound and have room.
    fn fit_voters(&self, node: &Node) -> Vec<CopyId> {
        let fit = |id: CopyId| {
            let copy = node.heard(node_of(id))?.report.groups.remove(&self.number)?;
            let is_fit = copy.id == id && matches!(copy.role, Role::Leader | Role::Follower);
            (is_fit && !copy.is_full).then_some(id)
        };
        self.voters().into_iter().filter(|&id| id != self.id).filter_map(fit).collect()
    }

    /// Whether it leads, and another voter could. Reports lag, so only one that rules a node out counts.
    pub(super) fn may_hand_over(&self, node: &Node) -> bool {
        let may_lead = |id: CopyId| {
            node.heard(node_of(id)).is_some_and(|heard| {
                heard.report.groups.get(&self.number).is_none_or(|copy| {
                    !copy.is_full && !matches!(copy.role, Role::Unreachable | Role::Damaged)
                })
            })
        };
        self.look(|metrics| metrics.state) == ServerState::Leader
            && self.voters().into_iter().filter(|&id| id != self.id).any(may_lead)
    }

    /// How many entries a follower is known to have, if this copy leads.
    pub(super) fn matched(&self, id: CopyId) -> Option<u64> {
        self.look(|metrics| metrics.replication.as_ref()?.get(&id).map(|last| last.next_index()))
    }

    /// Who should lead instead. Groups take the nodes in turn, in the order in which they began.
    pub(super) fn heir(&self, node: &Node, is_unfit: bool) -> Option<CopyId> {
        if self.look(|metrics| metrics.state) != ServerState::Leader {
            return None;
        }
        let mut fit = self.fit_voters(node).into_iter();
        if is_unfit {
            return fit.max_by_key(|&id| self.matched(id));
        }
        let due = node
            .due_leader(self.number, &self.voters())
            .filter(|_| self.number != CLUSTER_GROUP)?;
        let is_settled = node.heard(node_of(due))?.since.elapsed() >= SETTLED;
        fit.find(|&id| id == due && is_settled && self.is_level(id))
    }

    async fn purge(&self, node: &Node) {
        let Some(wanted) = self.log.overflow(KEPT_BYTES) else { return };
        let members: Vec<_> =
            self.look(|m| m.membership_config.nodes().map(|(&id, _)| id).collect());
        let there = members.into_iter().filter(|&id| node.heard(node_of(id)).is_some());
        let needed = there.filter_map(|id| self.matched(id)).min().unwrap_or(u64::MAX);
        let last = Some(wanted).min(needed.checked_sub(1)).max(self.log.overflow(MOST_KEPT_BYTES));
        if let Some(last) = last {
            // It purges only as far as the last snapshot, which the next turn will find moved.
            let trigger = self.raft.trigger();
            let _ = (trigger.snapshot().await, trigger.purge_log(last).await);
        }
    }
}
