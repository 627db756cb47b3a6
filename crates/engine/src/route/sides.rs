//! The router's dealings with its peers: what it wants of them, and the pools that span them.
//!
//! At the first balanced message to a subject, the peers that want it are asked to *watch* it. Each
//! names its subscribers whose patterns meet it, from then on, and they are members here.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tabletide_model::{Error, Result, Subject, TIME_SUBJECT, Tree, Word, ensure, limits};

use super::receiver::{Letters, Receiver, Role};
use super::router::{Router, Routing};
use super::wants;
use crate::Right;
use crate::catalog::Catalog;
use crate::peer::{Exchange, Mirrors};
use crate::subscribe::Interest;

/// After so many subjects, a peer is asked to watch them all.
const WATCHES: usize = 1 << 16;

/// One peer.
pub(super) struct Side {
    pub(super) exchange: Arc<Exchange>,
    /// What it has been asked to watch, each with the ask whose answer follows the members.
    watches: Tree<u64>,
    watch_count: usize,
    /// The place here of each of its members.
    members: HashMap<u64, u32>,
    /// What it has asked this server to watch, and the patterns that it knows each member to have.
    watched: Tree<()>,
    told: HashMap<u64, HashSet<Subject>>,
}

impl Side {
    /// Returns the ask to wait for.
    pub(super) fn watch(&mut self, subject: &Subject) -> u64 {
        let everything = (self.watch_count >= WATCHES).then(Subject::everything);
        if let Some(&ask) = self.watches.get(subject) {
            return ask;
        }
        let subject = everything.as_ref().unwrap_or(subject);
        self.watches.change(subject, |ask| {
            *ask.get_or_insert_with(|| {
                self.watch_count += 1;
                self.exchange.say(Word::Watch(vec![subject.clone()]))
            })
        })
    }

    fn tell(&mut self, receiver: &Receiver, pattern: &Subject, pooled: Option<bool>) {
        // The peer would choose it for any subject of the pattern, not knowing its rules.
        let pooled =
            pooled.map(|on| on && receiver.interest.session.may(Right::Subscribe, pattern));
        let told = self.told.entry(receiver.id).or_default();
        if pooled.is_some() {
            told.insert(pattern.clone())
        } else {
            told.remove(pattern)
        };
        let (member, name, pattern) = (receiver.id, receiver.name.clone(), pattern.clone());
        self.exchange.say(Word::Member { member, name, pattern, pooled });
    }

    fn knows(&self, receiver: &Receiver, pattern: &Subject) -> bool {
        self.told.get(&receiver.id).is_some_and(|told| told.contains(pattern))
    }

    /// Passes on a change to a subscriber's patterns, if it bears on what is watched.
    pub(super) fn note(&mut self, receiver: &Receiver, pattern: &Subject, pooled: Option<bool>) {
        let mut matters = self.knows(receiver, pattern);
        if pooled.is_some() && receiver.is_member_for_peers() {
            self.watched.meeting(pattern, |()| matters = true);
        }
        if matters {
            self.tell(receiver, pattern, pooled);
        }
    }
}

impl Routing {
    fn count_want(&mut self, pattern: &Subject, on: bool) {
        if self.wants.count(pattern, on) {
            for side in self.sides.values() {
                side.exchange.say(wants::word(pattern.clone(), on));
            }
        }
    }

    /// Tells peers of a receiver that has been taken out. Returns what a peer's members held.
    pub(super) fn part(&mut self, place: u32, receiver: &Receiver, seen: u64) -> Vec<Letters> {
        let member = receiver.id;
        for Side { exchange, told, .. } in self.sides.values_mut() {
            if receiver.role == Role::Client && told.remove(&member).is_some() {
                exchange.say(Word::Gone { member, seen: receiver.relayed.seen(exchange, seen) });
            }
        }
        receiver.wanted.iter().for_each(|pattern| self.count_want(pattern, false));
        if let Role::Member(link) = receiver.role {
            self.sides.get_mut(&link).map(|side| side.members.remove(&member));
        }
        let members = self.sides.remove(&place).into_iter().flat_map(|side| side.members);
        members.flat_map(|(_, place)| self.remove(place, false)).collect()
    }

    fn watch_for(&mut self, link: u32, subject: &Subject) {
        let Some(side) = self.sides.get_mut(&link) else { return };
        side.watched.change(subject, |watched| *watched = Some(()));
        self.routes.entries(subject, |pattern, place, pooled| {
            if let Some(receiver) = &self.receivers[place as usize]
                && receiver.is_member_for_peers()
                && !side.knows(receiver, pattern)
            {
                side.tell(receiver, pattern, Some(pooled));
            }
        });
    }

    fn member(&mut self, link: u32, member: u64) -> Option<(u32, &mut Receiver)> {
        let place = *self.sides.get(&link)?.members.get(&member)?;
        Some((place, self.receivers[place as usize].as_mut()?))
    }

    fn admit(&mut self, link: u32, member: u64, name: String) -> Option<u32> {
        if let Some((place, _)) = self.member(link, member) {
            return Some(place);
        }
        let receiver = self.receivers[link as usize].as_ref()?.member(link, member, name);
        let place = self.insert(receiver);
        self.sides.get_mut(&link)?.members.insert(member, place);
        Some(place)
    }

    /// Returns the messages to route again.
    fn hear_peer(&mut self, link: u32, word: Word) -> Option<Vec<Letters>> {
        match word {
            Word::Watch(subjects) => subjects.iter().for_each(|s| self.watch_for(link, s)),
            Word::Member { member, name, pattern, pooled } => {
                let place = self.admit(link, member, name)?;
                self.set(place, &pattern, pooled);
                return pooled.map(|pooled| self.adopt(&[(pattern, pooled)]));
            }
            Word::Gone { member, seen } => {
                let (place, receiver) = self.member(link, member)?;
                receiver.leases.taken = seen;
                return Some(self.remove(place, true));
            }
            Word::Settle { member, numbers, how } => {
                return Some(self.member(link, member)?.1.settle(numbers, how));
            }
            _ => {}
        }
        None
    }
}

impl Router {
    /// Takes a peer in as a subscriber, and tells it all that is wanted here.
    pub(crate) fn join_link(&self, interest: &Arc<Interest>, exchange: &Arc<Exchange>) {
        let routing = &mut *self.routing.lock();
        let place = routing.insert(Receiver::new(interest.clone()));
        for pattern in routing.wants.asked() {
            exchange.say(wants::word(pattern, true));
        }
        let (watches, watch_count, members, watched, told) = Default::default();
        let exchange = exchange.clone();
        routing
            .sides
            .insert(place, Side { exchange, watches, watch_count, members, watched, told });
    }

    /// Takes what a peer says of pools.
    pub(crate) fn hear_peer(&self, link: &Interest, word: Word) {
        self.change(&link.session.shared.catalog, |routing, back| {
            let place = routing.find(link).map(|(place, _)| place);
            *back = place.and_then(|link| routing.hear_peer(link, word)).unwrap_or_default();
        });
    }

    /// Begins or stops asking peers for patterns on a subscriber's behalf.
    pub(crate) fn want<'a>(
        &self,
        interest: &Interest,
        patterns: impl Iterator<Item = &'a Subject>,
        on: bool,
    ) {
        let routing = &mut *self.routing.lock();
        for pattern in patterns {
            let Some((_, Receiver { wanted, .. })) = routing.find(interest) else { return };
            if if on { wanted.insert(pattern.clone()) } else { wanted.remove(pattern) } {
                routing.count_want(pattern, on);
            }
        }
    }

    pub(crate) fn has_wants(&self) -> bool {
        !self.routing.lock().wants.is_empty()
    }

    pub(crate) fn cover(&self, pattern: &Subject, on: bool) -> Result<()> {
        let (routing, most) = (&mut *self.routing.lock(), limits::PATTERNS);
        let fits = !on || routing.wants.cover_count() < most;
        ensure!(fits, Limit, "a server may have {most} subscriptions in a project");
        for word in routing.wants.cover(pattern, on) {
            routing.sides.values().for_each(|side| _ = side.exchange.say(word.clone()));
        }
        Ok(())
    }

    pub(crate) fn covers(&self) -> Vec<Subject> {
        self.routing.lock().wants.covers()
    }

    pub(crate) fn mirrors<T>(&self, work: impl FnOnce(&mut Mirrors) -> T) -> T {
        work(&mut self.routing.lock().mirrors)
    }

    pub(crate) fn tidy(&self) {
        let Routing { mirrors, wants, .. } = &mut *self.routing.lock();
        mirrors.tidy(|subject| wants.meets(subject));
    }

    /// Tells those that may miss messages: that have had some, or have a pattern with no table.
    pub(crate) fn tell_of_break(&self, catalog: &Catalog, notice: &Error) {
        let routing = self.routing.lock();
        let is_for_messages = |pattern: &Subject| {
            !pattern.as_str().eq_ignore_ascii_case(TIME_SUBJECT)
                && routing.mirrors.meeting(pattern).is_empty()
                && catalog.meeting(&self.project, pattern).is_empty()
        };
        for receiver in routing.receivers.iter().flatten().filter(|r| r.is_member_for_peers()) {
            if receiver.has_had_mail || receiver.patterns.keys().any(is_for_messages) {
                receiver.interest.notify(notice.clone());
            }
        }
    }
}
