//! Carries one copy's calls to another.

use std::sync::Weak;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tabletide_engine::Replica;
use tabletide_model::{Endpoint, Error, Result};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Node;
use super::channel::{Call, Channel, Piece, Request, SILENCE};
use super::machine::{Arrived, Snapshot};
use super::types::{CopyId, Entry, Types, Vote, commit_of, node_of};
use crate::Socket;
use crate::frames::lost;

/// How long a call may take, and how much more for each byte. The log is not purged meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);
const BYTE_PATIENCE: Duration = Duration::from_nanos(250);
/// A connection is made anew after so many calls, which lets go of dropped tables' dictionaries.
const CALLS: u32 = 1 << 16;
const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(super) struct Network {
    pub(super) node: Weak<Node>,
    pub(super) group: u32,
    pub(super) replica: Replica,
}

pub(super) struct Caller {
    network: Network,
    target: CopyId,
    /// It is taken out for each call, so one that is cancelled leaves nothing half said.
    channel: Option<Channel<Socket>>,
    calls: u32,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Caller;

    async fn new_client(&mut self, target: CopyId, _: &Option<Endpoint>) -> Caller {
        Caller { network: self.clone(), target, channel: None, calls: 0 }
    }
}

fn unreachable(error: Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

impl Caller {
    async fn begin(&mut self, call: Call) -> Result<Channel<Socket>> {
        let node = self.network.node.upgrade().ok_or_else(|| lost("this node is stopping"))?;
        let to = node_of(self.target);
        self.calls = (self.calls + 1) % CALLS;
        let mut channel = match self.channel.take().filter(|_| self.calls > 0) {
            Some(channel) => channel,
            None => node.dial(to).await?,
        };
        channel.push(&node.envelope(to, Request::Raft(self.network.group, self.target, call)));
        Ok(channel)
    }

    async fn call<T>(&mut self, call: Call, entries: &[Entry]) -> Result<T, RPCError<Types>>
    where
        T: DeserializeOwned,
    {
        let bytes: usize = entries.iter().map(|entry| commit_of(entry).bytes()).sum();
        let called = timeout(PATIENCE + BYTE_PATIENCE * bytes as u32, async {
            let mut channel = self.begin(call).await?;
            entries.iter().for_each(|entry| channel.push_entry(entry));
            let answer = channel.answer().await?;
            self.channel = Some(channel);
            Ok(answer)
        });
        Ok(called.await.map_err(lost).flatten().map_err(unreachable)?)
    }

    async fn send_image(&mut self, vote: Vote) -> Result<SnapshotResponse<Types>> {
        // An image may be dear, so it is taken only for a copy that is there.
        let probe = Call::Append { vote, previous: None, commit: None, entries: 0 };
        self.call::<StreamAppendResult<Types>>(probe, &[]).await.map_err(lost)?.ok();
        let mut image = self.network.replica.image().await?;
        let mut channel = self.begin(Call::Image(vote, image.applied.clone())).await?;
        let ends = timeout(SILENCE, channel.answer()).await.map_err(lost)??;
        let (contents, (read, mut pieces)) =
            (std::mem::take(&mut image.contents), mpsc::channel(2));
        let reading = tokio::task::spawn_blocking(move || {
            image.rows(ends).try_for_each(|rows| read.blocking_send(rows).ok())
        });
        while let Some(rows) = pieces.recv().await.transpose()? {
            channel.push(&Piece::Rows(rows.len()));
            channel.push_rows(&rows);
            timeout(SILENCE, channel.flush()).await.map_err(lost)??;
        }
        reading.await.map_err(lost)?;
        for piece in contents.chunks(PIECE_BYTES) {
            channel.push(&Piece::Contents(piece.to_vec()));
            timeout(SILENCE, channel.flush()).await.map_err(lost)??;
        }
        channel.push(&Piece::End);
        timeout(SILENCE, channel.answer()).await.map_err(lost)?
    }
}

impl RaftNetworkV2<Types> for Caller {
    type SnapshotData = Option<Arrived>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let AppendEntriesRequest { vote, prev_log_id, entries, leader_commit } = request;
        let (previous, commit) = (prev_log_id, leader_commit);
        let call = Call::Append { vote, previous, commit, entries: entries.len() };
        Ok(self.call::<StreamAppendResult<Types>>(call, &entries).await?.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Call::Vote(request), &[]).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Call::PreVote(request), &[]).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Call::TransferLeader(request), &[]).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.send_image(vote) => Ok(sent.map_err(unreachable)?),
        }
    }
}
