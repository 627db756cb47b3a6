//! Raft's state machine: the group's tables, which the engine keeps, and its [`Mark`].

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, StoredMembership};
use parking_lot::Mutex;
use tabletide_engine::{Replica, Transfer};
use tokio::sync::watch;

use super::types::{Change, Entry, LogId, Mark, Types, to_io};

/// One that is built here is only a point up to which the log may be purged. Whoever sends it takes
/// a fresh image, so only one that has arrived has anything in it.
pub(super) type Snapshot = SnapshotOf<Types, Option<Arrived>>;

pub(super) struct Arrived {
    pub(super) mark: Mark,
    pub(super) transfer: Transfer,
    pub(super) contents: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Machine {
    replica: Replica,
    /// It moves once the tables have.
    pub(super) mark: watch::Sender<Mark>,
    /// How many entries may have been acknowledged. It moves before the tables do.
    reached: Arc<AtomicU64>,
    snapshot: Arc<Mutex<Option<SnapshotMetaOf<Types>>>>,
}

impl Mark {
    fn take(&mut self, entry: &Entry) {
        self.last = Some(entry.log_id);
        match &entry.payload {
            EntryPayload::Membership(membership) => {
                self.cluster.get_or_insert(membership.voter_ids().fold(0, |all, id| all ^ id));
                self.membership = StoredMembership::new(self.last, membership.clone());
            }
            EntryPayload::Normal(Change::Found(group))
                if self.groups.iter().all(|(other, _)| other != group) =>
            {
                let voters = self.membership.membership().get_joint_config().last();
                self.groups.push((*group, voters.cloned().unwrap_or_default()));
            }
            _ => {}
        }
    }
}

impl Machine {
    pub(super) fn new(replica: Replica, mark: Mark) -> Self {
        let reached = Arc::new(mark.last.next_index().into());
        Self { replica, mark: watch::Sender::new(mark), reached, snapshot: Arc::default() }
    }

    pub(super) fn reached(&self) -> u64 {
        self.reached.load(Ordering::SeqCst)
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Option<Arrived>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let mut current = self.snapshot.lock();
        Ok(Snapshot { meta: current.insert(self.mark.borrow().meta()).clone(), snapshot: None })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Option<Arrived>;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let mark = self.mark.borrow();
        Ok((mark.last, mark.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut mark, mut responders) = (self.mark.borrow().clone(), Vec::new());
        while let Some((entry, responder)) = entries.try_next().await? {
            mark.take(&entry);
            responders.extend(responder);
        }
        self.reached.store(mark.last.next_index(), Ordering::SeqCst);
        self.replica.apply(mark.applied()).await.map_err(to_io)?;
        self.mark.send_replace(mark);
        responders.into_iter().for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        arrived: Option<Arrived>,
    ) -> io::Result<()> {
        let rest = arrived.as_ref().map(|arrived| arrived.mark.clone()).unwrap_or_default();
        let mark =
            Mark { last: meta.last_log_id, membership: meta.last_membership.clone(), ..rest };
        let image = arrived.as_ref().map(|arrived| (&arrived.transfer, &arrived.contents[..]));
        self.replica.install(mark.applied(), image).await.map_err(to_io)?;
        self.reached.store(mark.last.next_index(), Ordering::SeqCst);
        self.mark.send_replace(mark);
        *self.snapshot.lock() = Some(meta.clone());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.snapshot.lock().clone().map(|meta| Snapshot { meta, snapshot: None }))
    }
}
