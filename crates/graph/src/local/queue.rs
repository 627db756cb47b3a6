//! The rows that wait for a graph's next cycle, and the threads that wait for their turn.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tabletide_client::interrupt;
use tabletide_model::{Change, Error, Result, ensure, error};

use super::tray::Tray;
use crate::rows::Rows;

/// The longest that a wait goes without seeing whether it has been interrupted.
const SLICE: Duration = Duration::from_millis(50);

thread_local!(pub(super) static IN_CYCLE: Cell<bool> = const { Cell::new(false) });

/// What a source has been told.
pub(super) enum Item {
    Rows(Rows),
    /// Whether they start from no rows, and the changes.
    Changes(bool, Vec<Change>),
    Failure(Error),
}

pub(super) struct Queue {
    state: Mutex<State>,
    most_bytes: usize,
    /// Signalled when rows come, and when there is room or the turn has passed on.
    filled: Condvar,
    freed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    /// Each with its source's id. One list for all keeps the order of adds to different sources.
    items: Vec<(u64, Item)>,
    /// Those that may have rows, which come after their source's items.
    trays: Vec<(u64, Arc<Mutex<Tray>>)>,
    bytes: usize,
    /// Those of `bytes` that came from callers that cannot wait. They have an allowance of their
    /// own, so that other threads cannot leave them without room.
    urgent_bytes: usize,
    /// The first has the turn, as many times over as `depth` says.
    turns: VecDeque<ThreadId>,
    depth: usize,
    stopped: bool,
}

/// While it lasts, no other thread runs a cycle: tables stand still, and adds stay together.
#[must_use]
pub struct Hold(Arc<Queue>);

impl Drop for Hold {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.depth -= 1;
        if state.depth == 0 {
            state.turns.pop_front();
            self.0.freed.notify_all();
        }
    }
}

impl Item {
    pub(super) fn from_tray(tray: &mut Tray) -> Option<Self> {
        tray.empty().map(|rows| rows.map_or_else(Self::Failure, Self::Rows))
    }
}

impl State {
    fn is_empty(&self) -> bool {
        self.items.is_empty() && self.trays.is_empty()
    }

    fn is_my_turn(&self) -> bool {
        self.turns.front().is_some_and(|first| *first == thread::current().id())
    }

    pub(super) fn check_running(&self) -> Result<()> {
        ensure!(!self.stopped, Closed, "the update graph has been stopped");
        Ok(())
    }
}

impl Queue {
    pub(super) fn new(most_bytes: usize) -> Self {
        Self { state: Mutex::default(), most_bytes, filled: Condvar::new(), freed: Condvar::new() }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Waits a little for room, or for the turn.
    pub(super) fn wait(&self, state: &mut MutexGuard<State>) -> Result<()> {
        self.freed.wait_for(state, SLICE);
        MutexGuard::unlocked(state, interrupt::check)
    }

    /// Threads get the turn in the order in which they asked, so neither cycles nor holds starve.
    pub(super) fn hold(self: &Arc<Self>) -> Result<Hold> {
        let (mut state, me) = (self.lock(), thread::current().id());
        if !state.is_my_turn() {
            state.turns.push_back(me);
        }
        while !state.is_my_turn() {
            if let Err(error) = self.wait(&mut state) {
                state.turns.retain(|waiting| *waiting != me);
                self.freed.notify_all();
                return Err(error);
            }
        }
        state.depth += 1;
        Ok(Hold(self.clone()))
    }

    /// Takes room for `bytes`, or says that the caller should wait for it. Where no cycle could
    /// run meanwhile, as on a graph that is `manual`, it fails instead.
    pub(super) fn reserve(&self, state: &mut State, bytes: usize, manual: bool) -> Result<bool> {
        if manual || IN_CYCLE.get() || state.is_my_turn() {
            if state.urgent_bytes >= self.most_bytes {
                return Err(self.full(manual));
            }
            state.urgent_bytes += bytes;
        } else if state.bytes >= self.most_bytes {
            return Ok(false);
        }
        state.bytes += bytes;
        Ok(true)
    }

    fn full(&self, manual: bool) -> Error {
        let advice = match (IN_CYCLE.get(), manual) {
            (true, _) => "add fewer rows in one callback",
            (_, true) => "call step() more often",
            _ => "add fewer rows under one hold()",
        };
        let most = self.most_bytes;
        error!(Limit, "{most} bytes of rows wait for a cycle; {advice}, or raise pending_bytes")
    }

    pub(super) fn push(
        &self,
        state: &mut State,
        source: u64,
        items: impl IntoIterator<Item = Item>,
    ) {
        if state.is_empty() {
            self.filled.notify_one();
        }
        state.items.extend(items.into_iter().map(|item| (source, item)));
    }

    pub(super) fn list(&self, state: &mut State, source: u64, tray: Arc<Mutex<Tray>>) {
        self.push(state, source, None);
        state.trays.push((source, tray));
    }

    pub(super) fn take(&self) -> Vec<(u64, Item)> {
        let mut state = self.lock();
        (state.bytes, state.urgent_bytes) = (0, 0);
        self.freed.notify_all();
        let mut items = std::mem::take(&mut state.items);
        for (source, tray) in state.trays.drain(..) {
            let tray = &mut *tray.lock();
            tray.is_listed = false;
            items.extend(Item::from_tray(tray).map(|item| (source, item)));
        }
        items
    }

    /// Waits for rows, for at most `patience`. Returns whether the graph is still running.
    pub(super) fn wait_for_rows(&self, patience: Duration) -> bool {
        let mut state = self.lock();
        let idle = |state: &mut State| state.is_empty() && !state.stopped;
        self.filled.wait_while_for(&mut state, idle, patience);
        !state.stopped
    }

    /// Returns whether any rows are waiting.
    pub(super) fn stop(&self) -> bool {
        let mut state = self.lock();
        state.stopped = true;
        self.filled.notify_one();
        !state.is_empty()
    }
}
