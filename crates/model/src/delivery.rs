//! What is said of a delivery besides its rows, and what a subscriber says back.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Offset;

/// What a delivery's rows do to their table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// They are added at its end. A message is of this kind too.
    #[default]
    Append,
    /// They are some of the rows that it had when the subscription began.
    Snapshot,
    /// Each is new, or replaces the row with its key.
    Upsert,
    /// They have left it.
    Remove,
}

impl Kind {
    /// The name that users see.
    pub fn name(self) -> &'static str {
        ["append", "snapshot", "upsert", "remove"][self as usize]
    }
}

/// Where rows stand among the changes of their table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// What they do.
    pub kind: Kind,
    /// Whether they begin a snapshot, which takes the place of all that came before.
    pub starts_again: bool,
    /// Whether they are the last of a cycle, or of a snapshot.
    pub ends_cycle: bool,
}

impl Marks {
    /// Those of a publish.
    pub const APPEND: Self = Self { kind: Kind::Append, starts_again: false, ends_cycle: true };
}

/// The terms on which a member of a pool holds work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// What it is settled by. The messages of a bundle have this number and those after it.
    pub number: u64,
    /// 1, and one more for each time that a member may have seen it before.
    pub attempt: u32,
    /// Where order matters, how many of this member's failures the server knew of when it sent
    /// this. If there have been more, it would overtake a retry, and is to be returned.
    pub failures: Option<u64>,
}

/// What became of leased work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Settled {
    /// It was processed.
    Done,
    /// Processing it failed.
    Failed,
    /// It was not looked at.
    Returned,
}

/// What a subscriber says of one table, or of its messages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// Every row before this offset has been processed.
    Processed(Offset),
    /// Every lease before this number has reached the program.
    Taken(u64),
    /// What became of these leases.
    Settle(Range<u64>, Settled),
    /// It conflates, and is ready for the next changes.
    More,
}
