//! A project's subscriptions by pattern, and the messages that no member of a pool has.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tabletide_model::{FollowerInfo, Report, Subject, error};
use tokio::sync::Notify;

use super::receiver::{Letters, Receiver, Role};
use super::routes::Routes;
use super::sides::Side;
use super::wants::Wants;
use crate::Session;
use crate::catalog::Catalog;
use crate::peer::Mirrors;
use crate::subscribe::Interest;
use crate::table::Table;

/// By project.
#[derive(Default)]
pub(crate) struct Routers(Mutex<HashMap<Arc<str>, Arc<Router>>>);

pub(crate) struct Router {
    pub(crate) project: Arc<str>,
    pub(super) routing: Mutex<Routing>,
    /// Rung when a pool may have room again.
    pub(super) freed: Notify,
}

#[derive(Default)]
pub(super) struct Routing {
    /// Where the next sender starts in each pool.
    pub(super) turns: super::turns::Turns,
    /// A receiver is known by its place here.
    pub(super) receivers: Vec<Option<Receiver>>,
    vacant: Vec<u32>,
    by_subscriber: HashMap<u64, u32>,
    /// Of clients alone.
    pub(super) by_id: HashMap<u64, u32>,
    pub(super) routes: Routes,
    /// Balanced messages whose pool has emptied, each with its subjects. They wait for a member.
    pub(super) orphans: VecDeque<(Letters, Vec<Subject>)>,
    /// By the place of each link.
    pub(super) sides: HashMap<u32, Side>,
    pub(super) wants: Wants,
    pub(super) mirrors: Mirrors,
}

impl Routers {
    pub(crate) fn of(&self, project: &Arc<str>) -> Arc<Router> {
        let new =
            || Router { project: project.clone(), routing: Mutex::default(), freed: Notify::new() };
        self.0.lock().entry(project.clone()).or_insert_with(|| new().into()).clone()
    }

    /// Those that are in use. The others are let go.
    pub(crate) fn in_use(&self) -> Vec<Arc<Router>> {
        let mut all = self.0.lock();
        all.retain(|_, router| {
            let holds =
                |routing: &Routing| !(routing.orphans.is_empty() && routing.wants.is_empty());
            Arc::strong_count(router) > 1 || holds(&router.routing.lock())
        });
        all.values().cloned().collect()
    }
}

impl Routing {
    pub(super) fn find(&mut self, interest: &Interest) -> Option<(u32, &mut Receiver)> {
        let place = *self.by_subscriber.get(&interest.each.subscriber)?;
        let receiver = self.receivers[place as usize].as_mut()?;
        std::ptr::eq(&*receiver.interest, interest).then_some((place, receiver))
    }

    fn clients(&self) -> impl Iterator<Item = &Receiver> {
        self.receivers.iter().flatten().filter(|receiver| receiver.role == Role::Client)
    }

    pub(super) fn insert(&mut self, receiver: Receiver) -> u32 {
        let place = self.vacant.pop().unwrap_or(self.receivers.len() as u32);
        if !matches!(receiver.role, Role::Member(_)) {
            self.by_subscriber.insert(receiver.interest.each.subscriber, place);
        }
        self.by_id.extend((receiver.role == Role::Client).then_some((receiver.id, place)));
        self.receivers.resize_with(self.receivers.len().max(place as usize + 1), || None);
        self.receivers[place as usize] = Some(receiver);
        place
    }

    /// Gives a receiver a pattern, or with `None` takes it away. Returns whether it had it.
    pub(super) fn set(&mut self, place: u32, pattern: &Subject, pooled: Option<bool>) -> bool {
        let Some(receiver) = &mut self.receivers[place as usize] else { return false };
        let before = match pooled {
            Some(pooled) => receiver.patterns.insert(pattern.clone(), pooled),
            None => receiver.patterns.remove(pattern),
        };
        if before != pooled {
            self.routes.set(pattern, place, pooled);
            self.sides.values_mut().for_each(|side| side.note(receiver, pattern, pooled));
        }
        before.is_some()
    }

    /// Takes out the orphans that these patterns may have found a member for.
    pub(super) fn adopt(&mut self, patterns: &[(Subject, bool)]) -> Vec<Letters> {
        let wanted = |subject: &Subject| patterns.iter().any(|(pattern, _)| pattern.meets(subject));
        let (found, others): (VecDeque<_>, _) =
            self.orphans.drain(..).partition(|(_, subjects)| subjects.iter().any(wanted));
        self.orphans = others;
        found.into_iter().map(|(letters, _)| letters).collect()
    }

    /// Takes a receiver out, and returns the balanced messages that it held.
    pub(super) fn remove(&mut self, place: u32, clean: bool) -> Vec<Letters> {
        let Some(mut receiver) = self.receivers[place as usize].take() else { return Vec::new() };
        if !matches!(receiver.role, Role::Member(_)) {
            self.by_subscriber.remove(&receiver.interest.each.subscriber);
            self.by_id.remove(&receiver.id);
        }
        self.vacant.push(place);
        receiver.patterns.keys().for_each(|pattern| self.routes.set(pattern, place, None));
        let seen = if clean { receiver.leases.taken } else { u64::MAX };
        let mut back = self.part(place, &receiver, seen);
        back.extend(Letters::again(receiver.leases.recall(seen, false)));
        back
    }
}

impl Router {
    /// Changes the routing, gives out the messages that the change returns, and wakes senders.
    pub(super) fn change<T>(
        &self,
        catalog: &Catalog,
        change: impl FnOnce(&mut Routing, &mut Vec<Letters>) -> T,
    ) -> T {
        let (mut routing, mut back) = (self.routing.lock(), Vec::new());
        let result = change(&mut routing, &mut back);
        self.send_again(&mut routing, catalog, back);
        self.freed.notify_waiters();
        result
    }

    /// It takes the place of any earlier connection of the same subscriber.
    pub(crate) fn join(&self, interest: &Arc<Interest>) {
        self.change(&interest.session.shared.catalog, |routing, back| {
            let subscriber = interest.each.subscriber;
            if let Some(&before) = routing.by_subscriber.get(&subscriber) {
                let again = error!(Closed, "the subscriber has connected again");
                routing.receivers[before as usize]
                    .iter()
                    .for_each(|old| old.interest.end(again.clone()));
                *back = routing.remove(before, false);
            }
            routing.insert(Receiver::new(interest.clone()));
        });
    }

    pub(crate) fn leave(&self, interest: &Interest, clean: bool) {
        self.change(&interest.session.shared.catalog, |routing, back| {
            if let Some((place, _)) = routing.find(interest) {
                *back = routing.remove(place, clean);
            }
        });
    }

    pub(crate) fn interest(&self, subscriber: u64) -> Option<Arc<Interest>> {
        let routing = self.routing.lock();
        let place = *routing.by_subscriber.get(&subscriber)?;
        Some(routing.receivers[place as usize].as_ref()?.interest.clone())
    }

    pub(crate) fn count_patterns(&self, interest: &Interest) -> usize {
        self.routing.lock().find(interest).map_or(0, |(_, receiver)| receiver.patterns.len())
    }

    /// Returns the patterns that it did not have.
    pub(crate) fn add(&self, interest: &Interest, patterns: &[(Subject, bool)]) -> Vec<Subject> {
        self.change(&interest.session.shared.catalog, |routing, back| {
            let mut new = Vec::new();
            for (pattern, pooled) in patterns {
                let Some((place, receiver)) = routing.find(interest) else { break };
                let pooled = *pooled && receiver.may_pool();
                new.extend((!routing.set(place, pattern, Some(pooled))).then(|| pattern.clone()));
            }
            *back = routing.adopt(patterns);
            new
        })
    }

    pub(crate) fn remove(&self, interest: &Interest, patterns: &[Subject]) {
        self.change(&interest.session.shared.catalog, |routing, _| {
            for pattern in patterns {
                if let Some((place, _)) = routing.find(interest) {
                    routing.set(place, pattern, None);
                }
            }
        });
        self.want(interest, patterns.iter(), false);
    }

    /// Whether any of its patterns meets `subject`.
    pub(crate) fn is_wanted(&self, interest: &Interest, subject: &Subject) -> bool {
        let mut routing = self.routing.lock();
        let place = routing.find(interest).map(|(place, _)| place);
        routing.routes.meeting(subject).iter().any(|&(receiver, _)| Some(receiver) == place)
    }

    /// Takes what a subscriber says of its balanced messages.
    pub(crate) fn hear(&self, interest: &Interest, report: Report) {
        self.change(&interest.session.shared.catalog, |routing, back| {
            match (routing.find(interest), report) {
                (Some((_, receiver)), Report::Taken(taken)) => receiver.leases.taken = taken,
                (Some((_, receiver)), Report::Settle(numbers, how)) => {
                    *back = receiver.settle(numbers, how);
                }
                _ => {}
            }
        });
    }

    /// Tells subscribers of a table that has just been listed.
    pub(crate) fn table_made(&self, table: &Arc<Table>) {
        let routing = self.routing.lock();
        routing.routes.forget(&table.subject);
        for (place, _) in routing.routes.meeting(&table.subject) {
            if let Some(Receiver { interest, patterns, role: Role::Client | Role::Link, .. }) =
                &routing.receivers[place as usize]
            {
                interest.meet(table, patterns.keys());
            }
        }
    }

    /// Acts on a change to the users' rules.
    pub(crate) fn review(&self) {
        let mut reviewed = Vec::new();
        {
            let Routing { routes, receivers, sides, .. } = &mut *self.routing.lock();
            routes.forget(&Subject::everything());
            for receiver in receivers.iter().flatten().filter(|r| r.user().is_some()) {
                for (pattern, &pooled) in &receiver.patterns {
                    sides.values_mut().for_each(|side| side.note(receiver, pattern, Some(pooled)));
                }
                let patterns: Vec<_> = receiver.patterns.keys().cloned().collect();
                reviewed.push((receiver.interest.clone(), patterns));
            }
        }
        self.freed.notify_waiters();
        reviewed.iter().for_each(|(interest, patterns)| interest.review(patterns));
    }

    /// Ends the subscriptions that have exactly this pattern and action, and that `caller` oversees.
    /// Returns whether any did.
    pub(crate) fn unsubscribe(
        &self,
        caller: &Session,
        pattern: &Subject,
        action: Option<&str>,
    ) -> bool {
        let routing = self.routing.lock();
        let all = routing
            .clients()
            .filter(|r| r.patterns.contains_key(pattern) && caller.oversees(r.user()));
        let ended = all.filter(|receiver| receiver.interest.each.saved_as() == action);
        let why = error!(Closed, "the subscription to {pattern} was unsubscribed");
        ended.inspect(|receiver| receiver.interest.end(why.clone())).count() > 0
    }

    pub(crate) fn counts(&self, most: usize) -> Vec<(Subject, u64)> {
        self.routing.lock().routes.counts(most)
    }

    pub(crate) fn describe(&self, caller: &Session) -> Vec<FollowerInfo> {
        self.routing
            .lock()
            .clients()
            .filter(|r| caller.oversees(r.user()))
            .map(Receiver::info)
            .collect()
    }
}
