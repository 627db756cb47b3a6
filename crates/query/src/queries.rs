//! The threads that SQL runs on, and its limits.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::execution::SessionState;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rustix::process::{getpriority_process, setpriority_process};
use tabletide_engine::{Predicate, Query, Session, Sql};
use tabletide_model::{Result, Schema, error};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::parse::Text;
use crate::{plan, predicate, run, state, views};

/// Planning recurses, as deep as the limits on SQL let it.
pub const STACK_BYTES: usize = 64 << 20;
/// How far below the server's other threads they run. That leaves a query a quarter of a core
/// that it shares with one busy thread, where the lowest priority would leave it a seventieth.
const NICENESS: i32 = 5;
/// How long stopping waits for a step of a query that cannot be interrupted.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// What queries may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Memory for the sorts, joins and groups of all queries that are running.
    pub memory_bytes: usize,
    /// How long one query may compute, and how long it waits for a client that has stopped reading.
    pub timeout: Duration,
    /// Threads for all queries. By default one for each core.
    pub threads: usize,
}

impl Default for Limits {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self { memory_bytes: 4 << 30, timeout: Duration::from_secs(300), threads }
    }
}

/// Runs an engine's SQL.
pub struct Queries {
    limits: Limits,
    threads: Mutex<Threads>,
}

enum Threads {
    Unstarted,
    Running(Runtime, Arc<SessionState>),
    Stopped,
}

impl Queries {
    /// Starts nothing until it is needed.
    pub fn new(limits: Limits) -> Self {
        Self { limits, threads: Mutex::new(Threads::Unstarted) }
    }

    fn start(&self) -> Result<Threads> {
        // On Linux a priority is the calling thread's alone.
        let niceness = getpriority_process(None).unwrap_or(0) + NICENESS;
        let runtime = Builder::new_multi_thread()
            .worker_threads(self.limits.threads.max(1))
            .thread_name("query")
            .thread_stack_size(STACK_BYTES)
            .on_thread_start(move || _ = setpriority_process(None, niceness))
            // A query on a node that is behind may have to dial its leader.
            .enable_all()
            .build()
            .map_err(|e| error!(Io, "cannot start the threads for queries: {e}"))?;
        Ok(Threads::Running(runtime, state::new(&self.limits)?.into()))
    }

    /// Does `work` on the threads, within the time limit. Dropping the future cancels it.
    async fn spawn<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<SessionState>) -> F,
    ) -> Result<T> {
        let mut task = JoinSet::new();
        {
            let mut threads = self.threads.lock();
            if let Threads::Unstarted = *threads {
                *threads = self.start()?;
            }
            if let Threads::Running(runtime, state) = &*threads {
                task.spawn_on(work(state.clone()), runtime.handle());
            }
        }
        let done = tokio::time::timeout(self.limits.timeout, task.join_next()).await;
        run::joined(done.map_err(|_| run::too_long(self.limits.timeout))?)
    }
}

impl Sql for Queries {
    fn predicate(&self, text: String, schema: Schema) -> BoxFuture<'_, Result<Box<dyn Predicate>>> {
        Box::pin(self.spawn(|_| async move { predicate::compile(&text, &schema) }))
    }

    fn check(&self, text: String) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.spawn(|_| async move { Text::new(&text)?.expression().map(drop) }))
    }

    fn query(
        &self,
        session: Session,
        text: String,
        parameters: Vec<ArrayRef>,
    ) -> BoxFuture<'_, Result<Query>> {
        let timeout = self.limits.timeout;
        Box::pin(self.spawn(move |state| async move {
            let words = Text::new(&text)?;
            if words.is_about_views() {
                return views::statement(session, words, text);
            }
            plan::plan(&state, &session, words, &parameters).await.map(|p| run::query(p, timeout))
        }))
    }

    fn query_on(&self, rows: RecordBatch, text: String) -> BoxFuture<'_, Result<Query>> {
        let timeout = self.limits.timeout;
        Box::pin(self.spawn(move |state| async move {
            plan::plan_on(&state, rows, Text::new(&text)?).await.map(|p| run::query(p, timeout))
        }))
    }

    fn stop(&self) {
        let threads = std::mem::replace(&mut *self.threads.lock(), Threads::Stopped);
        if let Threads::Running(runtime, _) = threads {
            // A runtime cannot be stopped by a thread that is running another.
            std::thread::scope(|s| drop(s.spawn(|| runtime.shutdown_timeout(STOP_TIMEOUT))));
        }
    }
}
