//! What is said. Variants are numbered by their order: add new ones at the end.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tabletide_model::batch::Head;
use tabletide_model::{
    Ack, ClusterChange, Column, Credentials, Definition, Endpoint, Error, Follow, Identity, Lease,
    Marks, Offset, OpenWriter, Origin, Place, Position, PublishTable, Release, Repattern, Report,
    Result, Schema, Shape, Status, Subject, Subscribe, SubscribeTable, Subscribed, TableInfo,
    UpstreamName, WriterOpened,
};

use crate::{BundleHead, Peering};

/// The head of a frame.
///
/// A client says `Hello`, and then makes calls and publishes, which are answered in order. If it
/// subscribes, the connection carries that subscription from then on and nothing else, so that the
/// socket's own flow control holds back one slow subscriber and no other.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// From a client. The payload is the batch's body.
    Publish(Publish),
    /// To a subscriber. The payload is the batch's body, then any offsets, then any times.
    Rows(Rows),
    /// To a `Query`. The payloads of these, end to end, are an Arrow IPC stream.
    Results,
    /// From a sender, or to a subscriber. The payload is the batch's body.
    Bundle(BundleHead),
    /// From a client that shares a table. The payload is a batch's body, then any ids of its rows,
    /// then the ids of those that are removed.
    Cycle(Cycle),
    /// Between two nodes of a cluster, in their own encoding. The payload is any batch's body.
    Raft(Vec<u8>),
    /// A client's first message.
    Hello {
        /// The project of everything that follows.
        project: String,
    },
    /// From a client.
    Call(Box<Call>),
    /// To a `Call`, a `Bundle`, or what gives a connection its purpose.
    Answer(Result<Box<Answer>>),
    /// To a `Publish`.
    Ack(Result<Ack>),
    /// From a client.
    Subscribe(Box<Subscribe>),
    /// To a subscriber, when there are no rows to send. It is also the server's heartbeat.
    Progress {
        /// Every selected row before this offset has been sent.
        scanned: Offset,
        /// Whether the table had no more.
        caught_up: bool,
    },
    /// To a subscriber: these rows were trimmed before they could be sent.
    Gap(Range<Offset>),
    /// From a subscriber, about one of its tables or about its messages.
    Report(Identity, Report),
    /// The sender is alive.
    Heartbeat,
    /// The last message of a subscription or a connection, with the reason if it failed. A
    /// subscriber that sends it waits for the connection to be cut, which follows its saving.
    End(Option<Error>),
    /// A server's first message to a receiver.
    Offer {
        /// The same each time that this push dials.
        push: u64,
        /// The push's action.
        action: Option<String>,
    },
    /// A receiver's answer to an `Offer`: where it had got to, if it knows the push.
    Accept(Option<Position>),
    /// From a client that has come to wait for the acknowledgements of unhurried publishes.
    Hurry,
    /// From a client. The connection then carries the result, and closing it cancels the query.
    Query {
        /// The SQL.
        text: String,
        /// One row of values for `$1`, `$2`…, whose body is the payload.
        parameters: Option<Box<(Schema, Head)>>,
    },
    /// From a client, to subscribe by pattern.
    Follow(Box<Follow>),
    /// To such a subscriber: it has come to follow a table, which later rows and gaps are of.
    Followed(Box<Subscribed>),
    /// Later rows and gaps are of this table.
    Turn(Identity),
    /// It follows this table no more; and whether its position there is of no more use.
    Unfollowed(Identity, bool),
    /// Something that meets its patterns will not be delivered.
    Notice(Error),
    /// From a client. The connection then carries the table's cycles. `Hurry` is answered once
    /// those before it have been taken in.
    Share(Box<(Subject, Definition, Shape)>),
    /// Between two servers.
    Peer(Box<Peering>),
    /// From whoever dials, before all else. It is answered before more is said.
    Login(Box<Credentials>),
    /// From a node, after a `Hello`: where clients reach its cluster's nodes, itself first.
    Nodes(Vec<Endpoint>),
    /// From a client that means another node, and has come here only for replicated tables.
    Guest,
    /// From either end of a subscription: how long it lets the other be silent. The other may then
    /// slow its heartbeats to the [`pace`](crate::pace) for that.
    Patience(Duration),
    /// From a client. The answer lists files, whose bytes then come in `Results`, each file's padded.
    Backup,
}

impl Message {
    /// Whether an encoded message is one of those that carry rows, and so may be large.
    pub(crate) fn may_be_large(first_byte: u8) -> bool {
        first_byte <= 5
    }
}

/// A batch for a table.
#[derive(Debug, Serialize, Deserialize)]
pub struct Publish {
    /// Which of the connection's writers it is from.
    pub stream: u32,
    /// Which publish of that writer it is.
    pub origin: Origin,
    /// If it has been sent before, an offset that the table had reached before that.
    pub retry_from: Option<Offset>,
    /// Whether nothing waits for the acknowledgement, so that it may go later, with others.
    pub unhurried: bool,
    /// The batch's head.
    pub head: Head,
}

/// A cycle of a shared table, or a part of one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Cycle {
    /// The batch's head.
    pub head: Head,
    /// Whether the payload has an id for each row.
    pub with_ids: bool,
    /// How many rows are removed.
    pub removed: u32,
    /// Whether it is the last part.
    pub last: bool,
}

/// A delivery.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rows {
    /// The batch's head.
    pub head: Head,
    /// The first row's offset if the others follow it; otherwise the payload has each row's.
    pub first: Option<Offset>,
    /// Whether the payload has each row's time.
    pub with_times: bool,
    /// Every selected row before this offset has now been sent.
    pub scanned: Offset,
    /// Whether the table had no more.
    pub caught_up: bool,
    /// What the rows do to their table.
    pub marks: Marks,
    /// The terms on which a member of a group has them.
    pub lease: Option<Lease>,
}

/// A request. Each is the session method of the same name.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Call {
    CreateTable { subject: Subject, definition: Definition, exist_ok: bool },
    AddColumn { subject: Subject, column: Column },
    Trim { subject: Subject, before: Offset, force: bool, identity: Option<Identity> },
    DropTable(Subject),
    Table(Subject),
    Status,
    Publisher { stream: u32, request: OpenWriter },
    Release(Release),
    Unsubscribe { subject: Subject, action: Option<String>, remove_offset: bool },
    PublishTable(PublishTable),
    StopPublishTable { receiver: Endpoint, subject: Subject, action: Option<String> },
    Repattern(Repattern),
    SubscribeTable(SubscribeTable),
    UnsubscribeTable { upstream: UpstreamName, remove_offset: bool, raft_group: Option<u32> },
    Cover { project: String, pattern: Subject, on: bool },
    Covers,
    CheckLeads(Subject, u32),
    ChangeCluster(ClusterChange),
}

/// What a request gives.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Answer {
    Done,
    Table(TableInfo),
    Status(Status),
    Columns(Schema),
    Writer(WriterOpened),
    /// With the server's own part of the subscription's topic: `host:port:alias`.
    Subscribed(Subscribed, String),
    /// Where a subscription by pattern starts in each table, and the same part of its topic.
    Places(Vec<Place>, String),
    /// How many copies of a bundle's messages were given to subscribers.
    Sent(u64),
    Topic(String),
    /// The server's own subscriptions, each with its project.
    Covers(Vec<(String, Subject)>),
    /// The name and size of each file of a backup.
    Files(Vec<(String, u64)>),
}
