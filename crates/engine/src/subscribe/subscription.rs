//! One subscriber's subscription, as a door sees it.

use std::ops::Range;
use std::sync::Arc;

use tabletide_access::{Permit, Right};
use tabletide_model::{
    Bundle, Code, Error, Identity, Offset, Report, Result, Start, Subscribe, Subscribed, error,
};
use tokio::sync::MutexGuard;

use super::follower::Follower;
use super::lane::{Ear, Lane};
use super::{Delivery, Interest, Reading};
use crate::Session;
use crate::home::save_positions;
use crate::table::Table;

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
    /// A pattern has come to follow a table, which later rows and gaps are of.
    Follow(Subscribed),
    /// Later rows and gaps are of this table.
    Turn(Identity),
    /// A pattern follows a table no more. Unless it is to be forgotten, it still meets the pattern.
    Unfollow {
        /// The table.
        identity: Identity,
        /// Whether its position is of no more use.
        forget: bool,
    },
    /// Something that meets a pattern will not be delivered. It goes on.
    Notice(Error),
    /// Messages.
    Messages(Bundle),
}

/// The source of one subscriber's events. Dropping it leaves a saved position as it is.
pub struct Subscription {
    source: Source,
    permit: Permit,
    /// The progress in one table that the last pulse gave.
    pulsed: Option<(Offset, bool)>,
}

enum Source {
    Table(Lane),
    Patterns(Box<Follower>),
}

/// The other side of a [`Subscription`]: takes acknowledgements, and says if it is ended.
#[derive(Clone)]
pub struct Handle(Hearer, Permit);

#[derive(Clone)]
enum Hearer {
    Table(Ear),
    Patterns(Arc<Interest>),
}

impl Session {
    /// Begins a subscription to one table. A new position is saved before this returns.
    pub async fn subscribe(&self, request: Subscribe) -> Result<(Subscription, Subscribed)> {
        self.check(Right::Subscribe, &request.subject)?;
        tabletide_model::check_client_name(&request.name)?;
        let found = self.catch_up_on(&request.subject).await;
        let table = found.clone().and_then(|_| self.find(&request.subject)).map_err(|error| {
            let was_there = request.resume.is_some() && error.code() == Code::NoSuchTable;
            if was_there { error!(TableChanged, "{} was dropped", request.subject) } else { error }
        })?;
        self.permit_to_read(&table)?;
        // It would start at the end, which other nodes may have passed.
        let is_beyond = matches!(request.start, Start::At(offset) if offset > table.offsets().end);
        found?.filter(|_| is_beyond && request.resume.is_none()).map_or(Ok(()), Err)?;
        self.subscribe_to(&table, &request).await
    }

    /// With the table as this node has it.
    pub(crate) async fn subscribe_to(
        &self,
        table: &Arc<Table>,
        request: &Subscribe,
    ) -> Result<(Subscription, Subscribed)> {
        let permit = self.permit_to_read(table)?;
        let (lane, opened) = Lane::open(self, table, request).await?;
        if request.resume.is_none() {
            lane.ear().tether().confirm().await?;
        }
        Ok((Subscription::new(Source::Table(lane), permit), opened))
    }
}

impl From<Reading> for Subscription {
    fn from(reading: Reading) -> Self {
        Self::new(Source::Table(Lane::Reading(reading.into())), Permit::default())
    }
}

impl Subscription {
    fn new(source: Source, permit: Permit) -> Self {
        Self { source, permit, pulsed: None }
    }

    pub(super) fn following(follower: Follower) -> Self {
        Self::new(Source::Patterns(follower.into()), Permit::default())
    }

    /// A handle for the side that hears from the subscriber.
    pub fn handle(&self) -> Handle {
        let hearer = match &self.source {
            Source::Table(lane) => Hearer::Table(lane.ear()),
            Source::Patterns(follower) => Hearer::Patterns(follower.interest.clone()),
        };
        Handle(hearer, self.permit.clone())
    }

    /// Progress that has made no event. Ask for it now and then, and after the end.
    pub fn pulse(&mut self) -> Vec<Event> {
        match &mut self.source {
            Source::Table(lane) => {
                let news = lane.progress().filter(|&now| self.pulsed.replace(now) != Some(now));
                Vec::from_iter(news.map(Event::progress))
            }
            Source::Patterns(follower) => follower.pulse(),
        }
    }

    /// Whether another event may well be ready, so that a door had better send both together.
    pub fn is_busy(&self) -> bool {
        matches!(&self.source, Source::Patterns(follower) if follower.is_busy())
    }

    /// Waits for the next event. If it is cancelled, nothing is lost.
    ///
    /// With `until`, call it afresh now and then: it ends once it has caught up at a moment when
    /// the clock has passed that time.
    pub async fn next(&mut self) -> Result<Event> {
        match &mut self.source {
            Source::Patterns(follower) => follower.next().await,
            Source::Table(lane) => loop {
                let bell = lane.bell();
                let event = lane.step().await?;
                // After the step, so that no row that came after a revocation gets out.
                self.permit.check()?;
                if let Some(event) = event {
                    return Ok(event);
                }
                bell.await;
            },
        }
    }
}

impl Event {
    pub(crate) fn progress((scanned, caught_up): (Offset, bool)) -> Self {
        Self::Rows { deliveries: Vec::new(), scanned, caught_up }
    }
}

impl Handle {
    /// Takes what the subscriber says of the table with this identity, or of its messages.
    pub fn hear(&self, identity: Identity, report: Report) {
        match &self.0 {
            Hearer::Table(ear) => ear.hear(report),
            Hearer::Patterns(interest) => interest.hear(identity, report),
        }
    }

    /// For a subscriber that is closing: hands on what it holds, and logs its positions.
    pub async fn leave(&self) -> Result<()> {
        let ears = match &self.0 {
            Hearer::Table(ear) => vec![ear.clone()],
            Hearer::Patterns(interest) => interest.leave(true),
        };
        ears.iter().for_each(Ear::leave);
        let saved = ears.iter().map(Ear::tether).filter(|tether| tether.live.key.is_some());
        let tables: Vec<_> = saved.map(|tether| tether.table.clone()).collect();
        save_positions(tables).await
    }

    /// Holds back the answer to an unsubscribe, so that a door can first drop the rows that are on
    /// their way. The holder must watch for the [end](Self::ended).
    pub async fn carrying(&self) -> Option<MutexGuard<'_, ()>> {
        let Hearer::Table(Ear::Own(tether)) = &self.0 else { return None };
        Some(tether.live.carrying.lock().await)
    }

    /// Waits until the subscription is ended from outside, and says why.
    pub async fn ended(&self) -> Error {
        match &self.0 {
            Hearer::Table(ear) => tokio::select! {
                biased;
                why = ear.ended() => why,
                why = self.1.revoked() => why,
            },
            // It is told in its turn, after the rows that are on their way.
            Hearer::Patterns(_) => std::future::pending().await,
        }
    }
}
