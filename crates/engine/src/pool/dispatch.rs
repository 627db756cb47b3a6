//! Who in a group has which rows. There is no I/O here, and the time is passed in.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use tabletide_model::{Balance, Offset, Report};

use super::holder::Holder;
use super::piece::Piece;
use super::slots::{self, Slots};
use super::{Back, choose};

/// The pieces and bytes that may wait for some members, before the group reads no more for others.
const WAITING: (usize, u64) = (1024, 32 << 20);

/// By the first offset of a piece: the number of its next attempt, and how many have failed.
pub(super) type Attempts = BTreeMap<Offset, (u32, u32)>;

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

    /// By key, a member may be idle although rows wait for another.
    pub(super) fn wants_rows(&self) -> bool {
        let is_idle = self.balance == Balance::Key && self.members.iter().any(Holder::has_room);
        let fits =
            self.waiting.len() + self.dead.len() < WAITING.0 && self.waiting_bytes < WAITING.1;
        fits && (self.waiting.is_empty() || is_idle)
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

    pub(super) fn hear(&mut self, id: u64, report: Report, now: Instant) {
        let member = self.members.iter_mut().find(|member| member.id == id);
        let back = member.map(|member| member.hear(report, now));
        self.take_back(back.unwrap_or_default());
    }

    pub(super) fn leave(&mut self, id: u64, clean: bool) {
        if let Some(nth) = self.members.iter().position(|member| member.id == id) {
            let back = self.members.remove(nth).leave(clean);
            self.take_back(back);
        }
    }

    /// Takes back what has timed out, and gives out all that can go. Returns when to call it again.
    pub(super) fn advance(&mut self, now: Instant) -> Option<Instant> {
        let timeout = self.ack_timeout;
        let back = self.members.iter_mut().flat_map(|member| member.expire(now, timeout)).collect();
        self.take_back(back);
        let present = self.present();
        if self.balance == Balance::Key {
            self.give_by_key(&present)
        } else {
            self.give(&present)
        }
        let times = self.members.iter_mut().flat_map(|member| member.watch(now + timeout));
        times.flatten().filter(|&due| due > now).min()
    }

    /// The members to give work to. One that has timed out gets some only if there is no other,
    /// and once it has read what it was sent before.
    fn present(&self) -> Vec<usize> {
        let any_sound = self.members.iter().any(Holder::is_sound);
        let fit = |member: &Holder| if any_sound { member.is_sound() } else { member.is_reading() };
        (0..self.members.len()).filter(|&nth| fit(&self.members[nth])).collect()
    }

    fn give(&mut self, present: &[usize]) {
        while let Some(&first) = self.waiting.keys().next() {
            let look = |nth: usize| self.members[present[nth]].candidate();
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
