//! The thread that plans views, steps their machines and saves their checkpoint. It is started
//! by the first view.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tabletide_model::{Result, Subject, error};
use tokio::sync::{mpsc, oneshot};

use super::checkpoint::{self, Restored, SavedView};
use super::inlet::Inlet;
use super::running::Running;
use super::{Planner, create};
use crate::Session;
use crate::committer::stopping;
use crate::engine::Shared;
use crate::table::Table;

/// Planning recurses, as deep as the limits on SQL let it.
const STACK_BYTES: usize = 64 << 20;
/// Checkpoints are at least this far apart, and take at most this part of the time.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);
const CHECKPOINT_SHARE: u32 = 20;

pub(super) enum Command {
    Create(Session, Subject, String, oneshot::Sender<Result<Arc<Table>>>),
    Checkpoint(oneshot::Sender<Result<()>>),
}

pub(crate) struct Views {
    planner: Option<Arc<dyn Planner>>,
    state: Mutex<State>,
    /// Held through each cycle, so that whoever else holds it sees all views at one moment.
    pub(crate) cycle: tokio::sync::Mutex<()>,
}

enum State {
    Unstarted,
    Running(mpsc::UnboundedSender<Command>, JoinHandle<()>),
    Stopped,
}

impl Views {
    pub(crate) fn new(planner: Option<Arc<dyn Planner>>) -> Self {
        Self { planner, state: Mutex::new(State::Unstarted), cycle: <_>::default() }
    }

    pub(super) fn planner(&self) -> Result<&dyn Planner> {
        self.planner
            .as_deref()
            .ok_or_else(|| error!(Invalid, "this engine was started without views"))
    }

    /// Takes up the views that the catalog has. It returns before they have caught up.
    pub(crate) fn restore(shared: &Arc<Shared>, restored: Restored) -> Result<()> {
        if shared.catalog.all().iter().any(|table| table.derived.is_some()) {
            let (ready, is_ready) = std::sync::mpsc::channel::<()>();
            *shared.views.state.lock() = start(shared, Some((restored, ready)))?;
            let _ = is_ready.recv();
        }
        Ok(())
    }

    pub(super) async fn ask<T>(
        shared: &Arc<Shared>,
        command: impl FnOnce(oneshot::Sender<Result<T>>) -> Command,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        {
            let mut state = shared.views.state.lock();
            if let State::Unstarted = *state {
                *state = start(shared, None)?;
            }
            if let State::Running(commands, _) = &*state {
                let _ = commands.send(command(reply));
            } else {
                return Err(stopping());
            }
        }
        answer.await.unwrap_or_else(|_| Err(stopping()))
    }

    /// Waits for a last checkpoint.
    pub(crate) fn stop(&self) {
        let state = std::mem::replace(&mut *self.state.lock(), State::Stopped);
        if let State::Running(commands, thread) = state {
            drop(commands);
            let _ = thread.join();
        }
    }
}

fn start(
    shared: &Arc<Shared>,
    restored: Option<(Restored, std::sync::mpsc::Sender<()>)>,
) -> Result<State> {
    let (commands, received) = mpsc::unbounded_channel();
    let mut driver = Driver {
        shared: shared.clone(),
        running: Vec::new(),
        due: None,
        pause: CHECKPOINT_INTERVAL,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let thread = runtime.and_then(|runtime| {
        thread::Builder::new().name("views".into()).stack_size(STACK_BYTES).spawn(move || {
            if let Some((restored, _ready)) = restored {
                driver.running = create::restore(&driver.shared, restored);
            }
            runtime.block_on(driver.run(received));
        })
    });
    Ok(State::Running(
        commands,
        thread.map_err(|e| error!(Io, "cannot start the thread for views: {e}"))?,
    ))
}

struct Driver {
    shared: Arc<Shared>,
    /// Each after those that it reads.
    running: Vec<Running>,
    /// When to save a checkpoint, if anything has changed since the last.
    due: Option<Instant>,
    pause: Duration,
}

impl Driver {
    async fn run(&mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        let mut command = None;
        loop {
            let inlets = self.running.iter().flat_map(|running| &running.inlets);
            let mut changed: FuturesUnordered<_> =
                inlets.map(|inlet| inlet.root().changed.clone().notified_owned()).collect();
            // A checkpoint comes only after a cycle, when no view has changes of another to take in.
            let is_behind = self.cycle().await;
            match command.take() {
                Some(Some(Command::Create(session, subject, text, reply))) => {
                    let made = create::create(&session, subject, text).await;
                    let _ = reply.send(made.map(|(table, running)| {
                        self.running.extend(running);
                        table
                    }));
                    continue;
                }
                Some(Some(Command::Checkpoint(reply))) => drop(reply.send(self.checkpoint())),
                Some(None) => return self.due.map_or((), |_| self.checkpoint_or_warn()),
                None if self.due.is_some_and(|due| due <= Instant::now()) => {
                    self.checkpoint_or_warn()
                }
                None => {}
            }
            let due = self.due.unwrap_or_else(Instant::now).into();
            tokio::select! {
                biased;
                next = commands.recv() => command = Some(next),
                () = std::future::ready(()), if is_behind => {}
                Some(()) = changed.next() => {}
                () = tokio::time::sleep_until(due), if self.due.is_some() => {}
            }
        }
    }

    /// Returns whether any view has more to take in.
    async fn cycle(&mut self) -> bool {
        let _cycle = self.shared.views.cycle.lock().await;
        self.running.retain(|running| !running.table.retained.lock().dropped);
        let roots = self.running.iter().flat_map(|running| &running.inlets).map(Inlet::root);
        let published = Table::lock_all(roots.filter(|root| root.derived.is_none()));
        let ends = published.into_iter().map(|(id, retained)| (id, retained.offsets.end)).collect();
        let (now, mut nth) = (self.shared.clock.now(), 0);
        while let Some(running) = self.running.get_mut(nth) {
            let stepped = running.step(&ends, now).await;
            if running.table.lasts() && stepped != Ok(false) {
                self.due.get_or_insert_with(|| Instant::now() + self.pause);
            }
            match stepped {
                Ok(_) => nth += 1,
                Err(error) => {
                    create::fail(&running.table, &error);
                    self.running.remove(nth);
                }
            }
        }
        self.running.iter().flat_map(|running| &running.inlets).any(Inlet::is_behind)
    }

    fn checkpoint_or_warn(&mut self) {
        if let Err(error) = self.checkpoint() {
            tracing::warn!(
                "cannot save the views' checkpoint, so trimmed rows keep their space: {error}"
            );
        }
    }

    fn checkpoint(&mut self) -> Result<()> {
        let (Some(store), began) = (&self.shared.store, Instant::now()) else { return Ok(()) };
        self.due = Some(began + self.pause);
        let lasting = self.running.iter_mut().filter(|running| running.table.lasts());
        let mut views = lasting.map(Running::save).collect::<Result<Vec<_>>>()?;
        for table in self.shared.catalog.all().iter().filter(|table| table.lasts()) {
            let failure = table.retained.lock().failure.clone();
            views.extend(failure.map(|why| SavedView {
                view: table.id,
                positions: Vec::new(),
                state: Err(why),
            }));
        }
        checkpoint::write(store, &views)?;
        self.running.iter_mut().flat_map(|running| &mut running.inlets).for_each(Inlet::unpin);
        (self.due, self.pause) =
            (None, CHECKPOINT_INTERVAL.max(CHECKPOINT_SHARE * began.elapsed()));
        Ok(())
    }
}
