//! A connection between two nodes. The one that dialled asks, and the other answers in turn.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use openraft::raft::{TransferLeaderRequest, VoteRequest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tabletide_log::{Applied, Commit, Rows, Stamp};
use tabletide_model::batch::{Decoder, Encoder, Head};
use tabletide_model::{ClusterChange, NodeId, Result, Subject, TableId};
use tabletide_wire::{Frame, Message};

use super::types::{CopyId, Entry, LogId, Types, Vote, commit_of, decode, encode, with_commit};
use crate::frames::{Link, Stream, unexpected};

/// How long a node that has begun to say something, or owes an answer to a transfer, may be silent.
pub(super) const SILENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(super) struct Envelope {
    /// The sender's, once it is in one.
    pub(super) cluster: Option<u64>,
    pub(super) to: NodeId,
    pub(super) request: Request,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Request {
    Report,
    /// Whether a table outside this group has the name.
    IsTaken(String, Subject, u32),
    /// To the leader of the cluster's group.
    Found(u32),
    Change(ClusterChange),
    /// To one copy of one group.
    Raft(u32, CopyId, Call),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Call {
    /// So many entries follow.
    Append {
        vote: Vote,
        previous: Option<LogId>,
        commit: Option<LogId>,
        entries: usize,
    },
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// It is answered with where the tables end. [`Piece`]s follow, and then another answer.
    Image(Vote, Applied),
}

#[derive(Serialize, Deserialize)]
pub(super) enum Piece {
    /// So many publishes follow.
    Rows(usize),
    Contents(Vec<u8>),
    End,
}

pub(super) struct Channel<S> {
    link: Link<S>,
    encoders: HashMap<TableId, Encoder>,
    decoders: HashMap<TableId, Decoder>,
}

impl<S: Stream> Channel<S> {
    pub(super) fn new(link: Link<S>) -> Self {
        Self { link, encoders: HashMap::default(), decoders: HashMap::default() }
    }

    pub(super) fn push(&mut self, value: &impl Serialize) {
        self.link.writer.outbox.push(&Message::Raft(encode(value)));
    }

    pub(super) fn push_rows(&mut self, all: &[Rows]) {
        for Rows { stamp, batch, column_starts } in all {
            let head = self.encoders.entry(stamp.table).or_default().head(batch);
            let message = Message::Raft(encode(&(stamp, head, column_starts)));
            self.link.writer.outbox.push_rows(&message, &[Some(batch.body())]);
        }
    }

    pub(super) fn push_entry(&mut self, entry: &Entry) {
        let commit = commit_of(entry);
        self.push(&(entry, &commit.notes, commit.rows.len()));
        self.push_rows(&commit.rows);
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        self.link.writer.flush().await
    }

    /// The next request, whenever it comes.
    pub(super) async fn next_request(&mut self) -> Result<Envelope> {
        read(&self.link.reader.frame().await?)
    }

    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        read(&self.link.reader.frame_unless_silent(SILENCE).await?)
    }

    pub(super) async fn receive_rows(&mut self, count: usize) -> Result<Vec<Rows>> {
        let mut all = Vec::new();
        for _ in 0..count {
            let frame = self.link.reader.frame_unless_silent(SILENCE).await?;
            let (stamp, head, column_starts): (Stamp, Head, _) = read(&frame)?;
            let decoder = self.decoders.entry(stamp.table).or_default();
            let batch = decoder.batch(&head, frame.payload.unwrap_or_default())?;
            all.push(Rows { stamp, batch, column_starts });
        }
        Ok(all)
    }

    pub(super) async fn receive_entry(&mut self) -> Result<Entry> {
        let (entry, notes, count) = self.receive().await?;
        Ok(with_commit(entry, Arc::new(Commit { rows: self.receive_rows(count).await?, notes })))
    }

    /// Sends what has been pushed, and waits for the answer, however long that takes.
    pub(super) async fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.flush().await?;
        read::<Result<T>>(&self.link.reader.frame().await?)?
    }

    /// Says why it is closing.
    pub(super) async fn refuse(self, error: tabletide_model::Error) {
        self.link.refuse(error).await;
    }
}

fn read<T: DeserializeOwned>(frame: &Frame) -> Result<T> {
    match &frame.message {
        Message::Raft(bytes) => decode(bytes),
        Message::End(Some(refusal)) => Err(refusal.clone()),
        _ => Err(unexpected()),
    }
}
