//! One table, and all that hangs on it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};
use tabletide_model::{
    Definition, Error, Identity, Nanos, Offset, Result, Shape, Storage, Subject, TableId,
    TableInfo, ensure, error,
};
use tokio::sync::Notify;

use crate::catalog::TableState;
use crate::home::Home;
use crate::peer::Mirror;
use crate::pool::Groups;
use crate::publish::{Admission, Symbols};
use crate::retained::{Keeps, Retained};
use crate::subscribe::{Conditions, Subscribers};
use crate::time::TimeColumn;
use crate::upstream::Kept;
use crate::view::{Backlog, Derived};

/// Locks are taken in the order of the fields.
pub(crate) struct Table {
    pub(crate) id: TableId,
    pub(crate) project: String,
    pub(crate) subject: Subject,
    pub(crate) identity: Identity,
    /// When it got that.
    pub(crate) made: Nanos,
    pub(crate) storage: Storage,
    pub(crate) durable: bool,
    pub(crate) home: Arc<Home>,
    /// Whether only this node's copy has been dropped.
    pub(crate) is_withdrawn: AtomicBool,
    pub(crate) time_column: Option<TimeColumn>,
    /// Held while the key index takes in rows that were not admitted here.
    pub(crate) loading_keys: tokio::sync::Mutex<()>,
    pub(crate) groups: Groups,
    /// Where its rows come from, if they are not published.
    pub(crate) derived: Option<Box<Derived>>,
    /// What it has if it stands for a linked server's table.
    pub(crate) mirror: Option<Box<Mirror>>,
    pub(crate) upstreams: Mutex<Vec<Kept>>,
    pub(crate) conditions: Mutex<Conditions>,
    pub(crate) symbols: Mutex<Symbols>,
    pub(crate) admission: Mutex<Admission>,
    pub(crate) subscribers: Mutex<Subscribers>,
    pub(crate) retained: Mutex<Retained>,
    /// Rung after any change to `retained`.
    pub(crate) changed: Arc<Notify>,
    pub(crate) backlog: Arc<Backlog>,
}

/// Has the log keep a table's rows from some offset on.
pub(crate) struct Pin(Arc<Table>, Offset);

impl Pin {
    /// `retained` is the table's, so that no trim comes between choosing `from` and pinning it.
    pub(crate) fn new(table: &Arc<Table>, retained: &mut Retained, from: Offset) -> Self {
        retained.pins.push(from);
        Self(table.clone(), from)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let pins = &mut self.0.retained.lock().pins;
        pins.iter().position(|&pin| pin == self.1).map(|nth| pins.swap_remove(nth));
    }
}

impl Table {
    pub(crate) fn new(state: TableState, home: Arc<Home>, all_tails: &Arc<AtomicU64>) -> Self {
        let TableState { id, project, subject, identity, definition, offsets, made, .. } = state;
        let storage = definition.storage.unwrap_or(Storage::Memory);
        let derived = state.derivation.map(|how| Box::new(Derived::new(how, &definition.schema)));
        let only_appended =
            |derived: &Derived| !derived.has_ids() && derived.how.shape == Shape::Append;
        let keeps = match storage {
            Storage::Durable => Keeps::Cache(all_tails.clone()),
            Storage::Memory => Keeps::All,
            _ if derived.as_deref().is_some_and(only_appended) => Keeps::All,
            _ => Keeps::Cycle(offsets.end),
        };
        Self {
            id,
            project,
            subject,
            identity,
            made,
            storage,
            durable: storage == Storage::Durable,
            home,
            is_withdrawn: false.into(),
            time_column: TimeColumn::of(&definition),
            loading_keys: <_>::default(),
            groups: Groups::default(),
            derived,
            mirror: None,
            upstreams: Mutex::new(state.upstreams.into_iter().map(Into::into).collect()),
            conditions: Mutex::default(),
            symbols: Mutex::default(),
            admission: Mutex::new(Admission::new(&definition, offsets.end, state.writers)),
            subscribers: Mutex::new(Subscribers::new(state.actions)),
            retained: Mutex::new(Retained::new(definition, offsets, keeps)),
            changed: Arc::default(),
            backlog: Arc::default(),
        }
    }

    /// All of it that outlives a restart.
    pub(crate) fn state(&self) -> TableState {
        let upstreams = self.upstreams.lock().iter().map(|kept| kept.state.clone()).collect();
        let writers = self.admission.lock().writers.clone();
        let actions = self.subscribers.lock().actions.clone();
        TableState {
            id: self.id,
            project: self.project.clone(),
            subject: self.subject.clone(),
            identity: self.identity,
            definition: Definition::clone(&self.definition()),
            offsets: if self.durable { self.offsets() } else { 0..0 },
            writers,
            actions,
            derivation: self.derived.as_ref().map(|derived| derived.how.clone()),
            upstreams,
            made: self.made,
        }
    }

    /// Comes to be as another node's copy is, whose rows the log now has.
    pub(crate) fn take_on(&self, state: TableState) {
        *self.upstreams.lock() = state.upstreams.into_iter().map(Into::into).collect();
        self.admission.lock().take_on(state.offsets.end, state.writers);
        let mut subscribers = self.subscribers.lock();
        (subscribers.actions, subscribers.unsaved) = (state.actions, <_>::default());
        drop(subscribers);
        if self.durable {
            self.change(|retained| {
                retained.evict_while(|_, _| true);
                (retained.definition, retained.offsets) = (state.definition.into(), state.offsets);
            });
        }
    }

    /// Holds several tables still at once.
    pub(crate) fn lock_all<'a>(
        tables: impl Iterator<Item = &'a Arc<Self>>,
    ) -> BTreeMap<TableId, MutexGuard<'a, Retained>> {
        let in_order: BTreeMap<_, _> = tables.map(|table| (table.id, table)).collect();
        in_order.into_iter().map(|(id, table)| (id, table.retained.lock())).collect()
    }

    pub(crate) fn definition(&self) -> Arc<Definition> {
        self.retained.lock().definition.clone()
    }

    pub(crate) fn shape(&self) -> Shape {
        let own = if self.storage == Storage::Blink { Shape::Blink } else { Shape::Append };
        self.derived.as_ref().map_or(own, |derived| derived.how.shape)
    }

    /// Whether its rows have ids in place of offsets.
    pub(crate) fn has_ids(&self) -> bool {
        self.derived.as_ref().is_some_and(|derived| derived.has_ids())
    }

    /// Whether a subscriber can come back later for the rows after some offset.
    pub(crate) fn has_history(&self) -> bool {
        self.shape() == Shape::Append && !self.has_ids()
    }

    /// Whether it has the same rows after a restart.
    pub(crate) fn lasts(&self) -> bool {
        self.durable || self.derived.as_ref().is_some_and(|derived| derived.how.lasts)
    }

    /// The table that it is computed from as it is read, if there is one.
    pub(crate) fn source(&self) -> Option<&Arc<Self>> {
        Some(&self.derived.as_ref()?.mapping.get()?.source)
    }

    /// The table whose rows a cursor reads for it.
    pub(crate) fn root(self: &Arc<Self>) -> &Arc<Self> {
        self.source().map_or(self, Self::root)
    }

    pub(crate) fn offsets(&self) -> Range<Offset> {
        let own = self.source().map_or_else(|| self.retained.lock().shown(), |s| s.offsets());
        self.mirror.iter().fold(own, |own, mirror| mirror.untrimmed(own))
    }

    pub(crate) fn info(&self) -> TableInfo {
        let stored = self.home.store().filter(|_| self.durable).map(|store| store.bytes(self.id));
        let (offsets, held) = (self.offsets(), self.derived.as_ref().and_then(|d| d.held()));
        let counted = self.source().is_none().then_some(offsets.end - offsets.start);
        let retained = self.retained.lock();
        TableInfo {
            subject: self.subject.clone(),
            definition: Definition::clone(&retained.definition),
            identity: self.identity,
            offsets: if held.is_some() { 0..0 } else { offsets },
            bytes: stored.or(held.map(|(_, bytes)| bytes)).unwrap_or(retained.tail_bytes),
            rows: held.map(|(rows, _)| rows).or(counted),
            shape: self.shape(),
            view: self.derived.as_ref().and_then(|derived| derived.info()),
            failure: retained.failure.as_ref().map(|error| error.message().into()),
        }
    }

    /// Changes what subscribers can see, and wakes them.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Retained) -> T) -> T {
        let result = change(&mut self.retained.lock());
        self.ring();
        result
    }

    /// Wakes its subscribers.
    pub(crate) fn ring(&self) {
        self.changed.notify_waiters();
        self.source().inspect(|source| source.ring());
    }

    /// Lets the log free the rows that are trimmed and not pinned.
    pub(crate) fn release(&self) {
        let floor = self.retained.lock().floor();
        self.home.store().inspect(|store| store.release(self.id, floor));
    }

    /// Refuses a table whose rows are not its publishers'.
    pub(crate) fn check_published(&self) -> Result<()> {
        let what = if self.storage == Storage::View { "a view" } else { "shared by a client" };
        let subject = &self.subject;
        ensure!(self.derived.is_none(), Invalid, "{subject} is {what}, not a stream table");
        Ok(())
    }

    /// Refuses a table that has failed, or that is computed from one.
    pub(crate) fn check_sound(&self) -> Result<()> {
        let failure = self.retained.lock().failure.clone();
        failure.map_or_else(|| self.source().map_or(Ok(()), |source| source.check_sound()), Err)
    }

    /// Why reading its rows failed.
    pub(crate) fn explain(&self, error: Error) -> Error {
        match self.retained.lock().dropped {
            true => self.dropped(),
            false => error.within(format_args!("table {}", self.subject)),
        }
    }

    pub(crate) fn dropped(&self) -> Error {
        match self.is_withdrawn.load(Ordering::Relaxed) {
            true => error!(NotLeader, "this node is copying {} from another", self.subject),
            false => error!(TableChanged, "table {} was dropped", self.subject),
        }
    }
}
