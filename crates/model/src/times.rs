//! Stretches of time, by which stored rows are indexed and asked for.

use serde::{Deserialize, Serialize};

use crate::Nanos;

/// The moments from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Times {
    /// The earliest.
    pub first: Nanos,
    /// The latest.
    pub last: Nanos,
}

impl Times {
    /// Every moment.
    pub const ALL: Self = Self { first: Nanos::MIN, last: Nanos::MAX };
    /// Stands for the time of a row whose time column is null.
    pub const NULL: Nanos = Nanos::MIN;

    /// One moment.
    pub fn at(moment: Nanos) -> Self {
        Self { first: moment, last: moment }
    }

    /// The least stretch that holds both.
    pub fn union(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }

    /// Whether it holds all of `other`.
    pub fn holds(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    /// Whether rows with these times may be wanted by a reader that asks for `wanted`.
    pub fn meet(self, wanted: Self) -> bool {
        self.first <= wanted.last && wanted.first <= self.last
    }
}
