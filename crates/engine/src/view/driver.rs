//! The thread that plans views, steps their machines and saves their checkpoint. It is started
//! by the first view.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::executor::block_on;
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
use crate::home::Home;
use crate::table::Table;

/// Planning recurses, as deep as the limits on SQL let it.
const STACK_BYTES: usize = 64 << 20;
/// Checkpoints are at least this far apart, and take at most this part of the time.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);
const CHECKPOINT_SHARE: u32 = 20;
/// One that is due waits so long for views that are catching up, since it would soon be stale.
const CATCHING_UP: Duration = Duration::from_secs(30);

pub(super) enum Command {
    Create(Session, Subject, String, oneshot::Sender<Result<Arc<Table>>>),
    Checkpoint(oneshot::Sender<Result<()>>),
    /// The same, unless the last is up to date.
    SaveChanges(oneshot::Sender<Result<()>>),
    /// Views that another node has made.
    TakeUp(Vec<Arc<Table>>, Restored),
    /// The state of a group's views.
    Export(Option<u32>, oneshot::Sender<Result<Restored>>),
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
        let mut views = shared.catalog.all();
        views.retain(|table| table.derived.is_some());
        views.iter().flat_map(|view| &view.derived).for_each(|derived| derived.expect_plan());
        if !views.is_empty() {
            Self::tell(shared, Command::TakeUp(views.clone(), restored))?;
        }
        views.iter().flat_map(|view| &view.derived).for_each(|view| block_on(view.planned()));
        Ok(())
    }

    /// As [`restore`](Self::restore), but does not wait.
    pub(crate) fn take_up(shared: &Arc<Shared>, views: Vec<Arc<Table>>, restored: Restored) {
        if !views.is_empty() {
            let _ = Self::tell(shared, Command::TakeUp(views, restored));
        }
    }

    /// The state of a home's views, no older than their sources are now.
    pub(crate) async fn export(shared: &Arc<Shared>, home: &Home) -> Result<Restored> {
        let mut views = shared.catalog.of(home);
        views.retain(|table| table.derived.is_some());
        if views.is_empty() {
            return Ok(Restored::default());
        }
        for view in &views {
            let _ = view.level().await;
        }
        Self::ask(shared, |reply| Command::Export(home.group, reply)).await
    }

    fn tell(shared: &Arc<Shared>, command: Command) -> Result<()> {
        let mut state = shared.views.state.lock();
        if let State::Unstarted = *state {
            *state = start(shared)?;
        }
        let State::Running(commands, _) = &*state else { return Err(stopping()) };
        commands.send(command).map_err(|_| stopping())
    }

    pub(super) async fn ask<T>(
        shared: &Arc<Shared>,
        command: impl FnOnce(oneshot::Sender<Result<T>>) -> Command,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        Self::tell(shared, command(reply))?;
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

fn start(shared: &Arc<Shared>) -> Result<State> {
    let (commands, received) = mpsc::unbounded_channel();
    let mut driver = Driver {
        shared: shared.clone(),
        running: Vec::new(),
        due: None,
        pause: CHECKPOINT_INTERVAL,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let thread = runtime.and_then(|runtime| {
        let builder = thread::Builder::new().name("views".into()).stack_size(STACK_BYTES);
        builder.spawn(move || runtime.block_on(driver.run(received)))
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
            let delay = if is_behind { CATCHING_UP } else { Duration::ZERO };
            match command.take() {
                Some(Some(Command::Create(session, subject, text, reply))) => {
                    let made = create::create(&session, subject, text).await;
                    let _ = reply.send(made.map(|(table, running)| {
                        self.running.extend(running);
                        table
                    }));
                    continue;
                }
                Some(Some(Command::TakeUp(views, restored))) => {
                    // The saved state may be of an earlier copy, or there may be none yet.
                    let is_replicated = views.iter().any(|view| view.home.group.is_some());
                    self.due = is_replicated.then(Instant::now).or(self.due);
                    self.running.extend(create::restore(&self.shared, views, restored));
                    continue;
                }
                Some(Some(Command::Export(group, reply))) => {
                    let views = self.save(|view| view.home.group == group);
                    let _ = reply.send(views.map(|all| Restored::new(all, &self.shared.catalog)));
                }
                Some(Some(Command::SaveChanges(reply))) if self.due.is_none() => {
                    drop(reply.send(Ok(())))
                }
                Some(Some(Command::Checkpoint(reply) | Command::SaveChanges(reply))) => {
                    drop(reply.send(self.checkpoint()))
                }
                Some(None) => return self.due.map_or((), |_| self.checkpoint_or_warn()),
                None if self.due.is_some_and(|due| due + delay <= Instant::now()) => {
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

    fn save(&mut self, is_wanted: impl Fn(&Table) -> bool) -> Result<Vec<SavedView>> {
        let is_wanted = |table: &Table| table.lasts() && is_wanted(table);
        let running = self.running.iter_mut().filter(|running| is_wanted(&running.table));
        let mut views = running.map(Running::save).collect::<Result<Vec<_>>>()?;
        for table in self.shared.catalog.all().iter().filter(|table| is_wanted(table)) {
            let failure = table.retained.lock().failure.clone();
            views.extend(failure.map(|why| SavedView {
                view: table.id,
                positions: Vec::new(),
                state: Err(why),
            }));
        }
        Ok(views)
    }

    fn checkpoint(&mut self) -> Result<()> {
        let (store, began) = (self.shared.home.store().cloned(), Instant::now());
        let Some(store) = store else { return Ok(()) };
        self.due = Some(began + self.pause);
        checkpoint::write(&store, &self.save(|_| true)?)?;
        self.running.iter_mut().flat_map(|running| &mut running.inlets).for_each(Inlet::unpin);
        (self.due, self.pause) =
            (None, CHECKPOINT_INTERVAL.max(CHECKPOINT_SHARE * began.elapsed()));
        Ok(())
    }
}
