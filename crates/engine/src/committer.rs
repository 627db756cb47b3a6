//! The thread that owns the log. Whatever queues up during one sync is the next group.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tabletide_log::{Log, Rows};
use tabletide_model::{Ack, Error, Outcome, Result, error};
use tokio::sync::{Notify, oneshot};

use crate::catalog::{Note, encode};
use crate::chunk::Chunk;
use crate::engine::Shared;
use crate::publish::{Admitted, Publish};
use crate::table::Table;

/// Publishers wait while this much is queued or being synced.
const QUEUE_BYTES: usize = 32 << 20;
/// A group ends here, so that the next can gather while it is synced.
const GROUP_BYTES: usize = 8 << 20;
/// How long a position may wait for other commits to go with, and how long a pause in commits is.
const LULL: Duration = Duration::from_millis(50);

enum Job {
    Publish(Publish, oneshot::Sender<Result<Ack>>),
    /// Runs between groups.
    Control(Box<dyn FnOnce(&mut Committer) + Send>),
}

/// Work for the committer.
#[derive(Default)]
pub(crate) struct Queue {
    waiting: Mutex<Waiting>,
    arrived: Condvar,
    /// Of the publishes that are queued or being synced.
    bytes: AtomicUsize,
    freed: Notify,
}

#[derive(Default)]
struct Waiting {
    jobs: VecDeque<Job>,
    /// Tables whose saved positions have changed.
    unsaved: Vec<Arc<Table>>,
    closed: bool,
}

pub(crate) fn stopping() -> Error {
    error!(Unavailable, "the server is stopping")
}

fn cost(publish: &Publish) -> usize {
    size_of::<Job>() + publish.batch.bytes()
}

impl Queue {
    /// Once the queue is closed the job is dropped, which its caller sees.
    fn push(&self, job: Job) {
        let mut waiting = self.waiting.lock();
        if !waiting.closed {
            waiting.jobs.push_back(job);
            drop(waiting);
            self.arrived.notify_one();
        }
    }

    pub(crate) fn publish(&self, publish: Publish) -> oneshot::Receiver<Result<Ack>> {
        let (reply, answer) = oneshot::channel();
        self.bytes.fetch_add(cost(&publish), Ordering::SeqCst);
        self.push(Job::Publish(publish, reply));
        answer
    }

    /// Waits while too much is queued, which is how a slow disk slows publishers.
    pub(crate) async fn room(&self) {
        loop {
            let freed = self.freed.notified();
            if self.bytes.load(Ordering::SeqCst) < QUEUE_BYTES || self.waiting.lock().closed {
                return;
            }
            freed.await;
        }
    }

    /// Has the committer run `work` after all that is queued now.
    pub(crate) fn control<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Committer) -> Result<T> + Send + 'static,
    ) -> oneshot::Receiver<Result<T>> {
        let (reply, answer) = oneshot::channel();
        self.push(Job::Control(Box::new(|committer| drop(reply.send(work(committer))))));
        answer
    }

    /// As [`control`](Self::control), and waits for the result.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Committer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.control(work).await.unwrap_or_else(|_| Err(stopping()))
    }

    /// Logs some tables' saved positions, and waits for that.
    pub(crate) async fn save(&self, tables: Vec<Arc<Table>>) -> Result<()> {
        self.run(move |committer| committer.commit_with_positions(&tables)).await
    }

    /// Has a table's saved positions logged soon.
    pub(crate) fn save_later(&self, table: Arc<Table>) {
        self.waiting.lock().unsaved.push(table);
        self.arrived.notify_one();
    }

    pub(crate) fn close(&self) {
        self.waiting.lock().closed = true;
        self.freed.notify_waiters();
        self.arrived.notify_one();
    }
}

pub(crate) struct Committer {
    pub(crate) shared: Arc<Shared>,
    pub(crate) log: Option<Log>,
    /// The group being gathered, and who waits for each of its publishes.
    rows: Vec<Rows>,
    publishes: Vec<(Publish, oneshot::Sender<Result<Ack>>, Ack)>,
    /// Retries of publishes that may be in this very group.
    retries: Vec<(oneshot::Sender<Result<Ack>>, Ack)>,
    bytes: usize,
}

/// However the thread ends, nobody is left waiting for it.
impl Drop for Committer {
    fn drop(&mut self) {
        self.shared.queue.close();
        self.shared.queue.waiting.lock().jobs.clear();
    }
}

impl Committer {
    pub(crate) fn new(shared: Arc<Shared>, log: Option<Log>) -> Self {
        Self { shared, log, rows: Vec::new(), publishes: Vec::new(), retries: Vec::new(), bytes: 0 }
    }

    pub(crate) fn run(mut self) {
        let mut jobs = VecDeque::new();
        loop {
            let open = self.wait(&mut jobs);
            let lull = jobs.is_empty();
            for job in jobs.drain(..) {
                self.take(job);
            }
            self.commit_group();
            if lull && let Some(log) = self.log.as_mut().filter(|log| log.wants_rest()) {
                log.rest();
            }
            if lull && !open {
                return;
            }
        }
    }

    /// Waits for jobs or for a lull that has work of its own. Returns whether more may come.
    fn wait(&self, jobs: &mut VecDeque<Job>) -> bool {
        let Queue { waiting, arrived, .. } = &self.shared.queue;
        let (mut waiting, mut deadline) = (waiting.lock(), None);
        while waiting.jobs.is_empty() && !waiting.closed {
            if waiting.unsaved.is_empty() && !self.log.as_ref().is_some_and(Log::wants_rest) {
                arrived.wait(&mut waiting);
                continue;
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + LULL);
            if arrived.wait_until(&mut waiting, deadline).timed_out() {
                break;
            }
        }
        std::mem::swap(jobs, &mut waiting.jobs);
        !waiting.closed
    }

    fn take(&mut self, job: Job) {
        let (publish, reply) = match job {
            Job::Publish(publish, reply) => (publish, reply),
            Job::Control(work) => {
                self.commit_group();
                return work(self);
            }
        };
        self.bytes += cost(&publish);
        let admitted = publish.table.admission.lock().admit(&publish, &self.shared);
        match admitted {
            Ok(Admitted::New(rows, ack)) => {
                self.log.iter_mut().for_each(|log| log.add(&rows));
                self.rows.push(rows);
                self.publishes.push((publish, reply, ack));
            }
            Ok(Admitted::Retry(ack)) => self.retries.push((reply, ack)),
            Err(error) => drop(reply.send(Err(publish.refuse(error)))),
        }
        if self.bytes >= GROUP_BYTES {
            self.commit_group();
        }
    }

    fn commit_group(&mut self) {
        let unsaved = std::mem::take(&mut self.shared.queue.waiting.lock().unsaved);
        let committed = self.commit_with_positions(&unsaved);
        match &committed {
            Ok(()) => self.show_group(),
            Err(error) => {
                let had_rows = !self.rows.is_empty();
                self.refuse_group(error);
                // A full disk refuses rows, but may have room for these. If not, the janitor retries.
                let _ = had_rows && self.commit_with_positions(&unsaved).is_ok();
            }
        }
        for (reply, ack) in self.retries.drain(..) {
            let answer = committed.clone().map(|()| ack);
            let _ = reply.send(answer.map_err(|error| error.with_outcome(Outcome::Unknown)));
        }
        self.shared.queue.bytes.fetch_sub(std::mem::take(&mut self.bytes), Ordering::SeqCst);
        self.shared.queue.freed.notify_waiters();
        if committed.is_ok() {
            self.roll_if(Log::is_full);
        }
    }

    fn commit_with_positions(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        let mut changes = Vec::new();
        for table in tables {
            changes.extend(table.subscribers.lock().take_unsaved().map(|change| (table, change)));
        }
        let note = |(table, (key, saved)): &(&Arc<Table>, (_, _))| {
            encode(&Note::Action(table.id, Clone::clone(key), Clone::clone(saved)))
        };
        let notes: Vec<_> = changes.iter().map(note).collect();
        let log = self.log.as_mut().filter(|_| !(self.rows.is_empty() && notes.is_empty()));
        log.map_or(Ok(()), |log| self.shared.syncs.time(|| log.commit(&notes))).inspect_err(|_| {
            for (table, (key, _)) in changes {
                table.subscribers.lock().unsaved.insert(key);
            }
        })
    }

    /// Subscribers see each table's share of the group at once. They are woken after the answers
    /// are given, since a publisher that waits for one has nothing else to do.
    fn show_group(&mut self) {
        let (mut rows, mut tables) = (self.rows.drain(..), Vec::new());
        for run in self.publishes.chunk_by(|a, b| a.0.table.id == b.0.table.id) {
            let table = &run[0].0.table;
            let (mut admission, mut retained) = (table.admission.lock(), table.retained.lock());
            for ((publish, ..), rows) in run.iter().zip(&mut rows) {
                admission.writers.store_position(&rows.stamp.origin);
                retained.push([Chunk::new(rows, publish.batch.bytes())]);
            }
            tables.push(table.clone());
        }
        for (_, reply, ack) in self.publishes.drain(..) {
            let _ = reply.send(Ok(ack));
        }
        tables.iter().for_each(|table| table.changed.notify_waiters());
    }

    fn refuse_group(&mut self, error: &Error) {
        for ((publish, reply, _), rows) in self.publishes.drain(..).zip(self.rows.drain(..)).rev() {
            publish.table.admission.lock().retract(&publish.table, &rows);
            let _ = reply.send(Err(publish.refuse(error.clone())));
        }
    }

    /// Logs notes, and then applies them.
    pub(crate) fn commit(&mut self, notes: Vec<Note>) -> Result<()> {
        self.log(&notes)?;
        notes.into_iter().for_each(|note| self.shared.catalog.apply(note));
        Ok(())
    }

    /// Logs notes that the caller will apply.
    pub(crate) fn log(&mut self, notes: &[Note]) -> Result<()> {
        let log = self.log.as_mut().filter(|_| !notes.is_empty());
        log.map_or(Ok(()), |log| log.commit(&notes.iter().map(encode).collect::<Vec<_>>()))
    }

    pub(crate) fn roll_if(&mut self, due: impl FnOnce(&Log) -> bool) {
        if let Some(log) = &mut self.log
            && due(log)
        {
            // The log reports a failure itself, and the old segment goes on.
            let _ = log.roll(self.shared.catalog.state());
        }
    }
}
