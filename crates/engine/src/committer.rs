//! The thread that owns a log. Whatever queues up during one sync is the next group.

use std::collections::VecDeque;
use std::sync::Arc;

use tabletide_log::{Log, Rows};
use tabletide_model::{Ack, Error, Outcome, Result};
use tokio::sync::oneshot;

use crate::catalog::{Note, encode};
use crate::chunk::Chunk;
use crate::engine::Shared;
use crate::home::Home;
use crate::publish::{Admitted, Publish};
pub(crate) use crate::queue::stopping;
use crate::queue::{Job, cost};
use crate::replica::Replicating;
use crate::table::Table;

/// A group ends here, so that the next can gather while it is synced.
const GROUP_BYTES: usize = 8 << 20;

pub(crate) struct Committer {
    pub(crate) shared: Arc<Shared>,
    pub(crate) home: Arc<Home>,
    pub(crate) log: Option<Log>,
    pub(crate) replicating: Replicating,
    /// The group being gathered, and who waits for each of its publishes.
    rows: Vec<Rows>,
    publishes: Vec<(Publish, oneshot::Sender<Result<Ack>>, Ack)>,
    /// Answers that hold only if the group is committed: to retries of publishes that may be in it,
    /// and the refusals of a leader that may have been deposed.
    answers: Vec<(oneshot::Sender<Result<Ack>>, Result<Ack>)>,
    bytes: usize,
}

/// However the thread ends, nobody is left waiting for it.
impl Drop for Committer {
    fn drop(&mut self) {
        self.home.queue.abandon();
    }
}

impl Committer {
    pub(crate) fn new(shared: Arc<Shared>, home: Arc<Home>, log: Option<Log>) -> Self {
        let (replicating, rows, publishes, answers) = Default::default();
        Self { shared, home, log, replicating, rows, publishes, answers, bytes: 0 }
    }

    pub(crate) fn run(mut self) {
        let mut jobs = VecDeque::new();
        loop {
            let wants_rest = self.log.as_ref().is_some_and(Log::wants_rest);
            let open = self.home.queue.wait(&mut jobs, wants_rest);
            let orders = self.home.queue.take_orders();
            let lull = jobs.is_empty() && orders.is_empty();
            for order in orders {
                self.obey(order);
            }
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

    fn take(&mut self, job: Job) {
        let (publish, reply) = match job {
            Job::Publish(publish, reply) => (publish, reply),
            Job::Control(work) => {
                self.commit_group();
                return work(self);
            }
        };
        self.bytes += cost(&publish);
        let is_replicated = self.home.group.is_some();
        if is_replicated && let Err(error) = self.check_takes_rows() {
            return drop(reply.send(Err(publish.refuse(error))));
        }
        let admitted = publish.table.admission.lock().admit(&publish, &self.shared);
        match admitted {
            Ok(Admitted::New(rows, ack)) => {
                self.log.iter_mut().filter(|_| !is_replicated).for_each(|log| log.add(&rows));
                self.rows.push(rows);
                self.publishes.push((publish, reply, ack));
            }
            Ok(Admitted::Retry(ack)) => self.answers.push((reply, Ok(ack))),
            Err(error) if is_replicated => self.answers.push((reply, Err(publish.refuse(error)))),
            Err(error) => drop(reply.send(Err(publish.refuse(error)))),
        }
        if self.bytes >= GROUP_BYTES {
            self.commit_group();
        }
    }

    fn commit_group(&mut self) {
        let unsaved = self.home.queue.take_unsaved();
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
        for (reply, answer) in self.answers.drain(..) {
            let held = committed.clone().map_err(|error| error.with_outcome(Outcome::Unknown));
            let _ = reply.send(held.and(answer));
        }
        self.home.queue.free(std::mem::take(&mut self.bytes));
        if committed.is_ok() {
            self.roll_if(Log::is_full);
        }
    }

    pub(crate) fn commit_with_positions(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        let mut changes = Vec::new();
        for table in tables {
            changes.extend(table.subscribers.lock().take_unsaved().map(|change| (table, change)));
        }
        let note = |(table, (key, saved)): &(&Arc<Table>, (_, _))| {
            encode(&Note::Action(table.id, Clone::clone(key), Clone::clone(saved)))
        };
        let notes: Vec<_> = changes.iter().map(note).collect();
        self.write(notes).inspect_err(|_| {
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
        self.write(notes.iter().map(encode).collect())
    }

    /// Returns once the gathered rows and the notes are safe.
    fn write(&mut self, notes: Vec<Vec<u8>>) -> Result<()> {
        let has_refusals = self.answers.iter().any(|(_, answer)| answer.is_err());
        match &mut self.log {
            _ if self.rows.is_empty() && notes.is_empty() && !has_refusals => Ok(()),
            Some(_) if self.home.group.is_some() => self.replicate(self.rows.clone(), notes),
            Some(log) => self.shared.syncs.time(|| log.commit(&notes)),
            None => Ok(()),
        }
    }

    pub(crate) fn roll_if(&mut self, due: impl FnOnce(&Log) -> bool) {
        if let Some(log) = &mut self.log
            && due(log)
        {
            // The log reports a failure itself, and the old segment goes on.
            let _ = log.roll(self.shared.catalog.state(&self.home));
        }
    }
}
