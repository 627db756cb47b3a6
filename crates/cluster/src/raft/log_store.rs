//! Raft's log. It is stored in the group's segments, where its rows stay once they are applied.
//!
//! Entries are read only from memory, where they share their rows with subscribers. A follower that
//! needs an older one gets the rows that it lacks instead.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tabletide_engine::Replica;
use tabletide_model::Result;

use super::types::{
    Ballot, Entry, LogId, Mark, Types, Vote, commit_of, decode, encode, to_io, with_commit,
};

/// What one request to a follower carries, unless one entry is larger.
const SEND_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub(super) struct LogStore {
    replica: Replica,
    held: Arc<Mutex<Held>>,
}

struct Held {
    ballot: Ballot,
    purged: Option<LogId>,
    /// Each with its size.
    entries: BTreeMap<u64, (Entry, usize)>,
}

impl Held {
    fn insert(&mut self, entry: Entry) {
        let bytes = 2 * size_of::<Entry>() + commit_of(&entry).bytes();
        self.entries.insert(entry.log_id.index, (entry, bytes));
    }
}

impl LogStore {
    /// Also returns how far the replica has been applied. Entries before that count as purged.
    pub(super) async fn open(replica: Replica, ballot: Ballot) -> Result<(Self, Mark)> {
        let (applied, unapplied) = replica.read().await?;
        let mark = Mark::of(&applied)?;
        let mut held = Held { ballot, purged: mark.last, entries: BTreeMap::new() };
        for entry in unapplied {
            held.insert(with_commit(decode(&entry.head)?, entry.commit));
        }
        Ok((Self { replica, held: Arc::new(Mutex::new(held)) }, mark))
    }

    /// The newest entry that must go, if only so many bytes are to stay.
    pub(super) fn overflow(&self, mut bytes: usize) -> Option<u64> {
        let held = self.held.lock();
        let mut newest_first = held.entries.iter().rev();
        let overflows = |(_, (_, size)): &(_, &(_, usize))| {
            bytes.checked_sub(*size).map(|left| bytes = left).is_none()
        };
        newest_first.find(overflows).map(|(&index, _)| index)
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.held.lock().entries.range(range).map(|(_, (entry, _))| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (held, mut bytes) = (self.held.lock(), 0);
        let entries = held.entries.range(start..end).map_while(|(_, (entry, size))| {
            let fits = bytes == 0 || bytes + size <= SEND_BYTES;
            bytes += size;
            fits.then(|| entry.clone())
        });
        Ok(entries.collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.held.lock().ballot.vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let held = self.held.lock();
        let last = held.entries.last_key_value().map(|(_, (entry, _))| entry.log_id);
        Ok(LogState { last_purged_log_id: held.purged, last_log_id: last.or(held.purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let ballot = Ballot { vote: Some(*vote), ..self.held.lock().ballot };
        self.replica.save_vote(ballot).await.map_err(to_io)?;
        self.held.lock().ballot = ballot;
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let (mut held, mut stored) = (self.held.lock(), Vec::new());
        for entry in entries {
            let (index, head, commit) = (entry.log_id.index, encode(&entry), commit_of(&entry));
            stored.push(tabletide_log::Entry { index, head, commit });
            held.insert(entry);
        }
        self.replica.append(stored, move |synced| flushed.io_completed(synced.map_err(to_io)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        drop(self.held.lock().entries.split_off(&last.next_index()));
        self.replica.cut(last.next_index()).await.map_err(to_io)
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut held = self.held.lock();
        held.entries = held.entries.split_off(&(last.index + 1));
        held.purged = Some(last);
        Ok(())
    }
}
