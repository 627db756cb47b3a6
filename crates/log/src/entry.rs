//! What a replicated log is made of.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Rows;

/// Publishes and notes that take effect together.
#[derive(Debug, Default)]
pub struct Commit {
    /// They come first.
    pub rows: Vec<Rows>,
    /// Changes to the owner's state.
    pub notes: Vec<Vec<u8>>,
}

impl Commit {
    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.notes.is_empty()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let rows = self.rows.iter().map(|rows| size_of::<Rows>() + rows.batch.bytes());
        rows.chain(self.notes.iter().map(Vec::len)).sum()
    }
}

/// A commit at its place in a replicated log. Until it is applied, it may yet be cut off.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its place.
    pub index: u64,
    /// Whatever consensus needs to know of it.
    pub head: Vec<u8>,
    /// What it does.
    pub commit: Arc<Commit>,
}

/// How far a replicated log has been applied. Part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applied {
    /// The index of the first entry that has not been.
    pub next: u64,
    /// Whatever consensus needs to know of those before.
    pub head: Vec<u8>,
}

/// The body of the record that follows an entry's rows. Without it they count for nothing.
#[derive(Serialize, Deserialize)]
pub(crate) struct EntryEnd {
    pub(crate) index: u64,
    pub(crate) head: Vec<u8>,
    pub(crate) notes: Vec<Vec<u8>>,
    pub(crate) applied: Applied,
}
