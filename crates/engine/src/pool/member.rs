//! One subscriber's part in a group.

use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::HashMap;
use tabletide_model::{Position, Report, Result, Subscribe, Subscribed, random_id};
use tokio::sync::{Mutex, Notify};

use super::dispatch::Attempts;
use super::group::Group;
use super::holder::Holder;
use crate::subscribe::{ActionKey, Tether, unsubscribed};
use crate::table::Table;
use crate::{Delivery, Event, Session};

/// A table's groups, by name.
#[derive(Default)]
pub(crate) struct Groups {
    /// A group runs only while it has members.
    running: Mutex<HashMap<String, Weak<Group>>>,
    /// What those that have stopped had tried, so that a row that kills a lone member is counted.
    attempts: parking_lot::Mutex<HashMap<String, Attempts>>,
}

/// Dropping it hands what it holds to the others.
pub(crate) struct Member {
    seat: Seat,
    bell: Arc<Notify>,
}

/// The side of a member that hears from the subscriber.
#[derive(Clone)]
pub(crate) struct Seat {
    group: Arc<Group>,
    id: u64,
}

impl Member {
    pub(crate) async fn join(
        session: &Session,
        table: &Arc<Table>,
        request: &Subscribe,
    ) -> Result<(Self, Subscribed)> {
        let name = request.saved_as().expect("it is a member's request");
        let key = ActionKey::named(name)?;
        let is_held = || table.subscribers.lock().actions.get(&key).is_some_and(|saved| saved.held);
        if request.resume.is_some() && !is_held() {
            return Err(unsubscribed(table));
        }
        let mut groups = table.groups.running.lock().await;
        groups.retain(|_, group| group.strong_count() > 0);
        if let Some(group) =
            groups.get(name).and_then(Weak::upgrade).filter(|g| g.tether.check().is_ok())
        {
            group.check_alike(request)?;
            if let Some(joined) = Self::sit(session, group, request) {
                return Ok(joined);
            }
        }
        let attempts = table.groups.attempts.lock().remove(name).filter(|_| is_held());
        let group = Group::open(session, table, request, attempts.unwrap_or_default()).await?;
        groups.insert(name.into(), Arc::downgrade(&group));
        Self::sit(session, group, request).ok_or_else(|| unsubscribed(table))
    }

    /// `None` if the group has just ended.
    fn sit(
        session: &Session,
        group: Arc<Group>,
        request: &Subscribe,
    ) -> Option<(Self, Subscribed)> {
        let holder = Holder::new(
            random_id(),
            request.subscriber,
            request.name.clone(),
            session.attention.clone(),
        );
        let (id, bell) = (holder.id, holder.bell.clone());
        let offset = group.change(|state| {
            group.tether.check().ok()?;
            let dispatch = &mut state.dispatch;
            // Its last connection may not have been found dead yet.
            let before = dispatch.members.iter().find(|m| m.subscriber == request.subscriber);
            before.map(|before| before.id).inspect(|&id| dispatch.leave(id, false));
            dispatch.members.push(holder);
            Some(dispatch.unfinished().unwrap_or(dispatch.scanned))
        })?;
        let opened =
            Subscribed { start: Position { offset, ..group.opened.start }, ..group.opened.clone() };
        Some((Self { seat: Seat { group, id }, bell }, opened))
    }

    pub(crate) fn seat(&self) -> &Seat {
        &self.seat
    }

    pub(crate) fn bell(&self) -> &Arc<Notify> {
        &self.bell
    }

    pub(crate) fn step(&mut self) -> Result<Option<Event>> {
        let Seat { group, id } = &self.seat;
        group.tether.check()?;
        let mut state = group.state.lock();
        let member = state.dispatch.members.iter_mut().find(|member| member.id == *id);
        let Some((piece, lease)) = member.ok_or_else(|| unsubscribed(&group.tether.table))?.take()
        else {
            if !state.gaps.is_empty() {
                return Ok(Some(Event::Gap(state.gaps.remove(0))));
            }
            let end = state.end.clone().filter(|_| state.dispatch.unfinished().is_none());
            return Ok(end.transpose()?.map(|()| Event::End));
        };
        let caught_up = state.caught_up && !state.dispatch.has_waiting();
        drop(state);
        let delivery =
            Delivery { lease: Some(lease), ..piece.form.deliver(&piece.chunk, &piece.rows)? };
        Ok(Some(Event::Rows { scanned: delivery.end(), deliveries: vec![delivery], caught_up }))
    }
}

impl Seat {
    pub(crate) fn tether(&self) -> &Tether {
        &self.group.tether
    }

    pub(crate) fn hear(&self, report: Report) {
        self.group.change(|state| state.dispatch.hear(self.id, report, Instant::now()));
    }

    /// The group ends with its last member. Its position has been saved by each change.
    pub(crate) fn leave(&self, clean: bool) {
        self.group.change(|state| {
            state.dispatch.leave(self.id, clean);
            let Group { tether, request, .. } = &*self.group;
            if state.dispatch.members.is_empty() && tether.check().is_ok() {
                let attempts = Some(state.dispatch.attempts()).filter(|made| !made.is_empty());
                tether
                    .table
                    .groups
                    .attempts
                    .lock()
                    .extend(request.saved_as().map(Into::into).zip(attempts));
                tether.untie();
            }
        });
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.seat.leave(false);
    }
}
