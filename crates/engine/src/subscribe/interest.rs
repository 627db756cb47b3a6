//! The patterns of one subscription, and how it comes by the tables that meet them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tabletide_model::limits::PATTERNS;
use tabletide_model::{
    Code, Error, Follow, Identity, Nanos, Place, Position, Repattern, Report, Result, Start,
    Subject, Subscribe, Subscribed, ensure, error,
};
use tokio::sync::{Notify, Semaphore};

use super::follower::Follower;
use super::lane::{Ear, Lane};
use super::{ActionKey, Cursor, Subscription, sieve};
use crate::Session;
use crate::home::{one_home, save_positions};
use crate::peer::FETCHES;
use crate::pool::DEAD_LETTERS;
use crate::route::Mailbox;
use crate::table::Table;

/// Patterns that a peer may have, for all its clients in a project.
const LINK_PATTERNS: usize = 1 << 22;

/// What the follower, the router and callers on other connections share.
pub(crate) struct Interest {
    pub(crate) session: Session,
    pub(crate) each: Subscribe,
    /// Whether the subscriber is a peer.
    pub(crate) is_link: bool,
    /// When it first subscribed.
    pub(super) began: Nanos,
    /// Where it had got to in tables that it has yet to find again.
    pub(super) expected: Mutex<HashMap<Identity, Place>>,
    pub(super) fetches: Arc<Semaphore>,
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
        let Follow { patterns, each, resume, age } = request;
        tabletide_model::check_client_name(&each.name)?;
        each.saved_as().map(ActionKey::named).transpose()?;
        sieve::check(&self.shared, &each.selection).await?;
        self.check_has_tables(&patterns, resume.as_deref().unwrap_or_default()).await?;
        let interest = Interest::new(self, each, age, false);
        let follower = Follower::new(interest.clone());
        self.router.join(&interest);
        interest.expected.lock().extend(resume.iter().flatten().map(|p| (p.position.identity, *p)));
        let places = interest.add(patterns, resume.is_some()).await?;
        Ok((Subscription::following(follower), places))
    }

    /// A node that may be behind cannot say that a subscriber's tables have gone. Nor does it take
    /// a guest, unless all that the guest follows is replicated.
    async fn check_has_tables(&self, patterns: &[(Subject, bool)], resume: &[Place]) -> Result<()> {
        let caught_up = self.catch_up().await;
        if caught_up.is_ok() && !self.is_guest {
            return Ok(());
        }
        let meeting = |(pattern, _): &(_, _)| self.shared.catalog.meeting(&self.project, pattern);
        let tables = patterns.iter().flat_map(meeting);
        let tables = tables.filter(|table| self.is_offered(table));
        let here: HashSet<_> = tables.map(|table| table.identity).collect();
        let has_all = resume.iter().all(|place| here.contains(&place.position.identity));
        let named = patterns.first().map_or_else(Subject::everything, |first| first.0.clone());
        self.check_welcome(&named, has_all && !here.is_empty())?;
        if has_all { Ok(()) } else { caught_up }
    }

    /// Changes a subscription's patterns, and says where it starts in each table that it gains.
    pub async fn repattern(&self, request: Repattern) -> Result<Vec<Place>> {
        let interest = self.router.interest(request.subscriber);
        let interest = interest
            .ok_or_else(|| error!(NoSuchSubscription, "the subscription is not connected"))?;
        self.check_same_user(&interest.session)?;
        let places = interest.add(request.add, false).await?;
        interest.remove(&request.remove);
        Ok(places)
    }
}

impl Interest {
    pub(super) fn new(
        session: &Session,
        each: Subscribe,
        age: Duration,
        is_link: bool,
    ) -> Arc<Self> {
        let age = age.as_nanos().try_into().unwrap_or(Nanos::MAX);
        let (expected, mailbox, bell, changing, state) = Default::default();
        Arc::new(Self {
            began: session.shared.clock.now().saturating_sub(age),
            fetches: Semaphore::new(FETCHES).into(),
            session: session.clone(),
            each,
            is_link,
            expected,
            mailbox,
            bell,
            changing,
            state,
        })
    }

    /// Either all the patterns are added, or none. Peers know of them when it returns.
    pub(crate) async fn add(
        &self,
        patterns: Vec<(Subject, bool)>,
        resumes: bool,
    ) -> Result<Vec<Place>> {
        let (_changing, router) = (self.changing.lock().await, &self.session.router);
        let most = if self.is_link { LINK_PATTERNS } else { PATTERNS };
        let fits = router.count_patterns(self) + patterns.len() <= most;
        ensure!(fits, Limit, "a subscription may have at most {most} patterns");
        patterns.iter().try_for_each(|(pattern, _)| self.session.check_pattern(pattern))?;
        let Session { shared, project, .. } = &self.session;
        if self.crosses_links() {
            // The mirrors that this brings are then among the tables that exist.
            router.want(self, patterns.iter().map(|(pattern, _)| pattern), true);
            shared.roster.spread(project).await;
        }
        // The patterns go in first, so that a table that is being made is seen one way or the other.
        let new = router.add(self, &patterns);
        if self.crosses_links() {
            // It may have joined a pool that spans servers.
            shared.roster.spread(project).await;
        }
        let mut tables = Vec::new();
        for (pattern, _) in &patterns {
            let meeting = self.meeting(pattern).into_iter();
            tables.extend(meeting.filter(|table| self.claim(table, || is_dead(pattern))));
        }
        match self.open_all(&tables, resumes).await {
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

    /// The tables and mirrors that one of its patterns meets.
    fn meeting(&self, pattern: &Subject) -> Vec<Arc<Table>> {
        let Session { shared, project, router, .. } = &self.session;
        let mut tables = shared.catalog.meeting(project, pattern);
        if self.crosses_links() {
            tables.extend(router.mirrors(|mirrors| mirrors.meeting(pattern)));
        }
        tables
    }

    async fn open_all(&self, tables: &[Arc<Table>], resumes: bool) -> Result<Vec<News>> {
        let key = self.each.saved_as().map(ActionKey::named).transpose()?;
        let is_saved = |t: &Arc<Table>| {
            key.as_ref().is_some_and(|k| t.subscribers.lock().actions.contains_key(k))
        };
        one_home(tables.iter().filter(|_| key.is_some()))?;
        // Whoever has been here before has missed the making of any table that is new to it.
        let is_back = resumes || tables.iter().any(is_saved);
        let mut opened = Vec::new();
        for table in tables {
            let is_known = self.expected.lock().contains_key(&table.identity);
            if resumes && !is_known && self.each.is_bounded() {
                continue;
            }
            match self.open(table, is_back).await {
                Ok((lane, subscribed)) => opened.push(News::Lane(lane, subscribed)),
                Err(error) if error.code() == Code::Closed => {}
                Err(error) if error.code() == Code::NotLeader => return Err(error),
                Err(error) if resumes || self.is_link || error.code() == Code::Failed => {
                    opened.push(News::Notice(left_out(table, &error)));
                }
                Err(error) => return Err(error.within(format_args!("table {}", table.subject))),
            }
        }
        let own = tables.iter().filter(|table| key.is_some() && table.mirror.is_none());
        save_positions(own.cloned().collect()).await?;
        Ok(opened)
    }

    /// A table that `is_new` to the subscriber is read from its first row.
    pub(super) async fn open(
        &self,
        table: &Arc<Table>,
        is_new: bool,
    ) -> Result<(Lane, Subscribed)> {
        let mut request = Subscribe { subject: table.subject.clone(), ..self.each.clone() };
        request.action.take_if(|_| !table.has_history());
        let place = self.expected.lock().remove(&table.identity);
        if let Some(Place { position, stop }) = place {
            (request.resume, request.stop) = (Some(position), stop);
        } else if let Some(mirror) = table.mirror.as_ref().filter(|_| is_new) {
            let first = self.first_row(table, mirror);
            request.resume = first.map(|offset| Position { identity: table.identity, offset });
        } else if is_new && (request.saved_as().is_some() || table.source().is_some()) {
            request.start = Start::Earliest;
        } else if is_new {
            // As a position, so that the subscriber is told of any rows that are gone already.
            request.resume = Some(Position { identity: table.identity, offset: 0 });
        }
        self.open_lane(table, &request).await
    }

    /// Whether it should follow a table that meets a pattern, and does not yet. A group that took
    /// its own dead letters would never be done, so it must ask for any `by_name`.
    fn claim(&self, table: &Table, by_name: impl FnOnce() -> bool) -> bool {
        let own =
            |group: &tabletide_model::Group| group.dead_letter.as_ref() == Some(&table.subject);
        let unwanted = self.each.group.as_ref().is_some_and(|group| {
            !table.has_history() || own(group) || (is_dead(&table.subject) && !by_name())
        });
        let unwanted = unwanted || !self.session.is_offered(table);
        let tables = &mut self.state.lock().tables;
        // Under the lock, so that a review of its rights finds the table or is seen here.
        let is_new =
            !unwanted && !tables.contains_key(&table.identity) && self.session.may_read(table);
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
        let may_follow = table.mirror.is_none() || self.crosses_links();
        if may_follow && !self.each.is_bounded() && self.claim(table, by_name) {
            self.tell(News::Table(table.clone(), Cursor::in_memory(table.root(), 0)));
        }
    }

    pub(crate) fn remove(&self, patterns: &[Subject]) {
        let router = &self.session.router;
        router.remove(self, patterns);
        for table in patterns.iter().flat_map(|pattern| self.meeting(pattern)) {
            if !router.is_wanted(self, &table.subject) {
                let ear = self.state.lock().tables.remove(&table.identity);
                ear.flatten().inspect(Ear::leave);
                self.tell(News::Unmet(table.identity));
            }
        }
    }

    /// Ends it if it could no longer ask for one of its patterns, and else lets go of the tables
    /// that it may no longer read.
    pub(crate) fn review(&self, patterns: &[Subject]) {
        if let Err(why) = patterns.iter().try_for_each(|own| self.session.check_pattern(own)) {
            return self.end(why);
        }
        for table in patterns.iter().flat_map(|pattern| self.meeting(pattern)) {
            let Err(why) = self.session.permit_to_read(&table) else { continue };
            let Some(ear) = self.state.lock().tables.remove(&table.identity) else { continue };
            ear.inspect(Ear::leave);
            self.tell(News::Unmet(table.identity));
            self.notify(left_out(&table, &why));
        }
    }

    /// Ends the subscription, after what is on its way.
    pub(crate) fn end(&self, why: Error) {
        self.state.lock().news.push_front(News::End(why));
        self.bell.notify_one();
    }

    pub(crate) fn notify(&self, notice: Error) {
        self.tell(News::Notice(notice));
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
