//! What a subscriber tells the server: that it is alive, and what it has processed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tabletide_model::{Identity, Lease, Offset, Report, Result, Settled};
use tabletide_wire::{HEARTBEAT, Message, Outbox, pace};

use super::Delivery;
use crate::link::{Socket, lost};

/// While rows are pouring in, progress is reported no more often than this.
const REPORT_INTERVAL: Duration = Duration::from_millis(1);

/// What acknowledges a delivery.
#[derive(Clone, PartialEq)]
pub(super) struct Receipt {
    pub(super) table: Identity,
    /// Of the deliveries that it is made of, or of its leases.
    pub(super) numbers: Range<u64>,
    pub(super) terms: Terms,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Terms {
    /// The server keeps nothing for it.
    Free,
    /// It holds back a saved position.
    Position,
    /// It was leased on the link with this number, and goes to another member if that is lost.
    Lease(u32),
}

pub(crate) struct Uplink {
    state: Mutex<State>,
    has_refused: AtomicBool,
}

struct State {
    socket: Option<Socket>,
    link: u32,
    outbox: Outbox,
    last_send: Instant,
    /// How long it may say nothing.
    pace: Duration,
    tables: HashMap<Identity, Progress>,
    /// The tables whose progress may have moved since it was reported, and what else there is to say.
    moved: Vec<Identity>,
    reports: Vec<(Identity, Report)>,
    /// Deliveries that no pool will give again, and that the next polls do.
    refused: VecDeque<Delivery>,
}

#[derive(Default)]
struct Progress {
    /// Every row before this has been processed, if a position is saved.
    processed: Option<Offset>,
    /// For each delivery that holds `processed` back: how far it reaches, and whether it is done.
    outstanding: VecDeque<(Offset, bool)>,
    /// The number of the first of them.
    first: u64,
    /// On the present link: the leases before this have been taken, and so many have failed.
    taken: u64,
    failures: u64,
    has_moved: bool,
}

impl Uplink {
    pub(super) fn new() -> Result<Arc<Self>> {
        let (socket, link, outbox, tables, moved, reports, refused) = Default::default();
        let state = State {
            socket,
            link,
            outbox,
            last_send: Instant::now(),
            pace: HEARTBEAT,
            tables,
            moved,
            reports,
            refused,
        };
        let uplink = Arc::new(Self { state: Mutex::new(state), has_refused: false.into() });
        crate::keeper::keep(&uplink).map(|()| uplink)
    }

    /// Moves to another link, or to none, and shuts the last.
    pub(super) fn attach(&self, socket: Option<Socket>) {
        let state = &mut *self.state.lock();
        if let Some(old) = std::mem::replace(&mut state.socket, socket) {
            old.shut();
            state.link += 1;
            state.reports.clear();
            state
                .tables
                .values_mut()
                .for_each(|t| (t.taken, t.failures, t.has_moved) = (0, 0, true));
            state.moved = state.tables.keys().copied().collect();
        }
        (state.outbox, state.pace) = (Outbox::default(), HEARTBEAT);
        if let Some(socket) = &state.socket {
            state.outbox.push(&Message::Patience(socket.silence));
            socket.offer(&mut state.outbox);
        }
    }

    /// Takes how long the server lets it be silent.
    pub(super) fn hear_patience(&self, patience: Duration) {
        self.state.lock().pace = pace(patience);
    }

    /// Wakes the thread that reads the link, which can still be written.
    pub(super) fn deafen(&self) {
        self.state.lock().socket.iter().for_each(Socket::deafen);
    }

    /// Says all that there is to say, and waits until the server has saved it.
    pub(super) fn leave(&self) -> Result<()> {
        let mut state = self.state.lock();
        let has_position = state.tables.values().any(|table| table.processed.is_some());
        let Some(socket) = state.socket.take() else {
            let is_saved = !has_position || state.moved.is_empty();
            return if is_saved { Ok(()) } else { Err(lost("the position is not saved")) };
        };
        state.frame();
        let mut outbox = std::mem::take(&mut state.outbox);
        drop(state);
        outbox.push(&Message::End(None));
        let left = socket.send(&mut outbox).and_then(|()| socket.wait_for_close());
        socket.shut();
        left.or_else(|error| {
            if has_position { Err(error.within("the position is not saved")) } else { Ok(()) }
        })
    }

    pub(super) fn processed(&self) -> Option<Offset> {
        self.state.lock().tables.values().find_map(|table| table.processed)
    }

    /// Sets a position outright, whatever has been acknowledged.
    pub(super) fn set(&self, table: Identity, processed: Offset) {
        let mut state = self.state.lock();
        let progress = state.moving(table);
        progress.first += std::mem::take(&mut progress.outstanding).len() as u64;
        progress.processed = Some(processed);
        state
            .refused
            .retain(|delivery| delivery.receipt.as_ref().is_none_or(|r| r.1.table != table));
    }

    pub(super) fn forget(&self, table: Identity) {
        self.state.lock().tables.remove(&table);
    }

    /// Notes a delivery that reaches up to `scanned`.
    pub(super) fn deliver(&self, table: Identity, scanned: Offset) -> Receipt {
        let mut state = self.state.lock();
        let progress = state.tables.entry(table).or_default();
        let number = progress.first + progress.outstanding.len() as u64;
        progress.outstanding.push_back((scanned, false));
        Receipt { table, numbers: number..number + 1, terms: Terms::Position }
    }

    /// Notes that so many leases reach the program, unless they would overtake a retry.
    pub(super) fn take(&self, table: Identity, lease: Lease, count: usize) -> Option<Receipt> {
        let (mut state, numbers) = (self.state.lock(), lease.number..lease.number + count as u64);
        let progress = state.moving(table);
        if lease.failures.is_some_and(|known| known < progress.failures) {
            state.settle(table, numbers, Settled::Returned);
            return None;
        }
        progress.taken = numbers.end;
        Some(Receipt { table, numbers, terms: Terms::Lease(state.link) })
    }

    /// Notes that there is nothing more to process before `scanned`.
    pub(super) fn pass(&self, table: Identity, scanned: Offset) {
        let mut state = self.state.lock();
        let progress = state.moving(table);
        match progress.outstanding.back_mut() {
            Some(last) => last.0 = scanned,
            None => progress.processed = Some(scanned),
        }
    }

    pub(super) fn acknowledge(&self, receipt: &Receipt) {
        if receipt.terms == Terms::Free {
            return;
        }
        let (Receipt { table, numbers, terms }, mut state) = (receipt, self.state.lock());
        let is_refused = |d: &Delivery| d.receipt.as_ref().is_some_and(|own| own.1 == *receipt);
        if *terms == Terms::Lease(state.link) {
            state.settle(*table, numbers.clone(), Settled::Done);
        } else if *terms == Terms::Position && !state.refused.iter().any(is_refused) {
            let progress = state.moving(*table);
            for number in numbers.start.max(progress.first)..numbers.end {
                progress
                    .outstanding
                    .get_mut((number - progress.first) as usize)
                    .into_iter()
                    .for_each(|d| d.1 = true);
            }
            while let Some((scanned, _)) = progress.outstanding.pop_front_if(|delivery| delivery.1)
            {
                (progress.processed, progress.first) = (Some(scanned), progress.first + 1);
            }
        }
        if state.last_send.elapsed() >= REPORT_INTERVAL {
            state.report();
        }
    }

    /// Tells the pool, if there is one, that processing a delivery failed.
    pub(super) fn fail(&self, Receipt { table, numbers, terms }: &Receipt) {
        let mut state = self.state.lock();
        if *terms == Terms::Lease(state.link) {
            state.moving(*table).failures += 1;
            state.reports.push((*table, Report::Settle(numbers.clone(), Settled::Failed)));
            state.report();
        }
    }

    /// Has a delivery come again: to some member of its pool, or else to this subscriber.
    pub(super) fn refuse(&self, delivery: &Delivery, receipt: &Receipt) {
        self.fail(receipt);
        let mut state = self.state.lock();
        // Without a feed, nothing would take it out again.
        if !matches!(receipt.terms, Terms::Lease(_)) && state.link != u32::MAX {
            state.refused.push_back(Delivery { attempt: delivery.attempt + 1, ..delivery.clone() });
            self.has_refused.store(true, Ordering::Relaxed);
        }
    }

    /// A delivery that was refused, for its next attempt.
    #[inline]
    pub(super) fn refused(&self) -> Option<Delivery> {
        if !self.has_refused.load(Ordering::Relaxed) {
            return None;
        }
        let refused = &mut self.state.lock().refused;
        self.has_refused.store(refused.len() > 1, Ordering::Relaxed);
        refused.pop_front()
    }

    /// Lets go of refused deliveries, which hold on to it.
    pub(super) fn end(&self) {
        self.report();
        self.attach(None);
        let mut state = self.state.lock();
        (state.link, state.refused) = (u32::MAX, VecDeque::new());
    }

    /// Asks for the next changes of a table that is conflated.
    pub(super) fn ask_for_more(&self, table: Identity) {
        self.state.lock().reports.push((table, Report::More));
    }

    /// Sends whatever is new.
    pub(super) fn report(&self) {
        self.state.lock().report();
    }

    pub(crate) fn tick(&self) {
        let mut state = self.state.lock();
        if state.socket.is_some()
            && state.outbox.is_empty()
            && state.last_send.elapsed() >= state.pace
        {
            state.outbox.push(&Message::Heartbeat);
        }
        state.report();
    }
}

impl State {
    fn moving(&mut self, table: Identity) -> &mut Progress {
        let progress = self.tables.entry(table).or_default();
        if !std::mem::replace(&mut progress.has_moved, true) {
            self.moved.push(table);
        }
        progress
    }

    fn settle(&mut self, table: Identity, numbers: Range<u64>, how: Settled) {
        match self.reports.last_mut() {
            Some((of, Report::Settle(last, same)))
                if (*of, *same, last.end) == (table, how, numbers.start) =>
            {
                last.end = numbers.end;
            }
            _ => self.reports.push((table, Report::Settle(numbers, how))),
        }
    }

    fn frame(&mut self) {
        for table in self.moved.drain(..) {
            let Some(progress) = self.tables.get_mut(&table) else { continue };
            progress.has_moved = false;
            let taken = (progress.taken > 0).then_some(Report::Taken(progress.taken));
            let reports = progress.processed.map(Report::Processed).into_iter().chain(taken);
            reports.for_each(|report| self.outbox.push(&Message::Report(table, report)));
        }
        for (table, report) in self.reports.drain(..) {
            self.outbox.push(&Message::Report(table, report));
        }
    }

    /// Never waits: if the socket is full, a later tick says something newer.
    fn report(&mut self) {
        if self.socket.is_some() && self.outbox.is_empty() {
            self.frame();
        }
        if let Some(socket) = self.socket.as_ref().filter(|_| !self.outbox.is_empty()) {
            socket.offer(&mut self.outbox);
            self.last_send = Instant::now();
        }
    }
}
