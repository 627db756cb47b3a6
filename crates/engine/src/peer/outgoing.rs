//! What goes to a peer: this server's words, and the rows and messages that the peer wants.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll, unfold};
use tabletide_model::{
    Definition, Error, Identity, Offset, Original, Result, Subscribed, Word, error,
};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{Cargo, Exchange};
use crate::Event;
use crate::subscribe::Follower;
use crate::table::Table;

pub(super) type Cargoes = BoxStream<'static, Result<Cargo>>;
/// With its project.
pub(super) type Source = (Arc<str>, Cargoes);

type Labelled = (Arc<str>, Cargo);

/// All that is to be sent over one link. Projects take turns.
pub struct Outgoing {
    new: UnboundedReceiver<Source>,
    sources: SelectAll<BoxStream<'static, Result<Labelled>>>,
}

impl Outgoing {
    pub(super) fn new(new: UnboundedReceiver<Source>) -> Self {
        Self { new, sources: SelectAll::new() }
    }

    /// The next cargo, and its project. An error ends the link. If it is cancelled, nothing is lost.
    pub async fn next(&mut self) -> Result<(Arc<str>, Cargo)> {
        loop {
            tokio::select! {
                biased;
                Some((project, cargoes)) = self.new.recv() => {
                    self.sources.push(cargoes.map(move |next| Ok((project.clone(), next?))).boxed());
                }
                Some(next) = self.sources.next() => return next,
                else => return Err(error!(Closed, "the link is down")),
            }
        }
    }
}

struct Pump {
    follower: Follower,
    exchange: Arc<Exchange>,
    tables: HashMap<Identity, Told>,
    turn: Identity,
    ready: VecDeque<Cargo>,
}

/// What the peer knows of a table.
struct Told {
    table: Arc<Table>,
    width: usize,
    earliest: Offset,
}

pub(super) fn pump(follower: Follower, exchange: Arc<Exchange>) -> Cargoes {
    let (tables, ready) = Default::default();
    let pump = Pump { follower, exchange, tables, turn: Identity::MESSAGES, ready };
    unfold(pump, |mut pump| async move { Some((pump.next().await, pump)) }).boxed()
}

impl Pump {
    async fn next(&mut self) -> Result<Cargo> {
        loop {
            if let Some(cargo) = self.ready.pop_front() {
                return Ok(cargo);
            }
            // An answer must follow the tables that the patterns before its ask have brought.
            let words = self.exchange.take()?;
            while let Some(event) = self.follower.news().await? {
                self.take(event);
            }
            for word in words {
                match word {
                    Word::Columns(identity, schema) => self.widen(identity, schema.columns().len()),
                    word => self.say(word),
                }
            }
            if self.ready.is_empty() {
                tokio::select! {
                    biased;
                    () = self.exchange.bell.notified() => {}
                    event = self.follower.next() => self.take(event?),
                }
            }
        }
    }

    fn say(&mut self, word: Word) {
        self.ready.push_back(Cargo::Word(word));
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Messages(bundle) => self.ready.push_back(Cargo::Messages(bundle)),
            Event::Follow(opened) => self.follow(opened),
            Event::Turn(identity) => self.turn = identity,
            Event::Rows { deliveries, .. } => {
                for delivery in deliveries {
                    self.update(delivery.batch.width());
                    self.ready.push_back(Cargo::Rows(self.turn, delivery));
                }
            }
            Event::Gap(offsets) => self.say(Word::Skip(self.turn, offsets.end)),
            Event::Unfollow { identity, forget } => self.unfollow(identity, forget, None),
            Event::Notice(notice) => match self.follower.queued() {
                Some(Event::Unfollow { identity, .. }) => {
                    self.unfollow(identity, false, Some(notice));
                }
                other => {
                    tracing::warn!("{}: {notice}", self.follower.interest.session.peer);
                    other.into_iter().for_each(|event| self.take(event));
                }
            },
            Event::End => {}
        }
    }

    fn follow(&mut self, Subscribed { subject, start, shape, has_ids, .. }: Subscribed) {
        let table = self.follower.table(start.identity);
        let Definition { schema, filter_column, .. } = Definition::clone(&table.definition());
        let age = self.follower.interest.session.shared.clock.now().saturating_sub(table.made);
        let (age, earliest) = (Duration::from_nanos(age.max(0) as u64), table.offsets().start);
        let sources = crate::rights::sources(&self.follower.interest.session.shared, &table);
        self.tables.insert(start.identity, Told { table, width: schema.columns().len(), earliest });
        self.turn = start.identity;
        let original = Original {
            subject,
            schema,
            filter_column,
            shape,
            has_ids,
            start,
            earliest,
            age,
            sources,
        };
        self.say(Word::Table(original.into()));
    }

    /// Says what columns a table has, if the peer follows it and knows of fewer than `width`.
    fn widen(&mut self, identity: Identity, width: usize) {
        if let Some(told) = self.tables.get_mut(&identity).filter(|told| width > told.width) {
            let schema = told.table.definition().schema.clone();
            told.width = schema.columns().len();
            self.say(Word::Columns(identity, schema));
        }
    }

    /// Says how the table whose turn it is has changed, before rows of so many columns.
    fn update(&mut self, width: usize) {
        self.widen(self.turn, width);
        let Some(told) = self.tables.get_mut(&self.turn) else { return };
        let earliest = told.table.offsets().start;
        if std::mem::replace(&mut told.earliest, earliest) != earliest && told.table.has_history() {
            self.say(Word::Trimmed(self.turn, earliest));
        }
    }

    fn unfollow(&mut self, identity: Identity, is_unmet: bool, why: Option<Error>) {
        let Some(Told { table, .. }) = self.tables.remove(&identity) else { return };
        let is_listed = self.follower.interest.session.shared.catalog.get(table.id).is_some();
        let ended = || error!(Closed, "{} has ended", table.subject);
        self.say(Word::Unfollowed(identity, why.or((!is_unmet || !is_listed).then(ended))));
    }
}
