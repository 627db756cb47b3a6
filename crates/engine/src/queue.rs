//! What waits for a committer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tabletide_model::{Ack, Error, Result, error};
use tokio::sync::{Notify, oneshot};

use crate::committer::Committer;
use crate::publish::Publish;
use crate::replica::Order;
use crate::table::Table;

/// Publishers wait while this much is queued or being synced.
const QUEUE_BYTES: usize = 32 << 20;
/// How long a position may wait for other commits to go with, and how long a pause in commits is.
const LULL: Duration = Duration::from_millis(50);

pub(crate) enum Job {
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
    /// These go on while a job waits for its commit, which they bring about.
    orders: VecDeque<Order>,
    /// Tables whose saved positions have changed.
    unsaved: Vec<Arc<Table>>,
    closed: bool,
}

pub(crate) fn stopping() -> Error {
    error!(Unavailable, "the server is stopping")
}

pub(crate) fn cost(publish: &Publish) -> usize {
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

    /// Has a table's saved positions logged soon.
    pub(crate) fn save_later(&self, table: Arc<Table>) {
        let mut waiting = self.waiting.lock();
        if !waiting.closed {
            waiting.unsaved.push(table);
        }
        drop(waiting);
        self.arrived.notify_one();
    }

    /// Once the queue is closed the order is dropped, which its caller sees.
    pub(crate) fn order(&self, order: Order) {
        let mut waiting = self.waiting.lock();
        if !waiting.closed {
            waiting.orders.push_back(order);
            drop(waiting);
            self.arrived.notify_one();
        }
    }

    /// Waits for work, or for a lull if there is something to do in one. Returns whether more may
    /// come.
    pub(crate) fn wait(&self, jobs: &mut VecDeque<Job>, wants_lull: bool) -> bool {
        let (mut waiting, mut deadline) = (self.waiting.lock(), None);
        while waiting.jobs.is_empty() && waiting.orders.is_empty() && !waiting.closed {
            if waiting.unsaved.is_empty() && !wants_lull {
                self.arrived.wait(&mut waiting);
                continue;
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + LULL);
            if self.arrived.wait_until(&mut waiting, deadline).timed_out() {
                break;
            }
        }
        std::mem::swap(jobs, &mut waiting.jobs);
        !waiting.closed
    }

    pub(crate) fn take_orders(&self) -> VecDeque<Order> {
        std::mem::take(&mut self.waiting.lock().orders)
    }

    /// Waits for an order, and takes it if it suits. `None` too once the queue is closed.
    pub(crate) fn next_order_if(&self, suits: impl FnOnce(&Order) -> bool) -> Option<Order> {
        let mut waiting = self.waiting.lock();
        self.arrived.wait_while(&mut waiting, |w| w.orders.is_empty() && !w.closed);
        waiting.orders.pop_front_if(|order| suits(order))
    }

    pub(crate) fn take_unsaved(&self) -> Vec<Arc<Table>> {
        std::mem::take(&mut self.waiting.lock().unsaved)
    }

    /// Notes that publishes of this cost are done with.
    pub(crate) fn free(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Ordering::SeqCst);
        self.freed.notify_waiters();
    }

    /// Drops all that waits, which its callers see.
    pub(crate) fn abandon(&self) {
        let closed = Waiting { closed: true, ..Waiting::default() };
        let _dropped_unlocked = std::mem::replace(&mut *self.waiting.lock(), closed);
        self.freed.notify_waiters();
    }

    pub(crate) fn close(&self) {
        self.waiting.lock().closed = true;
        self.freed.notify_waiters();
        self.arrived.notify_one();
    }
}
