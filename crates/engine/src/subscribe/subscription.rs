//! One subscriber's subscription: where it starts, what it gets next, and when it ends.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tabletide_model::{
    Error, Nanos, Offset, Position, Result, Start, Stop, Subscribe, Subscribed, ensure, error,
};
use tokio::sync::{Mutex, MutexGuard, SetOnce};

use super::condition::{Condition, Verdict};
use super::cursor::{Cursor, Step};
use super::select::Selector;
use super::subscribers::Live;
use super::{ActionKey, Delivery, Saved};
use crate::engine::Shared;
use crate::table::Table;

/// How much of a table one step reads. A filtered subscriber gets only a part of it.
const STEP_BYTES: u64 = 1 << 20;
const FILTERED_STEP_BYTES: u64 = 8 << 20;
/// How far a wall clock anywhere can be behind UTC.
const ZONE_NANOS: Nanos = 12 * 3_600_000_000_000;

/// What happens next in a subscription.
pub enum Event {
    /// Rows, or only progress if all were filtered out.
    Rows {
        /// The rows, in order.
        deliveries: Vec<Delivery>,
        /// Every selected row before this offset has now been delivered.
        scanned: Offset,
        /// Whether the table had no more.
        caught_up: bool,
    },
    /// These rows were trimmed before they could be delivered. It goes on after them.
    Gap(Range<Offset>),
    /// It has delivered all that was asked for.
    End,
}

/// The source of one subscriber's events. Dropping it leaves a saved position as it is.
pub struct Subscription {
    handle: Handle,
    cursor: Cursor,
    /// What the cursor last gave, while it waits for the verdicts of `where`.
    step: Option<Step>,
    selector: Selector,
    /// Every selected row before this offset has been delivered.
    scanned: Offset,
    caught_up: bool,
}

/// The other side of a [`Subscription`]: takes acknowledgements, and says if it is ended.
#[derive(Clone)]
pub struct Handle {
    shared: Arc<Shared>,
    table: Arc<Table>,
    live: Arc<Live>,
}

impl Handle {
    /// Saves that every row before `offset` has been processed. That is logged within a moment.
    pub fn processed(&self, offset: Offset) {
        let Some(key) = &self.live.key else { return };
        let mut subscribers = self.table.subscribers.lock();
        let was_saved = subscribers.unsaved.is_empty();
        if !self.live.ended.initialized()
            && subscribers.advance(&self.table, key, self.live.subscriber, offset)
            && was_saved
        {
            self.shared.queue.save_later(self.table.clone());
        }
    }

    /// Holds back the answer to an unsubscribe, so that a door can first drop the rows that are on
    /// their way. The holder must watch for the [end](Self::ended).
    pub async fn carrying(&self) -> MutexGuard<'_, ()> {
        self.live.carrying.lock().await
    }

    /// Waits until the subscription is ended from outside, and says why.
    pub async fn ended(&self) -> Error {
        self.live.ended.wait().await.clone()
    }
}

/// Where a subscription starts, and what `reset_offset` passed over.
pub(super) fn locate(
    table: &Table,
    request: &Subscribe,
    saved: Option<Position>,
) -> Result<(Offset, Option<Range<Offset>>)> {
    let (subject, Range { start: earliest, end }) = (&table.subject, table.offsets());
    let reset = request.reset_offset && request.resume.is_none();
    let asked = match (request.resume.or(saved), request.start) {
        (Some(Position { identity, .. }), _) if identity != table.identity => {
            ensure!(
                reset,
                TableChanged,
                "{subject} has been made again, or emptied by a restart, since this subscriber's \
                 position; subscribe afresh, or reset the offset"
            );
            return Ok((end, (earliest < end).then_some(earliest..end)));
        }
        // If it has been trimmed, the subscriber is told of the gap, and loses no more than that.
        (Some(Position { offset, .. }), _) if !reset || offset >= earliest => {
            return Ok((offset, None));
        }
        (Some(Position { offset, .. }), _) | (None, Start::At(offset)) => offset.min(end),
        (None, Start::Earliest) => earliest,
        (None, Start::Latest) => end,
    };
    match asked < earliest {
        false => Ok((asked, None)),
        true if reset => Ok((end, Some(asked..end))),
        true => Err(error!(
            OffsetTrimmed,
            "offset {asked} of {subject} has been trimmed; start from {earliest} to {end}, or reset \
             the offset"
        )
        .with_offsets(earliest..end)),
    }
}

impl Subscription {
    pub(crate) async fn open(
        shared: &Arc<Shared>,
        table: &Arc<Table>,
        key: Option<ActionKey>,
        request: &Subscribe,
        peer: &Arc<str>,
    ) -> Result<(Self, Subscribed)> {
        let Subscribe { selection, with_times, .. } = request;
        let mut selector = Selector::new(&table.definition(), selection, *with_times)?;
        if let Some(text) = &selection.where_ {
            let condition = Condition::find(shared, table, text).await;
            selector.condition = Some(condition.map_err(|error| error.within("where"))?);
        }
        let (subscriber, is_new) = (request.subscriber, key.is_some() && request.resume.is_none());
        let (start, skipped, live, first_use) = {
            let mut subscribers = table.subscribers.lock();
            let is_push = key.as_ref().is_some_and(|key| key.receiver.is_some());
            let returning = request.resume.is_some() || is_push;
            let saved = subscribers.admit(table, key.as_ref(), subscriber, returning)?;
            let (offset, skipped) = locate(table, request, saved)?;
            let start = Position { identity: table.identity, offset };
            if let Some(key) = key.clone().filter(|_| is_new) {
                let push = subscribers.actions.get(&key).and_then(|saved| saved.push.clone());
                subscribers
                    .save(key, Saved { position: start, holder: subscriber, held: true, push });
            }
            let (peer, ended, carrying) = (peer.clone(), SetOnce::new(), Mutex::new(()));
            let live =
                Arc::new(Live { subscriber, key, peer, sent: offset.into(), ended, carrying });
            subscribers.attach(live.clone());
            (start, skipped, live, saved.is_none())
        };
        let stop = match request.stop {
            Stop::AtEnd => Stop::At(table.offsets().end),
            other => other,
        };
        let unread = start.offset..if let Stop::At(offset) = stop { offset } else { Offset::MAX };
        let step_bytes = if selector.is_filtered() { FILTERED_STEP_BYTES } else { STEP_BYTES };
        let cursor =
            Cursor::new(table.clone(), shared.store.clone(), unread, selector.wanted, step_bytes);
        let (subject, schema) = (table.subject.clone(), selector.schema.clone());
        let handle = Handle { shared: shared.clone(), table: table.clone(), live };
        let subscription =
            Self { handle, cursor, step: None, selector, scanned: start.offset, caught_up: false };
        if is_new {
            let (saving, key) = (table.clone(), subscription.handle.live.key.clone());
            let saved = shared.queue.run(|committer| committer.save(saving)).await;
            if saved.is_err() && first_use {
                // Or an action that nobody was given would stand in the way of trims.
                let _ = table.subscribers.lock().unsubscribe(table, key, true);
            }
            saved?;
        }
        Ok((subscription, Subscribed { subject, schema, start, stop, skipped }))
    }

    /// A handle for the side that hears from the subscriber.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Every selected row before this offset has been delivered; and whether the table had no more.
    pub fn progress(&self) -> (Offset, bool) {
        (self.scanned, self.caught_up)
    }

    /// Waits for the next event. If it is cancelled, nothing is lost.
    ///
    /// Rows that a subscriber who is keeping up does not want make no event; ask for
    /// [`progress`](Self::progress) now and then. With `until`, call it afresh now and then too:
    /// it ends once it has caught up at a moment when the clock has passed that time.
    pub async fn next(&mut self) -> Result<Event> {
        let table = self.handle.table.clone();
        loop {
            let (changed, time_is_up) = (table.changed.notified(), self.time_is_up());
            if let Some((_, error)) = &self.selector.failure {
                return Err(error.clone());
            }
            let Some((step, verdicts)) = self.step().await? else { return Ok(Event::End) };
            self.scanned = self.cursor.unread.start;
            let (deliveries, mut caught_up) = match step {
                Step::Gap(offsets) => return Ok(Event::Gap(offsets)),
                Step::CaughtUp if time_is_up => return Ok(Event::End),
                Step::CaughtUp if self.caught_up => {
                    changed.await;
                    continue;
                }
                Step::CaughtUp => (Vec::new(), true),
                Step::Rows(chunks, offsets, caught_up) => {
                    if self.selector.is_outgrown(&chunks) {
                        self.selector.learn_columns(table.definition().schema.clone());
                    }
                    (self.selector.select(&chunks, &offsets, &verdicts)?, caught_up)
                }
            };
            if let Some((offset, _)) = self.selector.failure {
                (self.scanned, caught_up) = (offset, false);
            }
            let scanned = self.scanned;
            self.handle.live.sent.store(scanned, Ordering::Relaxed);
            let was_caught_up = std::mem::replace(&mut self.caught_up, caught_up);
            if !(deliveries.is_empty() && caught_up && was_caught_up) {
                return Ok(Event::Rows { deliveries, scanned, caught_up });
            }
        }
    }

    /// The cursor's next step, and the verdicts on its chunks.
    async fn step(&mut self) -> Result<Option<(Step, Vec<Verdict>)>> {
        if self.step.is_none() && !self.cursor.unread.is_empty() {
            self.step = Some(self.cursor.step().await?);
        }
        let verdicts = match (&self.step, &self.selector.condition) {
            (Some(Step::Rows(chunks, ..)), Some(condition)) => condition.judge(chunks).await?,
            _ => Vec::new(),
        };
        Ok(self.step.take().map(|step| (step, verdicts)))
    }

    fn time_is_up(&self) -> bool {
        let Handle { shared, table, .. } = &self.handle;
        let slack =
            if table.time_column.is_some_and(|column| !column.has_zone) { ZONE_NANOS } else { 0 };
        self.selector.until.is_some_and(|until| shared.clock.now() >= until.saturating_add(slack))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let Handle { table, live, .. } = &self.handle;
        let mut subscribers = table.subscribers.lock();
        if !live.ended.initialized() {
            subscribers.live.remove(&live.subscriber);
        }
    }
}
