//! While a copy leads, gives Raft what the engine proposes.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::TryStreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::raft::WriteOption;
use openraft::{Instant, ServerState};
use tabletide_log::Commit;
use tokio::time::{sleep, timeout};

use super::group::Group;
use super::types::{Change, Vote};

/// A leader that has not heard from a majority for this long gives up what it has proposed, so that
/// its clients look for another.
const QUORUM_SILENCE: Duration = Duration::from_millis(1500);
const LOOK: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(5);

impl Group {
    pub(super) async fn steward<Never>(&self) -> Never {
        loop {
            let vote = self.until(|| self.leading_vote()).await;
            let mut deposed =
                pin!(self.until(|| (self.leading_vote() != Some(vote)).then_some(())));
            let mut in_doubt = false;
            tokio::select! {
                () = self.lead(vote, &mut in_doubt) => {}
                () = &mut deposed => {}
            }
            self.takes_writes.store(false, Ordering::SeqCst);
            self.replica.follow(in_doubt);
            sleep(RETRY).await;
        }
    }

    /// Returns when a proposal fails.
    async fn lead(&self, vote: Vote, in_doubt: &mut bool) {
        // Once this is applied so is all before it, even what an earlier turn gave up on.
        if !self.write(vote, Arc::default(), &mut false).await {
            return;
        }
        let mut proposals = self.replica.lead();
        self.takes_writes.store(true, Ordering::SeqCst);
        tracing::info!("leading Raft group {} in term {}", self.number, vote.leader_id.term);
        while let Some(commit) = proposals.recv().await {
            if !self.write(vote, commit, in_doubt).await {
                return;
            }
        }
    }

    /// Returns whether it has been applied. It is appended only under `vote`, so it can follow no
    /// entry that the engine had not seen when it gave out the offsets.
    async fn write(&self, vote: Vote, commit: Arc<Commit>, in_doubt: &mut bool) -> bool {
        loop {
            *in_doubt = true;
            let (change, option) =
                (Change::Commit(commit.clone()), WriteOption::expect_leader(vote.leader_id));
            let written =
                async { self.raft.client_write_many([change], option).await?.try_next().await };
            let reason = match written.await {
                Ok(Some(Ok(_))) => {
                    *in_doubt = false;
                    return true;
                }
                Ok(Some(Err(ClientWriteError::ForwardToLeader(refusal)))) => refusal.reason,
                _ => return false,
            };
            *in_doubt = reason == ForwardReason::NotLeader;
            if reason != ForwardReason::LeaseExpired {
                return false;
            }
            // The followers may only be slow.
            sleep(RETRY).await;
        }
    }

    /// The vote under which it leads, if it is fit to.
    fn leading_vote(&self) -> Option<Vote> {
        self.look(|metrics| {
            // A lone voter sends no heartbeats, so nothing is acknowledged while it is idle.
            let is_alone = metrics.membership_config.voter_ids().eq([self.id]);
            let has_quorum = is_alone
                || metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < QUORUM_SILENCE);
            let leads = metrics.state == ServerState::Leader && has_quorum;
            (leads && !self.replica.is_damaged()).then_some(metrics.vote)
        })
    }

    async fn until<T>(&self, look: impl Fn() -> Option<T>) -> T {
        let mut changes = self.raft.server_metrics();
        loop {
            if let Some(found) = look() {
                return found;
            }
            // A new leader hears from its majority a moment after the last change.
            let is_elected = self.raft.is_leader() && !self.takes_writes();
            let changed = timeout(if is_elected { RETRY } else { LOOK }, changes.changed()).await;
            if matches!(changed, Ok(Err(_))) {
                sleep(LOOK).await;
            }
        }
    }
}
