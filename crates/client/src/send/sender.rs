//! The pipelined sender.
//!
//! Messages are batched by pressure. One that finds nothing in flight leaves at once. Those behind
//! it gather, and leave when they fill a bundle or when all before them have been answered.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tabletide_model::{Balance, Error, Label, Outcome, Result, Schema, Value, ensure};
use tabletide_wire::{Answer, BundleEncoder, Message, Outbox};

use super::Bundler;
use crate::Client;
use crate::interrupt::{self, SLICE};
use crate::keeper::spawn;
use crate::link::{Link, Socket, unexpected};

/// Gathered messages leave at this size without waiting for an answer.
const GATHER_BYTES: usize = 256 << 10;
/// Callers wait while so many bundles, or so many bytes, have not been answered.
const WINDOW: (usize, usize) = (512, 2 << 20);
/// How often the thread looks for bytes that the socket could not take.
const RETRY: Duration = Duration::from_millis(5);

/// What the server has answered for, of all that a sender was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sent {
    /// How many messages.
    pub messages: u64,
    /// How many copies of them subscribers got.
    pub received: u64,
}

/// Sends messages in order, without waiting for each answer.
///
/// A message is sent at most once. If the server refuses some, or the connection is lost with some
/// in flight, a later call fails once to say so, and the sender goes on.
///
/// Dropping it waits like [`flush`](Self::flush), but cannot report an error.
pub struct Sender(Arc<Pipe>);

struct Pipe {
    client: Client,
    state: Mutex<State>,
    answered: Condvar,
}

#[derive(Default)]
struct State {
    socket: Option<Socket>,
    bundler: Bundler,
    outbox: Outbox,
    /// The messages and bytes of each bundle that is framed and not answered, and all their bytes.
    pending: VecDeque<(usize, usize)>,
    bytes: usize,
    /// How many of them have been offered to the socket, and the bytes of the rest.
    in_flight: usize,
    unsent_bytes: usize,
    sent: Sent,
    failure: Option<Error>,
    closed: bool,
}

type Locked<'a> = MutexGuard<'a, State>;

impl State {
    fn framed(&mut self, messages: usize, bytes: usize) {
        self.pending.push_back((messages, bytes));
        (self.bytes, self.unsent_bytes) = (self.bytes + bytes, self.unsent_bytes + bytes);
    }

    fn seal(&mut self) -> Result<()> {
        let bytes = self.bundler.bytes();
        let messages = self.bundler.seal(&mut self.outbox)?;
        if messages > 0 {
            self.framed(messages, bytes);
        }
        Ok(())
    }

    /// Never waits. What the socket does not take, the thread offers again.
    fn offer(&mut self) -> Result<()> {
        self.seal()?;
        (self.in_flight, self.unsent_bytes) = (self.pending.len(), 0);
        if let Some(socket) = self.socket.as_ref().filter(|_| !self.outbox.is_empty()) {
            socket.offer(&mut self.outbox);
        }
        Ok(())
    }

    #[inline]
    fn is_ready(&self) -> bool {
        self.socket.is_some()
            && self.failure.is_none()
            && self.pending.len() < WINDOW.0
            && self.bytes < WINDOW.1
    }
}

impl Sender {
    pub(super) fn open(client: &Client) -> Result<Self> {
        let (state, answered) = Default::default();
        let sender = Self(Arc::new(Pipe { client: client.clone(), state, answered }));
        sender.0.prepare(&mut sender.0.state.lock())?;
        Ok(sender)
    }

    /// Sends rows as one message. See [`Client::send`].
    pub fn send(&self, subject: &str, data: &RecordBatch, balance: Option<Balance>) -> Result<()> {
        let mut guard = self.0.state.lock();
        self.0.prepare(&mut guard)?;
        let state = &mut *guard;
        state.seal()?;
        state.bundler.add(
            subject,
            data,
            Label { balance, ..Label::default() },
            &mut state.outbox,
        )?;
        // Small messages must leave long before they fill the window.
        state.framed(
            1,
            data.get_array_memory_size().clamp(4 * GATHER_BYTES / WINDOW.0, WINDOW.1 / 4),
        );
        self.0.send_if_due(state)
    }

    /// Sends a message of one row, given in the order of `columns`. It is quickest when one
    /// message after another has the same columns and balance.
    #[inline]
    pub fn send_row(
        &self,
        subject: &str,
        columns: &Schema,
        row: &[Value],
        balance: Option<Balance>,
    ) -> Result<()> {
        let mut state = self.0.state.lock();
        if !state.is_ready() {
            self.0.prepare(&mut state)?;
        }
        if !state.bundler.takes(columns, balance) {
            state.seal()?;
            state.bundler.begin(columns, balance, self.0.client.options().zone.as_deref())?;
        }
        state.bundler.add_row(subject, row)?;
        self.0.send_if_due(&mut state)
    }

    /// Whether the next send would not have to wait, unless another thread gets in first.
    #[inline]
    pub fn is_ready(&self) -> bool {
        self.0.state.lock().is_ready()
    }

    /// Waits until all that has been sent is answered.
    pub fn flush(&self) -> Result<Sent> {
        let mut state = self.0.state.lock();
        state.offer()?;
        let all =
            state.sent.messages + state.pending.iter().map(|bundle| bundle.0 as u64).sum::<u64>();
        self.0.wait_until(&mut state, |state| {
            state.sent.messages >= all || state.pending.is_empty()
        })?;
        state.failure.take().map_or(Ok(state.sent), Err)
    }

    /// Flushes, and ends the sender even if that fails or is interrupted.
    pub fn close(&self) -> Result<Sent> {
        let flushed = self.flush();
        let mut state = self.0.state.lock();
        state.closed = true;
        state.socket.take().inspect(Socket::shut);
        state.pending.clear();
        flushed
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

impl Pipe {
    /// Reports any failure, connects if need be, and waits for room.
    fn prepare(self: &Arc<Self>, state: &mut Locked) -> Result<()> {
        self.wait_until(state, |state| {
            state.is_ready() || state.socket.is_none() || state.failure.is_some()
        })?;
        state.failure.take().map_or(Ok(()), Err)?;
        if state.socket.is_none() && !state.closed {
            let link = MutexGuard::unlocked(state, || self.client.dial())?;
            if state.socket.is_none() && !state.closed {
                let (pipe, socket) = (self.clone(), link.socket.clone());
                spawn("sender", move || pipe.run(link))?;
                state.socket = Some(socket);
            }
        }
        ensure!(!state.closed, Closed, "the sender is closed");
        Ok(())
    }

    fn wait_until(&self, state: &mut Locked, done: impl Fn(&State) -> bool) -> Result<()> {
        while !done(state) {
            if self.answered.wait_for(state, SLICE).timed_out() {
                MutexGuard::unlocked(state, interrupt::check)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn send_if_due(&self, state: &mut State) -> Result<()> {
        if state.in_flight == 0 || state.unsent_bytes + state.bundler.bytes() >= GATHER_BYTES {
            state.offer()?;
        }
        Ok(())
    }

    /// The sender's thread, for as long as one link lasts.
    fn run(&self, mut link: Link) {
        let error = std::iter::repeat_with(|| self.take_answers(&mut link)).find_map(Result::err);
        let mut state = self.state.lock();
        let _ = state.seal();
        let lost: usize = state.pending.drain(..).map(|bundle| bundle.0).sum();
        if let Some(error) = error.filter(|_| lost > 0) {
            let error =
                error.within(format_args!("the last {lost} messages may not have been delivered"));
            state.failure.get_or_insert(error.with_outcome(Outcome::Unknown));
        }
        (state.socket, state.outbox, state.bundler.encoder) =
            (None, Outbox::default(), BundleEncoder::default());
        (state.bytes, state.in_flight, state.unsent_bytes) = (0, 0, 0);
        self.answered.notify_all();
    }

    fn take_answers(&self, link: &mut Link) -> Result<()> {
        let is_stuck = !self.state.lock().outbox.is_empty();
        let mut frame =
            link.receive(Some(Instant::now() + if is_stuck { RETRY } else { 2 * SLICE }))?;
        let mut state = self.state.lock();
        if state.in_flight == 0 {
            link.excuse_silence();
        }
        while let Some(received) = frame {
            match received.message {
                Message::Answer(answer) => {
                    state.in_flight = state.in_flight.checked_sub(1).ok_or_else(unexpected)?;
                    let (messages, bytes) = state.pending.pop_front().ok_or_else(unexpected)?;
                    (state.sent.messages, state.bytes) =
                        (state.sent.messages + messages as u64, state.bytes - bytes);
                    match answer.map(|answer| *answer) {
                        Ok(Answer::Sent(received)) => state.sent.received += received,
                        other => {
                            _ = state.failure.get_or_insert(other.err().unwrap_or_else(unexpected))
                        }
                    }
                }
                Message::Heartbeat => {}
                Message::End(Some(error)) => return Err(error),
                _ => return Err(unexpected()),
            }
            frame = link.buffered()?;
        }
        self.answered.notify_all();
        if state.in_flight == 0 || !state.outbox.is_empty() {
            state.offer()?;
        }
        Ok(())
    }
}
