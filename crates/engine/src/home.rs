//! Where a table's rows and notes are committed: the server's own log, or a Raft group's.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tabletide_log::Store;
use tabletide_model::{Endpoint, Error, Outcome, Result, ensure, error};
use tokio::sync::watch;

use crate::queue::Queue;
use crate::table::Table;

/// How long a caller waits for an election, before it is told that there is no leader.
const ELECTION: Duration = Duration::from_secs(1);

pub(crate) struct Home {
    /// `None` for the server's own.
    pub(crate) group: Option<u32>,
    /// Set once recovery is done, if there is a disk.
    pub(crate) store: OnceLock<Arc<Store>>,
    pub(crate) queue: Queue,
    pub(crate) standing: watch::Sender<Standing>,
    /// Whether its disk had no room for the last rows, and whether another node could lead instead.
    pub(crate) is_full: AtomicBool,
    pub(crate) has_heir: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Standing {
    /// While this server takes the writes, a number that tells this time from any other.
    pub(crate) tenure: Option<u64>,
    /// The other node that takes them.
    pub(crate) leader: Option<Endpoint>,
}

impl Home {
    pub(crate) fn new(group: Option<u32>) -> Arc<Self> {
        let standing = Standing { tenure: group.is_none().then_some(0), leader: None };
        let standing = watch::Sender::new(standing);
        let (store, queue, is_full, has_heir) = Default::default();
        Arc::new(Self { group, store, queue, standing, is_full, has_heir })
    }

    pub(crate) fn store(&self) -> Option<&Arc<Store>> {
        self.store.get()
    }

    pub(crate) fn tenure(&self) -> Option<u64> {
        self.standing.borrow().tenure
    }

    /// Whether some node is known to take the writes.
    pub(crate) fn is_led(&self) -> bool {
        self.standing.borrow().is_led()
    }

    pub(crate) fn check_leads(&self) -> Result<()> {
        self.tenure().map(drop).ok_or_else(|| self.not_leader())
    }

    /// As [`check_leads`](Self::check_leads), but waits a moment if nobody does.
    pub(crate) async fn lead(&self) -> Result<()> {
        if !self.is_led() {
            let mut standing = self.standing.subscribe();
            let _ = tokio::time::timeout(ELECTION, standing.wait_for(Standing::is_led)).await;
        }
        self.check_leads()
    }

    pub(crate) fn not_leader(&self) -> Error {
        let (group, leader) = (self.group.unwrap_or(0), self.standing.borrow().leader.clone());
        let error = match &leader {
            Some(leader) => error!(NotLeader, "the leader of Raft group {group} is {leader}"),
            None => error!(
                NotLeader,
                "Raft group {group} has no leader that this server can reach, so its tables can \
                 only be read; it needs --node, and most nodes must be up"
            ),
        };
        error.with_leader(leader).with_outcome(Outcome::NotWritten)
    }

    /// Notes that a replica has lost rows, so that it will be copied again from the others.
    pub(crate) fn note_damage(&self) {
        self.store().filter(|_| self.group.is_some()).inspect(|store| store.note_damage());
    }
}

impl Standing {
    fn is_led(&self) -> bool {
        self.tenure.is_some() || self.leader.is_some()
    }
}

/// Logs some tables' saved positions, and waits for that.
pub(crate) async fn save_positions(tables: Vec<Arc<Table>>) -> Result<()> {
    let mut by_home = BTreeMap::<_, Vec<_>>::new();
    tables.into_iter().for_each(|table| by_home.entry(table.home.group).or_default().push(table));
    for tables in by_home.into_values() {
        let home = tables[0].home.clone();
        home.queue.run(move |committer| committer.commit_with_positions(&tables)).await?;
    }
    Ok(())
}

/// One node must save all the positions of one request.
pub(crate) fn one_home<'a>(
    tables: impl Iterator<Item = &'a Arc<Table>>,
) -> Result<Option<&'a Home>> {
    let mut homes = tables.map(|table| &*table.home);
    let first = homes.next();
    ensure!(
        homes.all(|home| first.is_some_and(|first| first.group == home.group)),
        Invalid,
        "with an action or a group, all tables must be in one Raft group or in none; name each \
         group's tables apart"
    );
    Ok(first)
}
