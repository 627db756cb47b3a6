//! One view that has a machine.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use tabletide_model::{Nanos, Offset, Position, Result, TableId, ensure, error};

use super::checkpoint::{SavedView, State};
use super::create::Read;
use super::inlet::Inlet;
use super::{Derived, Machine};
use crate::engine::Shared;
use crate::table::Table;

pub(super) struct Running {
    pub(super) table: Arc<Table>,
    machine: Box<dyn Machine>,
    pub(super) inlets: Vec<Inlet>,
    /// Whether it has had a cycle. An aggregate of no rows has a row all the same.
    started: bool,
}

/// A bug in one view must not take the others with it.
pub(super) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(error!(Failed, "it met a bug; see the server's log")))
}

impl Running {
    pub(super) fn start(
        shared: &Shared,
        table: &Arc<Table>,
        mut machine: Box<dyn Machine>,
        read: Vec<Read>,
        saved: Option<SavedView>,
    ) -> Result<Self> {
        let how = &table.derived.as_ref().expect("it is a view").how;
        let mut inlets = Vec::new();
        for (nth, (state, read)) in how.sources.iter().zip(read).enumerate() {
            let (source, subject) = (read.table, &state.subject);
            let from =
                saved.as_ref().and_then(|saved| saved.positions.get(nth)).map(|saved| saved.1);
            let root = source.root();
            let same = from.is_none_or(|from| !root.durable || from.identity == root.identity);
            ensure!(same, Damaged, "{subject} has lost rows; drop the view and create it again");
            let has_first = root.durable && root.retained.lock().floor() <= state.start;
            let next = from.map(|from| from.offset).or(has_first.then_some(state.start));
            let inlet = Inlet::open(&source, read.picks, next)?;
            ensure!(
                next.is_some() || !(how.lasts && root.durable),
                Damaged,
                "its checkpoint is missing or damaged, and {subject} has been trimmed since it was \
                 made; restore a backup, or drop it and create it again"
            );
            inlets.push(inlet);
        }
        if let Some(saved) = saved {
            let State { machine: state, rows } = saved.state?;
            guarded(|| machine.load(&state))?;
            guarded(|| table.load_rows(&rows, shared.clock.now()))?;
        }
        let running = Self { table: table.clone(), machine, inlets, started: false };
        *running.derived().progress.lock() =
            running.inlets.iter().map(|i| (i.root().clone(), None)).collect();
        Ok(running)
    }

    fn derived(&self) -> &Derived {
        self.table.derived.as_ref().expect("it is a view")
    }

    /// One cycle, up to the `ends` that the published tables had when it began. Returns whether it
    /// took anything in.
    pub(super) async fn step(
        &mut self,
        ends: &HashMap<TableId, Offset>,
        now: Nanos,
    ) -> Result<bool> {
        // Sources are taken in by commit time, so that catching up gives what keeping up would have.
        let mut time = Nanos::MAX;
        for inlet in &mut self.inlets {
            let root = inlet.root();
            let end =
                ends.get(&root.id).copied().unwrap_or_else(|| root.retained.lock().offsets.end);
            time = time.min(inlet.fetch(end).await?.unwrap_or(Nanos::MAX));
        }
        let before: Vec<_> = self.inlets.iter().map(|inlet| inlet.next).collect();
        let is_first = !std::mem::replace(&mut self.started, true);
        let mut must_step = is_first;
        loop {
            let next = self.inlets.iter().filter_map(Inlet::next_time).min();
            let next = next.filter(|&next| next < time && self.machine.counts_cycles());
            let inputs = self.inlets.iter_mut().map(|inlet| inlet.take(next.unwrap_or(time)));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            if std::mem::take(&mut must_step)
                || inputs.iter().any(|input| !input.changes.is_empty())
            {
                let change = guarded(|| self.machine.step(inputs))?;
                self.table.feed(vec![change], now)?;
                self.machine.check_size(self.derived().held().map_or(0, |held| held.1 as usize))?;
                self.derived().late_rows.store(self.machine.late_rows(), Ordering::Relaxed);
            }
            if next.is_none() {
                break;
            }
        }
        let moved = is_first || !self.inlets.iter().map(|inlet| inlet.next).eq(before);
        if moved {
            let Derived { progress, progressed, .. } = self.derived();
            progress
                .lock()
                .iter_mut()
                .zip(&self.inlets)
                .for_each(|(shown, inlet)| shown.1 = Some(inlet.next));
            progressed.notify_waiters();
        }
        if !self.table.lasts() {
            self.inlets.iter_mut().for_each(Inlet::unpin);
        }
        Ok(moved)
    }

    pub(super) fn save(&mut self) -> Result<SavedView> {
        let position = |inlet: &Inlet| {
            (inlet.root().id, Position { identity: inlet.root().identity, offset: inlet.next })
        };
        let positions = self.inlets.iter().map(position).collect();
        let machine = guarded(|| self.machine.save())?.into();
        let state = State { machine, rows: self.table.save_rows().into() };
        Ok(SavedView { view: self.table.id, positions, state: Ok(state) })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Derived { progress, progressed, .. } = self.derived();
        progress.lock().clear();
        progressed.notify_waiters();
    }
}
