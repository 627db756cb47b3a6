//! A member, as its group sees it: what it holds, and whether it is keeping up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tabletide_model::limits::HELD_DELIVERIES;
use tabletide_model::{Lease, Report, Settled};
use tokio::sync::Notify;

use super::piece::Piece;
use super::slots::Slots;
use super::{Attention, Back, Candidate, Leases};

/// What one member may hold of all its tables. It may always hold one delivery of each.
const HELD_BYTES: u64 = 16 << 20;

pub(super) struct Holder {
    pub(super) id: u64,
    pub(super) subscriber: u64,
    name: String,
    pub(super) bell: Arc<Notify>,
    pub(super) leases: Leases<Piece>,
    pub(super) owned: Slots,
    /// How many it has failed, and the first lease since. Those before it will be returned.
    pub(super) failures: (u64, u64),
    /// Leased, and not yet taken by its connection; and the number after the last that was.
    unsent: VecDeque<(Piece, Lease)>,
    sent: u64,
    attention: Arc<Attention>,
    /// From its oldest lease on, the number of each that was sent and its place in the line.
    places: VecDeque<(u64, u64)>,
    /// What `attention` was last told: the first of those places, and its bytes.
    told: (Option<u64>, u64),
    /// Its oldest lease and whether the program has that, and when that times out.
    oldest: Option<((u64, bool), Instant)>,
    /// After a timeout: the leases that it must read, and the time for which others come first.
    hung: Option<(u64, Instant)>,
}

impl Holder {
    pub(super) fn new(id: u64, subscriber: u64, name: String, attention: Arc<Attention>) -> Self {
        let (bell, leases, owned, failures, unsent, sent, places, told, oldest, hung) =
            Default::default();
        Self {
            id,
            subscriber,
            name,
            bell,
            leases,
            owned,
            failures,
            unsent,
            sent,
            attention,
            places,
            told,
            oldest,
            hung,
        }
    }

    pub(super) fn has_room(&self) -> bool {
        let bytes = || self.attention.bytes() + self.leases.bytes - self.told.1;
        self.leases.load == 0 || (self.leases.load < HELD_DELIVERIES && bytes() < HELD_BYTES)
    }

    pub(super) fn candidate(&self) -> Candidate<'_> {
        Candidate { name: &self.name, load: self.leases.load, has_room: self.has_room() }
    }

    pub(super) fn is_sound(&self) -> bool {
        self.hung.is_none()
    }

    /// Whether it has read all that it was sent before it timed out.
    pub(super) fn is_reading(&self) -> bool {
        self.hung.is_none_or(|(unread, _)| self.leases.taken >= unread)
    }

    pub(super) fn grant(&mut self, piece: Piece) {
        let (attempt, failures) = (piece.attempt, piece.keys.as_ref().map(|_| self.failures.0));
        let number = self.leases.grant(piece.clone(), 1, piece.bytes());
        self.unsent.push_back((piece, Lease { number, attempt, failures }));
        self.bell.notify_waiters();
    }

    /// The next piece for its connection to send.
    pub(super) fn take(&mut self) -> Option<(Piece, Lease)> {
        let (piece, lease) = self.unsent.pop_front()?;
        self.sent = lease.number + 1;
        self.places.push_back((lease.number, self.attention.next_place()));
        self.tell();
        Some((piece, lease))
    }

    fn tell(&mut self) {
        let oldest = self.leases.oldest().unwrap_or(u64::MAX);
        while self.places.pop_front_if(|&mut (number, _)| number < oldest).is_some() {}
        let now = (self.places.front().map(|&(_, place)| place), self.leases.bytes);
        let before = std::mem::replace(&mut self.told, now);
        if before != now {
            self.attention.move_oldest(before.0, now.0);
            self.attention.move_bytes(before.1, now.1);
        }
    }

    pub(super) fn hear(&mut self, report: Report, now: Instant) -> Vec<Back<Piece>> {
        self.attention.hear(now);
        match report {
            Report::Taken(taken) => self.leases.taken = taken,
            Report::Settle(numbers, how) => {
                if how == Settled::Failed {
                    self.failures = (self.failures.0 + 1, self.leases.next);
                }
                self.hung.take_if(|(unread, _)| numbers.end >= *unread);
                return self.leases.settle(numbers.start..numbers.end.min(self.sent), how);
            }
            Report::Processed(_) | Report::More => {}
        }
        Vec::new()
    }

    /// One that did not close may have seen all that was sent, and died of the first in its line.
    pub(super) fn leave(mut self, clean: bool) -> Vec<Back<Piece>> {
        let blame = !clean && self.told.0.is_some_and(|place| self.attention.is_first(place));
        let back = self.leases.recall(if clean { self.leases.taken } else { self.sent }, blame);
        // The blamed one keeps its place, so that its other tables do not take it in turn.
        self.told.0.take_if(|_| blame);
        self.tell();
        self.bell.notify_waiters();
        back
    }

    /// Takes back all that it holds, if its oldest lease has timed out. One that still waits in the
    /// line has not, for as long as the line moves.
    pub(super) fn expire(&mut self, now: Instant, timeout: Duration) -> Vec<Back<Piece>> {
        self.watch(now + timeout);
        if let Some(((_, false), due)) = &mut self.oldest {
            *due = self.attention.last_heard().map_or(*due, |heard| (heard + timeout).max(*due));
        }
        let is_reading = self.is_reading();
        self.hung.take_if(|&mut (_, due)| is_reading && now >= due);
        if self.oldest.is_none_or(|(_, due)| now < due) {
            return Vec::new();
        }
        self.unsent.clear();
        self.hung = Some((self.sent, now + timeout));
        self.leases.recall(self.leases.taken, true)
    }

    /// Notes any change in what it holds, which is then `due`. Returns when it must be looked at.
    pub(super) fn watch(&mut self, due: Instant) -> [Option<Instant>; 2] {
        self.tell();
        let stage = self.leases.oldest().map(|number| (number, number < self.leases.taken));
        self.oldest =
            stage.map(|stage| self.oldest.filter(|old| old.0 == stage).unwrap_or((stage, due)));
        [self.oldest.map(|oldest| oldest.1), self.hung.map(|hung| hung.1)]
    }
}
