//! The patterns of one subscription, and how it comes by the tables that meet them.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tabletide_model::limits::PATTERNS;
use tabletide_model::{
    Code, Error, Follow, Identity, Place, Position, Repattern, Report, Result, Start, Subject,
    Subscribe, Subscribed, ensure, error,
};
use tokio::sync::Notify;

use super::follower::Follower;
use super::lane::{Ear, Lane};
use super::{ActionKey, Cursor, Subscription, sieve};
use crate::Session;
use crate::pool::DEAD_LETTERS;
use crate::route::Mailbox;
use crate::table::Table;

/// What the follower, the router and callers on other connections share.
pub(crate) struct Interest {
    pub(crate) session: Session,
    pub(crate) each: Subscribe,
    pub(crate) mailbox: Mailbox,
    /// Rung for the follower when there is news or mail.
    pub(crate) bell: Notify,
    /// Held while its patterns are being changed.
    changing: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The tables that it has or is about to have, and the ear of each that has a lane.
    tables: HashMap<Identity, Option<Ear>>,
    news: VecDeque<News>,
}

/// What the follower has yet to act on.
pub(super) enum News {
    /// A table has been made. The cursor keeps its first rows until there is a lane.
    Table(Arc<Table>, Cursor),
    Lane(Lane, Subscribed),
    /// No pattern meets this table any more.
    Unmet(Identity),
    Notice(Error),
    End(Error),
}

impl Session {
    /// Begins a subscription by pattern, and says where it starts in each table that exists.
    pub async fn follow(&self, request: Follow) -> Result<(Subscription, Vec<Place>)> {
        let Follow { patterns, each, resume } = request;
        each.saved_as().map(ActionKey::named).transpose()?;
        sieve::check(&self.shared, &each.selection).await?;
        let (session, mailbox, bell) = (self.clone(), Mailbox::default(), Notify::new());
        let (changing, state) = Default::default();
        let interest = Arc::new(Interest { session, each, mailbox, bell, changing, state });
        let follower = Follower::new(interest.clone());
        self.router.join(&interest);
        let known = resume.map(|all| all.into_iter().map(|p| (p.position.identity, p)).collect());
        let places = interest.add(patterns, known.as_ref()).await?;
        Ok((Subscription::following(follower), places))
    }

    /// Changes a subscription's patterns, and says where it starts in each table that it gains.
    pub async fn repattern(&self, request: Repattern) -> Result<Vec<Place>> {
        let interest = self.router.interest(request.subscriber);
        let interest = interest
            .ok_or_else(|| error!(NoSuchSubscription, "the subscription is not connected"))?;
        let places = interest.add(request.add, None).await?;
        interest.remove(&request.remove);
        Ok(places)
    }
}

impl Interest {
    /// Either all the patterns are added, or none. `known` is given for a subscriber that is back.
    async fn add(
        &self,
        patterns: Vec<(Subject, bool)>,
        known: Option<&HashMap<Identity, Place>>,
    ) -> Result<Vec<Place>> {
        let (_changing, router) = (self.changing.lock().await, &self.session.router);
        let fits = router.count_patterns(self) + patterns.len() <= PATTERNS;
        ensure!(fits, Limit, "a subscription may have at most {PATTERNS} patterns");
        // The patterns go in first, so that a table that is being made is seen one way or the other.
        let new = router.add(self, &patterns);
        let Session { shared, project, .. } = &self.session;
        let mut tables = Vec::new();
        for (pattern, _) in &patterns {
            let meeting = shared.catalog.meeting(project, pattern).into_iter();
            tables.extend(meeting.filter(|table| self.claim(table, || is_dead(pattern))));
        }
        match self.open_all(&tables, known).await {
            Ok(opened) => {
                let place =
                    |news: &News| if let News::Lane(_, o) = news { Some(o.place()) } else { None };
                let places = opened.iter().filter_map(place).collect();
                opened.into_iter().for_each(|news| self.tell(news));
                Ok(places)
            }
            Err(error) => {
                router.remove(self, &new);
                tables.iter().for_each(|table| self.forget(table.identity));
                Err(error)
            }
        }
    }

    async fn open_all(
        &self,
        tables: &[Arc<Table>],
        known: Option<&HashMap<Identity, Place>>,
    ) -> Result<Vec<News>> {
        let key = self.each.saved_as().map(ActionKey::named).transpose()?;
        let is_saved = |t: &Arc<Table>| {
            key.as_ref().is_some_and(|k| t.subscribers.lock().actions.contains_key(k))
        };
        // Whoever has been here before has missed the making of any table that is new to it.
        let is_back = known.is_some() || tables.iter().any(is_saved);
        let mut opened = Vec::new();
        for table in tables {
            let place = known.and_then(|known| known.get(&table.identity));
            if known.is_some() && place.is_none() && self.each.is_bounded() {
                continue;
            }
            match self.open(table, place, is_back).await {
                Ok((lane, subscribed)) => opened.push(News::Lane(lane, subscribed)),
                Err(error) if error.code() == Code::Closed => {}
                Err(error) if known.is_some() || error.code() == Code::Failed => {
                    opened.push(News::Notice(left_out(table, &error)));
                }
                Err(error) => return Err(error.within(format_args!("table {}", table.subject))),
            }
        }
        if key.is_some() && !tables.is_empty() {
            self.session.shared.queue.save(tables.to_vec()).await?;
        }
        Ok(opened)
    }

    /// A table that `is_new` to the subscriber is read from its first row.
    pub(super) async fn open(
        &self,
        table: &Arc<Table>,
        place: Option<&Place>,
        is_new: bool,
    ) -> Result<(Lane, Subscribed)> {
        let mut request = Subscribe { subject: table.subject.clone(), ..self.each.clone() };
        request.action.take_if(|_| !table.has_history());
        if let Some(&Place { position, stop }) = place {
            (request.resume, request.stop) = (Some(position), stop);
        } else if is_new && (request.saved_as().is_some() || table.source().is_some()) {
            request.start = Start::Earliest;
        } else if is_new {
            // As a position, so that the subscriber is told of any rows that are gone already.
            request.resume = Some(Position { identity: table.identity, offset: 0 });
        }
        Lane::open(&self.session, table, &request).await
    }

    /// Whether it should follow a table that meets a pattern, and does not yet. A group that took
    /// its own dead letters would never be done, so it must ask for any `by_name`.
    fn claim(&self, table: &Table, by_name: impl FnOnce() -> bool) -> bool {
        let own =
            |group: &tabletide_model::Group| group.dead_letter.as_ref() == Some(&table.subject);
        let unwanted = self.each.group.as_ref().is_some_and(|group| {
            !table.has_history() || own(group) || (is_dead(&table.subject) && !by_name())
        });
        let tables = &mut self.state.lock().tables;
        let is_new = !unwanted && !tables.contains_key(&table.identity);
        tables.extend(is_new.then_some((table.identity, None)));
        is_new
    }

    /// Hears of a new table that meets some of its `patterns`.
    pub(crate) fn meet<'a>(
        &self,
        table: &Arc<Table>,
        mut patterns: impl Iterator<Item = &'a Subject>,
    ) {
        let by_name = || patterns.any(|pattern| is_dead(pattern) && pattern.meets(&table.subject));
        if !self.each.is_bounded() && self.claim(table, by_name) {
            self.tell(News::Table(table.clone(), Cursor::in_memory(table.root(), 0)));
        }
    }

    fn remove(&self, patterns: &[Subject]) {
        let Session { shared, project, router, .. } = &self.session;
        router.remove(self, patterns);
        for table in patterns.iter().flat_map(|pattern| shared.catalog.meeting(project, pattern)) {
            if !router.is_wanted(self, &table.subject) {
                let ear = self.state.lock().tables.remove(&table.identity);
                ear.flatten().inspect(Ear::leave);
                self.tell(News::Unmet(table.identity));
            }
        }
    }

    /// Ends the subscription, after what is on its way.
    pub(crate) fn end(&self, why: Error) {
        self.state.lock().news.push_front(News::End(why));
        self.bell.notify_one();
    }

    pub(super) fn tell(&self, news: News) {
        let mut state = self.state.lock();
        if let News::Lane(lane, opened) = &news {
            // Its pattern may have been removed while it was being opened.
            let Some(ear) = state.tables.get_mut(&opened.start.identity) else { return };
            *ear = Some(lane.ear());
        }
        state.news.push_back(news);
        self.bell.notify_one();
    }

    pub(super) fn news(&self) -> Option<News> {
        self.state.lock().news.pop_front()
    }

    pub(super) fn forget(&self, identity: Identity) {
        self.state.lock().tables.remove(&identity);
    }

    pub(super) fn hear(&self, identity: Identity, report: Report) {
        if identity == Identity::MESSAGES {
            return self.session.router.hear(self, report);
        }
        let ear = self.state.lock().tables.get(&identity).cloned().flatten();
        ear.inspect(|ear| ear.hear(report));
    }

    /// Takes it out of the router, and returns the ears of its lanes.
    pub(super) fn leave(&self, clean: bool) -> Vec<Ear> {
        self.session.router.leave(self, clean);
        let State { tables, .. } = std::mem::take(&mut *self.state.lock());
        tables.into_values().flatten().collect()
    }
}

fn is_dead(name: &Subject) -> bool {
    name.components().next() == Some(DEAD_LETTERS)
}

pub(super) fn left_out(table: &Table, why: &Error) -> Error {
    error!(Gap, "{} is not being followed: {}", table.subject, why.message())
}
