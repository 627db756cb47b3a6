//! Answers another node.

use std::sync::Arc;

use openraft::raft::{AppendEntriesRequest, SnapshotResponse, StreamAppendResult};
use serde::Serialize;
use tabletide_log::Applied;
use tabletide_model::{Result, ensure, error};

use super::Node;
use super::channel::{Call, Channel, Envelope, Piece, Request};
use super::group::Group;
use super::machine::{Arrived, Snapshot};
use super::types::{Mark, Types, Vote, decode, passing};
use crate::frames::{Link, Stream};

impl Node {
    /// Serves a connection whose first message had these bytes, until it ends.
    pub async fn accept(self: Arc<Self>, link: Link<impl Stream>, first: Vec<u8>) {
        let (mut channel, mut next) = (Channel::new(link), decode(&first));
        let error = loop {
            let answered = async { self.answer(&mut channel, next?).await };
            if let Err(error) = answered.await.and(channel.flush().await) {
                break error;
            }
            next = channel.next_request().await;
        };
        channel.refuse(error).await;
    }

    /// An error ends the connection, since more of the request may follow.
    async fn answer(&self, channel: &mut Channel<impl Stream>, envelope: Envelope) -> Result<()> {
        let (Envelope { cluster, to, request }, own) = (envelope, self.number);
        ensure!(to == own, Invalid, "that address is node {own}'s, not node {to}'s");
        let same = cluster.zip(self.cluster()).is_none_or(|(theirs, ours)| theirs == ours);
        ensure!(same, Invalid, "node {own} there is in another cluster");
        match request {
            Request::Report => reply(channel, self.report()),
            Request::IsTaken(project, subject, group) => {
                reply(channel, self.replicas.is_taken(&project, &subject, group));
            }
            Request::Found(group) => channel.push(&self.found_here(group).await),
            Request::Change(change) => channel.push(&self.change_here(change).await),
            Request::Raft(number, copy, call) => {
                let group = self.group(number).filter(|group| group.id == copy);
                let group = group.ok_or_else(|| error!(Unavailable, "that copy is not running"))?;
                group.answer(channel, call).await?;
            }
        }
        Ok(())
    }
}

fn reply(channel: &mut Channel<impl Stream>, answer: impl Serialize) {
    channel.push(&Result::<_>::Ok(answer));
}

impl Group {
    async fn answer(&self, channel: &mut Channel<impl Stream>, call: Call) -> Result<()> {
        let raft = &self.raft;
        match call {
            Call::Append { vote, previous: prev_log_id, commit: leader_commit, entries: count } => {
                let mut entries = Vec::new();
                for _ in 0..count {
                    entries.push(channel.receive_entry().await?);
                }
                let request = AppendEntriesRequest { vote, prev_log_id, entries, leader_commit };
                let appended = raft.append_entries(request).await.map_err(passing)?;
                reply(channel, appended.map_err(Into::into) as StreamAppendResult<Types>);
            }
            Call::Vote(request) => reply(channel, raft.vote(request).await.map_err(passing)?),
            Call::PreVote(request) => {
                reply(channel, raft.pre_vote(request).await.map_err(passing)?)
            }
            Call::TransferLeader(request) => {
                reply(channel, raft.handle_transfer_leader(request).await.map_err(passing)?);
            }
            Call::Image(vote, applied) => {
                let installed = self.take_image(channel, vote, &applied).await?;
                reply(channel, installed);
            }
        }
        Ok(())
    }

    async fn take_image(
        &self,
        channel: &mut Channel<impl Stream>,
        vote: Vote,
        applied: &Applied,
    ) -> Result<SnapshotResponse<Types>> {
        let (mark, mut contents) = (Mark::of(applied)?, Vec::new());
        let (transfer, ends) = self.replica.expect().await?;
        reply(channel, ends);
        channel.flush().await?;
        loop {
            match channel.receive().await? {
                Piece::Rows(count) => transfer.receive(channel.receive_rows(count).await?).await?,
                Piece::Contents(piece) => contents.extend(piece),
                Piece::End => break,
            }
        }
        transfer.seal().await?;
        let (meta, snapshot) = (mark.meta(), Some(Arrived { mark, transfer, contents }));
        self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.map_err(passing)
    }
}
