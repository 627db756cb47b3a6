//! A subscription by pattern: the lanes of its tables, and its messages, in turn.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tabletide_model::{Code, Error, Identity, Offset, Result, error};

use super::interest::{News, left_out};
use super::lane::Lane;
use super::sieve::Sieve;
use super::{Event, Interest};
use crate::table::Table;

/// Steps that a lane may take while others wait. Only the lane whose turn it is reads ahead, so
/// that memory does not grow with the number of tables.
const TURN_STEPS: usize = 16;

pub(crate) struct Follower {
    pub(crate) interest: Arc<Interest>,
    lanes: HashMap<Identity, Followed>,
    /// Each lane that is not done is either ready, or asleep until its bell.
    ready: VecDeque<Identity>,
    asleep: FuturesUnordered<BoxFuture<'static, Identity>>,
    unfinished: usize,
    steps: usize,
    opening: Option<BoxFuture<'static, News>>,
    sieve: Sieve,
    /// The table that the subscriber takes rows to be of.
    turn: Identity,
    events: VecDeque<Event>,
}

struct Followed {
    lane: Lane,
    state: State,
    /// How far the subscriber knows that it has scanned.
    told: Offset,
}

#[derive(PartialEq)]
enum State {
    Ready,
    Asleep,
    /// It stays, to hear acknowledgements.
    Done,
}

impl Follower {
    pub(crate) fn new(interest: Arc<Interest>) -> Self {
        Self {
            interest,
            lanes: HashMap::default(),
            ready: VecDeque::new(),
            asleep: FuturesUnordered::new(),
            unfinished: 0,
            steps: 0,
            opening: None,
            sieve: Sieve::default(),
            turn: Identity::MESSAGES,
            events: VecDeque::new(),
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        !(self.events.is_empty() && self.ready.is_empty() && self.interest.mailbox.is_empty())
    }

    /// The table of the [`Event::Follow`] that it has just given.
    pub(crate) fn table(&self, identity: Identity) -> Arc<Table> {
        self.lanes[&identity].lane.ear().tether().table.clone()
    }

    /// An event that was made together with the last.
    pub(crate) fn queued(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// The next event that needs no more rows or mail. If it is cancelled, nothing is lost.
    pub(crate) async fn news(&mut self) -> Result<Option<Event>> {
        loop {
            if let Some(event) = self.queued() {
                return Ok(Some(event));
            }
            if let Some(opening) = &mut self.opening {
                let news = opening.await;
                self.opening = None;
                self.interest.tell(news);
            }
            let Some(news) = self.interest.news() else { return Ok(None) };
            self.take(news)?;
        }
    }

    /// If it is cancelled, nothing is lost.
    pub(crate) async fn next(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.news().await? {
                return Ok(event);
            }
            let mail = self.sieve.next(&self.interest).await?;
            let had_mail = mail.is_some();
            self.events.extend(mail.flatten().map(Event::Messages));
            while !self.asleep.is_empty()
                && let Some(Some(identity)) = self.asleep.next().now_or_never()
            {
                self.wake(identity);
            }
            if let Some(&identity) = self.ready.front() {
                self.step(identity).await?;
            } else if self.unfinished == 0 && self.interest.each.is_bounded() {
                return Ok(Event::End);
            } else if !had_mail {
                tokio::select! {
                    () = self.interest.bell.notified() => {}
                    Some(identity) = self.asleep.next() => self.wake(identity),
                }
            }
            // A run of lanes with nothing to send must not keep the thread from other connections.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn wake(&mut self, identity: Identity) {
        if let Some(followed) = self.lanes.get_mut(&identity).filter(|f| f.state == State::Asleep) {
            followed.state = State::Ready;
            self.ready.push_back(identity);
        }
    }

    fn wake_all(&mut self) {
        self.asleep.clear();
        self.lanes.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.wake(id));
    }

    fn take(&mut self, news: News) -> Result<()> {
        match news {
            News::Table(table, first_rows) => {
                let interest = self.interest.clone();
                self.opening = Some(Box::pin(async move {
                    let opened = interest.open(&table, true).await;
                    drop(first_rows);
                    match opened {
                        Ok((lane, opened)) => News::Lane(lane, opened),
                        // It comes back at the leader, and reads the table from its first row.
                        Err(error) if error.code() == Code::NotLeader => News::End(error),
                        Err(error) => News::Notice(left_out(&table, &error)),
                    }
                }));
            }
            News::Lane(lane, opened) => {
                let (identity, told) = (opened.start.identity, opened.start.offset);
                self.unfollow(identity, true);
                self.lanes.insert(identity, Followed { lane, state: State::Asleep, told });
                self.wake(identity);
                (self.unfinished, self.turn) = (self.unfinished + 1, identity);
                self.events.push_back(Event::Follow(opened));
            }
            News::Unmet(identity) => self.unfollow(identity, true),
            News::Notice(notice) => self.events.push_back(Event::Notice(notice)),
            News::End(why) => return Err(why),
        }
        Ok(())
    }

    fn unfollow(&mut self, identity: Identity, forget: bool) {
        let Some(followed) = self.lanes.remove(&identity) else { return };
        self.unfinished -= usize::from(followed.state != State::Done);
        self.ready.retain(|&other| other != identity);
        self.events.push_back(Event::Unfollow { identity, forget });
        // The bell of a lane that has gone may never ring.
        if self.asleep.len() > 2 * self.lanes.len() + 64 {
            self.wake_all();
        }
    }

    async fn step(&mut self, identity: Identity) -> Result<()> {
        let followed = self.lanes.get_mut(&identity).expect("a lane that is ready exists");
        let bell = followed.lane.bell();
        let event = match followed.lane.step().await {
            Ok(event) => event,
            Err(error) => return self.lose(identity, error),
        };
        let caught_up = matches!(event, Some(Event::Rows { caught_up: true, .. }));
        match &event {
            None => followed.state = State::Asleep,
            Some(Event::End) => {
                (followed.state, self.unfinished) = (State::Done, self.unfinished - 1)
            }
            Some(Event::Rows { scanned, .. }) => followed.told = *scanned,
            Some(_) => {}
        }
        self.steps += 1;
        if followed.state != State::Ready || caught_up || self.steps >= TURN_STEPS {
            self.ready.pop_front();
            self.steps = 0;
            match followed.state {
                State::Ready if self.ready.is_empty() => self.ready.push_back(identity),
                State::Ready => {
                    followed.lane.rest();
                    self.ready.push_back(identity);
                }
                State::Asleep => self.asleep.push(Box::pin(bell.map(move |()| identity))),
                State::Done => {}
            }
        }
        if let Some(event) = event.filter(|event| !matches!(event, Event::End)) {
            self.emit(identity, event);
        }
        Ok(())
    }

    fn emit(&mut self, identity: Identity, event: Event) {
        if std::mem::replace(&mut self.turn, identity) != identity {
            self.events.push_back(Event::Turn(identity));
        }
        self.events.push_back(event);
    }

    /// One table's trouble ends only its lane, unless it lies in the subscriber's own `where`.
    fn lose(&mut self, identity: Identity, error: Error) -> Result<()> {
        let lane = &self.lanes[&identity].lane;
        let table = lane.ear().tether().table.clone();
        let unread = lane.progress().map(|(scanned, _)| scanned..table.offsets().end);
        let notice = match error.code() {
            Code::Sql | Code::Unavailable | Code::NotLeader => {
                return Err(error.within(format_args!("table {}", table.subject)));
            }
            Code::Closed => None,
            Code::Gap => Some(error),
            Code::TableChanged => unread.filter(|unread| !unread.is_empty()).map(|unread| {
                let (subject, first) = (&table.subject, unread.start);
                error!(Gap, "{subject} was dropped before its rows from {first} on were delivered")
                    .with_offsets(unread)
            }),
            _ => Some(left_out(&table, &error)),
        };
        let is_gone = match &table.mirror {
            Some(mirror) => mirror.has_ended(),
            None => self.interest.session.shared.catalog.get(table.id).is_none(),
        };
        if is_gone {
            self.interest.forget(identity);
        }
        self.events.extend(notice.map(Event::Notice));
        self.unfollow(identity, is_gone);
        Ok(())
    }

    pub(super) fn pulse(&mut self) -> Vec<Event> {
        let mut moved = Vec::new();
        for (&identity, Followed { lane, told, .. }) in &mut self.lanes {
            let progress =
                lane.progress().filter(|&(scanned, _)| std::mem::replace(told, scanned) != scanned);
            moved.extend(progress.map(|progress| (identity, progress)));
        }
        moved
            .into_iter()
            .for_each(|(identity, progress)| self.emit(identity, Event::progress(progress)));
        if self.interest.each.selection.until.is_some() {
            self.wake_all();
        }
        self.events.drain(..).collect()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.interest.leave(false);
    }
}
