//! A project's subscriptions by pattern, and the messages that no member of a pool has.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tabletide_model::{FollowerInfo, Report, Subject, error};
use tokio::sync::Notify;

use super::receiver::{Letters, Receiver};
use super::routes::Routes;
use crate::catalog::Catalog;
use crate::subscribe::Interest;
use crate::table::Table;

/// By project.
#[derive(Default)]
pub(crate) struct Routers(Mutex<HashMap<Arc<str>, Arc<Router>>>);

pub(crate) struct Router {
    pub(super) project: Arc<str>,
    pub(super) routing: Mutex<Routing>,
    /// Rung when a pool may have room again.
    pub(super) freed: Notify,
}

#[derive(Default)]
pub(super) struct Routing {
    /// A receiver is known by its place here.
    pub(super) receivers: Vec<Option<Receiver>>,
    vacant: Vec<u32>,
    by_subscriber: HashMap<u64, u32>,
    pub(super) routes: Routes,
    /// Balanced messages whose pool has emptied, each with its subjects. They wait for a member.
    pub(super) orphans: VecDeque<(Letters, Vec<Subject>)>,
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
            Arc::strong_count(router) > 1 || !router.routing.lock().orphans.is_empty()
        });
        all.values().cloned().collect()
    }
}

impl Routing {
    fn find(&mut self, interest: &Interest) -> Option<(u32, &mut Receiver)> {
        let place = *self.by_subscriber.get(&interest.each.subscriber)?;
        let receiver = self.receivers[place as usize].as_mut()?;
        std::ptr::eq(&*receiver.interest, interest).then_some((place, receiver))
    }

    /// Takes a receiver out, and returns the balanced messages that it held.
    pub(super) fn remove(&mut self, place: u32, clean: bool) -> Vec<Letters> {
        let Some(mut receiver) = self.receivers[place as usize].take() else { return Vec::new() };
        self.by_subscriber.remove(&receiver.interest.each.subscriber);
        self.vacant.push(place);
        receiver.patterns.keys().for_each(|pattern| self.routes.set(pattern, place, None));
        let seen = if clean { receiver.leases.taken } else { u64::MAX };
        receiver.leases.recall(seen, false).into_iter().flat_map(Letters::again).collect()
    }
}

impl Router {
    /// Changes the routing, gives out the messages that the change returns, and wakes senders.
    fn change<T>(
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
            let place = routing.vacant.pop().unwrap_or(routing.receivers.len() as u32);
            routing.receivers.resize_with(routing.receivers.len().max(place as usize + 1), || None);
            routing.receivers[place as usize] = Some(Receiver::new(interest.clone()));
            routing.by_subscriber.insert(subscriber, place);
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
                let had = receiver.patterns.insert(pattern.clone(), pooled).is_some();
                new.extend((!had).then(|| pattern.clone()));
                routing.routes.set(pattern, place, Some(pooled));
            }
            let wanted =
                |subject: &Subject| patterns.iter().any(|(pattern, _)| pattern.meets(subject));
            for orphan in std::mem::take(&mut routing.orphans) {
                if orphan.1.iter().any(wanted) {
                    back.push(orphan.0)
                } else {
                    routing.orphans.push_back(orphan)
                }
            }
            new
        })
    }

    pub(crate) fn remove(&self, interest: &Interest, patterns: &[Subject]) {
        self.change(&interest.session.shared.catalog, |routing, _| {
            for pattern in patterns {
                if let Some((place, receiver)) = routing.find(interest)
                    && receiver.patterns.remove(pattern).is_some()
                {
                    routing.routes.set(pattern, place, None);
                }
            }
        });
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
                    back.extend(
                        receiver.leases.settle(numbers, how).into_iter().flat_map(Letters::again),
                    );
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
            if let Some(Receiver { interest, patterns, .. }) = &routing.receivers[place as usize] {
                interest.meet(table, patterns.keys());
            }
        }
    }

    /// Ends the subscriptions that have exactly this pattern and action. Returns whether any did.
    pub(crate) fn unsubscribe(&self, pattern: &Subject, action: Option<&str>) -> bool {
        let routing = self.routing.lock();
        let all = routing.receivers.iter().flatten().filter(|r| r.patterns.contains_key(pattern));
        let ended = all.filter(|receiver| receiver.interest.each.saved_as() == action);
        let why = error!(Closed, "the subscription to {pattern} was unsubscribed");
        ended.inspect(|receiver| receiver.interest.end(why.clone())).count() > 0
    }

    pub(crate) fn describe(&self) -> Vec<FollowerInfo> {
        self.routing.lock().receivers.iter().flatten().map(Receiver::info).collect()
    }
}
