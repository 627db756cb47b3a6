//! The way in to a source table, from any thread.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::ArrayRef;
use parking_lot::Mutex;
use tabletide_model::batch::column_bytes;
use tabletide_model::{Error, Result, Schema, error};

use super::queue::{Item, State};
use super::tray::{TRAY_BYTES, Tray};
use super::{TablePublisher, UpdateGraph, contained};
use crate::rows::Joiner;

pub(super) type OnFlush = Arc<dyn Fn(&TablePublisher) -> Result<()> + Send + Sync>;
pub(super) type OnShutdown = Box<dyn FnOnce() + Send>;

pub(super) struct Port {
    pub(super) id: u64,
    pub(super) name: String,
    pub(super) schema: Schema,
    pub(super) graph: UpdateGraph,
    pub(super) joiner: Mutex<Joiner>,
    /// It is locked only under the queue's lock.
    tray: Option<Arc<Mutex<Tray>>>,
    /// Why it takes no more rows. It is set under the queue's lock, so none comes after.
    ended: OnceLock<Error>,
    callbacks: Mutex<(Option<OnFlush>, Option<OnShutdown>)>,
}

impl Port {
    pub(super) fn new(
        name: &str,
        schema: Schema,
        graph: UpdateGraph,
        tray: Option<Tray>,
        callbacks: (Option<OnFlush>, Option<OnShutdown>),
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, ended) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), OnceLock::new());
        let (joiner, callbacks) = (Mutex::default(), callbacks.into());
        let tray = tray.map(|tray| Arc::new(Mutex::new(tray)));
        Arc::new(Self { id, name: name.into(), schema, graph, joiner, tray, ended, callbacks })
    }

    pub(super) fn is_alive(&self) -> bool {
        self.ended.get().is_none()
    }

    fn check_alive(&self, state: &State) -> Result<()> {
        self.ended.get().map_or_else(|| state.check_running(), |why| Err(why.clone()))
    }

    /// Queues items for one cycle. If there is no room it waits, or without `wait` returns false.
    /// `manual` says that the caller is the one who would have to run the cycle.
    pub(super) fn send(
        &self,
        items: impl IntoIterator<Item = Item>,
        bytes: usize,
        manual: bool,
        wait: bool,
    ) -> Result<bool> {
        let queue = self.graph.queue();
        let mut state = queue.lock();
        self.check_alive(&state)?;
        while bytes > 0 && !queue.reserve(&mut state, bytes, manual)? {
            if !wait {
                return Ok(false);
            }
            queue.wait(&mut state)?;
            self.check_alive(&state)?;
        }
        self.push(&mut state, items);
        Ok(true)
    }

    fn push(&self, state: &mut State, items: impl IntoIterator<Item = Item>) {
        let earlier = self.tray.as_ref().and_then(|tray| Item::from_tray(&mut tray.lock()));
        self.graph.queue().push(state, self.id, earlier.into_iter().chain(items));
    }

    /// Copies columns of the table's types into its tray, if they are small and there is room.
    pub(super) fn copy(&self, columns: &[ArrayRef]) -> Result<bool> {
        let bytes: usize = columns.iter().map(|column| 1 + column_bytes(column)).sum();
        let Some(shared) = self.tray.as_ref().filter(|_| bytes < TRAY_BYTES) else {
            return Ok(false);
        };
        let queue = self.graph.queue();
        let state = &mut *queue.lock();
        self.check_alive(state)?;
        if !queue.reserve(state, bytes, self.graph.is_manual())? {
            return Ok(false);
        }
        let tray = &mut *shared.lock();
        if tray.fill(columns, bytes)? {
            queue.push(state, self.id, Item::from_tray(tray));
        } else if !std::mem::replace(&mut tray.is_listed, true) {
            queue.list(state, self.id, shared.clone());
        }
        Ok(true)
    }

    /// Refuses further rows. The table fails in the next cycle, after those it has been given.
    pub(super) fn fail(&self, failure: Error) {
        let (queue, name) = (self.graph.queue(), &self.name);
        let mut state = queue.lock();
        if self.ended.set(error!(Closed, "{name:?} has failed: {}", failure.message())).is_ok() {
            self.push(&mut state, [Item::Failure(failure)]);
        }
    }

    /// Refuses further rows, and calls the shutdown callback if that has not been done.
    pub(super) fn close(&self, why: &str) {
        {
            let _state = self.graph.queue().lock();
            self.ended.get_or_init(|| error!(Closed, "{:?} takes no more rows: {why}", self.name));
        }
        let (_on_flush, on_shutdown) = std::mem::take(&mut *self.callbacks.lock());
        _ = contained(|| Ok(on_shutdown.map(|callback| callback())));
    }

    pub(super) fn flush(self: &Arc<Self>) {
        let on_flush = self.callbacks.lock().0.clone();
        let is_open = |_: &OnFlush| self.check_alive(&self.graph.queue().lock()).is_ok();
        if let Some(on_flush) = on_flush.filter(is_open)
            && let Err(error) = contained(|| on_flush(&TablePublisher(self.clone())))
        {
            self.fail(error);
        }
    }
}
