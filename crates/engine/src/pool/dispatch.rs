//! Who in a group has which rows. There is no I/O here, and the time is passed in.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tabletide_model::{Balance, Lease, Offset, Report, Settled};
use tokio::sync::Notify;

use super::slots::{self, Slots};
use super::{Back, Candidate, Leases, choose};
use crate::chunk::Chunk;
use crate::subscribe::Form;

/// What one member may hold, and what may wait for members before the group reads no further.
const HELD: (usize, u64) = (64, 16 << 20);
const WAITING: (usize, u64) = (1024, 32 << 20);

/// By the first offset of a piece: the number of its next attempt, and how many have failed.
pub(super) type Attempts = BTreeMap<Offset, (u32, u32)>;

/// Rows of one publish that go to a member together.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) chunk: Arc<Chunk>,
    pub(super) form: Arc<Form>,
    pub(super) rows: Arc<[u32]>,
    /// By key, the slot of each row of the chunk, and those of these rows.
    keys: Option<Arc<[u8]>>,
    slots: Slots,
    attempt: u32,
    failures: u32,
}

impl Piece {
    pub(super) fn new(
        chunk: Arc<Chunk>,
        form: Arc<Form>,
        rows: &[u32],
        keys: Option<Arc<[u8]>>,
    ) -> Self {
        let (slots, attempt, failures) = (Slots::default(), 1, 0);
        Self { chunk, form, rows: Arc::default(), keys, slots, attempt, failures }.with(rows.into())
    }

    fn with(&self, rows: Arc<[u32]>) -> Self {
        let slots = self.keys.iter().flat_map(|keys| rows.iter().map(|&row| keys[row as usize]));
        Self { slots: slots.collect(), rows, ..self.clone() }
    }

    /// Its rows that are in `slots`, if it has any.
    fn only(&self, slots: Slots) -> Option<Self> {
        let keys = self.keys.as_ref().filter(|_| !(self.slots & slots).is_empty())?;
        let rows = self.rows.iter().copied().filter(|&row| slots.has(keys[row as usize]));
        Some(if (self.slots & !slots).is_empty() {
            self.clone()
        } else {
            self.with(rows.collect())
        })
    }

    fn first(&self) -> Offset {
        self.chunk.offset(self.rows[0] as usize)
    }

    fn bytes(&self) -> u64 {
        self.chunk.bytes * self.rows.len() as u64 / self.chunk.batch.rows() as u64
    }
}

/// A member, as its group sees it.
pub(super) struct Holder {
    pub(super) id: u64,
    pub(super) subscriber: u64,
    name: String,
    pub(super) bell: Arc<Notify>,
    leases: Leases<Piece>,
    /// Leased, and not yet taken by its connection; and the number after the last that was.
    unsent: VecDeque<(Piece, Lease)>,
    sent: u64,
    /// How many it has failed, and the first lease since. Those before it will be returned.
    failures: (u64, u64),
    owned: Slots,
    /// Its oldest lease, and since when that has been the oldest.
    oldest: Option<(u64, Instant)>,
    /// After a timeout: the leases that it must read, and the time for which others come first.
    hung: Option<(u64, Instant)>,
}

impl Holder {
    pub(super) fn new(id: u64, subscriber: u64, name: String) -> Self {
        let (bell, leases, unsent, owned) = Default::default();
        Self {
            id,
            subscriber,
            name,
            bell,
            leases,
            unsent,
            sent: 0,
            failures: (0, 0),
            owned,
            oldest: None,
            hung: None,
        }
    }

    pub(super) fn take(&mut self) -> Option<(Piece, Lease)> {
        self.unsent.pop_front().inspect(|(_, lease)| self.sent = lease.number + 1)
    }

    fn has_room(&self) -> bool {
        self.leases.load < HELD.0 && self.leases.bytes < HELD.1
    }

    fn grant(&mut self, piece: Piece) {
        let (attempt, failures) = (piece.attempt, piece.keys.as_ref().map(|_| self.failures.0));
        let number = self.leases.grant(piece.clone(), 1, piece.bytes());
        self.unsent.push_back((piece, Lease { number, attempt, failures }));
        self.bell.notify_waiters();
    }
}

pub(super) struct Dispatch {
    balance: Balance,
    ack_timeout: Duration,
    max_attempts: u32,
    pub(super) members: Vec<Holder>,
    /// By their first offset.
    waiting: BTreeMap<Offset, Piece>,
    waiting_bytes: u64,
    /// On their way to the dead-letter table.
    pub(super) dead: VecDeque<Piece>,
    /// Those of an earlier run of the group.
    pub(super) earlier: Attempts,
    turn: usize,
    used: Slots,
    /// Every selected row before this offset has been added.
    pub(super) scanned: Offset,
}

impl Dispatch {
    pub(super) fn new(balance: Balance, options: &tabletide_model::Group, start: Offset) -> Self {
        let (members, waiting, waiting_bytes, dead, earlier, turn, used) = Default::default();
        let (ack_timeout, max_attempts) = (options.ack_timeout, options.max_attempts);
        Self {
            balance,
            ack_timeout,
            max_attempts,
            members,
            waiting,
            waiting_bytes,
            dead,
            earlier,
            turn,
            used,
            scanned: start,
        }
    }

    /// The attempts that have been made at rows that nobody holds.
    pub(super) fn attempts(&self) -> Attempts {
        let tried = self.waiting.values().chain(&self.dead).filter(|piece| piece.attempt > 1);
        let tried = tried.map(|piece| (piece.first(), (piece.attempt, piece.failures)));
        self.earlier.range(self.scanned..).map(|(&at, &made)| (at, made)).chain(tried).collect()
    }

    pub(super) fn add(&mut self, mut piece: Piece) {
        if let Some(made) = self.earlier.remove(&piece.first()) {
            (piece.attempt, piece.failures) = made;
        }
        if piece.failures >= self.max_attempts {
            return self.dead.push_back(piece);
        }
        (self.used, self.waiting_bytes) =
            (self.used | piece.slots, self.waiting_bytes + piece.bytes());
        self.waiting.insert(piece.first(), piece);
    }

    fn remove(&mut self, first: Offset) -> Piece {
        let piece = self.waiting.remove(&first).expect("the caller has seen it");
        self.waiting_bytes -= piece.bytes();
        piece
    }

    pub(super) fn wants_rows(&self) -> bool {
        self.waiting.len() + self.dead.len() < WAITING.0 && self.waiting_bytes < WAITING.1
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The lowest offset that has not been acknowledged, if there is one.
    pub(super) fn unfinished(&self) -> Option<Offset> {
        let held = self.members.iter().flat_map(|member| member.leases.work());
        held.chain(&self.dead).map(Piece::first).chain(self.waiting.keys().next().copied()).min()
    }

    fn take_back(&mut self, back: Vec<Back<Piece>>) {
        for Back { work: mut piece, seen, failed, .. } in back {
            piece.attempt += u32::from(seen);
            piece.failures += u32::from(failed);
            self.add(piece);
        }
    }

    pub(super) fn hear(&mut self, id: u64, report: Report) {
        let Some(member) = self.members.iter_mut().find(|member| member.id == id) else { return };
        let mut back = Vec::new();
        match report {
            Report::Taken(taken) => member.leases.taken = taken,
            Report::Settle(Range { start, end }, how) => {
                if how == Settled::Failed {
                    member.failures = (member.failures.0 + 1, member.leases.next);
                }
                member.hung.take_if(|(unread, _)| end >= *unread);
                back = member.leases.settle(start..end.min(member.sent), how);
            }
            Report::Processed(_) | Report::More => {}
        }
        self.take_back(back);
    }

    /// A member that did not close may have seen all that was sent, and died of the oldest.
    pub(super) fn leave(&mut self, id: u64, clean: bool) {
        let Some(nth) = self.members.iter().position(|member| member.id == id) else { return };
        let Holder { mut leases, sent, bell, .. } = self.members.remove(nth);
        self.take_back(leases.recall(if clean { leases.taken } else { sent }, !clean));
        bell.notify_waiters();
    }

    /// Takes back what has timed out, and gives out all that can go. Returns when to call it again.
    pub(super) fn advance(&mut self, now: Instant) -> Option<Instant> {
        let (mut back, later) = (Vec::new(), now + self.ack_timeout);
        for member in &mut self.members {
            let same = |&(number, _): &(u64, Instant)| member.leases.oldest() == Some(number);
            if member.oldest.filter(same).is_some_and(|(_, due)| now >= due) {
                back.extend(member.leases.recall(member.leases.taken, true));
                member.unsent.clear();
                member.hung = Some((member.sent, later));
            }
            member.hung.take_if(|&mut (unread, due)| member.leases.taken >= unread && now >= due);
        }
        self.take_back(back);
        let present = self.present();
        if self.balance == Balance::Key {
            self.give_by_key(&present)
        } else {
            self.give(&present)
        }
        for member in &mut self.members {
            let kept =
                |number| member.oldest.filter(|old| old.0 == number).unwrap_or((number, later));
            member.oldest = member.leases.oldest().map(kept);
        }
        let times = self.members.iter().flat_map(|member| [member.oldest, member.hung]);
        times.flatten().map(|(_, due)| due).filter(|&due| due > now).min()
    }

    /// The members to give work to. One that has timed out gets some only if there is no other,
    /// and once it has read what it was sent before.
    fn present(&self) -> Vec<usize> {
        let any_sound = self.members.iter().any(|member| member.hung.is_none());
        let fit =
            |m: &Holder| m.hung.is_none_or(|(unread, _)| !any_sound && m.leases.taken >= unread);
        (0..self.members.len()).filter(|&nth| fit(&self.members[nth])).collect()
    }

    fn give(&mut self, present: &[usize]) {
        while let Some(&first) = self.waiting.keys().next() {
            let look = |nth: usize| {
                let member = &self.members[present[nth]];
                Candidate {
                    name: &member.name,
                    load: member.leases.load,
                    has_room: member.has_room(),
                }
            };
            let Some(nth) = choose(self.balance, &mut self.turn, present.len(), look) else {
                return;
            };
            let piece = self.remove(first);
            self.members[present[nth]].grant(piece);
        }
    }

    /// A slot's rows wait while earlier ones are held by another member, or may yet be returned.
    /// A retry waits until nobody holds any, since those are later.
    fn give_by_key(&mut self, present: &[usize]) {
        let mut owned = Vec::new();
        for (nth, member) in self.members.iter_mut().enumerate() {
            if present.contains(&nth) {
                owned.push(&mut member.owned)
            } else {
                member.owned = Slots::default()
            }
        }
        slots::share(self.used, &mut owned);
        let (mut held, mut stuck) = (Slots::default(), Slots::default());
        for Holder { leases, owned, failures, .. } in &self.members {
            let before =
                |end| leases.work_before(end).fold(Slots::default(), |all, p| all | p.slots);
            let holds = before(u64::MAX);
            (held, stuck) = (held | holds, stuck | (holds & !*owned) | before(failures.1));
        }
        let mut next = 0;
        while let Some((&first, piece)) = self.waiting.range(next..).next() {
            let owners = present.iter().map(|&nth| &self.members[nth]).filter(|m| m.has_room());
            let open = owners.fold(Slots::default(), |all, member| all | member.owned) & !stuck;
            if open.is_empty() {
                return;
            }
            let goes =
                piece.slots & open & !(if piece.attempt > 1 { held } else { Slots::default() });
            (next, held, stuck) = (first + 1, held | goes, stuck | (piece.slots & !goes));
            if !goes.is_empty() {
                let piece = self.remove(first);
                for member in &mut self.members {
                    piece.only(goes & member.owned).into_iter().for_each(|part| member.grant(part));
                }
                piece.only(!goes).into_iter().for_each(|rest| self.add(rest));
            }
        }
    }
}
