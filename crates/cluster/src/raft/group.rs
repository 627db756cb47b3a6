//! Runs this node's copy of one group, and starts it again whenever it stops.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Instant, RaftMetrics, SnapshotPolicy};
use tabletide_engine::Replica;
use tabletide_model::{CLUSTER_GROUP, Result, Role, error};
use tokio::task::spawn_blocking;

use super::Node;
use super::log_store::LogStore;
use super::machine::Machine;
use super::network::Network;
use super::types::{CopyId, Raft, Types, passing};

/// A follower stands for election once it has heard nothing for the longer time and then for one
/// between the two: 450 to 600 ms in all.
const HEARTBEAT_MS: u64 = 50;
const ELECTION_MS: (u64, u64) = (150, 300);
/// A leader that has not been heard from for this long is no longer named to clients.
const LEADER_SILENCE: Duration = Duration::from_millis(2 * ELECTION_MS.1);
const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Group {
    pub(super) number: u32,
    pub(super) id: CopyId,
    pub(super) raft: Raft,
    pub(super) replica: Replica,
    pub(super) log: LogStore,
    pub(super) machine: Machine,
    /// Whether it leads, and has applied all that earlier leaders committed.
    pub(super) takes_writes: AtomicBool,
}

/// Why a copy has stopped.
pub(super) enum Stop {
    Failed(tabletide_model::Error),
    /// It is damaged, and the leader has taken its vote away.
    Replace,
}

pub(super) async fn run(node: Arc<Node>, number: u32) {
    let (mut copy, mut last_failure) = (None, None);
    loop {
        match run_once(&node, number, &mut copy).await.unwrap_or_else(Stop::Failed) {
            Stop::Failed(error) => {
                if last_failure.as_ref() != Some(&error) {
                    tracing::error!("Raft group {number} has stopped here: {}", error.message());
                }
                last_failure = Some(error);
                tokio::time::sleep(RESTART_PAUSE).await;
            }
            Stop::Replace => {
                tracing::warn!("Raft group {number} is damaged here; copying it from the others");
                let replicas = node.replicas.clone();
                (_, copy) = (spawn_blocking(move || replicas.discard(number)).await, None);
            }
        }
    }
}

async fn run_once(
    node: &Arc<Node>,
    number: u32,
    copy: &mut Option<(Replica, CopyId)>,
) -> Result<Stop> {
    let (replica, id) = match copy {
        Some(copy) => copy.clone(),
        None => {
            let can_begin = |groups: &BTreeMap<_, _>| {
                number == CLUSTER_GROUP || groups.contains_key(&CLUSTER_GROUP)
            };
            let _ = node.groups.subscribe().wait_for(can_begin).await;
            let (node, first) = (node.clone(), node.group(CLUSTER_GROUP).map(|own| own.id));
            let adopted =
                spawn_blocking(move || node.record.lock().adopt(&node.replicas, number, first));
            copy.insert(adopted.await.map_err(passing)??).clone()
        }
    };
    let group = Arc::new(Group::start(node, number, replica, id).await?);
    node.groups.send_modify(|groups| _ = groups.insert(number, group.clone()));
    let stop = tokio::select! {
        never = group.steward() => never,
        stop = group.keep_up(node) => stop,
    };
    node.groups.send_modify(|groups| _ = groups.remove(&number));
    group.replica.follow(true);
    group.replica.set_leader(None);
    group.replica.send_subscribers_away();
    let _ = group.raft.shutdown().await;
    Ok(stop)
}

impl Group {
    async fn start(node: &Arc<Node>, number: u32, replica: Replica, id: CopyId) -> Result<Self> {
        let Some(ballot) = replica.vote()? else {
            // Not even its own id may vote again.
            return Err(error!(Damaged, "its vote has been lost; restart the node"));
        };
        let (log, mark) = LogStore::open(replica.clone(), ballot).await?;
        let machine = Machine::new(replica.clone(), mark);
        let config = Config {
            heartbeat_interval: HEARTBEAT_MS,
            election_timeout_min: ELECTION_MS.0,
            election_timeout_max: ELECTION_MS.1,
            enable_elect: !replica.is_damaged(),
            enable_pre_vote: Some(true),
            enable_leader_restore: Some(false),
            // Followers are sent an entry while the leader syncs it.
            broadcast_submitted_on_append: Some(true),
            // `upkeep` purges by bytes.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            install_snapshot_timeout: u32::MAX.into(),
            backoff: Some(format!("{HEARTBEAT_MS}ms")),
            // A folder that was put back from an older copy must not stop the leader.
            allow_log_reversion: Some(true),
            ..Config::default()
        };
        let config = Arc::new(config.validate().map_err(passing)?);
        let network =
            Network { node: Arc::downgrade(node), group: number, replica: replica.clone() };
        let raft =
            Raft::new(id, config, network, log.clone(), machine.clone()).await.map_err(passing)?;
        Ok(Self { number, id, raft, replica, log, machine, takes_writes: false.into() })
    }

    pub(super) fn look<T>(&self, look: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        look(&self.raft.metrics().borrow_watched())
    }

    /// Those that it has, or is changing to.
    pub(super) fn voters(&self) -> BTreeSet<CopyId> {
        let last = |metrics: &RaftMetrics<Types>| {
            metrics.membership_config.membership().get_joint_config().last().cloned()
        };
        self.look(last).unwrap_or_default()
    }

    pub(super) fn takes_writes(&self) -> bool {
        self.takes_writes.load(Ordering::SeqCst)
    }

    /// The copy that leads, if it is this one or has just been heard from.
    pub(super) fn leader(&self) -> Option<CopyId> {
        self.look(|metrics| {
            let is_heard =
                metrics.last_leader_contact.is_some_and(|at| at.elapsed() < LEADER_SILENCE);
            let is_there =
                |&id: &CopyId| if id == self.id { self.takes_writes() } else { is_heard };
            metrics.current_leader.filter(is_there)
        })
    }

    pub(super) fn role(&self) -> Role {
        match () {
            () if self.replica.is_damaged() => Role::Damaged,
            () if self.takes_writes() => Role::Leader,
            () if self.voters().contains(&self.id) => Role::Follower,
            () => Role::Learner,
        }
    }
}
