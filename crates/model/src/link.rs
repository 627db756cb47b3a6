//! Links between servers.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Identity, Offset, Position, Result, Schema, Settled, Shape, Subject};

/// A link to another server. Its counts are of all projects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkInfo {
    /// Where the other server listens; empty if it has no port.
    pub address: String,
    /// Its alias; empty until it has been reached.
    pub alias: String,
    /// Whether the link is up, and each server knows what the other wants.
    pub connected: bool,
    /// Why it is not, if that is known.
    pub trouble: Option<String>,
    /// What this server has sent over it.
    pub sent: Traffic,
    /// What this server has received over it.
    pub received: Traffic,
}

/// What has crossed a link in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Patterns that were asked for or given up, and questions and answers about pools' members.
    pub routing_entries: u64,
    /// Messages.
    pub messages: u64,
    /// Rows of tables.
    pub rows: u64,
}

/// What one server says to another about a project, besides its rows and messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Word {
    /// Where to go on in these tables, if the patterns before the first `Ask` meet them.
    Resume(Vec<Position>),
    /// Send what meets these patterns.
    Want(Vec<Subject>),
    /// Exactly these patterns are wanted no more.
    Unwant(Vec<Subject>),
    /// Name the subscribers whose patterns meet these subjects, now and from now on.
    Watch(Vec<Subject>),
    /// A subscriber has gained or lost a pattern that meets a watched subject.
    Member {
        /// The number that its server knows it by.
        member: u64,
        /// Its client's name.
        name: String,
        /// The pattern.
        pattern: Subject,
        /// Whether that puts it in pools, unless it has lost it.
        pooled: Option<bool>,
    },
    /// A member has left.
    Gone {
        /// Which.
        member: u64,
        /// It may have seen the leases before this.
        seen: u64,
    },
    /// What became of a member's leases.
    Settle {
        /// Which member.
        member: u64,
        /// Which leases.
        numbers: Range<u64>,
        /// What became of them.
        how: Settled,
    },
    /// Answer, once all that came before has been acted on.
    Ask,
    /// To the oldest `Ask` that has had none.
    Answer,
    /// A table meets the patterns. Its rows follow.
    Table(Box<Original>),
    /// A table has gained columns.
    Columns(Identity, Schema),
    /// A table's earliest row is now this.
    Trimmed(Identity, Offset),
    /// A table's rows go on from here. Those between were trimmed.
    Skip(Identity, Offset),
    /// No more of a table's rows will come: because it has ended, or else as it is not wanted.
    Unfollowed(Identity, Option<Error>),
    /// Send the first of these rows of a table.
    Fetch {
        /// What the answer names.
        number: u64,
        /// The table.
        subject: Subject,
        /// What the offsets belong to.
        identity: Identity,
        /// The rows.
        offsets: Range<Offset>,
    },
    /// Follows the rows that a `Fetch` has given.
    Fetched {
        /// Which fetch.
        number: u64,
        /// How far it got.
        reached: Result<Reached>,
    },
}

impl Word {
    /// What it adds to [`Traffic::routing_entries`].
    pub fn routing_entries(&self) -> usize {
        match self {
            Self::Want(all) | Self::Unwant(all) | Self::Watch(all) => all.len(),
            Self::Member { .. } | Self::Gone { .. } => 1,
            _ => 0,
        }
    }
}

/// A table, as its server describes it to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Original {
    /// Its name.
    pub subject: Subject,
    /// Its columns.
    pub schema: Schema,
    /// The column that filters look at.
    pub filter_column: Option<String>,
    /// How its rows come and go.
    pub shape: Shape,
    /// Whether its rows have ids in place of offsets, so that a snapshot comes first.
    pub has_ids: bool,
    /// The first row that will be sent.
    pub start: Position,
    /// The first that could be fetched.
    pub earliest: Offset,
    /// How long ago it got its identity.
    pub age: Duration,
    /// The tables that its rows come from, which a subscriber must be allowed to read.
    pub sources: Vec<Subject>,
}

/// Where a fetch ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reached {
    /// The next row.
    pub offset: Offset,
    /// Whether the rows before it have been trimmed.
    pub is_gap: bool,
}
