//! One table: its definition, the range of rows that it retains, and the newest of them.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tabletide_log::Store;
use tabletide_model::{
    Definition, Error, Identity, MEMORY_TABLE_BYTES, Offset, Storage, Subject, TableId, TableInfo,
    error,
};
use tokio::sync::{Notify, OnceCell};

use crate::catalog::TableState;
use crate::chunk::Chunk;
use crate::publish::{Admission, Symbols};
use crate::subscribe::{Conditions, Subscribers};
use crate::time::TimeColumn;

/// The tail of one durable table, and of all together. Subscribers further behind read the log.
const TAIL_BYTES: u64 = 32 << 20;
const ALL_TAILS_BYTES: u64 = 64 << 20;

/// Locks are taken in the order of the fields.
pub(crate) struct Table {
    pub(crate) id: TableId,
    pub(crate) project: String,
    pub(crate) subject: Subject,
    pub(crate) identity: Identity,
    pub(crate) durable: bool,
    pub(crate) time_column: Option<TimeColumn>,
    /// Set once the key index holds the rows that were stored before the start.
    pub(crate) keys_loaded: OnceCell<()>,
    pub(crate) conditions: Mutex<Conditions>,
    pub(crate) symbols: Mutex<Symbols>,
    pub(crate) admission: Mutex<Admission>,
    pub(crate) subscribers: Mutex<Subscribers>,
    pub(crate) retained: Mutex<Retained>,
    /// Rung after any change to `retained`.
    pub(crate) changed: Notify,
}

/// What subscribers can see.
pub(crate) struct Retained {
    pub(crate) definition: Arc<Definition>,
    pub(crate) offsets: Range<Offset>,
    /// The newest rows, up to the end: all that a memory table has, and a cache for a durable one.
    pub(crate) tail: VecDeque<Arc<Chunk>>,
    pub(crate) tail_bytes: u64,
    pub(crate) cursors: usize,
    /// Where each snapshot starts. The log keeps rows from there on, even if they are trimmed.
    pub(crate) pins: Vec<Offset>,
    pub(crate) dropped: bool,
    /// For a durable table, the bytes in the tails of all of them.
    all_tails: Option<Arc<AtomicU64>>,
}

impl Table {
    pub(crate) fn new(state: TableState, all_tails: &Arc<AtomicU64>) -> Self {
        let TableState { id, project, subject, identity, definition, offsets, writers, actions } =
            state;
        let durable = definition.storage == Some(Storage::Durable);
        Self {
            id,
            project,
            subject,
            identity,
            durable,
            time_column: TimeColumn::of(&definition),
            keys_loaded: OnceCell::new(),
            conditions: Mutex::default(),
            symbols: Mutex::default(),
            admission: Mutex::new(Admission::new(&definition, offsets.end, writers)),
            subscribers: Mutex::new(Subscribers::new(actions)),
            retained: Mutex::new(Retained {
                definition: Arc::new(definition),
                offsets,
                tail: VecDeque::new(),
                tail_bytes: 0,
                cursors: 0,
                pins: Vec::new(),
                dropped: false,
                all_tails: durable.then(|| all_tails.clone()),
            }),
            changed: Notify::new(),
        }
    }

    /// All of it that outlives a restart.
    pub(crate) fn state(&self) -> TableState {
        let writers = self.admission.lock().writers.clone();
        let actions = self.subscribers.lock().actions.clone();
        TableState {
            id: self.id,
            project: self.project.clone(),
            subject: self.subject.clone(),
            identity: self.identity,
            definition: Definition::clone(&self.definition()),
            offsets: self.offsets(),
            writers,
            actions,
        }
    }

    pub(crate) fn definition(&self) -> Arc<Definition> {
        self.retained.lock().definition.clone()
    }

    pub(crate) fn offsets(&self) -> Range<Offset> {
        self.retained.lock().offsets.clone()
    }

    pub(crate) fn info(&self, store: Option<&Store>) -> TableInfo {
        let stored = store.filter(|_| self.durable).map(|store| store.bytes(self.id));
        let retained = self.retained.lock();
        TableInfo {
            subject: self.subject.clone(),
            definition: Definition::clone(&retained.definition),
            identity: self.identity,
            offsets: retained.offsets.clone(),
            bytes: stored.unwrap_or(retained.tail_bytes),
        }
    }

    /// Changes what subscribers can see, and wakes them.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Retained) -> T) -> T {
        let result = change(&mut self.retained.lock());
        self.changed.notify_waiters();
        result
    }

    /// Lets the log free the rows that are trimmed and in no snapshot.
    pub(crate) fn release(&self, store: &Store) {
        let retained = self.retained.lock();
        let earliest = retained.pins.iter().fold(retained.offsets.start, |a, &b| a.min(b));
        drop(retained);
        store.release(self.id, earliest);
    }

    /// Why reading its rows failed.
    pub(crate) fn explain(&self, error: Error) -> Error {
        match self.retained.lock().dropped {
            true => self.dropped(),
            false => error.within(format_args!("table {}", self.subject)),
        }
    }

    pub(crate) fn dropped(&self) -> Error {
        error!(TableChanged, "table {} was dropped", self.subject)
    }
}

impl Retained {
    /// Adds committed rows at the end.
    pub(crate) fn push(&mut self, chunk: Chunk) {
        if chunk.offsets.is_empty() {
            return;
        }
        let end = chunk.offsets.end;
        self.tail_bytes += chunk.bytes;
        self.all_tails.iter().for_each(|all| _ = all.fetch_add(chunk.bytes, Ordering::Relaxed));
        self.tail.push_back(Arc::new(chunk));
        self.extend_to(end);
        if let Some(all) = self.all_tails.clone() {
            self.evict_while(|retained, _| {
                retained.cursors == 0
                    || retained.tail_bytes > TAIL_BYTES
                    || all.load(Ordering::Relaxed) > ALL_TAILS_BYTES
            });
            return;
        }
        let retention = self.definition.retention;
        let most =
            retention.bytes.or(retention.rows.map(|_| u64::MAX)).unwrap_or(MEMORY_TABLE_BYTES);
        self.evict_while(|retained, _| retained.tail_bytes > most && retained.tail.len() > 1);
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

    /// Lets the oldest chunks go. For a memory table, that trims them.
    pub(crate) fn evict_while(&mut self, goes: impl Fn(&Self, &Chunk) -> bool) {
        while self.tail.front().is_some_and(|oldest| goes(self, oldest)) {
            let Some(oldest) = self.tail.pop_front() else { break };
            self.tail_bytes -= oldest.bytes;
            match &self.all_tails {
                Some(all) => _ = all.fetch_sub(oldest.bytes, Ordering::Relaxed),
                None => self.offsets.start = self.offsets.start.max(oldest.offsets.end),
            }
        }
    }
}
