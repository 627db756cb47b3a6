//! What openraft is told of our entries and nodes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::{fmt, io};

use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf};
use openraft::{EntryPayload, LogIdOptionExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tabletide_log::{Applied, Commit};
use tabletide_model::{Endpoint, Error, NodeId, Result, error, random_id};

use super::machine::Machine;

openraft::declare_raft_types!(
    /// A member has an address only if it was added with one.
    pub(super) Types: D = Change, R = (), NodeId = CopyId, Node = Option<Endpoint>
);

pub(super) type Raft = openraft::Raft<Types, Machine>;
pub(super) type Entry = EntryOf<Types>;
pub(super) type LogId = LogIdOf<Types>;
pub(super) type Vote = VoteOf<Types>;

/// One node's copy of one group. The low bits are the node's number.
pub(super) type CopyId = u64;

pub(super) fn new_copy(node: NodeId) -> CopyId {
    random_id() << NodeId::BITS | CopyId::from(node)
}

pub(super) fn node_of(copy: CopyId) -> NodeId {
    copy as NodeId
}

/// What an entry does. Part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Change {
    /// Its rows are framed and stored apart, as they are, so that they are never encoded again.
    Commit(#[serde(skip)] Arc<Commit>),
    /// Begins a group.
    Found(u32),
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Commit(commit) => write!(f, "{} publishes", commit.rows.len()),
            Self::Found(group) => write!(f, "found {group}"),
        }
    }
}

/// Rows must not reach a log of the program.
impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub(super) fn commit_of(entry: &Entry) -> Arc<Commit> {
    match &entry.payload {
        EntryPayload::Normal(Change::Commit(commit)) => commit.clone(),
        _ => Arc::default(),
    }
}

/// Joins an entry that has been decoded to its rows and notes.
pub(super) fn with_commit(mut entry: Entry, commit: Arc<Commit>) -> Entry {
    if let EntryPayload::Normal(Change::Commit(own)) = &mut entry.payload {
        *own = commit;
    }
    entry
}

/// All that the applied entries have done, besides their commits. Part of the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) last: Option<LogId>,
    pub(super) membership: StoredMembershipOf<Types>,
    /// A number made from the first voters, which tells one cluster from another.
    pub(super) cluster: Option<u64>,
    /// The groups in the order in which they began, each with its first voters.
    pub(super) groups: Vec<(u32, BTreeSet<CopyId>)>,
}

impl Mark {
    pub(super) fn of(applied: &Applied) -> Result<Self> {
        if applied.head.is_empty() { Ok(Self::default()) } else { decode(&applied.head) }
    }

    pub(super) fn applied(&self) -> Applied {
        Applied { next: self.last.next_index(), head: encode(self) }
    }

    pub(super) fn meta(&self) -> SnapshotMetaOf<Types> {
        openraft::SnapshotMeta { last_log_id: self.last, last_membership: self.membership.clone() }
    }
}

/// A copy's id, and its vote. Part of the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ballot {
    pub(super) id: CopyId,
    pub(super) vote: Option<Vote>,
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("encoding to memory cannot fail")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|e| error!(Protocol, "Raft's bytes are malformed: {e}"))
}

pub(super) fn to_io(error: Error) -> io::Error {
    io::Error::other(error.message().to_owned())
}

/// For openraft's errors, which all pass once the group has a leader and is running.
pub(super) fn passing(error: impl fmt::Display) -> Error {
    error!(NotLeader, "{error}")
}
