//! What a subscriber tells the server: that it is alive, and how far it has processed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tabletide_model::{Offset, Result};
use tabletide_wire::{HEARTBEAT, Message, Outbox};

use crate::link::Socket;

/// While rows are pouring in, progress is reported no more often than this.
const REPORT_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct Uplink(Mutex<State>);

struct State {
    socket: Option<Socket>,
    outbox: Outbox,
    last_send: Instant,
    /// Every row before this has been processed.
    processed: Offset,
    reported: Option<Offset>,
    /// For each delivery that holds `processed` back: how far it reaches, and whether it is done.
    outstanding: VecDeque<(Offset, bool)>,
    /// The number of the first of them.
    first: u64,
}

impl Uplink {
    pub(super) fn new(processed: Offset) -> Result<Arc<Self>> {
        let uplink = Arc::new(Self(Mutex::new(State {
            socket: None,
            outbox: Outbox::default(),
            last_send: Instant::now(),
            processed,
            reported: Some(processed),
            outstanding: VecDeque::new(),
            first: 0,
        })));
        crate::keeper::keep(&uplink).map(|()| uplink)
    }

    /// Moves to another link, or to none, and shuts the last.
    pub(super) fn attach(&self, socket: Option<Socket>) {
        let mut state = self.0.lock();
        if let Some(old) = std::mem::replace(&mut state.socket, socket) {
            old.shut();
            state.reported = None;
        }
        state.outbox = Outbox::default();
    }

    pub(super) fn processed(&self) -> Offset {
        self.0.lock().processed
    }

    /// Sets the position outright, whatever has been acknowledged.
    pub(super) fn set(&self, processed: Offset) {
        let mut state = self.0.lock();
        state.first += std::mem::take(&mut state.outstanding).len() as u64;
        state.processed = processed;
    }

    /// Notes a delivery that reaches up to `scanned`, and returns its number.
    pub(super) fn deliver(&self, scanned: Offset) -> u64 {
        let mut state = self.0.lock();
        state.outstanding.push_back((scanned, false));
        state.first + state.outstanding.len() as u64 - 1
    }

    /// Notes that there is nothing more to process before `scanned`.
    pub(super) fn pass(&self, scanned: Offset) {
        let state = &mut *self.0.lock();
        *state.outstanding.back_mut().map_or(&mut state.processed, |last| &mut last.0) = scanned;
    }

    pub(super) fn acknowledge(&self, numbers: Range<u64>) {
        let mut state = self.0.lock();
        for number in numbers.start.max(state.first)..numbers.end {
            let nth = (number - state.first) as usize;
            state.outstanding[nth].1 = true;
        }
        while let Some((scanned, _)) = state.outstanding.pop_front_if(|delivery| delivery.1) {
            (state.processed, state.first) = (scanned, state.first + 1);
        }
        if state.last_send.elapsed() >= REPORT_INTERVAL {
            state.report();
        }
    }

    /// Sends the position, if it has moved.
    pub(super) fn report(&self) {
        self.0.lock().report();
    }

    pub(crate) fn tick(&self) {
        let mut state = self.0.lock();
        state.report();
        if state.last_send.elapsed() >= HEARTBEAT {
            state.send(&Message::Heartbeat);
        }
    }
}

impl State {
    fn report(&mut self) {
        if self.reported != Some(self.processed) && self.send(&Message::Processed(self.processed)) {
            self.reported = Some(self.processed);
        }
    }

    /// Never waits: if the socket is full, a later tick says something newer.
    fn send(&mut self, message: &Message) -> bool {
        let Some(socket) = &self.socket else { return false };
        let taken = self.outbox.is_empty();
        if taken {
            self.outbox.push(message);
        }
        socket.offer(&mut self.outbox);
        self.last_send = Instant::now();
        taken
    }
}
