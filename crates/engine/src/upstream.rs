//! What a table follows. The engine only keeps the record; a server runs it.
//!
//! The rows are published by a writer whose name is the upstream's own, so the upstream's position
//! is stored at one stroke with them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tabletide_model::{
    Filter, Position, Result, Subject, UpstreamInfo, UpstreamName, ensure, error,
};

use crate::catalog::{Note, encode};
use crate::committer::Committer;
use crate::engine::Shared;
use crate::table::Table;
use crate::{Right, Route, Session};

/// On one server. Each has two threads and two connections.
const UPSTREAMS: usize = 1024;

/// Part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct UpstreamState {
    /// What is followed.
    pub name: UpstreamName,
    /// How it is reached, unless it is this server.
    pub route: Option<Route>,
    /// Only rows whose filter column passes.
    pub filter: Option<Filter>,
    /// Where it began.
    pub start: Position,
    /// Tells the positions of this beginning from those of any earlier.
    pub id: u64,
    /// Whether it has not been unsubscribed.
    pub active: bool,
    /// Whose rights it has.
    pub user: Option<String>,
    /// Whether it was asked for with a Raft group, and so ends only when it is unsubscribed with one.
    pub is_highly_available: bool,
}

/// A record, and what is said of it while the server runs.
#[derive(Clone)]
pub(crate) struct Kept {
    pub(crate) state: UpstreamState,
    trouble: Arc<Mutex<Option<String>>>,
    /// The tenure for the rest of which it has been stopped.
    stopped_in: Option<u64>,
}

/// An upstream that has been recorded.
#[derive(Clone)]
pub struct Upstream {
    table: Arc<Table>,
    kept: Kept,
    tenure: Option<u64>,
}

impl From<UpstreamState> for Kept {
    fn from(state: UpstreamState) -> Self {
        Self { state, trouble: Arc::default(), stopped_in: None }
    }
}

impl Upstream {
    pub(crate) fn of(table: &Arc<Table>) -> Vec<Self> {
        let (all, tenure) = (table.upstreams.lock().clone(), table.home.tenure());
        all.into_iter().map(|kept| Self { table: table.clone(), kept, tenure }).collect()
    }

    pub(crate) fn all(shared: &Shared) -> Vec<Self> {
        shared.catalog.all().iter().flat_map(Self::of).collect()
    }

    /// Whether any node is to run it now.
    fn is_wanted(&self, kept: &Kept) -> bool {
        kept.state.active && kept.stopped_in.is_none_or(|stopped| Some(stopped) != self.tenure)
    }

    /// Its record.
    pub fn state(&self) -> &UpstreamState {
        &self.kept.state
    }

    /// The project of both tables.
    pub fn project(&self) -> &str {
        &self.table.project
    }

    /// The table that gets the rows.
    pub fn into_table(&self) -> &Subject {
        &self.table.subject
    }

    /// Whether it has not been unsubscribed or replaced, nor its table dropped, nor left to another
    /// leader.
    pub fn is_active(&self) -> bool {
        let is_this =
            |kept: &Kept| Arc::ptr_eq(&kept.trouble, &self.kept.trouble) && self.is_wanted(kept);
        let leads = self.tenure.is_some() && self.tenure == self.table.home.tenure();
        leads && !self.is_dropped() && self.table.upstreams.lock().iter().any(is_this)
    }

    /// Whether the table that gets the rows has been dropped.
    pub fn is_dropped(&self) -> bool {
        self.table.retained.lock().dropped && !self.table.is_withdrawn.load(Ordering::Relaxed)
    }

    /// The name of its writer. Following the same upstream again takes no other.
    pub fn writer_name(&self) -> String {
        let name = self.state().name.to_string().to_ascii_lowercase();
        let hash = siphasher::sip::SipHasher13::new().hash(name.as_bytes());
        format!("upstream:{hash:016x}")
    }

    /// The source position that its writer is to store with the rows before `next`.
    pub fn mark(&self, next: Position) -> Vec<u8> {
        encode(&(self.state().id, next))
    }

    /// The upstream's row after the last that is safely here.
    pub fn position(&self) -> Position {
        let stored = self.table.admission.lock().writers.position_of(&self.writer_name());
        let stored = stored.and_then(|bytes| postcard::from_bytes::<(u64, Position)>(&bytes).ok());
        stored.filter(|&(id, _)| id == self.state().id).map_or(self.state().start, |(_, next)| next)
    }

    /// Says in `status` why it is not getting on.
    pub fn set_trouble(&self, trouble: Option<String>) {
        *self.kept.trouble.lock() = trouble;
    }

    fn info(&self) -> UpstreamInfo {
        let (upstream, into) = (self.state().name.clone(), self.table.subject.clone());
        let (active, trouble) = (self.is_wanted(&self.kept), self.kept.trouble.lock().clone());
        UpstreamInfo { upstream, into, active, offset: self.position().offset, trouble }
    }
}

impl Session {
    fn upstreams(&self) -> impl Iterator<Item = Upstream> {
        Upstream::all(&self.shared).into_iter().filter(|found| *found.project() == *self.project)
    }

    pub(crate) fn describe_upstreams(&self) -> Vec<UpstreamInfo> {
        self.upstreams().map(|upstream| upstream.info()).collect()
    }

    /// The record of an upstream, active or not.
    pub fn upstream(&self, name: &UpstreamName) -> Option<Upstream> {
        self.upstreams().find(|found| found.state().name == *name)
    }

    /// Fails unless this server takes the writes of a table, or of the Raft group that it is to be
    /// made in.
    pub async fn check_leads(&self, subject: &Subject, raft_group: Option<u32>) -> Result<()> {
        self.check(Right::Publish, subject).or_else(|_| self.check(Right::Subscribe, subject))?;
        let home = self.home_for(subject, raft_group).await?;
        let Some(group) = raft_group.filter(|_| raft_group != home.group) else {
            return home.lead().await;
        };
        Err(error!(
            Invalid,
            "{subject} is not in Raft group {group}; name one that is, or a new one"
        ))
    }

    /// Records that `into` follows an upstream, in place of any record that is not active.
    pub async fn subscribe_table(&self, into: &Subject, state: UpstreamState) -> Result<Upstream> {
        self.check_following(&state.name.subject, into)?;
        let (session, table) = (self.clone(), self.find(into)?);
        let home = table.home.clone();
        let work = move |committer: &mut Committer| {
            let name = state.name.clone();
            table.check_published()?;
            let before = session.upstream(&name);
            before.iter().try_for_each(Upstream::check_inactive)?;
            ensure!(
                before.as_ref().is_none_or(|before| before.table.home.group == table.home.group),
                SubscriptionExists,
                "a table in another Raft group, or in none, has a position in {name}; remove that"
            );
            let fits = before.is_some() || Upstream::all(&session.shared).len() < UPSTREAMS;
            ensure!(fits, Limit, "a server may follow {UPSTREAMS} tables");
            let forget = before.map(|before| Note::Upstream(before.table.id, name.clone(), None));
            let record = Note::Upstream(table.id, name.clone(), Some(state.into()));
            committer.commit(forget.into_iter().chain([record]).collect())?;
            session.upstream(&name).ok_or_else(|| table.dropped())
        };
        home.queue.run(work).await
    }

    /// Records that an upstream is followed no more, and returns it as it was. One that is highly
    /// available is only stopped until the next election, unless its Raft group is named.
    pub async fn unsubscribe_table(
        &self,
        name: UpstreamName,
        remove_offset: bool,
        raft_group: Option<u32>,
    ) -> Result<Upstream> {
        let _ = self.catch_up().await;
        let session = self.clone();
        let find = move || {
            session.check(Right::Subscribe, &name.subject)?;
            let found = session.upstream(&name).filter(|found| session.may_see(&found.table));
            let found =
                found.ok_or_else(|| error!(NoSuchSubscription, "no table follows {name}"))?;
            session.check_owner(found.state().user.as_deref(), found.into_table()).map(|()| found)
        };
        let table = find()?.table;
        self.check_leads(&table.subject, raft_group).await?;
        let work = move |committer: &mut Committer| {
            let found = find()?;
            let (table, name) = (&found.table, &found.state().name);
            let is_home = table.home.group == committer.home.group;
            ensure!(is_home, NoSuchSubscription, "{name} has just been unsubscribed");
            // Taking its writer's name shuts out the rows that are on their way.
            let fence = Note::Claim(table.id, found.writer_name(), tabletide_model::random_id());
            if found.outlasts(raft_group) {
                committer.commit(vec![fence])?;
                let mut all = table.upstreams.lock();
                let same = all.iter_mut().filter(|kept| kept.state.name == *name);
                same.for_each(|kept| kept.stopped_in = found.tenure);
            } else {
                let kept = (!remove_offset)
                    .then(|| UpstreamState { active: false, ..found.state().clone() }.into());
                committer.commit(vec![fence, Note::Upstream(table.id, name.clone(), kept)])?;
            }
            Ok(found)
        };
        table.home.queue.run(work).await
    }
}

impl Upstream {
    /// Whether the next leader takes it up again, after it is unsubscribed with this Raft group.
    pub fn outlasts(&self, raft_group: Option<u32>) -> bool {
        self.state().is_highly_available && self.state().active && raft_group.is_none()
    }

    /// Refuses to follow it twice.
    pub fn check_inactive(&self) -> Result<()> {
        let name = &self.state().name;
        ensure!(!self.is_wanted(&self.kept), SubscriptionExists, "a table follows {name} already");
        Ok(())
    }
}
