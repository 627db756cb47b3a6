//! What a group's committer does for consensus, and how it gets its own groups committed.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tabletide_log::{Applied, Commit, Entry, Log, Rows};
use tabletide_model::{Outcome, Result, error};
use tokio::sync::{mpsc, oneshot};

use crate::committer::Committer;

pub(crate) enum Order {
    /// It changes no table, so it may run at any time.
    Store(Box<dyn FnOnce(&mut Committer) + Send>),
    /// It runs only while no rows have been admitted.
    Alone(Box<dyn FnOnce(&mut Committer) + Send>),
    Apply(Applied, oneshot::Sender<Result<()>>),
    /// It leads no more; and whether its last proposal may yet be committed.
    Follow(bool),
}

#[derive(Default)]
pub(crate) struct Replicating {
    /// While it leads. Every earlier entry had been applied when it got this.
    proposals: Option<mpsc::UnboundedSender<Arc<Commit>>>,
    tenures: u64,
    /// Whether a write has failed, so that the log is not as consensus believes.
    pub(super) has_failed: bool,
}

impl Committer {
    pub(super) fn group_log(&mut self) -> &mut Log {
        self.log.as_mut().expect("a group has a log")
    }

    pub(crate) fn check_takes_rows(&mut self) -> Result<()> {
        self.home.check_leads()?;
        // The lead is about to pass to a node that has room.
        let is_passing = self.home.has_heir.load(Ordering::Relaxed);
        self.check_room().map_err(|error| if is_passing { self.home.not_leader() } else { error })
    }

    pub(super) fn check_room(&mut self) -> Result<()> {
        let room = self.group_log().check_room();
        self.home.is_full.store(room.is_err(), Ordering::Relaxed);
        room
    }

    /// After one such write has failed, so do all, until consensus has read the log again.
    pub(super) fn in_step<T>(&mut self, write: impl FnOnce(&mut Log) -> Result<T>) -> Result<T> {
        if self.replicating.has_failed {
            return Err(error!(Io, "an earlier write to the log has failed"));
        }
        write(self.group_log()).inspect_err(|_| self.replicating.has_failed = true)
    }

    /// To be called while no rows have been admitted.
    pub(crate) fn obey(&mut self, order: Order) {
        match order {
            Order::Store(work) | Order::Alone(work) => work(self),
            Order::Apply(applied, reply) => {
                let entries = self.in_step(|log| Ok(log.apply(applied)));
                let _ = reply.send(entries.and_then(|entries| self.apply(&entries)));
            }
            Order::Follow(_) => self.follow(),
        }
    }

    /// Proposes an entry, and obeys orders until it has been committed, or may never be.
    pub(crate) fn replicate(&mut self, rows: Vec<Rows>, notes: Vec<Vec<u8>>) -> Result<()> {
        let (own, home) = (Arc::new(Commit { rows, notes }), self.home.clone());
        let is_own = |entry: &Entry| Arc::ptr_eq(&entry.commit, &own);
        let mut in_doubt = self.replicating.proposals.iter().any(|to| to.send(own.clone()).is_ok());
        while in_doubt {
            let log = self.group_log();
            // Another's entry must find the tables as they were before this one was admitted.
            let suits = |order: &Order| match order {
                Order::Apply(applied, _) => log
                    .unapplied()
                    .take_while(|entry| entry.index < applied.next)
                    .all(|entry| is_own(entry) || entry.commit.is_empty()),
                Order::Alone(_) => false,
                Order::Store(_) | Order::Follow(_) => true,
            };
            match home.queue.next_order_if(suits) {
                Some(Order::Store(work)) => work(self),
                Some(Order::Apply(applied, reply)) => {
                    let has_own = self.in_step(|log| Ok(log.apply(applied).iter().any(is_own)));
                    let _ = reply.send(has_own.clone().map(drop));
                    if has_own == Ok(true) {
                        return Ok(());
                    }
                }
                Some(Order::Follow(may_be_committed)) => {
                    in_doubt = may_be_committed;
                    break;
                }
                Some(Order::Alone(_)) | None => break,
            }
        }
        self.follow();
        let outcome = if in_doubt { Outcome::Unknown } else { Outcome::NotWritten };
        Err(home.not_leader().with_outcome(outcome))
    }

    pub(super) fn lead(&mut self, proposals: mpsc::UnboundedSender<Arc<Commit>>) {
        self.replicating.proposals = Some(proposals);
        self.replicating.tenures += 1;
        let tenure = Some(self.replicating.tenures);
        self.home.standing.send_modify(|standing| standing.tenure = tenure);
        self.shared.groups.assign(&self.shared, &self.home);
    }

    /// Subscribers whose positions are saved go to the next leader.
    pub(super) fn follow(&mut self) {
        if self.replicating.proposals.take().is_some() {
            self.home.standing.send_modify(|standing| standing.tenure = None);
            for table in self.shared.catalog.of(&self.home) {
                table.subscribers.lock().end_saved(&self.home.not_leader());
                table.ring();
            }
        }
    }
}
