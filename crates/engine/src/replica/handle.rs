//! One group's copy, as consensus sees it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tabletide_log::{Applied, Commit, Entry, Store};
use tabletide_model::{Endpoint, Result};
use tokio::sync::{mpsc, oneshot};

use super::Order;
use crate::committer::{Committer, stopping};
use crate::engine::Shared;
use crate::home::Home;

/// This server's copy of a Raft group. Its writes take effect in the order of the calls.
#[derive(Clone)]
pub struct Replica {
    pub(super) shared: Arc<Shared>,
    pub(super) home: Arc<Home>,
    pub(super) store: Arc<Store>,
    pub(super) is_new: bool,
}

type Work = Box<dyn FnOnce(&mut Committer) + Send>;

impl Replica {
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        kind: fn(Work) -> Order,
        work: impl FnOnce(&mut Committer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.home.queue.order(kind(Box::new(|committer| drop(reply.send(work(committer))))));
        answer.await.unwrap_or_else(|_| Err(stopping()))
    }

    /// Whether it had no log before this start.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Whether it is known to have lost rows.
    pub fn is_damaged(&self) -> bool {
        self.store.is_damaged()
    }

    /// Whether its disk had no room for the last rows.
    pub fn is_full(&self) -> bool {
        self.home.is_full.load(Ordering::Relaxed)
    }

    /// Says whether another node could lead instead.
    pub fn set_has_heir(&self, has_heir: bool) {
        self.home.has_heir.store(has_heir, Ordering::Relaxed);
    }

    /// Has it count as damaged after a restart too.
    pub async fn save_damage(&self) -> Result<()> {
        let store = self.store.clone();
        self.ask(Order::Store, move |_| store.put_beside(DAMAGE, &())).await
    }

    /// How far it has been applied, and the entries after that.
    pub async fn read(&self) -> Result<(Applied, Vec<Entry>)> {
        self.ask(Order::Store, |committer| {
            committer.replicating.has_failed = false;
            let log = committer.group_log();
            Ok((log.applied().clone(), log.unapplied().cloned().collect()))
        })
        .await
    }

    /// Adds entries, and calls `done` once they are synced.
    pub fn append(&self, entries: Vec<Entry>, done: impl FnOnce(Result<()>) + Send + 'static) {
        let append = |committer: &mut Committer| {
            let shared = committer.shared.clone();
            if entries.iter().any(|entry| !entry.commit.rows.is_empty()) {
                let _ = committer.check_room();
            }
            done(shared.syncs.time(|| committer.in_step(|log| log.append(entries))));
        };
        self.home.queue.order(Order::Store(Box::new(append)));
    }

    /// Takes back the entries from `index` on.
    pub async fn cut(&self, index: u64) -> Result<()> {
        self.ask(Order::Store, move |committer| committer.in_step(|log| log.cut(index))).await
    }

    /// Lets the entries before `applied` take effect.
    pub async fn apply(&self, applied: Applied) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        self.home.queue.order(Order::Apply(applied, reply));
        answer.await.unwrap_or_else(|_| Err(stopping()))
    }

    /// Replaces its vote, and waits until that is synced.
    pub async fn save_vote(&self, vote: impl Serialize + Send + 'static) -> Result<()> {
        let store = self.store.clone();
        self.ask(Order::Store, move |_| store.put_beside(VOTE, &vote)).await
    }

    /// The vote that was saved, unless that is missing or damaged.
    pub fn vote<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.store.read_beside(VOTE)
    }

    /// Has it take writes, and gives what it proposes, one at a time. To be called once a leader
    /// has applied an entry of its own, and so all before.
    pub fn lead(&self) -> mpsc::UnboundedReceiver<Arc<Commit>> {
        let (proposals, proposed) = mpsc::unbounded_channel();
        self.home.queue.order(Order::Alone(Box::new(|committer| committer.lead(proposals))));
        proposed
    }

    /// Has it take no more. `in_doubt` says whether the last proposal may yet be committed.
    pub fn follow(&self, in_doubt: bool) {
        self.home.queue.order(Order::Follow(in_doubt));
    }

    /// Says which other node leads.
    pub fn set_leader(&self, leader: Option<Endpoint>) {
        self.home.standing.send_if_modified(|standing| {
            std::mem::replace(&mut standing.leader, leader) != standing.leader
        });
    }

    /// Has the subscribers that wait for new rows try another node.
    pub fn send_subscribers_away(&self) {
        for table in self.shared.catalog.of(&self.home) {
            let end = if table.has_ids() { 0 } else { table.offsets().end };
            table.subscribers.lock().end_waiting(end, &self.home.not_leader());
            table.ring();
        }
    }
}

pub(crate) const VOTE: &str = "vote";
pub(super) const DAMAGE: &str = "damage";
