//! One writer's way into one table.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};

use tabletide_access::Permit;
use tabletide_model::batch::CodeMaps;
use tabletide_model::{
    Ack, Batch, Error, Offset, OpenWriter, Origin, Outcome, Result, Times, WriterOpened,
    check_position, ensure, error,
};
use tokio::sync::oneshot;

use super::Admitted;
use super::keys::load_keys;
use crate::catalog::Note;
use crate::chunk::Chunk;
use crate::committer::{Committer, stopping};
use crate::engine::Shared;
use crate::table::Table;

/// A smaller batch is always copied, which costs little and lets its frame's memory go.
pub(crate) const SHARE_BYTES: usize = 4 << 10;

/// A checked batch, in the table's codes, that has no offsets yet.
pub(crate) struct Publish {
    pub(crate) table: Arc<Table>,
    pub(crate) batch: Batch,
    pub(crate) column_times: Option<Times>,
    pub(crate) origin: Origin,
    pub(crate) retry_from: Option<Offset>,
    pub(crate) named: bool,
    gate: Arc<Gate>,
}

/// The first of a publisher's sequence numbers that failed. Those after it are refused too, so
/// that a writer's stored rows have no hole.
struct Gate(AtomicU64);

impl Gate {
    fn refuse(&self, sequence: u64, error: Error) -> Error {
        self.0.fetch_min(sequence, Ordering::Relaxed);
        let outcome = error.outcome().unwrap_or(Outcome::NotWritten);
        error.with_outcome(outcome)
    }
}

impl Publish {
    pub(crate) fn refuse(&self, error: Error) -> Error {
        self.gate.refuse(self.origin.sequence, error)
    }

    pub(crate) fn check_gate(&self) -> Result<()> {
        let open = self.origin.sequence < self.gate.0.load(Ordering::Relaxed);
        ensure!(open, Closed, "an earlier publish of this writer failed");
        Ok(())
    }
}

/// The answer to a publish, which comes once its rows are safe.
pub struct Ticket(Answer);

enum Answer {
    Given(Option<Result<Ack>>),
    Awaited(oneshot::Receiver<Result<Ack>>),
}

impl Future for Ticket {
    type Output = Result<Ack>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Ack>> {
        let lost = || Err(stopping().with_outcome(Outcome::Unknown));
        match &mut self.0 {
            Answer::Given(answer) => Poll::Ready(answer.take().unwrap_or_else(lost)),
            Answer::Awaited(answer) => {
                Pin::new(answer).poll(context).map(|a| a.unwrap_or_else(|_| lost()))
            }
        }
    }
}

/// Takes one writer's batches, in order.
pub struct Publisher {
    shared: Arc<Shared>,
    table: Arc<Table>,
    writer: u64,
    named: bool,
    maps: CodeMaps,
    shares_memory: bool,
    gate: Arc<Gate>,
    permit: Permit,
}

impl Publisher {
    pub(crate) async fn open(
        shared: Arc<Shared>,
        table: Arc<Table>,
        OpenWriter { writer, name, resume, .. }: OpenWriter,
        permit: Permit,
    ) -> Result<(Self, WriterOpened)> {
        if resume.is_some_and(|id| id != table.id) {
            return Err(table.dropped());
        }
        table.check_published()?;
        table.home.lead().await?;
        let named = name.is_some();
        if let Some(name) = name.filter(|_| resume.is_none()) {
            OpenWriter::check_name(&name)?;
            let (queue, table) = (&table.home.queue, table.clone());
            let claim = move |committer: &mut Committer| {
                table.admission.lock().writers.check_claim(&name)?;
                committer.commit(vec![Note::Claim(table.id, name, writer)])
            };
            queue.run(claim).await?;
        }
        load_keys(&table).await?;
        let opened = WriterOpened {
            position: table.admission.lock().writers.position(writer),
            table: table.id,
            schema: table.definition().schema.clone(),
            end: table.offsets().end,
        };
        let gate = Arc::new(Gate(u64::MAX.into()));
        Ok((
            Self {
                shared,
                table,
                writer,
                named,
                maps: CodeMaps::default(),
                shares_memory: false,
                gate,
                permit,
            },
            opened,
        ))
    }

    /// Says whether the table may keep large batches where they lie, rather than copy them. That is
    /// right if the memory around them holds only more of this publisher's.
    pub fn share_memory(&mut self, shares_memory: bool) {
        self.shares_memory = shares_memory;
    }

    /// Waits while the disk or a view is behind. A door calls it before it takes in another batch.
    pub async fn room(&self) {
        match self.table.durable {
            true => self.table.home.queue.room().await,
            false => self.table.backlog.room().await,
        }
    }

    /// Queues a batch. After one has failed, so do all later ones.
    ///
    /// If the batch may have been published before, `retry_from` is an offset that the table had
    /// reached before the first attempt.
    pub fn publish(&mut self, batch: Batch, origin: Origin, retry_from: Option<Offset>) -> Ticket {
        let sequence = origin.sequence;
        let answer = match self.prepare(&batch, origin, retry_from) {
            Ok(publish) if self.table.durable => {
                return Ticket(Answer::Awaited(self.table.home.queue.publish(publish)));
            }
            Ok(publish) => self.append(&publish),
            Err(error) => Err(error),
        };
        Ticket(Answer::Given(Some(answer.map_err(|error| self.gate.refuse(sequence, error)))))
    }

    fn prepare(
        &mut self,
        batch: &Batch,
        origin: Origin,
        retry_from: Option<Offset>,
    ) -> Result<Publish> {
        self.permit.check()?;
        ensure!(origin.writer == self.writer, Protocol, "the publish is from another writer");
        let definition = self.table.definition();
        let (schema, subject) = (&definition.schema, &self.table.subject);
        let left_out = schema.columns().get(batch.width()..);
        if batch.width() == 0 || !left_out.is_some_and(|columns| columns.iter().all(|c| c.added)) {
            let width = batch.width();
            return Err(error!(
                Schema,
                "the batch has {width} columns, but {subject} has {schema}"
            ));
        }
        if let Some(position) = &origin.position {
            check_position(position, self.named)?;
        }
        let checked = batch.check(schema)?;
        let column_times = match self.table.time_column {
            Some(time) => time.span(&batch.pick(schema, &[time.position])?[0]),
            None => None,
        };
        let share = self.shares_memory && batch.body().len() >= SHARE_BYTES;
        let store = self.table.home.store().filter(|_| self.table.durable);
        let segment = store.map_or(0, |store| store.newest_segment());
        let batch = self.table.symbols.lock().recode(&checked, &mut self.maps, share, segment)?;
        let (table, named, gate) = (self.table.clone(), self.named, self.gate.clone());
        Ok(Publish { table, batch, column_times, origin, retry_from, named, gate })
    }

    /// A memory table has nothing to wait for.
    fn append(&self, publish: &Publish) -> Result<Ack> {
        let mut admission = self.table.admission.lock();
        Ok(match admission.admit(publish, &self.shared)? {
            Admitted::Retry(ack) => ack,
            Admitted::New(rows, ack) => {
                admission.writers.store_position(&rows.stamp.origin);
                self.table
                    .change(|retained| retained.push([Chunk::new(rows, publish.batch.bytes())]));
                ack
            }
        })
    }
}
