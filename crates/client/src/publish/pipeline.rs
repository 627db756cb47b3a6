//! What a writer's callers share with its thread, which reads acknowledgements and reconnects.
//!
//! Rows are batched by pressure, never by a timer. A row that comes after a pause leaves at once,
//! from its caller's thread, and is in no hurry for its acknowledgement. Rows that come hard behind
//! it gather, and leave when they fill a batch or when all before them have been acknowledged,
//! unless they are about to fill it.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tabletide_model::batch::RowBuilder;
use tabletide_model::{Ack, Batch, Error, Outcome, Result, error, limits};
use tabletide_wire::{Message, Outbox};

use super::Written;
use super::stream::{self, Stream};
use crate::Client;
use crate::interrupt::{self, SLICE};
use crate::link::{Link, Socket, is_lost, unexpected};
use crate::search::Search;

/// Gathered rows leave at this size without waiting for an acknowledgement.
const GATHER_BYTES: usize = 256 << 10;
/// A row that comes this long after the last send is not part of a burst.
const PAUSE: Duration = Duration::from_micros(20);
/// A caller that will have filled a batch this soon is left to send it, and so is not held up.
const SOON: Duration = Duration::from_micros(400);
/// So many batches may be in flight before even such a row waits to share one.
const EAGER_BATCHES: usize = limits::WINDOW_BATCHES * 3 / 4;

pub(super) struct Pipeline {
    pub(super) state: Mutex<State>,
    /// Rung for callers, when batches are acknowledged or the writer fails.
    progressed: Condvar,
    /// Rung for the thread, when there is something to wait for or the writer closes.
    needed: Condvar,
    buffer_bytes: usize,
}

pub(super) struct State {
    pub(super) stream: Stream,
    pub(super) rows: RowBuilder,
    /// The source position that goes with `rows`.
    pub(super) position: Option<Vec<u8>>,
    pub(super) written: Written,
    pub(super) failure: Option<Error>,
    pending_bytes: usize,
    unsent_bytes: usize,
    /// Batches that have been queued, and that have been acknowledged.
    queued: u64,
    acknowledged: u64,
    /// The server will send the acknowledgements of so many without delay.
    hurried: u64,
    wants_hurry: bool,
    /// Whether the caller has waited since the last send, and so will probably wait again.
    waits: bool,
    socket: Option<Socket>,
    /// Taken by the thread that is sending.
    outbox: Option<Outbox>,
    last_send: Instant,
    /// Since when the oldest pending batch has been waited for.
    waiting_since: Instant,
}

pub(super) type Locked<'a> = MutexGuard<'a, State>;

impl State {
    pub(super) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(super) fn queue(&mut self, batch: Batch, position: Option<Vec<u8>>) {
        if self.stream.pending.is_empty() {
            self.waiting_since = Instant::now();
        }
        self.pending_bytes += batch.bytes();
        // Small batches must leave long before they fill the window.
        self.unsent_bytes += batch.bytes().max(8 * GATHER_BYTES / limits::WINDOW_BATCHES);
        self.queued += 1;
        self.stream.push(batch, position);
    }

    /// Makes a batch of the gathered rows.
    pub(super) fn seal(&mut self) -> Result<()> {
        if self.rows.rows() > 0 {
            let (batch, position) =
                (self.rows.finish(&mut self.stream.packer)?, self.position.take());
            self.queue(batch, position);
        }
        Ok(())
    }

    /// Whether what has just been added should leave now, and if so whether in a hurry.
    /// `first` says that nothing else waited.
    #[inline]
    pub(super) fn due(&mut self, first: bool) -> Option<bool> {
        if self.unsent_bytes + self.rows.bytes() >= GATHER_BYTES {
            return Some(true);
        }
        if !first {
            return None;
        }
        let waits = std::mem::take(&mut self.waits);
        if self.outbox.is_some()
            && self.stream.in_flight < EAGER_BATCHES
            && self.last_send.elapsed() >= PAUSE
        {
            return Some(waits);
        }
        self.is_unhurried().then_some(true)
    }

    /// The outbox with all that should leave, unless there is nothing or another thread has it.
    fn take_frames(&mut self) -> Option<(Socket, Outbox)> {
        let due = self.stream.pending.len() > self.stream.in_flight || self.wants_hurry;
        let socket = self.socket.clone()?;
        let mut outbox = self.outbox.take_if(|left_over| due || !left_over.is_empty())?;
        let hurry = std::mem::take(&mut self.wants_hurry);
        let unframed = self.stream.pending.len() > self.stream.in_flight;
        self.stream.frame(&mut outbox, !hurry);
        if hurry && !unframed && self.hurried.max(self.acknowledged) < self.queued {
            outbox.push(&Message::Hurry);
        }
        self.hurried = if hurry { self.queued } else { self.hurried };
        Some((socket, outbox))
    }

    /// Whether no acknowledgement is on its way that would make gathered rows leave.
    fn is_unhurried(&self) -> bool {
        self.acknowledged >= self.hurried
    }

    /// How long the gathered rows will take to fill a batch at their pace, if that is [`SOON`].
    fn time_to_fill(&self) -> Option<Duration> {
        let (bytes, spent) = (self.rows.bytes(), self.last_send.elapsed().as_secs_f64());
        let left = spent * GATHER_BYTES.saturating_sub(bytes) as f64 / bytes as f64;
        Duration::try_from_secs_f64(left).ok().filter(|&left| left < SOON)
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.rows.rows() > 0 || self.stream.pending.len() > self.stream.in_flight
    }

    fn acknowledge(&mut self, ack: Ack) -> Result<()> {
        let done = self.stream.acknowledge(&ack)?;
        self.pending_bytes -= done.batch.bytes();
        self.acknowledged += 1;
        self.stream.opened.position = done.position.or(self.stream.opened.position.take());
        self.written.rows += done.batch.rows() as u64;
        self.written.duplicates += ack.duplicates;
        let first = self.written.offsets.as_ref().map_or(ack.offsets.start, |all| all.start);
        self.written.offsets = Some(first..ack.offsets.end);
        Ok(())
    }
}

impl Pipeline {
    pub(super) fn new(
        stream: Stream,
        link: &Link,
        zone: Option<&str>,
        buffer_bytes: usize,
    ) -> Self {
        let state = State {
            rows: RowBuilder::new(&stream.opened.schema, zone),
            stream,
            position: None,
            written: Written::default(),
            failure: None,
            pending_bytes: 0,
            unsent_bytes: 0,
            queued: 0,
            acknowledged: 0,
            hurried: 0,
            wants_hurry: false,
            waits: false,
            socket: Some(link.socket.clone()),
            outbox: Some(Outbox::default()),
            last_send: Instant::now(),
            waiting_since: Instant::now(),
        };
        Self {
            state: Mutex::new(state),
            progressed: Condvar::new(),
            needed: Condvar::new(),
            buffer_bytes,
        }
    }

    pub(super) fn has_room(&self, state: &State) -> bool {
        // Gathered rows may yet be sealed, and sealed again before the caller's own batch.
        state.pending_bytes < self.buffer_bytes
            && state.stream.pending.len() + 2 < limits::WINDOW_BATCHES
    }

    /// Waits until more may be taken, which is how a slow or absent server slows the caller.
    pub(super) fn wait_for_room(&self, state: &mut Locked) -> Result<()> {
        if !self.has_room(state) {
            self.send(state, true)?;
            let waited = self.wait_until(state, |state| self.has_room(state));
            waited.map_err(|error| error.with_outcome(Outcome::NotWritten))?;
        }
        state.check()
    }

    /// Also returns when the writer fails.
    fn wait_until(&self, state: &mut Locked, done: impl Fn(&State) -> bool) -> Result<()> {
        let done = |state: &State| state.failure.is_some() || done(state);
        while !done(state) {
            self.progressed.wait_for(state, SLICE);
            if !done(state) {
                MutexGuard::unlocked(state, interrupt::check)?;
            }
        }
        Ok(())
    }

    fn begin_send(&self, state: &mut State, hurry: bool) -> Result<()> {
        state.seal()?;
        state.wants_hurry |= hurry;
        // Even if nothing can leave, so that the next rows gather and do not each take a batch.
        state.unsent_bytes = 0;
        self.needed.notify_one();
        Ok(())
    }

    /// Sends all that waits, unless another thread is sending, which then sends this too.
    pub(super) fn send(&self, state: &mut Locked, hurry: bool) -> Result<()> {
        self.begin_send(state, hurry)?;
        while let Some((socket, mut outbox)) = state.take_frames() {
            if !outbox.is_empty()
                && MutexGuard::unlocked(state, || socket.send(&mut outbox)).is_err()
            {
                // The thread will find the link shut, and make another.
                socket.shut();
                outbox = Outbox::default();
            }
            (state.outbox, state.last_send) = (Some(outbox), Instant::now());
        }
        Ok(())
    }

    /// As [`send`](Self::send), but never waits. If it returns false, `send` must do the rest.
    pub(super) fn offer(&self, state: &mut State, hurry: bool) -> Result<bool> {
        self.begin_send(state, hurry)?;
        let Some((socket, mut outbox)) = state.take_frames() else { return Ok(true) };
        if !outbox.is_empty() {
            socket.offer(&mut outbox);
        }
        state.last_send = Instant::now();
        Ok(state.outbox.insert(outbox).is_empty())
    }

    /// Waits until all that has been written so far is acknowledged.
    pub(super) fn flush(&self) -> Result<Written> {
        let mut state = self.state.lock();
        state.check()?;
        state.seal()?;
        let queued = state.queued;
        state.waits = true;
        self.send(&mut state, true)?;
        self.wait_until(&mut state, |state| state.acknowledged >= queued)?;
        state.check().map(|()| state.written.clone())
    }

    /// Ends the writer, and says in the error which rows were not acknowledged.
    pub(super) fn fail(&self, error: Error) {
        let mut state = self.state.lock();
        let _ = state.seal();
        let rows: usize = state.stream.pending.iter().map(|pending| pending.batch.rows()).sum();
        let rows = state.written.rows..state.written.rows + rows as u64;
        let error = match rows.is_empty() {
            true => error,
            false => error.within(format_args!(
                "rows {} to {} were not acknowledged",
                rows.start,
                rows.end - 1
            )),
        };
        let error = state.stream.verdict(error).with_rows(rows);
        state.failure.get_or_insert(error);
        state.socket.take().inspect(|socket| socket.shut());
        self.progressed.notify_all();
        self.needed.notify_one();
    }

    /// The writer's thread.
    pub(super) fn run(&self, client: &Client, link: Link) {
        let (mut search, mut link) = (Search::at(&link), Ok(link));
        let timeout = client.options().publish_timeout;
        loop {
            let before = self.state.lock().acknowledged;
            let afresh = link.as_ref().map(Search::at).unwrap_or_default();
            let error = link.map_or_else(|error| error, |mut link| self.listen(&mut link, timeout));
            let mut state = self.state.lock();
            if !is_lost(&error) {
                drop(state);
                return self.fail(error);
            }
            state.socket.take().inspect(|socket| socket.shut());
            // What an offer left over belongs to the lost link.
            state.outbox.iter_mut().for_each(|outbox| *outbox = Outbox::default());
            let request = state.stream.relink();
            if state.acknowledged > before {
                search = afresh;
            }
            // An idle writer has no need of a server.
            self.needed.wait_while(&mut state, |s| s.failure.is_none() && !s.has_unsent());
            if state.failure.is_some() {
                return;
            }
            let deadline = state.waiting_since + timeout;
            drop(state);
            if Instant::now() >= deadline {
                return self
                    .fail(search.explain(error).within(format_args!("gave up after {timeout:?}")));
            }
            std::thread::sleep(search.after(client, &error));
            link = search.dial(client).and_then(|mut link| {
                stream::open(&mut link, 0, request, Some(deadline))??;
                let mut state = self.state.lock();
                state.check()?;
                state.socket = Some(link.socket.clone());
                self.send(&mut state, true).map(|()| link)
            });
        }
    }

    /// Takes acknowledgements until the link is lost or the server refuses a batch.
    fn listen(&self, link: &mut Link, timeout: Duration) -> Error {
        loop {
            if let Err(error) = self.take_acknowledgements(link, timeout) {
                return error;
            }
        }
    }

    fn take_acknowledgements(&self, link: &mut Link, timeout: Duration) -> Result<()> {
        let mut frame = link.receive(Some(Instant::now() + Duration::from_millis(100)))?;
        let mut state = self.state.lock();
        if frame.is_none() && state.stream.pending.is_empty() {
            link.excuse_silence();
            self.needed
                .wait_while(&mut state, |s| s.failure.is_none() && s.stream.pending.is_empty());
        }
        while let Some(received) = frame {
            match received.message {
                Message::Ack(ack) => {
                    let ack = ack.inspect_err(|refusal| state.stream.refused(refusal))?;
                    state.acknowledge(ack)?;
                    state.waiting_since = Instant::now();
                }
                Message::Heartbeat => {}
                Message::End(Some(error)) => return Err(error),
                _ => return Err(unexpected()),
            }
            frame = link.buffered()?;
        }
        self.progressed.notify_all();
        if let Some(left) = state.time_to_fill().filter(|_| state.is_unhurried()) {
            MutexGuard::unlocked(&mut state, || std::thread::sleep(left));
        }
        if state.is_unhurried() && state.has_unsent() {
            self.send(&mut state, true)?;
        }
        if state.stream.in_flight > 0 && state.waiting_since.elapsed() >= timeout {
            return Err(error!(Unavailable, "the server has acknowledged nothing"));
        }
        state.check()
    }
}
