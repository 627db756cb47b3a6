//! Reads a table that has offsets, for one subscriber or group.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tabletide_model::{
    Error, Nanos, Offset, Result, Shape, Stop, Subscribe, Subscribed, Times, error,
};
use tokio::task::{JoinHandle, spawn_blocking};

use super::condition::Verdict;
use super::select::Selector;
use super::tether::Tied;
use super::{ActionKey, Cursor, Event, Step, Tether};
use crate::chunk::Chunk;
use crate::engine::Shared;
use crate::retained::BACKLOG_BYTES;
use crate::table::Table;
use crate::view::Mapped;

/// How much of a table one step reads. A filtered subscriber gets only a part of it.
const STEP_BYTES: u64 = 1 << 20;
const FILTERED_STEP_BYTES: u64 = 8 << 20;
/// How far a wall clock anywhere can be behind UTC.
const ZONE_NANOS: Nanos = 12 * 3_600_000_000_000;

pub(crate) struct Reading {
    tied: Tied,
    pub(super) cursor: Cursor,
    /// What the cursor last gave, while it is being mapped and judged.
    step: Option<Step>,
    mapping: Option<JoinHandle<Result<Mapped>>>,
    /// The row at which the view that it reads has failed, and why.
    failure: Option<(Offset, Error)>,
    pub(crate) selector: Selector,
    start: Offset,
    /// Every selected row before this offset has been delivered.
    pub(crate) scanned: Offset,
    pub(crate) caught_up: bool,
}

/// What a table had for a reader.
pub(crate) enum Found {
    /// Chunks, of whose rows those at these offsets are new, and the verdicts of `where` on them.
    Rows(Vec<Arc<Chunk>>, Range<Offset>, Vec<Verdict>),
    Gap(Range<Offset>),
    Nothing,
    End,
}

pub(super) fn too_slow(table: &Table) -> Error {
    let (subject, most) = (&table.subject, BACKLOG_BYTES >> 20);
    let remedy = if table.has_ids() { "subscribe with conflate" } else { "use a memory table" };
    error!(Limit, "the subscriber fell {most} MiB behind {subject}, which keeps no more; {remedy}")
}

impl Reading {
    pub(crate) async fn open(
        shared: &Arc<Shared>,
        table: &Arc<Table>,
        key: Option<ActionKey>,
        request: &Subscribe,
        peer: &Arc<str>,
    ) -> Result<(Self, Subscribed)> {
        let selector = Selector::open(shared, table, request).await?;
        // Or a blink table could move on before the cursor is there.
        let _held = Cursor::in_memory(table.root(), 0);
        let (tied, start, skipped) = Tether::tie(shared, table, key, request, peer)?;
        let stop = match request.stop {
            Stop::AtEnd => Stop::At(table.offsets().end),
            other => other,
        };
        let unread = start.offset..if let Stop::At(offset) = stop { offset } else { Offset::MAX };
        let step_bytes = if selector.is_filtered() { FILTERED_STEP_BYTES } else { STEP_BYTES };
        // A view's times need not be its source's.
        let wanted = if table.source().is_some() { Times::ALL } else { selector.wanted };
        let store = table.root().home.store().cloned().filter(|_| table.mirror.is_none());
        let cursor = Cursor::new(table.root().clone(), store, unread, wanted, step_bytes);
        let (subject, schema, shape) =
            (table.subject.clone(), selector.schema.clone(), table.shape());
        let (has_ids, is_linked) = (false, table.mirror.is_some());
        let opened =
            Subscribed { subject, schema, start, stop, skipped, shape, has_ids, is_linked };
        let (step, mapping, start) = (None, None, start.offset);
        Ok((
            Self {
                tied,
                cursor,
                step,
                mapping,
                failure: None,
                selector,
                start,
                scanned: start,
                caught_up: false,
            },
            opened,
        ))
    }

    pub(crate) fn tether(&self) -> &Tether {
        &self.tied.0
    }

    /// Waits only for the disk and for expressions. If it is cancelled, nothing is lost.
    pub(crate) async fn find(&mut self) -> Result<Found> {
        if let Some((_, error)) = &self.selector.failure {
            return Err(error.clone());
        }
        self.tether().check()?;
        let time_is_up = self.time_is_up();
        if self.step.is_none() && !self.cursor.unread.is_empty() {
            self.take_step().await?;
        }
        let mut verdicts = Vec::new();
        if let Some(Step::Rows(chunks, ..)) = &mut self.step {
            if let Some(mapping) = &mut self.mapping {
                let mapped = mapping.await;
                self.mapping = None;
                let mapped = mapped
                    .unwrap_or_else(|_| Err(error!(Failed, "the view's expression failed")))?;
                (*chunks, self.failure) = (mapped.chunks, mapped.failure);
            }
            verdicts = self.selector.judge(chunks).await?;
        }
        let table = &self.tied.0.table;
        let found = match self.step.take() {
            None => return Ok(Found::End),
            Some(Step::CaughtUp) if time_is_up => return Ok(Found::End),
            // What a subscriber missed while it was away is a gap like any other.
            Some(Step::Gap(_))
                if table.shape() == Shape::Blink
                    && self.scanned > self.start
                    && table.mirror.is_none()
                    && !self.tied.0.is_link() =>
            {
                return Err(too_slow(table));
            }
            Some(Step::Gap(offsets)) => Found::Gap(offsets),
            Some(Step::CaughtUp) => {
                self.caught_up = !self.cursor.is_fetching();
                Found::Nothing
            }
            Some(Step::Rows(chunks, offsets, caught_up)) => {
                self.selector.learn_columns(table, &chunks);
                self.caught_up = caught_up;
                Found::Rows(chunks, offsets, verdicts)
            }
        };
        self.scanned = self.cursor.unread.start;
        Ok(found)
    }

    async fn take_step(&mut self) -> Result<()> {
        let (step, table) = (self.cursor.step().await?, &self.tied.0.table);
        if let (Step::Rows(chunks, offsets, _), Some(_)) = (&step, table.source()) {
            let (table, chunks, offsets) = (table.clone(), chunks.clone(), offsets.clone());
            self.mapping = Some(spawn_blocking(move || table.through(chunks, &offsets)));
        }
        self.step = Some(step);
        Ok(())
    }

    /// To be called once the rows that were found have been selected.
    pub(crate) fn note_progress(&mut self) {
        self.selector.failure = self.selector.failure.take().or(self.failure.take());
        if let Some((offset, _)) = self.selector.failure {
            (self.scanned, self.caught_up) = (offset, false);
        }
        self.tether().live.sent.store(self.scanned, Ordering::Relaxed);
    }

    /// As [`find`](Self::find). Rows that a subscriber who is keeping up does not want make no event.
    pub(super) async fn step(&mut self) -> Result<Option<Event>> {
        let was_caught_up = self.caught_up;
        let deliveries = match self.find().await? {
            Found::Gap(offsets) => return Ok(Some(Event::Gap(offsets))),
            Found::End => return Ok(Some(Event::End)),
            Found::Nothing if self.cursor.is_fetching() => return Ok(None),
            Found::Nothing => Vec::new(),
            Found::Rows(chunks, offsets, verdicts) => {
                self.selector.select(&chunks, &offsets, &verdicts)?
            }
        };
        self.note_progress();
        let (scanned, caught_up) = (self.scanned, self.caught_up);
        let quiet = deliveries.is_empty() && caught_up && was_caught_up && !self.is_at_stop();
        Ok((!quiet).then_some(Event::Rows { deliveries, scanned, caught_up }))
    }

    /// Whether the next thing to find is the end.
    pub(crate) fn is_at_stop(&self) -> bool {
        self.cursor.unread.is_empty()
    }

    fn time_is_up(&self) -> bool {
        let Tether { shared, table, .. } = self.tether();
        let slack =
            if table.time_column.is_some_and(|column| !column.has_zone) { ZONE_NANOS } else { 0 };
        self.selector.until.is_some_and(|until| shared.clock.now() >= until.saturating_add(slack))
    }
}
