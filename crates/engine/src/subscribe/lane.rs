//! One subscriber's way through one table, of whatever kind.

use std::sync::Arc;

use tabletide_model::{Error, Offset, Report, Result, Subscribe, Subscribed, ensure};
use tokio::sync::futures::OwnedNotified;

use super::changes::Changes;
use super::{ActionKey, Event, Reading, Tether};
use crate::Session;
use crate::pool::{Member, Seat};
use crate::table::Table;

pub(super) enum Lane {
    Reading(Box<Reading>),
    Changes(Box<Changes>),
    Member(Member),
}

/// The side of a lane that hears from the subscriber.
#[derive(Clone)]
pub(super) enum Ear {
    Own(Tether),
    Seat(Seat),
}

impl Lane {
    pub(super) async fn open(
        session: &Session,
        table: &Arc<Table>,
        request: &Subscribe,
    ) -> Result<(Self, Subscribed)> {
        let (Session { shared, peer, .. }, subject) = (session, &table.subject);
        ensure!(
            request.saved_as().is_none() || table.has_history(),
            Invalid,
            "{subject} keeps no history, so it has no position to save; leave out the action or group"
        );
        let both = request.action.is_some() && request.group.is_some();
        ensure!(
            !both,
            Invalid,
            "a group saves its position under its own name; leave out the action"
        );
        if request.saved_as().is_some() {
            table.home.lead().await?;
        }
        table.level().await?;
        let key = request.saved_as().map(ActionKey::named).transpose()?;
        let joins = request.group.is_some();
        let claim = || {
            key.iter().try_for_each(|k| table.subscribers.lock().claim(session, table, k, joins))
        };
        claim()?;
        let (lane, opened) = if joins {
            let (member, opened) = Member::join(session, table, request).await?;
            (Self::Member(member), opened)
        } else if table.has_ids() {
            let (changes, opened) = Changes::open(shared, table, request, peer).await?;
            (Self::Changes(changes.into()), opened)
        } else {
            let (reading, opened) =
                Reading::open(shared, table, key.clone(), request, peer).await?;
            (Self::Reading(reading.into()), opened)
        };
        session.user().inspect(|user| _ = lane.ear().tether().live.user.set(user.name().into()));
        // A new action exists only now.
        claim().map(|()| (lane, opened))
    }

    pub(super) fn ear(&self) -> Ear {
        match self {
            Self::Reading(reading) => Ear::Own(reading.tether().clone()),
            Self::Changes(changes) => Ear::Own(changes.tied.0.clone()),
            Self::Member(member) => Ear::Seat(member.seat().clone()),
        }
    }

    /// Is ready once there may be more than a [`step`](Self::step) after this call finds.
    pub(super) fn bell(&self) -> OwnedNotified {
        let bell = match self {
            Self::Reading(reading) => &reading.tether().table.root().changed,
            Self::Changes(changes) => &changes.tied.0.table.changed,
            Self::Member(member) => member.bell(),
        };
        bell.clone().notified_owned()
    }

    /// The next event, unless it would have to wait for one. If it is cancelled, nothing is lost.
    pub(super) async fn step(&mut self) -> Result<Option<Event>> {
        match self {
            Self::Reading(reading) => reading.step().await,
            Self::Changes(changes) => changes.step().await,
            Self::Member(member) => member.step(),
        }
    }

    /// How far it has scanned, and whether the table had no more, if that means anything.
    pub(super) fn progress(&self) -> Option<(Offset, bool)> {
        let Self::Reading(reading) = self else { return None };
        Some((reading.scanned, reading.caught_up))
    }

    /// Lets go of rows that it has read ahead.
    pub(super) fn rest(&mut self) {
        if let Self::Reading(reading) = self {
            reading.cursor.rest();
        }
    }
}

impl Ear {
    /// A member's is its group's.
    pub(super) fn tether(&self) -> &Tether {
        match self {
            Self::Own(tether) => tether,
            Self::Seat(seat) => seat.tether(),
        }
    }

    pub(super) fn hear(&self, report: Report) {
        match self {
            Self::Own(tether) => tether.hear(report),
            Self::Seat(seat) => seat.hear(report),
        }
    }

    /// For a subscriber that has said all that it had to.
    pub(super) fn leave(&self) {
        match self {
            Self::Own(tether) => tether.untie(),
            Self::Seat(seat) => seat.leave(true),
        }
    }

    pub(super) async fn ended(&self) -> Error {
        self.tether().ended().await
    }
}
