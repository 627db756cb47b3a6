//! A group: one reader of a table, whose rows are shared out among members.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tabletide_model::{Balance, Result, Stop, Subscribe, Subscribed, ensure, random_id};
use tokio::sync::Notify;

use super::dead_letters::DeadLetters;
use super::dispatch::{Attempts, Dispatch};
use super::piece::Piece;
use super::slots;
use crate::Session;
use crate::subscribe::{ActionKey, Found, Reading, Selector, Tether};
use crate::table::Table;

/// Rows in one delivery. A larger publish is cut up.
const PIECE_ROWS: usize = 1 << 16;
/// How soon dead letters that could not be stored are tried again.
const RETRY: Duration = Duration::from_secs(1);
const LONGEST_ACK_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);

pub(super) struct Group {
    /// What its first member asked for, which the others must too.
    pub(super) request: Subscribe,
    pub(super) opened: Subscribed,
    pub(super) tether: Tether,
    pub(super) state: Mutex<State>,
    /// Rung for its task.
    bell: Notify,
}

pub(super) struct State {
    pub(super) dispatch: Dispatch,
    pub(super) caught_up: bool,
    /// Why no more rows will be added. Members learn of it once all the others are settled.
    pub(super) end: Option<Result<()>>,
    /// Rows that were trimmed unread, of which some member has yet to be told.
    pub(super) gaps: Vec<std::ops::Range<u64>>,
    /// When its task means to wake, and whether that is reading.
    due: Option<Instant>,
    reading: bool,
}

impl Group {
    /// Its task ends with its tether.
    pub(super) async fn open(
        session: &Session,
        table: &Arc<Table>,
        request: &Subscribe,
        earlier: Attempts,
    ) -> Result<Arc<Self>> {
        let options = request.group.as_ref().expect("it is a member's request");
        let timeout = options.ack_timeout;
        ensure!(options.max_attempts > 0, Invalid, "a group needs at least one attempt");
        let sane = !timeout.is_zero() && timeout <= LONGEST_ACK_TIMEOUT;
        ensure!(
            sane,
            Invalid,
            "a group's ack timeout must be more than nothing, and at most a week"
        );
        let (definition, subject) = (table.definition(), &table.subject);
        let column = definition.filter_column.as_ref().map(|name| definition.schema.position(name));
        let balance = Self::balance(table, request);
        let key = column.transpose()?.filter(|_| balance == Balance::Key);
        ensure!(
            key.is_some() || balance != Balance::Key,
            Invalid,
            "{subject} has no filter column to balance by"
        );
        let dead_letters = DeadLetters::new(session, table, options)?;
        dead_letters.check(&Selector::new(&definition, &request.selection, false)?.schema)?;

        let own = Subscribe { subscriber: random_id(), resume: None, ..request.clone() };
        let (action, peer) = (ActionKey::named(&options.name)?, "a group".into());
        let (reading, opened) =
            Reading::open(&session.shared, table, Some(action), &own, &peer).await?;
        let mut dispatch = Dispatch::new(balance, options, opened.start.offset);
        dispatch.earlier = earlier;
        let state = State {
            dispatch,
            caught_up: false,
            end: None,
            gaps: Vec::new(),
            due: None,
            reading: true,
        };
        let (tether, state, bell) = (reading.tether().clone(), Mutex::new(state), Notify::new());
        let group = Arc::new(Self { request: own, opened, tether, state, bell });
        let running = group.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = running.tether.ended() => {}
                () = running.run(reading, key, dead_letters) => {}
            }
            running
                .state
                .lock()
                .dispatch
                .members
                .iter()
                .for_each(|member| member.bell.notify_waiters());
        });
        Ok(group)
    }

    fn balance(table: &Table, request: &Subscribe) -> Balance {
        let usual = if table.definition().filter_column.is_some() {
            Balance::Key
        } else {
            Balance::RoundRobin
        };
        request.group.as_ref().and_then(|group| group.balance).unwrap_or(usual)
    }

    pub(super) fn check_alike(&self, other: &Subscribe) -> Result<()> {
        let settings = |request: &Subscribe| {
            let balance = Some(Self::balance(&self.tether.table, request));
            let group =
                request.group.clone().map(|group| tabletide_model::Group { balance, ..group });
            (group, request.selection.clone(), request.with_times, request.stop == Stop::Never)
        };
        let (name, subject) = (other.saved_as().unwrap_or_default(), &self.opened.subject);
        ensure!(
            settings(&self.request) == settings(other),
            SubscriptionExists,
            "group {name} is running on {subject} with other settings or another selection; give the same"
        );
        Ok(())
    }

    /// Changes its state, and then does all that follows from that.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = change(state);
        let due = state.dispatch.advance(Instant::now());
        let unfinished = state.dispatch.unfinished();
        self.tether.processed(unfinished.unwrap_or(state.dispatch.scanned));
        if !state.gaps.is_empty() || (state.end.is_some() && unfinished.is_none()) {
            state.dispatch.members.iter().for_each(|member| member.bell.notify_waiters());
        }
        let sooner = due.is_some_and(|due| state.due.is_none_or(|set| due < set));
        if sooner || !state.dispatch.dead.is_empty() || (!state.reading && state.wants_rows()) {
            self.bell.notify_one();
        }
        state.due = if sooner { due } else { state.due };
        result
    }

    async fn run(&self, mut reading: Reading, key: Option<usize>, dead_letters: DeadLetters) {
        let changed = &self.tether.table.root().changed;
        loop {
            let changed = changed.notified();
            let (dead, wants_rows) = self.change(|state| {
                state.due.take_if(|due| *due <= Instant::now());
                state.reading = state.wants_rows();
                (state.dispatch.dead.front().cloned(), state.reading)
            });
            if let Some(piece) = dead {
                let stored = dead_letters.store(&piece, &self.opened.schema).await;
                self.tether
                    .set_trouble(stored.as_ref().err().map(|e| format!("dead letters: {e}")));
                match stored {
                    Ok(()) => self.change(|state| drop(state.dispatch.dead.pop_front())),
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
            } else if !wants_rows || !self.read(&mut reading, key).await {
                let due = self.state.lock().due;
                tokio::select! {
                    () = changed, if wants_rows => {}
                    () = self.bell.notified() => {}
                    () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => {}
                }
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Returns whether there may be more at once.
    async fn read(&self, reading: &mut Reading, key: Option<usize>) -> bool {
        let (mut pieces, mut gap) = (Vec::new(), None);
        let end = match reading.find().await {
            Ok(Found::Rows(chunks, offsets, verdicts)) => {
                let (selector, mut rows) = (&mut reading.selector, Vec::new());
                let cut = chunks.iter().enumerate().try_for_each(|(nth, chunk)| {
                    if selector.failure.is_none() {
                        selector.choose(chunk, &offsets, verdicts.get(nth), &mut rows)?;
                        let form = &selector.form;
                        let keys =
                            key.map(|at| slots::of_rows(chunk, &form.table, at)).transpose()?;
                        let keys: Option<Arc<[u8]>> = keys.map(Into::into);
                        let piece =
                            |rows| Piece::new(chunk.clone(), form.clone(), rows, keys.clone());
                        pieces.extend(rows.chunks(PIECE_ROWS).map(piece));
                    }
                    Ok(())
                });
                cut.err().map(Err)
            }
            Ok(Found::Gap(offsets)) => {
                gap = Some(offsets);
                None
            }
            Ok(Found::Nothing) => None,
            Ok(Found::End) => Some(Ok(())),
            Err(error) => Some(Err(error)),
        };
        reading.note_progress();
        let more = !(reading.caught_up && pieces.is_empty()) && end.is_none();
        self.change(|state| {
            if !matches!(end, Some(Err(_))) {
                pieces.into_iter().for_each(|piece| state.dispatch.add(piece));
                (state.dispatch.scanned, state.caught_up) = (reading.scanned, reading.caught_up);
            }
            state.gaps.extend(gap);
            state.end = end;
        });
        more || reading.is_at_stop()
    }
}

impl State {
    fn wants_rows(&self) -> bool {
        self.end.is_none() && self.dispatch.wants_rows()
    }
}
