//! The one error type, which also crosses the wire.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Endpoint, Offset};

/// The result of any Tabletide operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// What kind of thing went wrong. Names and order are stable: add new codes at the end.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Code { $($(#[$doc])* $variant,)* }

        impl Code {
            /// The name that messages show.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

codes! {
    /// A name, type, option or file makes no sense.
    Invalid = "invalid",
    /// Input passed a stated limit.
    Limit = "limit",
    /// The columns of the data are not those of the table.
    Schema = "schema",
    /// A value cannot be held by its column unchanged.
    Value = "value",
    /// No table has that name.
    NoSuchTable = "no_such_table",
    /// A table already has that name.
    TableExists = "table_exists",
    /// The table was dropped, made again, or emptied by a restart.
    TableChanged = "table_changed",
    /// The offset has been trimmed. [`Error::offsets`] is the valid range.
    OffsetTrimmed = "offset_trimmed",
    /// Rows were trimmed before the subscriber got them. [`Error::offsets`] says which.
    Gap = "gap",
    /// Another subscriber holds that action.
    SubscriptionExists = "subscription_exists",
    /// There is no such subscription or saved position.
    NoSuchSubscription = "no_such_subscription",
    /// A trim would pass a saved position.
    PositionInTheWay = "position_in_the_way",
    /// A newer writer has taken this writer's name.
    Fenced = "fenced",
    /// The server's disk is full.
    DiskFull = "disk_full",
    /// Reading or writing a file failed.
    Io = "io",
    /// Stored data failed its checksum. [`Error::offsets`] says which rows, if that is known.
    Damaged = "damaged",
    /// Another server is using the data folder.
    FolderInUse = "folder_in_use",
    /// The other end broke the protocol.
    Protocol = "protocol",
    /// The server cannot be reached, or is stopping.
    Unavailable = "unavailable",
    /// The server's rules forbid it.
    Denied = "denied",
    /// The subscription or writer has ended.
    Closed = "closed",
    /// A subscription's handler failed.
    Handler = "handler",
    /// A query or an expression makes no sense, or failed on a value.
    Sql = "sql",
    /// A query passed its time limit.
    Timeout = "timeout",
    /// A live table has failed, or one that it is made from has.
    Failed = "failed",
    /// The caller ended its own wait.
    Interrupted = "interrupted",
    /// This node does not lead the table's Raft group. [`Error::leader`] does, if that is known.
    NotLeader = "not_leader",
    /// The server has users, and the caller has not shown that it is one.
    Unauthenticated = "unauthenticated",
}

/// What became of the rows of a publish that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// None of them is in the table, or ever will be.
    NotWritten,
    /// They may be in the table.
    Unknown,
}

/// A stable code, and a message that says what to do next.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    code: Code,
    message: String,
    outcome: Option<Outcome>,
    offsets: Option<Range<Offset>>,
    rows: Option<Range<u64>>,
    leader: Option<Endpoint>,
}

impl Error {
    /// An error with no further details.
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let (message, outcome) = (message.into(), None);
        Self(Box::new(Details { code, message, outcome, offsets: None, rows: None, leader: None }))
    }

    /// Puts `context` before the message.
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Says what became of the rows.
    pub fn with_outcome(mut self, outcome: Outcome) -> Self {
        self.0.outcome = Some(outcome);
        self
    }

    /// Says which offsets the error is about.
    pub fn with_offsets(mut self, offsets: Range<Offset>) -> Self {
        self.0.offsets = Some(offsets);
        self
    }

    /// Says which of the caller's rows the error is about.
    pub fn with_rows(mut self, rows: Range<u64>) -> Self {
        self.0.rows = Some(rows);
        self
    }

    /// Says which node to ask instead.
    pub fn with_leader(mut self, leader: Option<Endpoint>) -> Self {
        self.0.leader = leader;
        self
    }

    /// The node to ask instead.
    pub fn leader(&self) -> Option<&Endpoint> {
        self.0.leader.as_ref()
    }

    /// What kind of thing went wrong.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// The message, without code or outcome.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// For a failed publish, what became of its rows.
    pub fn outcome(&self) -> Option<Outcome> {
        self.0.outcome
    }

    /// The offsets that were lost or damaged, or that are valid: see [`Code`].
    pub fn offsets(&self) -> Option<Range<Offset>> {
        self.0.offsets.clone()
    }

    /// The caller's rows, counted from 0: the one whose value was refused, or those that a failed
    /// writer had taken and the server had not acknowledged.
    pub fn rows(&self) -> Option<Range<u64>> {
        self.0.rows.clone()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match self.0.outcome {
            Some(Outcome::NotWritten) => " (not written)",
            Some(Outcome::Unknown) => " (outcome unknown)",
            None => "",
        };
        write!(f, "{}{outcome} [{}]", self.0.message, self.0.code.name())
    }
}

/// It is what `main` and `unwrap` print, so it too is for people to read.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.code)
    }
}

impl std::error::Error for Error {}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::new(Code::Invalid, error.to_string())
    }
}

/// Builds an [`Error`] from a [`Code`] variant and a format string.
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::Error::new($crate::Code::$code, format!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $code:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error!($code, $($message)+).into());
        }
    };
}
