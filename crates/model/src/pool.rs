//! How subscribers share work.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Subject, error};

/// Which member of a pool gets a message, or the rows of a publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Balance {
    /// Each in turn.
    RoundRobin,
    /// The one with the fewest unacknowledged.
    Weighted,
    /// The one whose client has the lowest name. The others stand by.
    Sorted,
    /// Rows with one value of the filter column stay in order, on one member. Only for groups.
    Key,
}

const NAMES: [(Balance, &str); 4] = [
    (Balance::RoundRobin, "round_robin"),
    (Balance::Weighted, "weighted"),
    (Balance::Sorted, "sorted"),
    (Balance::Key, "key"),
];

impl FromStr for Balance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.to_ascii_lowercase().replace('-', "_");
        NAMES.into_iter().find(|known| known.1 == name).map(|known| known.0).ok_or_else(|| {
            error!(
                Invalid,
                "{text:?} is no way to balance; use round_robin, weighted, sorted or key"
            )
        })
    }
}

impl fmt::Display for Balance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES[*self as usize].1)
    }
}

/// Subscribers that share a table's rows, over one saved position. All must give the same settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// Its name, which is also the action under which its position is saved.
    pub name: String,
    /// By key if the table has a filter column, and otherwise round robin, unless it is given.
    pub balance: Option<Balance>,
    /// How long a member may take over one delivery before it counts as failed.
    pub ack_timeout: Duration,
    /// After so many failures, rows go to the dead-letter table.
    pub max_attempts: u32,
    /// That table: `/_dead/GROUP/TABLE` unless it is given.
    pub dead_letter: Option<Subject>,
}

impl From<&str> for Group {
    fn from(name: &str) -> Self {
        let (balance, ack_timeout, dead_letter) = (None, Duration::from_secs(30), None);
        Self { name: name.into(), balance, ack_timeout, max_attempts: 5, dead_letter }
    }
}
