//! What a subscriber asks for, and what can be said of subscriptions.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{
    Error, Group, Identity, Nanos, Offset, Result, Schema, Shape, Subject, TableInfo, error,
};

/// Where a new subscription starts. A saved position wins over it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// At the next new row.
    #[default]
    Latest,
    /// At the oldest retained row.
    Earliest,
    /// At this row, or at the next new one if the table does not reach so far.
    At(Offset),
}

/// A negative offset means the next new row.
impl From<i64> for Start {
    fn from(offset: i64) -> Self {
        offset.try_into().map_or(Self::Latest, Self::At)
    }
}

impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => text.parse::<i64>().map(Self::from).map_err(|_| {
                error!(Invalid, "{text:?} is not an offset; give a number, earliest or latest")
            }),
        }
    }
}

/// Where a subscription ends by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stop {
    /// Nowhere: it follows the table.
    #[default]
    Never,
    /// At the table's end, as it is when the subscription begins.
    AtEnd,
    /// Before this row.
    At(Offset),
}

/// Which values of the filter column a subscriber wants. Text is read as the column's type.
/// Null passes no filter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Filter {
    /// Any of these.
    Values(Vec<String>),
    /// From the first, up to but not including the second.
    Range(String, String),
    /// Those in some of so many buckets. An integer's bucket is its remainder; any other value's
    /// is the remainder of the CRC-32C of its bytes.
    Hash {
        /// How many buckets there are.
        of: u32,
        /// The ones that pass.
        buckets: Range<u32>,
    },
    /// In place of a test of the filter column: the rows for which this SQL expression is true.
    Where(String),
}

impl Filter {
    /// Any of `values`.
    pub fn values(values: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::Values(values.into_iter().map(|value| value.to_string()).collect())
    }

    /// From `from`, up to but not including `to`.
    pub fn range(from: impl ToString, to: impl ToString) -> Self {
        Self::Range(from.to_string(), to.to_string())
    }
}

/// A moment, for `since` and `until`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Time {
    /// Nanoseconds since 1970 began.
    Nanos(Nanos),
    /// ISO 8601 text, with a zone exactly if the time column has one. Commit time has one.
    Text(String),
}

impl From<Nanos> for Time {
    fn from(nanos: Nanos) -> Self {
        Self::Nanos(nanos)
    }
}

impl From<&str> for Time {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// Which rows and columns of a table a subscriber gets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// Only rows whose filter column passes.
    pub filter: Option<Filter>,
    /// Only rows for which this SQL expression is true.
    pub where_: Option<String>,
    /// Only these columns, in this order.
    pub columns: Option<Vec<String>>,
    /// Only rows whose time is this or later.
    pub since: Option<Time>,
    /// Only rows whose time is earlier than this.
    pub until: Option<Time>,
}

/// A place in a table: the offset of the next row to read, and what that offset belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The table's identity.
    pub identity: Identity,
    /// The next row.
    pub offset: Offset,
}

/// A request to subscribe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscribe {
    /// The table.
    pub subject: Subject,
    /// The name under which the position is saved.
    pub action: Option<String>,
    /// Where to start.
    pub start: Start,
    /// Where to end.
    pub stop: Stop,
    /// Whether to start at the next new row, rather than fail, if the start is no longer there.
    pub reset_offset: bool,
    /// What to deliver.
    pub selection: Selection,
    /// Whether each delivery also gives its rows' times. Rows without one then pass `until`.
    pub with_times: bool,
    /// A random number by which the subscriber is known when it comes back.
    pub subscriber: u64,
    /// Where a subscriber that comes back had got to. It wins over all else.
    pub resume: Option<Position>,
    /// The client's name, by which a sorted pool chooses.
    pub name: String,
    /// The group that shares the rows. It takes the place of an action.
    pub group: Option<Group>,
    /// Whether a subscriber that is behind on a changing table gets only each row's latest value.
    pub conflate: bool,
}

impl From<Subject> for Subscribe {
    /// For every new row and column.
    fn from(subject: Subject) -> Self {
        Self {
            subject,
            action: None,
            start: Start::Latest,
            stop: Stop::Never,
            reset_offset: false,
            selection: Selection::default(),
            with_times: false,
            subscriber: crate::random_id(),
            resume: None,
            name: String::new(),
            group: None,
            conflate: false,
        }
    }
}

impl Subscribe {
    /// The name under which its position is saved.
    pub fn saved_as(&self) -> Option<&str> {
        self.group.as_ref().map(|group| group.name.as_str()).or(self.action.as_deref())
    }

    /// Whether it ends by itself. Under a pattern, it then takes only the tables that exist.
    pub fn is_bounded(&self) -> bool {
        self.stop != Stop::Never || self.selection.until.is_some()
    }

    /// Whether it asks for nothing that only a table can give.
    pub fn suits_messages(&self) -> bool {
        let Selection { filter, since, .. } = &self.selection;
        !self.is_bounded() && self.group.is_none() && filter.is_none() && since.is_none()
    }
}

/// A request to subscribe to every table and message that meets some patterns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Follow {
    /// Each pattern, and whether it puts the subscriber in the pool for balanced messages.
    pub patterns: Vec<(Subject, bool)>,
    /// What is asked of each table. Its subject is ignored.
    pub each: Subscribe,
    /// For a subscriber that comes back, the tables that it had. Any other is new to it.
    pub resume: Option<Vec<Place>>,
    /// How long ago it first subscribed. A linked server's table is new to it only if it is younger.
    pub age: std::time::Duration,
}

/// Where a subscriber is in one of its tables, and where it will stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The next row.
    pub position: Position,
    /// Nowhere, or before some row.
    pub stop: Stop,
}

/// A request to change the patterns of a live subscription.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repattern {
    /// Which subscription.
    pub subscriber: u64,
    /// As in [`Follow::patterns`]. One that it has already gets the new flag.
    pub add: Vec<(Subject, bool)>,
    /// Exactly these patterns, if it has them.
    pub remove: Vec<Subject>,
}

/// A subscription by pattern. Each of its tables also has a [`SubscriptionInfo`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowerInfo {
    /// Its client's name.
    pub name: String,
    /// Where it is connected from.
    pub peer: String,
    /// As in [`Follow::patterns`], in order of name.
    pub patterns: Vec<(Subject, bool)>,
    /// The size of the messages that wait to be sent to it.
    pub waiting_bytes: u64,
    /// The balanced messages that it holds.
    pub unacknowledged: u64,
}

/// How a subscription has begun.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscribed {
    /// The table.
    pub subject: Subject,
    /// The columns of every delivery.
    pub schema: Schema,
    /// Where it really starts.
    pub start: Position,
    /// Where it will end: nowhere, or before some row.
    pub stop: Stop,
    /// The rows that `reset_offset` passed over.
    pub skipped: Option<Range<Offset>>,
    /// How the table's rows come and go.
    pub shape: Shape,
    /// Whether its rows have ids in place of offsets, so that a snapshot comes first.
    pub has_ids: bool,
    /// Whether the table is a linked server's.
    pub is_linked: bool,
}

impl Subscribed {
    /// Where it starts and stops.
    pub fn place(&self) -> Place {
        Place { position: self.start, stop: self.stop }
    }
}

/// A subscriber's last word on its subscription.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// The table.
    pub subject: Subject,
    /// The name under which the position is saved.
    pub action: String,
    /// Who it is. It is ignored if another subscriber has had the action since.
    pub subscriber: u64,
    /// The row after the last that it processed.
    pub processed: Offset,
}

/// A request that the server push a table to a receiver.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublishTable {
    /// Where the receiver listens.
    pub receiver: Endpoint,
    /// The table.
    pub subject: Subject,
    /// Tells this push from others of the same table to the same receiver.
    pub action: Option<String>,
    /// Where to start.
    pub start: Start,
    /// Only rows whose filter column passes.
    pub filter: Option<Filter>,
    /// Whether to leave a push that exists as it is, rather than fail.
    pub allow_exists: bool,
    /// Whether to start at the next new row, rather than fail, if the start is no longer there.
    pub reset_offset: bool,
}

/// The address of a receiver, as the caller gave it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    /// A host name or an IP address.
    pub host: String,
    /// The receiver's port.
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let endpoint = text.rsplit_once(':').and_then(|(host, port)| {
            let host = Some(host.trim_matches(['[', ']'])).filter(|host| !host.is_empty())?;
            Some(Self { host: host.into(), port: port.parse().ok()? })
        });
        endpoint.ok_or_else(|| error!(Invalid, "{text:?} is not an address; give HOST:PORT"))
    }
}

/// A subscription, a push, or a saved position that nobody holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscriptionInfo {
    /// The table.
    pub subject: Subject,
    /// The name under which its position is saved.
    pub action: Option<String>,
    /// Where the subscriber is connected from, if it is.
    pub peer: Option<String>,
    /// The receiver, if it is a push.
    pub push: Option<Endpoint>,
    /// The next row to be processed if its position is saved, else the next to be sent.
    pub offset: Offset,
    /// How many rows the table has from there on.
    pub lag: u64,
    /// Why it is not getting on, if it is not.
    pub trouble: Option<String>,
}

/// A project as it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Its tables, by name.
    pub tables: Vec<TableInfo>,
    /// Their subscriptions.
    pub subscriptions: Vec<SubscriptionInfo>,
    /// The subscriptions by pattern.
    pub followers: Vec<FollowerInfo>,
    /// What its tables follow.
    pub upstreams: Vec<crate::UpstreamInfo>,
    /// The server's links to others, by address.
    pub links: Vec<crate::LinkInfo>,
    /// The Raft groups of its cluster, by number.
    pub raft: Vec<crate::RaftGroupInfo>,
}
