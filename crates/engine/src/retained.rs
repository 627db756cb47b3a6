//! The rows that a table has, and which of them it keeps in memory.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tabletide_model::{Definition, Error, Kind, MEMORY_TABLE_BYTES, Offset};

use crate::Flow;
use crate::chunk::Chunk;
use crate::view::Tap;

/// The tail of one durable table, and of all together. Subscribers further behind read the log.
const TAIL_BYTES: u64 = 32 << 20;
const ALL_TAILS_BYTES: u64 = 64 << 20;
/// How far a subscriber may be behind a table that keeps only its last cycle.
pub(crate) const BACKLOG_BYTES: u64 = 64 << 20;

/// What a table's tail is for.
pub(crate) enum Keeps {
    /// A cache of the log. It has the bytes in the tails of all durable tables.
    Cache(Arc<AtomicU64>),
    /// All the rows that there are.
    All,
    /// The last cycle, which begins at this offset, and what subscribers have yet to read.
    Cycle(Offset),
}

/// What subscribers can see.
pub(crate) struct Retained {
    pub(crate) definition: Arc<Definition>,
    pub(crate) offsets: Range<Offset>,
    /// The newest rows, up to the end.
    pub(crate) tail: VecDeque<Arc<Chunk>>,
    pub(crate) tail_bytes: u64,
    pub(crate) flow: Flow,
    /// How many cursors are at each offset.
    cursors: BTreeMap<Offset, usize>,
    /// The log keeps rows from each of these on, even if they are trimmed.
    pub(crate) pins: Vec<Offset>,
    /// The views that are given each chunk, since there is no log for them to read.
    pub(crate) taps: Vec<Arc<Tap>>,
    pub(crate) dropped: bool,
    /// Why no more rows will come. Subscribers get it after those that there are.
    pub(crate) failure: Option<Error>,
    keeps: Keeps,
}

impl Retained {
    pub(crate) fn new(definition: Definition, offsets: Range<Offset>, keeps: Keeps) -> Self {
        Self {
            definition: Arc::new(definition),
            offsets,
            tail: VecDeque::new(),
            tail_bytes: 0,
            flow: Flow::default(),
            cursors: BTreeMap::new(),
            pins: Vec::new(),
            taps: Vec::new(),
            dropped: false,
            failure: None,
            keeps,
        }
    }

    /// The offsets of the rows that the table is said to have.
    pub(crate) fn shown(&self) -> Range<Offset> {
        match self.keeps {
            Keeps::Cycle(start) => start..self.offsets.end,
            _ => self.offsets.clone(),
        }
    }

    /// The first row that the log must keep.
    pub(crate) fn floor(&self) -> Offset {
        self.pins.iter().fold(self.offsets.start, |floor, &pin| floor.min(pin))
    }

    pub(crate) fn is_read(&self) -> bool {
        !(self.cursors.is_empty() && self.taps.is_empty())
    }

    /// Notes that a cursor has come, moved on or gone.
    pub(crate) fn move_cursor(&mut self, from: Option<Offset>, to: Option<Offset>) {
        if from == to {
            return;
        }
        to.inspect(|&to| *self.cursors.entry(to).or_default() += 1);
        if let Some(from) = from
            && let Some(count) = self.cursors.get_mut(&from)
        {
            *count -= 1;
            if *count == 0 {
                self.cursors.remove(&from);
            }
            self.evict_read();
        }
    }

    /// Adds the committed rows of one publish or cycle at the end.
    pub(crate) fn push(&mut self, chunks: impl IntoIterator<Item = Chunk>) {
        let before = self.offsets.end;
        for chunk in chunks.into_iter().filter(|chunk| !chunk.offsets.is_empty()) {
            let (end, chunk) = (chunk.offsets.end, Arc::new(chunk));
            self.tail_bytes += chunk.bytes;
            if chunk.marks.kind == Kind::Append {
                self.flow.rows += chunk.batch.rows() as u64;
                self.flow.bytes += chunk.batch.row_bytes() as u64;
            }
            if let Keeps::Cache(all) = &self.keeps {
                all.fetch_add(chunk.bytes, Ordering::Relaxed);
            }
            self.taps.iter().for_each(|tap| tap.push(chunk.clone()));
            self.tail.push_back(chunk);
            self.extend_to(end);
        }
        if let Keeps::Cycle(start) = &mut self.keeps
            && self.offsets.end > before
        {
            *start = before;
        }
        self.evict_read();
        self.evict_while(Self::is_over_bound);
    }

    fn is_over_bound(&self, oldest: &Chunk) -> bool {
        match &self.keeps {
            Keeps::Cache(all) => {
                self.cursors.is_empty()
                    || self.tail_bytes > TAIL_BYTES
                    || all.load(Ordering::Relaxed) > ALL_TAILS_BYTES
            }
            Keeps::All => {
                let retention = self.definition.retention;
                let most = retention.bytes.or(retention.rows.map(|_| u64::MAX));
                self.tail_bytes > most.unwrap_or(MEMORY_TABLE_BYTES) && self.tail.len() > 1
            }
            Keeps::Cycle(start) => self.tail_bytes > BACKLOG_BYTES && oldest.offsets.end <= *start,
        }
    }

    /// Lets go of what every cursor has passed, unless a later subscriber may well want it.
    fn evict_read(&mut self) {
        let keep_from = match &self.keeps {
            Keeps::Cache(all) if all.load(Ordering::Relaxed) > ALL_TAILS_BYTES / 2 => Offset::MAX,
            Keeps::Cycle(start) => *start,
            _ => return,
        };
        let keep_from = self.cursors.keys().next().map_or(keep_from, |&at| at.min(keep_from));
        self.evict_while(|_, oldest| oldest.offsets.end <= keep_from);
    }

    /// Lets go of all that every cursor has passed.
    pub(crate) fn evict_passed(&mut self) {
        let slowest = self.cursors.keys().next().copied().unwrap_or(Offset::MAX);
        self.evict_while(|_, oldest| oldest.offsets.end <= slowest);
    }

    /// Moves the end, and with it the start if the table retains so many rows.
    pub(crate) fn extend_to(&mut self, end: Offset) {
        self.offsets.end = end;
        if let Some(rows) = self.definition.retention.rows {
            self.trim(end.saturating_sub(rows));
        }
    }

    pub(crate) fn trim(&mut self, before: Offset) {
        self.offsets.start = self.offsets.start.max(before);
        self.offsets.end = self.offsets.end.max(before);
        self.evict_while(|_, oldest| oldest.offsets.end <= before);
    }

    /// Lets the oldest chunks go. Unless the log has them, that trims them.
    pub(crate) fn evict_while(&mut self, goes: impl Fn(&Self, &Chunk) -> bool) {
        while self.tail.front().is_some_and(|oldest| goes(self, oldest)) {
            let Some(oldest) = self.tail.pop_front() else { break };
            self.tail_bytes -= oldest.bytes;
            match &self.keeps {
                Keeps::Cache(all) => _ = all.fetch_sub(oldest.bytes, Ordering::Relaxed),
                _ => self.offsets.start = self.offsets.start.max(oldest.offsets.end),
            }
        }
    }
}
