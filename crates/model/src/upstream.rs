//! Tables that follow others. The table that is followed is the *upstream*.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Filter, Offset, Start, Subject};

/// What tells one upstream of a project from another. Part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamName {
    /// `HOST:PORT`, or a name that the server has for one. Empty, it is the server itself.
    pub server: String,
    /// The table there.
    pub subject: Subject,
    /// The name under which that server saves the position.
    pub action: Option<String>,
}

impl fmt::Display for UpstreamName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.server, self.subject)?;
        self.action.iter().try_for_each(|action| write!(f, " (action {action})"))
    }
}

/// A request that a table follow another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscribeTable {
    /// What to follow.
    pub upstream: UpstreamName,
    /// The table that gets the rows. If it is missing, it is made like the upstream.
    pub into: Subject,
    /// Where to start. A position that was kept wins over it.
    pub start: Start,
    /// Only rows whose filter column passes.
    pub filter: Option<Filter>,
    /// Whether to start at the next new row, rather than fail, if the start is no longer there.
    pub reset_offset: bool,
    /// The Raft group that `into` is in, whose every next leader is to follow the upstream.
    pub raft_group: Option<u32>,
}

/// A table that follows another, as it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamInfo {
    /// What it follows.
    pub upstream: UpstreamName,
    /// The table that gets the rows.
    pub into: Subject,
    /// Whether it has not been unsubscribed.
    pub active: bool,
    /// The upstream's next row.
    pub offset: Offset,
    /// Why it is not getting on, or else the last rows that it missed.
    pub trouble: Option<String>,
}
