//! What a session's user may do. A session without a user may do everything.
//!
//! A right is checked by name before the table is looked for, so that a refusal does not say what
//! exists. Reading a table needs the right on every table that its rows come from, too.

use std::sync::Arc;

use tabletide_access::{Permit, Right, User};
use tabletide_model::{Code, Result, Secret, Status, Subject, ensure, error};

use crate::engine::Shared;
use crate::pool::DEAD_LETTERS;
use crate::table::Table;
use crate::{Duties, Engine, Push, Session, Upstream, UpstreamState};

/// The table whose rows a group's usual dead-letter table has: `/_dead/GROUP/TABLE`.
fn dead_letters_of(subject: &Subject) -> Option<Subject> {
    let mut parts = subject.as_str()[1..].splitn(3, '/');
    parts.next().filter(|first| first.eq_ignore_ascii_case(DEAD_LETTERS))?;
    parts.nth(1)?.parse().ok()
}

/// The tables that a table's rows come from, however indirectly.
pub(crate) fn sources(shared: &Shared, table: &Table) -> Vec<Subject> {
    let direct = |subject: &Subject, table: Option<&Table>| {
        let read = table.iter().flat_map(|table| &table.derived).flat_map(|d| &d.how.sources);
        let mirrored = table.iter().flat_map(|table| &table.mirror).flat_map(|m| &m.sources);
        let named = read.map(|source| &source.subject).chain(mirrored).cloned();
        named.chain(dead_letters_of(subject)).collect::<Vec<_>>()
    };
    let (mut found, mut next) = (Vec::new(), direct(&table.subject, Some(table)));
    while let Some(source) = next.pop() {
        if !found.contains(&source) {
            next.extend(direct(&source, shared.catalog.named(&table.project, &source).as_deref()));
            found.push(source);
        }
    }
    found
}

impl Shared {
    /// The user for whom a push or an upstream runs, unless it is nobody's or there are no users.
    fn owner(&self, name: Option<&str>) -> Result<Option<User>> {
        let find = |(users, name): (&Arc<tabletide_access::Users>, &str)| {
            users.named(name).ok_or_else(|| error!(Denied, "user {name} has been removed"))
        };
        self.users.as_ref().zip(name).map(find).transpose()
    }

    /// Fails if a push's user may no longer read its table.
    pub(crate) fn check_push(&self, table: &Table, user: Option<&str>) -> Result<()> {
        let Some(user) = self.owner(user)? else { return Ok(()) };
        user.permit(Right::Subscribe, &table.project, &table.subject, sources(self, table))
            .map(drop)
    }
}

impl Session {
    /// Whose it is.
    pub fn user(&self) -> Option<&User> {
        self.user.as_ref()
    }

    /// Fails once its user has been removed, or given a new password.
    pub fn check_current(&self) -> Result<()> {
        self.user.as_ref().map_or(Ok(()), User::check_current)
    }

    /// What its user can show in place of a password, until that is changed or the server stops.
    pub fn token(&self) -> Option<Secret> {
        Some(self.shared.users.as_ref()?.token(self.user.as_ref()?))
    }

    /// The same session with every right, for what the engine does on its own account.
    pub(crate) fn trusted(&self) -> Self {
        let mut session = self.clone();
        session.user = None;
        session
    }

    /// Fails unless its user may do everything in every project, as a backup needs.
    pub fn check_admin(&self) -> Result<()> {
        self.user.as_ref().map_or(Ok(()), User::check_admin)
    }

    /// Whether it has the right on this subject, or on all that fit this pattern.
    pub fn may(&self, right: Right, name: &Subject) -> bool {
        self.user.as_ref().is_none_or(|user| user.may(right, &self.project, name))
    }

    /// Whether it may get the messages to this subject, or to some that fit this pattern.
    pub(crate) fn may_hear(&self, name: &Subject) -> bool {
        let may = |user: &User| user.may_some(Right::Subscribe, &self.project, name);
        !self.is_guest && self.user.as_ref().is_none_or(may)
    }

    fn require(&self, is_met: bool, right: Right, name: &Subject) -> Result<()> {
        let refused = self.user.as_ref().filter(|_| !is_met);
        refused.map_or(Ok(()), |user| Err(user.refusal(right, &self.project, name)))
    }

    /// Fails unless it [has](Self::may) the right.
    pub fn check(&self, right: Right, name: &Subject) -> Result<()> {
        self.require(self.may(right, name), right, name)
    }

    /// For work that goes on while it has the right.
    pub(crate) fn permit(&self, right: Right, subject: &Subject) -> Result<Permit> {
        let permit = |user: &User| user.permit(right, &self.project, subject, Vec::new());
        self.user.as_ref().map_or(Ok(Permit::default()), permit)
    }

    pub(crate) fn permit_to_read(&self, table: &Table) -> Result<Permit> {
        let Some(user) = &self.user else { return Ok(Permit::default()) };
        user.permit(Right::Subscribe, &self.project, &table.subject, sources(&self.shared, table))
    }

    pub(crate) fn may_read(&self, table: &Table) -> bool {
        self.permit_to_read(table).is_ok()
    }

    pub(crate) fn find_to_read(&self, subject: &Subject) -> Result<Arc<Table>> {
        self.check(Right::Subscribe, subject)?;
        let table = self.find(subject)?;
        self.permit_to_read(&table).map(|_| table)
    }

    /// Refuses a subject that it may not read, and a pattern that could bring it nothing.
    pub(crate) fn check_pattern(&self, pattern: &Subject) -> Result<()> {
        self.require(self.may_hear(pattern), Right::Subscribe, pattern)?;
        let table =
            self.user.as_ref().and_then(|_| self.shared.catalog.named(&self.project, pattern));
        table.map_or(Ok(()), |table| self.permit_to_read(&table).map(drop))
    }

    fn has_some_right(&self, subject: &Subject) -> bool {
        Right::ALL.iter().any(|&right| self.may(right, subject))
    }

    /// A publisher needs a table's columns. A view's text and size say something of its sources.
    pub(crate) fn may_see(&self, table: &Table) -> bool {
        match table.derived.is_some() || dead_letters_of(&table.subject).is_some() {
            true => self.may_read(table),
            false => self.has_some_right(&table.subject),
        }
    }

    pub(crate) fn find_to_see(&self, subject: &Subject) -> Result<Arc<Table>> {
        self.require(self.has_some_right(subject), Right::Subscribe, subject)?;
        let table = self.find(subject)?;
        if self.may_see(&table) { Ok(table) } else { self.permit_to_read(&table).map(|_| table) }
    }

    /// Whether what `user` does in the project is its business: its own, or anyone's to an admin.
    pub(crate) fn oversees(&self, user: Option<&str>) -> bool {
        let everything = |right: &Right| self.may(*right, &Subject::everything());
        let is_own = |own: &User| user == Some(own.name()) && own.check_current().is_ok();
        self.user.as_ref().is_none_or(is_own) || Right::ALL.iter().all(everything)
    }

    /// Fails unless work that `owner` began on a table is its own, or it is the table's admin.
    pub(crate) fn check_owner(&self, owner: Option<&str>, subject: &Subject) -> Result<()> {
        if self.oversees(owner) { Ok(()) } else { self.check(Right::Admin, subject) }
    }

    /// Fails unless it may have `into` follow a table with the name of `upstream`.
    pub fn check_following(&self, upstream: &Subject, into: &Subject) -> Result<()> {
        self.check(Right::Publish, into)?;
        self.check(Right::Subscribe, upstream)?;
        dead_letters_of(upstream).map_or(Ok(()), |source| self.check(Right::Subscribe, &source))
    }

    /// Leaves out what it may not know of, given a status of the tables that it may see.
    pub(crate) fn censor(&self, mut status: Status) -> Status {
        if self.check_admin().is_err() {
            status.subscriptions.retain(|found| self.may(Right::Subscribe, &found.subject));
            status.upstreams.retain(|found| {
                self.has_some_right(&found.into)
                    && self.may(Right::Subscribe, &found.upstream.subject)
            });
            status.links.clear();
        }
        status
    }

    /// Another user's subscription is as good as absent.
    pub(crate) fn check_same_user(&self, other: &Self) -> Result<()> {
        let same = self.user.is_none() || self.user == other.user;
        ensure!(same, NoSuchSubscription, "the subscription is not connected");
        Ok(())
    }
}

impl Engine {
    /// Ends the subscriptions by pattern, pushes and upstreams that their users may no longer have.
    /// It is to be called at the start, and after each change to the users.
    pub async fn review_rights(&self) {
        let shared = &self.shared;
        shared.routers.in_use().iter().for_each(|router| router.review());
        let Duties { pushes, upstreams } = Duties::of(shared, &shared.catalog.all());
        pushes.iter().for_each(Push::review);
        for upstream in upstreams {
            if let Err(error) = self.review_upstream(&upstream).await
                && error.code() != Code::NoSuchSubscription
            {
                tracing::error!("cannot end the following of {}: {error}", upstream.state().name);
            }
        }
    }

    /// Its position is kept, so that it can go on once the right is back.
    async fn review_upstream(&self, upstream: &Upstream) -> Result<()> {
        let (UpstreamState { name, user, .. }, into) = (upstream.state(), upstream.into_table());
        let session = self.session(upstream.project(), "the server", "upstream")?;
        let checked = self.shared.owner(user.as_deref()).and_then(|user| {
            let mut theirs = session.clone();
            theirs.user = user;
            theirs.check_following(&name.subject, into)
        });
        let Err(why) = checked else { return Ok(()) };
        tracing::warn!("{into} follows {name} no more: {}", why.message());
        let raft_group = session.find(into)?.home.group;
        session.unsubscribe_table(name.clone(), false, raft_group).await.map(drop)
    }
}
