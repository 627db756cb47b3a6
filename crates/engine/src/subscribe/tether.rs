//! A subscriber's place on a table's list: where it starts, how far it has processed, and its end.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use tabletide_model::{Error, Offset, Position, Report, Result, Start, Subscribe, ensure, error};
use tokio::sync::{Mutex, SetOnce};

use super::subscribers::{Live, Owner};
use super::{ActionKey, Saved};
use crate::engine::Shared;
use crate::home::save_positions;
use crate::table::Table;

#[derive(Clone)]
pub(crate) struct Tether {
    pub(crate) shared: Arc<Shared>,
    pub(crate) table: Arc<Table>,
    pub(super) live: Arc<Live>,
    /// Whether it made its action.
    first_use: bool,
}

/// Takes a subscriber off the list when its rows are no longer read. A saved position stays.
pub(crate) struct Tied(pub(crate) Tether);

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

impl Tether {
    /// Puts a subscriber on the list. A new action's position is logged soon.
    pub(super) fn tie(
        shared: &Arc<Shared>,
        table: &Arc<Table>,
        key: Option<ActionKey>,
        request: &Subscribe,
        peer: &Arc<str>,
    ) -> Result<(Tied, Position, Option<Range<Offset>>)> {
        let (mut subscribers, subscriber) = (table.subscribers.lock(), request.subscriber);
        key.iter().try_for_each(|_| table.home.check_leads())?;
        let is_push = key.as_ref().is_some_and(|key| key.receiver.is_some());
        let returning = request.resume.is_some() || is_push;
        let saved = subscribers.admit(table, key.as_ref(), subscriber, returning)?;
        let (offset, skipped) =
            if table.has_ids() { (0, None) } else { locate(table, request, saved)? };
        let start = Position { identity: table.identity, offset };
        if let Some(key) = key.clone().filter(|_| request.resume.is_none()) {
            let owner =
                subscribers.actions.get(&key).map_or(Owner::Nobody, |own| own.owner.clone());
            subscribers.save(key, Saved { position: start, holder: subscriber, held: true, owner });
            table.home.queue.save_later(table.clone());
        }
        let (peer, ended, carrying) = (peer.clone(), SetOnce::new(), Mutex::new(()));
        let (sent, wants_more, is_link) = (offset.into(), false.into(), false.into());
        let user = OnceLock::new();
        let live = Arc::new(Live {
            subscriber,
            key,
            peer,
            user,
            sent,
            wants_more,
            is_link,
            ended,
            carrying,
        });
        subscribers.attach(live.clone());
        let (shared, table, first_use) = (shared.clone(), table.clone(), saved.is_none());
        Ok((Tied(Self { shared, table, live, first_use }), start, skipped))
    }

    /// Waits until its position, if it has one, is logged.
    pub(crate) async fn confirm(&self) -> Result<()> {
        let Some(key) = &self.live.key else { return Ok(()) };
        let saved = save_positions(vec![self.table.clone()]).await;
        if saved.is_err() && self.first_use {
            // Or an action that nobody was given would stand in the way of trims.
            let _ = self.table.subscribers.lock().stop(&self.table, key.clone(), true);
        }
        saved
    }

    pub(crate) fn hear(&self, report: Report) {
        match report {
            Report::Processed(offset) => self.processed(offset),
            Report::More => {
                self.live.wants_more.store(true, Ordering::Relaxed);
                self.table.ring();
            }
            Report::Taken(_) | Report::Settle(..) => {}
        }
    }

    /// Saves that every row before `offset` has been processed. That is logged within a moment.
    pub(crate) fn processed(&self, offset: Offset) {
        let Some(key) = &self.live.key else { return };
        let mut subscribers = self.table.subscribers.lock();
        let was_saved = subscribers.unsaved.is_empty();
        if !self.live.ended.initialized()
            && subscribers.advance(&self.table, key, self.live.subscriber, offset)
            && was_saved
        {
            self.table.home.queue.save_later(self.table.clone());
        }
    }

    /// Says in `status` why it is not getting on.
    pub(crate) fn set_trouble(&self, trouble: Option<String>) {
        let Some(key) = &self.live.key else { return };
        let troubles = &mut self.table.subscribers.lock().trouble;
        troubles.remove(key);
        troubles.extend(trouble.map(|trouble| (key.clone(), trouble)));
    }

    /// Ends it, which frees its action for another.
    pub(crate) fn untie(&self) {
        let mut subscribers = self.table.subscribers.lock();
        let left = error!(Closed, "the subscription to {} has ended", self.table.subject);
        if self.live.ended.set(left).is_ok() {
            subscribers.live.remove(&self.live.subscriber);
        }
    }

    /// Whether the subscriber is a peer, which is never cut off: others wait behind it.
    pub(super) fn is_link(&self) -> bool {
        self.live.is_link.load(Ordering::Relaxed)
    }

    /// Fails if it has been ended from outside.
    pub(crate) fn check(&self) -> Result<()> {
        self.live.ended.get().map_or(Ok(()), |why| Err(why.clone()))
    }

    pub(crate) async fn ended(&self) -> Error {
        self.live.ended.wait().await.clone()
    }
}

impl Drop for Tied {
    fn drop(&mut self) {
        self.0.untie();
    }
}
