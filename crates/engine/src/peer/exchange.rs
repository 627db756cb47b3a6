//! What waits to be said to one peer about one project, and what it has yet to answer.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tabletide_model::{Identity, Offset, Result, Subject, Word, ensure};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use super::fetch::Fetched;

/// How long subscribing and balancing wait for a peer. After that nobody waits for it again until
/// it has caught up.
const PATIENCE: Duration = Duration::from_secs(3);
/// A link that has more to say is cut, and starts afresh.
const WORDS: usize = 1 << 20;
/// Patterns or positions in one word.
pub(super) const ENTRIES: usize = 4096;

#[derive(Default)]
pub(crate) struct Exchange {
    state: Mutex<State>,
    /// Rung when there is more to say.
    pub(super) bell: Notify,
    heard: Notify,
}

#[derive(Default)]
struct State {
    words: VecDeque<Word>,
    /// Whether the routing has changed since the last ask.
    has_changed: bool,
    /// The number of the last ask that was answered, and when each later one was made.
    answered: u64,
    asks: VecDeque<Instant>,
    fetches: HashMap<u64, oneshot::Sender<Result<Fetched>>>,
    last_fetch: u64,
    is_closed: bool,
}

impl State {
    fn asked(&self) -> u64 {
        self.answered + self.asks.len() as u64
    }

    fn push(&mut self, word: Word) {
        let is_full = self.words.len() > WORDS;
        match (self.words.back_mut(), word) {
            _ if is_full || self.is_closed => {}
            (Some(Word::Want(last)), Word::Want(more))
            | (Some(Word::Unwant(last)), Word::Unwant(more))
            | (Some(Word::Watch(last)), Word::Watch(more))
                if last.len() < ENTRIES =>
            {
                last.extend(more);
            }
            (_, word) => self.words.push_back(word),
        }
    }
}

impl Exchange {
    /// Returns the number of the ask whose answer will show that the peer has acted on it.
    pub(crate) fn say(&self, word: Word) -> u64 {
        let mut state = self.state.lock();
        state.has_changed |= matches!(
            word,
            Word::Want(_) | Word::Watch(_) | Word::Member { .. } | Word::Columns(..)
        );
        state.push(word);
        self.bell.notify_one();
        state.asked() + 1
    }

    /// Asks whether the peer has all the routing so far, and returns the number of that ask.
    pub(crate) fn ask(&self) -> u64 {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.has_changed) || state.asked() == 0 {
            state.asks.push_back(Instant::now());
            state.push(Word::Ask);
            self.bell.notify_one();
        }
        state.asked()
    }

    /// Returns the number of the ask that it answers.
    pub(super) fn hear_answer(&self) -> u64 {
        let mut state = self.state.lock();
        state.answered += u64::from(state.asks.pop_front().is_some());
        self.heard.notify_waiters();
        state.answered
    }

    /// Whether the peer has answered for all the routing so far.
    pub(super) fn is_settled(&self) -> bool {
        let state = self.state.lock();
        !state.has_changed && state.asks.is_empty()
    }

    /// Until when an ask is worth waiting for, unless there is nothing to wait for.
    fn deadline(&self, ask: u64) -> Option<Instant> {
        let state = self.state.lock();
        let oldest = state.asks.front().filter(|_| !state.is_closed && state.answered < ask);
        oldest.map(|&asked| asked + PATIENCE)
    }

    /// Whether an ask, which may be the next to be made, is still worth waiting for.
    pub(crate) fn is_awaited(&self, ask: u64) -> bool {
        let state = self.state.lock();
        let is_overdue = state.asks.front().is_some_and(|asked| asked.elapsed() >= PATIENCE);
        state.answered < ask && !is_overdue && !state.is_closed
    }

    /// Waits for an answer, unless the peer is overdue.
    pub(crate) async fn wait(&self, ask: u64) {
        loop {
            let heard = self.heard.notified();
            let Some(deadline) = self.deadline(ask) else { return };
            if timeout_at(deadline, heard).await.is_err() {
                return;
            }
        }
    }

    /// As [`wait`](Self::wait), for however long it takes.
    pub(super) async fn answered(&self, ask: u64) {
        loop {
            let heard = self.heard.notified();
            if self.deadline(ask).is_none() {
                return;
            }
            heard.await;
        }
    }

    pub(super) fn take(&self) -> Result<VecDeque<Word>> {
        let words = std::mem::take(&mut self.state.lock().words);
        ensure!(words.len() <= WORDS, Limit, "the link fell {WORDS} routing changes behind");
        Ok(words)
    }

    /// `None` if the link is lost first.
    pub(super) async fn fetch(
        &self,
        subject: Subject,
        identity: Identity,
        offsets: Range<Offset>,
    ) -> Option<Result<Fetched>> {
        let (reply, fetched) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if state.is_closed {
                return None;
            }
            state.last_fetch += 1;
            let number = state.last_fetch;
            state.fetches.insert(number, reply);
            state.push(Word::Fetch { number, subject, identity, offsets });
        }
        self.bell.notify_one();
        fetched.await.ok()
    }

    pub(super) fn hear_fetched(&self, number: u64, fetched: Result<Fetched>) {
        let reply = self.state.lock().fetches.remove(&number);
        let _ = reply.map(|reply| reply.send(fetched));
    }

    pub(super) fn close(&self) {
        *self.state.lock() = State { is_closed: true, ..State::default() };
        self.heard.notify_waiters();
    }
}
