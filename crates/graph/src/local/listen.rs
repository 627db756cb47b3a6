//! Callbacks for a table's changes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use tabletide_model::{Change, Error, Result, Shape};

use super::node::{Layout, Node};
use super::port::Port;
use super::{Table, contained};
use crate::Set;
use crate::rows::{Delta, Joiner, Rows, runs};

/// So many rows stay in the processor's cache from when they are joined until they are sent.
const PART_ROWS: usize = 1 << 15;

/// What a table did in one cycle. Its rows are put together only when they are asked for.
#[derive(Clone)]
pub struct Update {
    schema: SchemaRef,
    shape: Shape,
    delta: Arc<Delta>,
    /// A blink table's rows of the cycle before.
    gone: Option<Arc<Delta>>,
    is_replay: bool,
}

impl Update {
    pub(super) fn new(
        layout: &Layout,
        delta: Arc<Delta>,
        gone: Option<Arc<Delta>>,
        is_replay: bool,
    ) -> Self {
        Self { schema: layout.schema.arrow().clone(), shape: layout.shape, delta, gone, is_replay }
    }

    /// The rows that are new.
    pub fn added(&self) -> Result<RecordBatch> {
        self.select(&self.delta.added, &self.delta.removed, false)
    }

    /// The rows that have left, as they were.
    pub fn removed(&self) -> Result<RecordBatch> {
        match &self.gone {
            Some(gone) => self.select(&gone.added, &[], false),
            None => self.select(&self.delta.removed, &self.delta.added, false),
        }
    }

    /// The rows that have changed, as they are now.
    pub fn modified(&self) -> Result<RecordBatch> {
        self.select(&self.delta.added, &self.delta.removed, true)
    }

    /// The same rows as [`modified`](Self::modified), as they were.
    pub fn modified_before(&self) -> Result<RecordBatch> {
        self.select(&self.delta.removed, &self.delta.added, true)
    }

    /// Whether it has the rows that the table had when the listener came.
    pub fn is_replay(&self) -> bool {
        self.is_replay
    }

    /// The new and changed rows, in parts. Only a changing table gives ids, and says which rows left.
    pub(super) fn parts(&self) -> impl Iterator<Item = Result<Change>> {
        let (Self { delta, schema, .. }, mut joiner) = (self, Joiner::default());
        let whole = (self.shape == Shape::Changing).then(|| delta.change(schema));
        let added = if whole.is_some() { &[][..] } else { &delta.added };
        whole.into_iter().chain(runs(added, PART_ROWS).map(move |run| {
            let rows = joiner.join(run, schema)?.batch(schema)?;
            Ok(Change { removed: Vec::new(), ids: Vec::new(), rows })
        }))
    }

    /// Those of `rows` whose ids are also in `other`, or those whose ids are not.
    fn select(&self, rows: &[Rows], other: &[Rows], also: bool) -> Result<RecordBatch> {
        let rows = if also && other.is_empty() { &[] } else { rows };
        let rows = Joiner::default().join(rows, &self.schema)?;
        if self.shape != Shape::Changing {
            return rows.batch(&self.schema);
        }
        let other: Set<u64> = other.iter().flat_map(|rows| &rows.ids).copied().collect();
        let id = |row: &u32| rows.ids[*row as usize];
        let wanted = (0..rows.len as u32).filter(|row| other.contains(&id(row)) == also);
        let mut wanted: Vec<_> = wanted.collect();
        wanted.sort_unstable_by_key(id);
        rows.take(&wanted)?.batch(&self.schema)
    }
}

type OnUpdate = Box<dyn FnMut(&Update) -> Result<()> + Send>;
type OnError = Box<dyn FnOnce(&Error) + Send>;

pub(super) struct Listening {
    /// Held until the listener ends, so that a table that is listened to is not released.
    table: Mutex<Option<Arc<Node>>>,
    /// Taken out while they are being called.
    callbacks: Mutex<Option<(OnUpdate, OnError)>>,
}

/// A listener of a table. Dropping it does not stop it.
#[derive(Clone)]
pub struct Listener(Arc<Listening>);

impl Listener {
    /// Ends it. A call that has begun on another thread still finishes.
    pub fn stop(&self) {
        self.0.stop();
    }

    /// Whether it has neither been stopped nor failed.
    pub fn is_listening(&self) -> bool {
        self.0.table.lock().is_some()
    }
}

impl Listening {
    pub(super) fn stop(self: &Arc<Self>) {
        let table = self.table.lock().take();
        let _callbacks = self.callbacks.lock().take();
        if let Some(table) = table {
            table.state().listeners.retain(|other| !Arc::ptr_eq(other, self));
        }
    }

    fn tell(self: &Arc<Self>, update: Option<&Update>, failure: Option<&Error>) {
        let Some((mut on_update, on_error)) = self.callbacks.lock().take() else { return };
        let told = contained(|| update.map_or(Ok(()), &mut on_update));
        if let Some(error) = told.as_ref().err().or(failure) {
            self.stop();
            _ = catch_unwind(AssertUnwindSafe(|| on_error(error)));
            return;
        }
        let table = self.table.lock();
        if table.is_some() {
            *self.callbacks.lock() = Some((on_update, on_error));
        }
    }
}

/// What is left to do for a table once every table has stepped.
pub(super) struct Notice {
    pub(super) update: Option<Update>,
    pub(super) failure: Option<Error>,
    pub(super) listeners: Vec<Arc<Listening>>,
    pub(super) port: Option<Arc<Port>>,
}

impl Notice {
    pub(super) fn deliver(self) {
        for listener in &self.listeners {
            listener.tell(self.update.as_ref(), self.failure.as_ref());
        }
        if let (Some(port), Some(failure)) = (self.port, self.failure) {
            port.close(failure.message());
        }
    }
}

impl Table {
    /// Calls `on_update` after each cycle that changes the table, once all tables have moved. With
    /// `replay`, it is first called at once with the rows that there are.
    ///
    /// If the table fails or `on_update` does, `on_error` is called once and the listener ends.
    pub fn listen(
        &self,
        on_update: impl FnMut(&Update) -> Result<()> + Send + 'static,
        on_error: impl FnOnce(&Error) + Send + 'static,
        replay: bool,
    ) -> Result<Listener> {
        let node = &self.0;
        let callbacks = Some((Box::new(on_update) as _, Box::new(on_error) as _)).into();
        let listening = Arc::new(Listening { table: Some(node.clone()).into(), callbacks });
        // The next cycle must not overtake the replay.
        let _turn = node.graph.as_ref().filter(|_| replay).map(|graph| graph.hold()).transpose()?;
        let rows = self.read(|state| {
            state.check_working()?;
            let rows = if replay { state.contents.rows()? } else { Vec::new() };
            state.listeners.push(listening.clone());
            Ok::<_, Error>(rows)
        })?;
        if replay {
            let update = Update::new(&node.layout, Delta::adding(rows).into(), None, true);
            listening.tell(Some(&update), None);
        }
        if node.graph.is_none() {
            listening.stop();
        }
        Ok(Listener(listening))
    }

    /// Stops its listeners and lets go of it. It is released once no clone or derived table is left.
    pub fn close(self) {
        let listeners = self.0.state().listeners.clone();
        listeners.iter().for_each(Listening::stop);
    }
}
